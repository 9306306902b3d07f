"""What captured jobs ask for, and how many new hosts the planner then takes for each."""

import cProfile

import pytest

from nodeward.core.model.reasons import Cause
from nodeward.core.planner.plan import plan
from nodeward.core.planner.supply import Source, Supply
from nodeward.core.ports.requests import CPUS, GPUS, MEMORY
from nodeward.schedulers.gridengine.values import holds, number
from tests.gridengine.replay import Replay, sample

PLAIN, ARRAY = "35", "40"
"""One serial job, and five tasks."""


@pytest.fixture
def cell(folder):
    return Replay(folder, own="gpus = 2\nscheduler.complex_values = { gpuj = 2 }")


def launched(cell, job):
    reading = cell.read()
    source = Source("cpu", reading.fresh["cpu"], 1.0, 8, [f"n{number}" for number in range(8, 0, -1)])
    made = plan([reading.jobs[job]], Supply([], [source], allowances=reading.allowances))
    return [name for batch in made.batches for name in batch.names]


def ask(cell, job_name, **resources):
    requests = "".join(f'<hard_request name="{name}">{value}</hard_request>' for name, value in resources.items())
    cell.edit("listing", f"<full_job_name>{job_name}<", f"{requests}<full_job_name>{job_name}<")


def test_each_allocation_rule_and_range(cell):
    counts = {"43": 1, "44": 1, "45": 1, "46": 1, "47": 3, "49": 2, "50": 0, "61": 3}
    assert {job: len(launched(cell, job)) for job in counts} == counts


def test_a_range_under_a_fixed_rule_is_rounded_up_to_it(cell):
    cell.edit("listing", '"two">5<', '"two">1,5-9<')
    assert len(launched(cell, "48")) == 3


def test_a_consumable_is_charged_for_each_slot_or_once_for_the_job(cell):
    jobs = cell.read().jobs
    assert [dict(part.needs) for part in jobs["51"].placements[0].chunks] == [{CPUS: 2, GPUS: 2, MEMORY: 2048}]
    first, rest = jobs["52"].placements[0].chunks
    assert (dict(first.needs)["gpuj"], first.pieces, "gpuj" in dict(rest.needs), rest.pieces) == (1, 1, False, 7)
    assert jobs["54"].placements[0].exclusive


def test_named_hosts_are_the_only_ones_launched(cell):
    assert {*launched(cell, "56"), *launched(cell, "57")} <= {"n1", "n2"}
    assert launched(cell, "57") and launched(cell, "59") == ["n1"]


@pytest.mark.parametrize(
    ("expression", "hosts"),
    [
        ("N2", "n2"),
        ("n1.example.test|n7", "n1 n7"),
        ("n[5-7]*.example.test&amp;!n6", "n5 n7"),
        ("@gpu|n8", "n2 n8"),
        ("!(@g*|n[3-8])", "n1"),
        ("elsewhere", ""),
    ],
)
def test_an_expression_means_hosts_by_name_wildcard_or_group(cell, expression, hosts):
    ask(cell, "plain", hostname=expression)
    assert cell.read().jobs[PLAIN].placements[0].chunks[0].hosts == set(hosts.split())


def test_long_expressions_do_not_make_a_large_cells_reading_stale(folder):
    cell = Replay(folder, nodes="n[1-5000]")
    lists = ["|".join(f"n{host}" for host in range(first, first + 300)) for first in range(1, 21)]
    rows = "".join(
        f"<job_list><JB_job_number>{job}</JB_job_number><state>qw</state>"
        f'<hard_request name="hostname">{expression}</hard_request></job_list>'
        for job, expression in enumerate(["[" * 2000, *lists], 100)
    )
    cell.edit("listing", "</job_info>\n</job_info>", f"{rows}</job_info></job_info>")
    with cProfile.Profile() as profile:
        jobs = cell.read().jobs
    # Trying each pattern on each host would take 30 million.
    assert sum(entry.callcount for entry in profile.getstats()) < 3_000_000
    assert jobs["100"].reason.cause is Cause.UNREADABLE
    assert len(jobs["101"].placements[0].chunks[0].hosts) == 300


def test_a_host_group_suits_only_the_pools_in_it(cell):
    assert not launched(cell, "55")
    cell.edit("listing", "all.q@@gpu", "a*@@all*")
    assert launched(cell, "55")


@pytest.mark.parametrize(
    ("resources", "fits"),
    [
        ({"arch": "lx-*&amp;!*arm*"}, True),
        ({"arch": "sol-*|aix"}, False),
        ({"qname": "long.q"}, False),
        ({"mem_free": "15G"}, True),
        ({"mem_free": "17G"}, False),
        ({"num_proc": "8"}, False),
        ({"gpu": "3"}, False),
        ({"display_win_gui": "TRUE"}, False),
    ],
)
def test_a_request_is_held_against_what_a_new_host_would_have(cell, resources, fits):
    ask(cell, "plain", **resources)
    assert bool(launched(cell, PLAIN)) is fits


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("h_rt                  INFINITY", "h_rt 0:59:0", False),
        ("h_rt                  INFINITY", "h_rt 0:59:0,[@nodeward-cpu=1:0:0]", True),
        ("h_vmem                INFINITY", "h_vmem 5G", False),
        ("complex_values        NONE", "complex_values NONE,[@allhosts=gpu=1,h_vmem=5G]", False),
        ("\nuser_lists            NONE", "\nuser_lists staff", False),
        ("xuser_lists           NONE", "xuser_lists staff", True),
        ("\nprojects              NONE", "\nprojects capped", False),
        ("BATCH INTERACTIVE", "INTERACTIVE", False),
    ],
)
def test_a_queues_limits_and_lists_apply_to_a_job_of_an_hour_and_6_gb(cell, old, new, fits):
    cell.edit("queues", old, new)
    assert bool(launched(cell, "53")) is fits


