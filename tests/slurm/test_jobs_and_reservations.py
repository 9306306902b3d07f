import pytest

from nodeward.core.ports.snapshot import JobView, Reservation, Stage
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.parse import jobs, scontrol
from tests.cli.support import SAMPLES
from tests.slurm.squeue import job

CAPTURED_AT = 1798194101
POOLS_IN = {"cpu": frozenset({"cpu"}), "gpu": frozenset({"gpu"})}
RESERVATIONS = (SAMPLES / "22.05/reservations.txt").read_text()


def captured(line):
    """The capture has these fields, and lacks the others."""
    names = ("JobID", "State", "BatchFlag", "Requeue", "RestartCnt", "NumNodes", "EligibleTime", "Partition")
    fields = dict(zip((*names, "NodeList", "Reason"), line.split("|"), strict=False))
    return job(**fields, Account="a|b\nc", NumCPUs="8")


QUEUE = [captured(line) for line in (SAMPLES / "22.05/squeue.txt").read_text().splitlines()]


def parse(queue):
    return jobs.parse([[one[field] for field in jobs.FIELDS] for one in queue], POOLS_IN, CAPTURED_AT).jobs


def record(state="PENDING", reason="None", *, restarts=0, eligible=0, partition="cpu", nodes="", batch=1):
    numbers = {"RestartCnt": str(restarts), "EligibleTime": str(eligible), "BatchFlag": str(batch)}
    return [job("99", State=state, Reason=reason, Partition=partition, NodeList=nodes, **numbers)]


def test_held_dependent_deferred_and_impossible_jobs_are_not_waiting_work():
    queue = parse(QUEUE)
    by_stage = {stage: {job.id for job in queue.values() if job.stage is stage} for stage in Stage}
    assert by_stage[Stage.BLOCKED] == {"4", "5", "6", "9", "11"}
    assert by_stage[Stage.WAITING] == {"3", "7", "8", "10"}


def test_a_captured_queue_gives_nodes_pools_widths_and_restarts():
    queue = parse(QUEUE)
    assert queue["1"] == JobView(
        "1",
        Stage.RUNNING,
        ("cpu-1", "cpu-2"),
        POOLS_IN["cpu"],
        2,
        True,
        0,
        1798194066,
        "ann",
        "a|b c",
        8,
        partition="cpu",
    )
    assert not queue["2"].requeueable
    assert queue["3"].restarts == 1
    assert queue["9"].width == 2048
    assert queue["11"].pools == {"cpu", "gpu"}


@pytest.mark.parametrize(
    "reason",
    [
        "NodeDown",
        "ReqNodeNotAvail, UnavailableNodes:cpu-[1-8]",
        "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
    ],
)
def test_a_job_whose_nodes_are_out_of_service_is_waiting_work(reason):
    assert parse(record(reason=reason))["99"].stage is Stage.WAITING


def test_a_requeued_job_that_someone_put_off_is_not_waiting_work():
    assert parse(record(reason="BeginTime", restarts=1, eligible=CAPTURED_AT + 3600))["99"].stage is Stage.BLOCKED


@pytest.mark.parametrize(
    ("state", "stage"),
    [
        ("CONFIGURING", Stage.STARTING),
        ("COMPLETING", Stage.FINISHING),
        ("SUSPENDED", Stage.RUNNING),
        ("NEW", Stage.RUNNING),
    ],
)
def test_a_job_that_is_not_pending_keeps_its_nodes_in_any_partition(state, stage):
    job = parse(record(state, partition="theirs", nodes="cpu-3"))["99"]
    assert (job.stage, job.nodes) == (stage, ("cpu-3",))


def test_a_job_pending_in_another_partition_waits_for_no_pool():
    assert parse(record(reason="Resources", partition="theirs"))["99"].pools == frozenset()


def test_an_interactive_job_cannot_be_requeued():
    assert not parse(record(batch=0))["99"].requeueable


def test_a_reason_that_quotes_a_users_lines_neither_blinds_us_nor_passes_for_a_job():
    quoted = "burst_buffer/lua: Invalid burst buffer spec (#BB a|b\n1|PENDING|1|1|0|1|0|cpu||Resources|\n#BB c)"
    queue = parse(QUEUE + record(reason=quoted))
    assert queue.pop("99").stage is Stage.BLOCKED
    assert queue == parse(QUEUE)


