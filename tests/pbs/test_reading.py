"""What the adapters read, on the stand-ins."""

import re
import threading
import time

import pytest

from nodeward.core.ports.actions import Orders
from nodeward.core.ports.snapshot import DrainedBy, SchedulerFault, Stage
from nodeward.schedulers.pbs import server
from nodeward.schedulers.scheduler import SchedulerError
from tests.pbs.stand_in import Node

torque = pytest.mark.parametrize("kind", ["torque"])
openpbs = pytest.mark.parametrize("kind", ["openpbs"])


@pytest.mark.parametrize("kept", [0, 0.6])
def test_an_answer_that_is_cut_off_is_never_taken_for_the_whole(site, kept):
    site.join("node1")
    site.submit()
    for command in ("qstat -f", "qstat -B", "pbsnodes"):

        def cut(argv, reply, command=command):
            return (0, reply[1][: int(len(reply[1]) * kept)], "") if " ".join(argv).startswith(command) else reply

        site.relay.spoil = cut
        with pytest.raises(SchedulerError, match="cut off"):
            site.read()


def test_a_frozen_server_is_given_up_on(bare):
    bare.configure('timeout = "0.2s"')
    thaw = threading.Event()
    bare.relay.before = lambda argv: thaw.wait(240)
    try:
        with pytest.raises(SchedulerError, match="gave no answer"):
            bare.read()
    finally:
        thaw.set()


def test_a_list_of_only_our_own_jobs_does_not_pass_for_the_queue(site, monkeypatch):
    monkeypatch.setattr(server, "own_user", lambda: "carol")
    site.relay.user = "carol"
    site.qmgr("set server query_other_jobs=false")
    job = site.submit()
    with pytest.raises(SchedulerError, match=r"not shown other users' jobs|cut off"):
        site.read()
    site.qmgr("set server managers+=carol@*")
    assert list(site.read().jobs) == [job]


def test_a_request_that_makes_no_sense_blocks_only_its_own_job(site):
    site.join("node1")
    running, bad, good = (site.submit_cpus(4) for _ in range(3))
    key, value = site.either(("Resource_List.nodes", "2:ppn=many"), ("schedselect", "2:ncpus=many"))
    for job in (running, bad):
        site.pbs.jobs[job].attributes[key] = value
    site.pbs.jobs[running].state = "?"
    jobs = site.read().jobs
    assert [jobs[job].stage for job in (running, bad, good)] == [Stage.RUNNING, Stage.BLOCKED, Stage.WAITING]
    assert jobs[bad].reason.cause == "unreadable" and "many" in jobs[bad].reason.text


@openpbs
def test_a_short_host_name_is_matched_to_a_node_only_if_it_is_the_only_one(site):
    site.join("node1")
    job = site.submit()
    site.qmgr("create node a.east,a.west,b.east")
    site.pbs.jobs[job].pieces = [("a", {"ncpus": 1}), ("B", {"ncpus": 1})]
    site.pbs.moms["a"] = site.pbs.moms["node1"]
    site.pbs.jobs[job].attributes["exec_vnode"] = "(a.west[0]:ncpus=1+a.west[1]:mem=1gb)"
    assert set(site.read().jobs[job].nodes) == {"a", "a.west", "b.east"}


def test_an_array_is_a_count_and_its_started_tasks_keep_their_nodes(site):
    site.join("node1", "node2")
    array = site.submit_cpus(4, site.either("-t", "-J"), "1-1000000%5")
    site.run("qsig", "-s", "suspend", array.replace("[]", "[2]"))
    site.relay.calls.clear()
    jobs = site.read().jobs
    tasks = {name: job.nodes for name, job in jobs.items() if name != array}
    assert tasks == {array.replace("[]", "[1]"): ("node1",), array.replace("[]", "[2]"): ("node2",)}
    assert jobs[array].count == 4
    assert not any("-t" in argv for argv in site.relay.calls)


@torque
def test_no_more_tasks_count_than_the_slot_limit_however_many_are_queued(site):
    array = site.submit("-t", "1-50%6")
    site.pbs.jobs[array].limit = None
    assert site.read().jobs[array].count == 6


@torque
def test_a_slot_limit_of_thousands_of_digits_stops_no_reading(site):
    array = site.submit("-t", "1-50")
    for digits, count in (("0" * 5000 + "6", 6), ("9" * 5000, 50)):
        site.pbs.jobs[array].attributes["job_array_request"] = f"1-50%{digits}"
        assert site.read().jobs[array].count == count


@openpbs
def test_a_chunk_that_is_wanted_no_times_is_left_out(site):
    job = site.submit("-l", "select=0:ncpus=1+1:ncpus=2")
    assert [part.needs for part in site.read().jobs[job].placements[0].chunks] == [(("cpus", 2),)]


