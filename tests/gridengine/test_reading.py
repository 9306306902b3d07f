"""Hosts and jobs, from captured output."""

import pytest

from nodeward.core.model.reasons import Cause
from nodeward.core.ports.requests import CPUS, MEMORY
from nodeward.core.ports.snapshot import DrainedBy, SchedulerFault, Stage
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.gridengine.details import Detail, Details
from nodeward.schedulers.scheduler import SchedulerError
from tests.gridengine.replay import Replay, details, sample
from tests.shared import shared
from tests.waiting import wait_for


@pytest.fixture
def cell(folder):
    return Replay(folder)


def test_running_jobs_have_all_their_hosts_and_tasks_have_their_own_ids(cell):
    running = {job.id: job.nodes for job in cell.read().jobs.values() if job.stage is Stage.RUNNING}
    on_n3 = dict.fromkeys(("29.1", "29.2", "32"), ("n3",))
    assert running == {"26": ("n1",), "27": ("n1",), "28": ("n1", "n2", "n3"), "30": ("n2",), **on_n3}


def test_each_job_that_machines_would_not_help_has_its_cause(cell):
    jobs = cell.read().jobs
    causes = {"31": "job-error", "36": "job-held", "37": "dependent", "38": "deferred", "48": "impossible"}
    assert {key: jobs[key].reason.cause for key in causes} == causes
    assert jobs["42.10-12:1"].reason.cause is Cause.JOB_HELD


def test_waiting_jobs_keep_their_order_and_equal_requests_are_one_object(cell):
    jobs = cell.read().jobs
    assert list(jobs)[:4] == ["50", "61", "49", "52"]
    assert jobs["35"].placements is jobs["40"].placements


@pytest.mark.parametrize(
    "printed", ["1893456000", "1893456000000", "2030-01-01T00:00:00", "2030-01-01T00:00:00.000000"]
)
def test_a_start_time_is_read_as_seconds_milliseconds_or_a_date(cell, printed):
    cell.edit("details", "1893456000", printed)
    commands = GridEngineCommands(cell.scheduler.settings)
    assert Details(commands).current(["38"])["38"].not_before == 1893456000


@pytest.mark.parametrize("around", ["{}", "<element>{}</element>", "<qmaster_response>{}</qmaster_response>"])
def test_a_jobs_details_are_found_in_each_versions_shape(cell, around):
    job = "<JB_job_number>3</JB_job_number><JB_restart>1</JB_restart><JB_ja_task_concurrency>5</JB_ja_task_concurrency>"
    cell.show(details=f"<detailed_job_info><djob_info>{around.format(job)}</djob_info></detailed_job_info>")
    found = Details(GridEngineCommands(cell.scheduler.settings)).current(["3"])["3"]
    assert (found.task_limit, found.rerun) == (5, True)


@pytest.mark.parametrize(("name", "start"), [("qstat-j-no-element.xml", 0), ("qstat-j-milliseconds.xml", 1700003600)])
def test_the_shared_inputs(cell, name, start):
    cell.show(details=shared(f"faults/inputs/{name}").read_text())
    found = Details(GridEngineCommands(cell.scheduler.settings)).current(["300"])
    assert found == {"300": Detail(not_before=start, task_limit=5, rerun=True)}


def test_qalter_is_required_only_once_an_account_has_a_budget(folder):
    Replay(folder).scheduler.require_commands()
    priced = folder.config.read_text().replace('provider = "lab" }', 'provider = "lab", price = 1 }')
    folder.config.write_text(f"{priced}\n[accounts.small]\nbudget = {{ monthly = 5 }}\n")
    with pytest.raises(SchedulerError, match="qalter is not in"):
        LoadedConfig.load(folder.config).scheduler.require_commands()


def test_an_array_is_a_count_less_its_holes_and_within_its_limits(cell):
    cell.edit("details", "<JB_job_number>38<", "<JB_job_number>42<")
    cell.edit("details", "1893456000", "0")
    jobs = cell.read().jobs
    assert (jobs["40"].count, jobs["42"].count) == (5, 14)
    cell.edit("listing", "1-4:1,8,9,13-20:1", "1-1000000:1")
    assert cell.read().jobs["42"].count == 2000


@pytest.mark.parametrize(("limit", "stage", "count"), [(2, Stage.BLOCKED, 8), (5, Stage.WAITING, 3)])
def test_running_tasks_count_against_an_arrays_limit(cell, limit, stage, count):
    cell.edit("details", "<JB_job_number>40<", "<JB_job_number>29<")
    cell.edit("details", "concurrency>5<", f"concurrency>{limit}<")
    job = cell.read().jobs["29"]
    assert (job.stage, job.count) == (stage, count)