def test_captured_reservations_give_their_nodes_times_and_purpose():
    (course, work), _ = scontrol.reservations(RESERVATIONS)
    assert course == Reservation("course", frozenset({"cpu-5", "cpu-6"}), 1798280501, 1798284101)
    assert (work.name, len(work.nodes), work.maintenance) == ("power work", 12, True)


def test_a_reservation_may_have_no_nodes_and_no_flags():
    bare = RESERVATIONS.replace("Nodes=cpu-[5-6]", "Nodes=(null)").replace("Flags=SPEC_NODES", "Flags=")
    assert scontrol.reservations(bare)[0][0] == Reservation("course", frozenset(), 1798280501, 1798284101)


def test_nothing_queued_and_nothing_reserved_are_no_errors():
    assert parse([]) == {}
    assert scontrol.reservations((SAMPLES / "22.05/no-reservations.txt").read_text()) == ((), [])


@pytest.mark.parametrize(
    "text", [RESERVATIONS[: RESERVATIONS.index("INT,")], "Usage\n", "ReservationName=a\n"], ids=range(3)
)
def test_a_partial_list_of_reservations_is_an_error(text):
    with pytest.raises(SchedulerError):
        scontrol.reservations(text)


@pytest.mark.parametrize("flags", ["TIME_FLOAT,SPEC_NODES", "MAINT,SPEC_NODES,TIME_FLOAT"])
def test_a_floating_reservation_never_starts_and_so_is_left_out(flags):
    (work,), unread = scontrol.reservations(RESERVATIONS.replace("Flags=SPEC_NODES", f"Flags={flags}"))
    assert (work.name, unread) == ("power work", [])


@pytest.mark.parametrize(
    ("reason", "nodes", "stage"),
    [
        ("None", "", Stage.WAITING),
        ("ReqNodeNotAvail, UnavailableNodes:cpu-[1-8]", "", Stage.WAITING),
        ("JobHeldAdmin", "", Stage.BLOCKED),
        ("None", "cpu-3", Stage.RUNNING),
    ],
)
def test_an_expedited_job_is_pending_until_it_has_nodes(reason, nodes, stage):
    found = parse(record("EXPEDITING", reason, nodes=nodes, restarts=1))["99"]
    assert (found.stage, ",".join(found.nodes)) == (stage, nodes)


def test_a_job_that_is_staging_out_holds_no_node():
    found = parse(record("STAGE_OUT", nodes="cpu-[1-2]"))["99"]
    assert (found.stage, found.nodes) == (Stage.FINISHING, ())


@pytest.mark.parametrize(
    "reason",
    [
        "Required nodes lack available resources",
        "Required nodes do not fit topology",
        "No suitable topology unit found",
        "No suitable topology unit found for segment",
        "Insufficient resources in topology unit",
        "Weight-based selection could not satisfy request within topology unit",
        "Exceeded maximum node limit during topology allocation",
        "No available nodes in topology",
    ],
)
def test_a_job_that_waits_for_room_in_a_topology_is_waiting_work(reason):
    assert parse(record(reason=reason))["99"].stage is Stage.WAITING


@pytest.mark.parametrize(
    ("reason", "stage"), [("JobHeldUser,Resources", Stage.WAITING), ("JobHeldUser,BeginTime", Stage.BLOCKED)]
)
def test_an_array_is_waiting_work_if_a_task_that_is_folded_into_its_row_is(reason, stage):
    assert parse([job(3, JobArrayID="3_[1-20]", Reason=reason)])["3"].stage is stage


def components(*parts):
    return list(parse(job(20 + n, JobArrayID=f"20+{n}", **fields) for n, fields in enumerate(parts)).values())


def test_a_heterogeneous_job_that_touches_our_pools_is_shown_whole():
    theirs = {"Partition": "theirs"}
    assert {(part.label, part.part_of) for part in components(theirs, {})} == {("20+0", "20"), ("20+1", "20")}
    assert not any(part.pools for part in components(theirs, theirs))


def test_a_heterogeneous_job_is_blocked_or_fragile_if_any_component_is():
    assert [part.stage for part in components({"Reason": "None"}, {"Reason": "None"})] == [Stage.WAITING] * 2
    held = components({"Reason": "JobHeldUser"}, {"Reason": "Resources"})
    assert [(part.stage, part.reason.cause) for part in held] == [(Stage.BLOCKED, "job-held")] * 2
    assert [part.requeueable for part in components({"Requeue": "0"}, {})] == [False, False]