@openpbs
def test_the_server_hands_out_no_resource_that_the_scheduler_ignores(site):
    site.qmgr("set server resources_available.vmem=1gb")
    site.submit()
    assert not site.read().allowances


def test_waiting_jobs_come_in_the_order_of_their_queues_priority(site):
    site.qmgr("create queue urgent queue_type=execution,enabled=true,started=true,Priority=100")
    first, second, urgent = site.submit(), site.submit(), site.submit("-q", "urgent")
    assert list(site.read().jobs) == [urgent, first, second]


def test_only_a_job_that_may_and_need_run_again_is_requeueable(site):
    site.join("node1")
    plain, once, exiting = site.submit(), site.submit("-r", "n"), site.submit()
    site.pbs.jobs[exiting].state = "E"
    jobs = site.read().jobs
    assert {name: job.requeueable for name, job in jobs.items()} == {plain: True, once: False, exiting: False}


@openpbs
def test_limits_are_what_running_jobs_leave_of_them(site):
    site.join("node1")
    site.submit_cpus(3)
    site.qmgr('set server max_run_res.ncpus="[u:PBS_GENERIC=8],[u:bob=2],[o:PBS_ALL=20]"')
    site.qmgr("set queue workq resources_available.ncpus=10,max_group_run=3")
    site.submit_cpus(2)
    bobs = site.submit("-l", "select=2:ncpus=2", user="bob")
    reading = site.read()
    assert reading.allowances == {
        "max_run_res.ncpus of the server for user alice": 5,
        "max_run_res.ncpus of the server for user bob": 2,
        "max_run_res.ncpus of the server": 17,
        "resources_available.ncpus of queue workq": 7,
        "max_group_run of queue workq for group alice": 2,
        "max_group_run of queue workq for group bob": 3,
    }
    assert sorted(amount for _, amount in reading.jobs[bobs].placements[0].draws) == [1, 4, 4, 4]


@openpbs
def test_resources_and_queues_decide_which_pools_suit_a_job(bare):
    bare.qmgr("create queue fast queue_type=execution,enabled=true,started=true")
    bare.qmgr("create resource speed type=long,flag=h")
    bare.configure(cpu="resources = { speed = 20 }", gpu='resources = { speed = 30, ssd = true, scratch = "1gb" }')
    bare.set_up()

    def suited(*flags):
        job = bare.submit(*flags)
        reading = bare.read()
        (part,) = reading.jobs[job].placements[0].chunks
        rooms = reading.fresh.items()
        able = ((name, room) for name, room in rooms if all(dict(room.free).get(k, 0) >= n for k, n in part.needs))
        return [name for name, room in able if all(choice & room.tags for choice in part.tags)]

    asked = ("speed=10", "speed=25", "speed=40", "ssd=True", "ssd=False", "scratch=1024mb", "scratch=2gb", "vmem=1gb")
    both = ["cpu", "gpu"]
    assert [suited("-l", f"select=1:{word}") for word in asked] == [
        both,
        ["gpu"],
        [],
        ["gpu"],
        ["cpu"],
        ["gpu"],
        [],
        both,
    ]
    assert suited("-q", "fast") == both
    bare.configure(gpu='queue = "fast"', cpu="resources = {}")
    assert (suited("-q", "fast"), suited()) == (["gpu"], ["cpu"])


@openpbs
def test_a_reservation_keeps_its_nodes_and_its_jobs_launch_nothing(site):
    site.join("node1")
    site.qmgr("create queue R7 queue_type=execution,enabled=true,started=true")
    job = site.submit_cpus(8, "-q", "R7")
    assert site.read().jobs[job].stage is Stage.WAITING, "an ordinary queue may have such a name"
    site.pbs.jobs[job].attributes["reserve_ID"] = "R7.head"
    site.relay.spoil = lambda argv, reply: (
        0,
        reply[1].replace("Mom = node1\n", "Mom = node1\n     resv = R7.head\n"),
        "",
    )
    reading = site.read()
    assert reading.hosts["node1"].busy and reading.jobs[job].reason.cause == "in-reservation"


@openpbs
def test_a_hosts_further_vnodes_count_as_the_host_and_go_before_it(site):
    site.join("node1")
    site.pbs.nodes["node1[0]"] = Node({"resources_available.ncpus": "2"})
    hosts = site.read().hosts
    assert hosts.keys() == {"head", "node1"} and dict(hosts["node1"].capacity.free)["cpus"] == 6
    site.adapter.remove(["node1"])
    assert site.relay.calls[-1] == ["qmgr", "-c", "delete node node1[0],node1"]