def test_an_array_whose_limit_is_not_known_launches_nothing(cell):
    assert cell.read().jobs["39"].reason.cause is Cause.UNREADABLE


def test_a_reservation_keeps_its_host_and_its_jobs_launch_nothing(cell):
    assert not cell.read().hosts["n4"].busy
    cell.show(reservations=sample("qrstat.xml"), details=details("qstat-j-in-ar.xml"))
    reading = cell.read()
    assert reading.hosts["n4"].busy and cell.scheduler.look().hosts["n4"].busy
    assert reading.jobs["65"].reason.cause is Cause.IN_RESERVATION


def test_a_disabled_host_still_shows_what_it_has_left(cell):
    host = cell.read().hosts["n1"]
    free = dict(host.capacity.free)
    assert (host.closed, host.drained_by, host.capacity.empty) == (True, DrainedBy.NOBODY, False)
    assert (free[CPUS], free[MEMORY]) == (1, pytest.approx(13 * 1024, abs=1))


def test_what_a_job_has_just_given_back_is_not_taken_for_used(cell):
    cell.edit("values", "<job name='26'>", "<job name='25'/><job name='26'>")
    hosts = cell.read().hosts
    assert dict(hosts["n1"].capacity.free)[MEMORY] >= 16 * 1024 > dict(hosts["n2"].capacity.free)[MEMORY]


def test_an_interactive_job_is_deleted_in_place_of_being_requeued(cell):
    cell.edit("details", "<JB_job_number>40<", "<JB_job_number>26<")
    cell.edit("details", "<JB_type>192<", "<JB_type>8<")
    jobs = cell.read().jobs
    cell.scheduler.requeue([jobs["26"], jobs["28"], jobs["29.2"]])
    assert cell.calls()[-2:] == ["qmod -f -rj 28 29.2", "qdel -f 26"]


def test_every_queue_state(folder):
    cell = Replay(folder, nodes="s[1-10]")
    cell.show(listing=sample("qstat-f-states.xml"))
    hosts = cell.read().hosts

    def those(test):
        return {name for name, host in hosts.items() if test(host)}

    assert those(lambda host: not host.responding) == {"s10"}
    assert those(lambda host: host.closed) == {"s9", "s10"}
    assert those(lambda host: host.busy) == {"s5", "s6", "s9"}
    assert those(lambda host: host.capacity) == {"s1", "s2", "s6", "s10"}
    assert those(lambda host: (host.drained_by, host.fault) == (DrainedBy.SCHEDULER, SchedulerFault.OTHER)) == {
        "s7",
        "s8",
    }
    assert "job 5's failure" in hosts["s7"].reason


def test_a_host_in_alarm_has_no_room(cell):
    cell.show(listing=sample("qstat-f-alarm.xml"))
    assert [name for name, host in cell.read().hosts.items() if host.capacity] == ["r1"]


def test_a_host_with_only_some_queues_disabled_is_a_persons_and_is_never_changed(folder):
    cell = Replay(folder, nodes="s[1-10]")
    cell.show(listing=sample("qstat-f-states.xml"))
    cell.edit("listing", "<name>all.q@s10<", "<name>hi.q@s1<")
    host = cell.read().hosts["s1"]
    assert (host.closed, host.drained_by) == (True, DrainedBy.PERSON)
    cell.scheduler.close(["s1", "s2"], "idle")
    cell.scheduler.open(["s1"])
    cell.scheduler.remove(["s1"])
    assert [call for call in cell.calls() if "s1" in call or "qmod" in call] == ["qmod -d *@s2"]


def test_hosts_go_by_their_names_in_the_config_and_commands_by_the_cells(cell):
    cell.edit("listing", "<name>all.q@n1<", "<name>all.q@N1.example.test<")
    assert cell.read().jobs["26"].nodes == ("n1",)
    cell.scheduler.close(["n1"], "idle")
    assert cell.calls()[-1] == "qmod -d *@N1.example.test"


def test_two_hosts_that_could_be_one_node_are_not_guessed_at(folder):
    def read(scheduler):
        cell = Replay(folder, scheduler=scheduler)
        cell.edit("listing", "<name>all.q@n1<", "<name>all.q@n1.ours<")
        cell.edit("listing", "<name>all.q@n2<", "<name>all.q@n1.theirs<")
        return cell.read()

    with pytest.raises(SchedulerError, match=r"set scheduler\.domain"):
        read("")
    assert read('domain = "ours"').jobs["28"].nodes == ("n1", "n1.theirs", "n3")


def test_a_host_with_less_than_its_pool_promises_has_joined_wrong(folder):
    cell = Replay(folder, scheduler="")
    cell.edit("values", "<host name='n1'>", "<host name='n1'><resourcevalue name='num_proc'>2.000000</resourcevalue>")
    hosts = cell.read().hosts
    assert (hosts["n1"].fault, hosts["n2"].fault) == (SchedulerFault.MISMATCH, None)