def test_one_queue_must_meet_all_of_a_request(cell):
    queue = sample("qconf-sq.txt")
    short, serial = queue.replace("h_rt                  INFINITY", "h_rt 60"), queue.replace("smp ", "")
    cell.show(queues=short + serial.replace("all.q", "serial.q"))
    assert launched(cell, "43") and launched(cell, "53")
    ask(cell, "smp4", h_rt=3600)
    assert not launched(cell, "43")


def test_a_job_gets_only_the_slots_of_its_queue(cell):
    queue = sample("qconf-sq.txt")
    cell.show(queues=queue + queue.replace("all.q", "one.q").replace("slots                 4", "slots 1"))
    ask(cell, "array_tc", qname="one.q")
    assert len(launched(cell, ARRAY)) == 5


def test_a_forced_resource_keeps_out_the_jobs_that_do_not_ask_for_it(cell):
    cell.edit("complexes", "gpu        INT       <=      YES", "gpu INT <= FORCED")
    assert (launched(cell, PLAIN), len(launched(cell, "51"))) == ([], 1)


@pytest.mark.parametrize(
    ("rules", "machines"),
    [
        (["users * to slots=9"], 0),
        (["name each users {*} to slots=13"], 1),
        (["users root to slots=99", "users * to slots=0"], 2),
        (["users !root to slots=0"], 2),
        (["users @staff to slots=0"], 2),
        (["projects !* to slots=8"], 0),
        (["pes * to slots=0"], 2),
        (["queues all.q, other.q hosts @gpu to slots=0"], 2),
        (["hosts @allhosts to h_vmem=10G"], 1),
        (["hosts {*} to slots=2"], 3),
        (["users {*} hosts {@allhosts} to slots=$num_proc*0.25"], 5),
    ],
)
def test_quotas_leave_five_tasks_what_nine_running_slots_have_not_taken(cell, rules, machines):
    cell.edit("quotas", "projects capped to slots=1", "\n   limit ".join(rules))
    assert len(launched(cell, ARRAY)) == machines


def test_access_lists_are_listed_once_however_many_rules_name_them(cell):
    cell.edit("quotas", "projects capped to slots=1", "\n   limit ".join(["users @staff to slots=1"] * 3))
    cell.read()
    assert cell.calls().count("qconf -sul") == 2  # The configuration is read again for the new jobs.


def test_a_spent_quota_has_a_readable_name_and_a_disabled_one_does_not_count(cell, folder):
    assert cell.read().allowances["slots in quota cap/1"] == 0 and not launched(cell, "33")
    cell = Replay(folder)
    cell.edit("quotas", "TRUE", "FALSE")
    assert launched(cell, "33")


def test_a_quota_on_one_queue_leaves_the_way_through_another(cell):
    queue = sample("qconf-sq.txt")
    cell.show(queues=queue + queue.replace("all.q", "spare.q"))
    cell.edit("quotas", "projects capped", "queues all.q")
    assert len(cell.read().jobs[PLAIN].placements) == 2 and launched(cell, PLAIN)


def test_licences_of_the_whole_cell_limit_the_launches(cell):
    cell.edit("values", "<host name='global'>", "<host name='global'><resourcevalue name='gpuj'>2.0</resourcevalue>")
    ask(cell, "array_tc", gpuj=1)
    assert len(launched(cell, ARRAY)) == 1


def test_maxujobs_and_a_parallel_environments_slots_limit_the_launches(cell):
    cell.edit("parameters", "maxujobs 0", "maxujobs 9")
    cell.edit("pes", "99999", "4")
    assert [len(launched(cell, job)) for job in (ARRAY, "43", "45", "61")] == [1, 1, 0, 0]


def test_a_queue_that_an_administrator_has_disabled_launches_nothing(cell):
    cell.edit("listing", "<name>all.q@n4</name>", "<name>all.q@nodeward-cpu</name><state>du</state>")
    reading = cell.read()
    assert reading.jobs[PLAIN].reason.cause is Cause.QUEUE_STOPPED
    assert "nodeward-cpu" not in reading.hosts


def test_numbers_and_expressions():
    assert [number(text) for text in ("1k", "1.5K", "1::5", "0x10", "TRUE")] == [1000, 1536, 3605, 16, 1]
    assert [holds(text, "a".__eq__) for text in ("a|b&c", "(a|b)&c", "!b&!!a")] == [True, False, True]
    with pytest.raises(ValueError, match="not an expression"):
        holds("(" * 5000, bool)