def test_notes_tell_who_closed_a_node(site):
    site.join("node1", "node2", "node3", "node4")
    site.drain("node1", "NHC: disk full")
    site.drain("node2", "")
    site.adapter.close(["node3", "node4"], "idle [set by nodeward]")
    site.undrain("node4")
    # OpenPBS leaves a comment of its own on a node that goes down.
    site.pbs.power_off("node2")
    hosts = site.read().hosts
    assert [(hosts[f"node{n}"].drained_by, hosts[f"node{n}"].fault, hosts[f"node{n}"].reason) for n in (1, 2, 3)] == [
        (DrainedBy.CHECKER, SchedulerFault.OTHER, "NHC: disk full"),
        (DrainedBy.NOBODY, None, ""),
        (DrainedBy.US, None, "idle"),
    ]
    assert (hosts["node4"].closed, hosts["node4"].stale_note) == (False, True)


def test_a_mom_that_reports_less_than_its_pool_promises_has_joined_wrong(site):
    site.join("node1", "node2", "node3")
    site.pbs.moms["node1"].cpus = 2
    site.pbs.moms["node2"].memory_kb = 1 << 20
    assert [site.read().hosts[f"node{n}"].fault for n in (1, 2, 3)] == [
        SchedulerFault.MISMATCH,
        SchedulerFault.MISMATCH,
        None,
    ]


@torque
def test_a_failed_health_check_is_a_fault_of_a_host_that_answers_until_its_reports_stop(site, monkeypatch):
    site.join("node1")
    site.pbs.moms["node1"].error = "ERROR: disk full, again"
    host = site.read().hosts["node1"]
    assert (host.responding, host.drained_by, host.fault) == (True, DrainedBy.SCHEDULER, SchedulerFault.OTHER)
    site.adapter.close(["node1"], f"{host.reason} (faulty) [set by nodeward]")
    host = site.read().hosts["node1"]
    assert (host.responding, host.drained_by, host.reason) == (True, DrainedBy.US, "ERROR: disk full, again (faulty)")
    wall, steady = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + 3600)
    assert site.read().hosts["node1"].responding
    monkeypatch.setattr(time, "time", lambda: wall() - 3600)
    monkeypatch.setattr(time, "monotonic", lambda: steady() + 1000)
    assert not site.read().hosts["node1"].responding


@torque
def test_a_report_that_is_old_when_it_is_first_seen_is_no_sign_of_life(site):
    site.join("node1")
    site.pbs.moms["node1"].error, site.pbs.moms["node1"].reported = "ERROR: disk full", time.time() - 1000
    site.configure()
    assert not site.read().hosts["node1"].responding


@openpbs
def test_a_node_that_a_hook_or_the_server_took_offline_is_faulty_until_that_is_lifted(site):
    site.join("node1")
    for comment in (
        "offlined by hook 'health' due to hook error",
        "Hook pbs_cgroups: Unable to clean up one or more cgroups",
        "Vnode offlined since it failed provisioning",
        "Vnode offlined since server went down during provisioning",
    ):
        site.drain("node1", comment)
        host = site.read().hosts["node1"]
        assert (host.drained_by, host.fault) == (DrainedBy.SCHEDULER, SchedulerFault.OTHER)
    site.undrain("node1")
    host = site.read().hosts["node1"]
    assert (host.closed, host.fault) == (False, None)
    site.drain("node1", "Hook pbs_cgroups: Unable to clean up one or more cgroups; keep it for Ana")
    assert site.read().hosts["node1"].drained_by is DrainedBy.PERSON


@openpbs
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("comment = Job Array Held, too many failed attempts to run subjob 1[3].head", "job-error"),
        ("run_count = 22", "job-error"),
        ("comment = see ticket 7", "job-held"),
    ],
)
def test_a_job_that_the_server_held_for_failed_starts_is_in_error(site, line, cause):
    job = site.submit()
    held = f"    job_state = H\n    Hold_Types = s\n    {line}"
    site.relay.spoil = lambda argv, reply: (
        reply[0],
        re.sub(r"    (Hold_Types|run_count) = .*\n", "", reply[1]).replace("    job_state = Q", held),
        reply[2],
    )
    assert site.read().jobs[job].reason.cause == cause


@openpbs
def test_a_drain_is_forgotten_only_by_a_restart(site):
    site.join("node1", "node2")
    for name in ("node1", "node2"):
        site.drain(name, "fan")
    site.undrain("node2")
    assert not site.read("node1", "node2").forgotten
    site.pbs.start_server()
    # A command that only reads knows of no drain, and must not wipe out the evidence.
    site.read()
    assert site.read("node1").forgotten == site.read("node1").forgotten == {"node1"}
    site.drain("node1", "fan")
    # A dry run knows of the drains, but gives no orders.
    site.read("node1")
    assert not site.pbs.nodes["head"].offline
    site.adapter.apply(Orders(cycle=True), site.read("node1"))
    site.read("node1")
    site.undrain("node1")
    assert not site.read("node1").forgotten


def test_a_description_leaves_out_the_jobs_variables(site):
    site.join("node1")
    job = site.submit("-v", "PASSWORD=hunter2")
    text = site.adapter.describe(["node1"])["node1"]
    assert job in text and "state = free" in text and "hunter2" not in text