@pytest.mark.parametrize(
    ("flag", "queue", "again"),
    [(0, "FALSE", False), (0, "FALSE,[@allhosts=TRUE]", True), (1, "FALSE", True), (2, "TRUE", False)],
)
def test_a_job_may_be_rerun_if_it_says_so_or_else_if_its_queue_does(cell, flag, queue, again):
    cell.edit("details", "<JB_job_number>40<", "<JB_job_number>26<")
    cell.edit("details", "<JB_restart>0<", f"<JB_restart>{flag}<")
    cell.edit("queues", "rerun                 FALSE", f"rerun {queue}")
    now = cell.scheduler.look()
    assert cell.scheduler.before_eviction(["n1"], now).jobs["26"].requeueable is again


def test_a_look_takes_two_commands_whatever_runs_on_closed_hosts(cell):
    assert cell.read().jobs_on("n1")
    cell.calls()
    assert cell.scheduler.look().hosts["n1"].closed
    assert [call.split()[0] for call in cell.calls()] == ["qstat", "qrstat"]


def test_bytes_that_xml_forbids_hide_no_job(cell):
    cell.edit("listing", "</queue_info>\n  <job_info>", "</queue_info><job_info>" + odd_job())
    cell.show(details=details("invalid-qstat-j-escape.xml", "qstat-j-array-tc.xml"))
    jobs = cell.read().jobs
    assert jobs["80"].reason.cause is Cause.JOB_HELD
    assert jobs["40"].count == 5


def odd_job():
    return "<job_list" + sample("invalid-qstat-r-latin1.xml").split("<job_list")[-1].partition("</job_info>")[0]


def test_a_job_with_broken_markup_is_unreadable_or_if_running_is_kept(cell):
    for name in ("plain", "run_pe"):
        cell.edit("listing", f"<JB_name>{name}<", "<JB_name><a & b<")
    jobs = cell.read().jobs
    assert jobs["35"].reason.cause is Cause.UNREADABLE
    assert jobs["28"].nodes == ("n1", "n2", "n3")
    assert jobs["43"].stage is Stage.WAITING


@pytest.mark.parametrize(
    ("old", "new", "job"), [(">6G<", ">lots<", "53"), (">n1|n2<", ">(n1|<", "57"), (">4-16<", ">x<", "44")]
)
def test_a_request_that_cannot_be_read_blocks_only_its_job(cell, old, new, job):
    cell.edit("listing", old, new)
    jobs = cell.read().jobs
    assert (jobs[job].reason.cause, jobs["35"].stage) == (Cause.UNREADABLE, Stage.WAITING)


@pytest.mark.parametrize("name", ["listing", "values", "details", "timed", "reservations"])
@pytest.mark.parametrize("share", [0, 0.9])
def test_an_answer_that_is_cut_off_is_no_reading(cell, name, share):
    text = (cell.folder.path / name).read_text()
    cell.show(**{name: text[: int(len(text) * share)]})
    with pytest.raises(SchedulerError, match="cut off"):
        cell.read()


@pytest.mark.parametrize("program", ["qstat", "qhost", "qconf", "qrstat"])
def test_a_dead_qmaster_is_no_reading(cell, program):
    cell.show(words=sample("qstat-qmaster-down.txt"))
    cell.program(program, "cat words >&2; exit 1")
    with pytest.raises(SchedulerError, match="unable to send message to qmaster"):
        cell.read()


@pytest.mark.parametrize("option", ["-q all.q@@gpu", "-l gpu=1", "-qs d"])
def test_a_default_option_that_would_hide_running_jobs_is_no_reading(folder, option):
    cell = Replay(folder, scheduler=f'root = "{folder.path}"\ncell = "ours"')
    (folder.path / "ours/common").mkdir(parents=True)
    cell.show(**{"ours/common/sge_qstat": f"-u * -s r # {option}\n"})
    cell.read()
    cell.show(**{"ours/common/sge_qstat": f"-u * {option} -s r\n"})
    for reading in (cell.read, cell.scheduler.look):
        with pytest.raises(SchedulerError, match="hides hosts or jobs; take that option out"):
            reading()


def test_a_pass_takes_four_commands_until_a_new_job_waits(cell):
    cell.read()
    cell.calls()
    cell.read()
    assert [call.split()[0] for call in cell.calls()] == ["qhost", "qstat", "qrstat", "qstat"]
    cell.edit("listing", "<JB_job_number>35<", "<JB_job_number>99<")
    cell.edit("quotas", "projects capped", "users *")
    wait_for(lambda: cell.read().jobs["99"].placements[0].draws, "the new quota to be seen")
