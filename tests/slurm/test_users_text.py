"""No text of a user's changes a reading, and a record that cannot be read stops nothing else."""

import re
import time
from dataclasses import replace

import pytest

from nodeward.core.model.reasons import Cause
from nodeward.core.ports.actions import Orders
from nodeward.core.ports.inputs import PassInput
from nodeward.core.ports.snapshot import Focus, Stage
from nodeward.core.rules import alerts
from nodeward.core.transaction import Transaction
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.parse import scontrol
from nodeward.schedulers.slurm.parse.nodes import NodeParser
from tests import hostile
from tests.cli.support import SAMPLES, pool
from tests.daemon.records import with_machines
from tests.slurm import squeue
from tests.slurm.squeue import job

NODES = (SAMPLES / "22.05/nodes-free-text.txt").read_text()
RESERVATIONS = (SAMPLES / "22.05/reservations.txt").read_text()
OTHERS = [job(1, State="RUNNING", NodeList="cpu-[1-2]"), job(2)]


@pytest.fixture
def read(folder):
    folder.write(pools=pool(nodes="cpu-[1-8]"))
    folder.install_slurm(nodes=lambda text: text.replace("ALLOCATED", "IDLE"))
    scheduler = LoadedConfig.load(folder.config).scheduler

    def read(jobs, then=""):
        squeue.install(folder, jobs, then)
        return scheduler.read(Focus())

    return read


@pytest.mark.parametrize("seed", range(3))
def test_no_text_forges_hides_or_changes_a_job_even_with_an_earlier_answer_to_copy(folder, read, seed):
    plain = read(OTHERS, then=f"| tee {folder.path}/earlier").jobs
    earlier = (folder.path / "earlier").read_text()
    texts = hostile.texts(seed, 300, earlier, earlier.replace("1|", "999|"), earlier[-20:])
    theirs = [job(100 + n, Account=text, Reason=f"x{text}", MCSLabel=text) for n, text in enumerate(texts)]
    asked = ("Feature", "tres-per-node", "tres-per-job", "tres-per-task", "ReqNodes")
    constrained = read([job(100 + n, **dict.fromkeys(asked, text)) for n, text in enumerate(texts)])
    assert {one.stage for one in constrained.jobs.values()} == {Stage.WAITING}
    reading = read([OTHERS[0], *theirs, OTHERS[1]])
    assert {key: reading.jobs[key] for key in plain} == plain
    assert {key: (one.stage, one.nodes) for key, one in reading.jobs.items() if key not in plain} == {
        one["JobID"]: (Stage.BLOCKED, ()) for one in theirs
    }
    assert not reading.set_aside


def test_the_separators_are_not_among_the_arguments_that_any_user_can_see(folder, read):
    read(OTHERS, then=f'; echo "$*" > {folder.path}/arguments')
    assert (folder.path / "arguments").read_text() == "--all --local --noheader\n"


@pytest.mark.parametrize("seed", range(3))
def test_no_mcs_label_changes_a_node(seed):
    def parse(text, labels):
        return NodeParser().parse(text, lambda name: True, labels)

    record = NODES.split("\n")[2]
    for label in hostile.texts(seed, 100, f"\n{record}", " Partitions=x", " LastBusyTime=1", " Reason=x [root@1]"):
        text = NODES.replace("MCS_label=N/A", f"MCS_label={label}", 1)
        assert parse(text, {"cpu-1": {label}}) == parse(NODES, {})


@pytest.mark.parametrize("seed", range(3))
def test_no_name_of_a_reservation_hides_or_changes_another(seed):
    (course, work), _ = scontrol.reservations(RESERVATIONS)
    for name in hostile.texts(seed, 100, "\nReservationName=", " StartTime=1 EndTime=2 ", " Nodes=[", " Flags=MAINT"):
        (first, second), _ = scontrol.reservations(RESERVATIONS.replace("course", name))
        assert (replace(first, name="course"), second) == (course, work)


def test_a_reservation_that_cannot_be_read_is_named_and_the_others_are_kept():
    (work,), (words,) = scontrol.reservations(RESERVATIONS.replace("cpu-[5-6]", "cpu-[5-"))
    assert work.name == "power work" and "'course'" in words


def test_a_waiting_job_that_cannot_be_read_is_blocked_and_named(read):
    reading = read([job(7, UserName="eve", RestartCnt="many"), *OTHERS])
    reason = reading.jobs.pop("7").reason
    assert reason.cause is Cause.UNREADABLE and "job '7' of user 'eve'" in reason.text
    assert reading.jobs == read(OTHERS).jobs


def test_a_running_job_that_cannot_be_read_keeps_its_nodes(read):
    reading = read([job(7, UserName="eve", State="SUSPENDED", NodeList="cpu-2", RestartCnt="many"), job(2)])
    assert (reading.busy("cpu-1"), reading.busy("cpu-2"), reading.jobs["2"].stage) == (False, True, Stage.WAITING)
    assert "job '7' of user 'eve'" in reading.set_aside[0]


@pytest.mark.parametrize("spoil", [lambda one: one | {"NodeList": "cpu-["}, lambda one: one.pop("State") and one])
def test_a_job_whose_nodes_are_not_known_keeps_every_node_that_it_could_be_on(read, spoil):
    assert not read([job(2)]).busy("cpu-1")
    reading = read([spoil(job(7, UserName="eve", State="SUSPENDED")), job(2)])
    assert [name for name in reading.nodes if reading.busy(name)] == ["cpu-1", "cpu-2"]
    assert list(reading.jobs) == ["2"] and "job '7' of user 'eve'" in reading.set_aside[0]


def test_records_that_are_set_aside_are_one_alert_until_they_go(folder, read):
    def after_pass(state, snapshot):
        tx = Transaction(state, PassInput(LoadedConfig.load(folder.config).spec, scheduler=snapshot), 1.0)
        alerts.update(tx)
        return tx.state()

    state = after_pass(with_machines(0), read([job(n, UserName="eve", State="RUNNING", NodeList="[") for n in (7, 8)]))
    state = after_pass(state, None)
    assert re.search(r"job '7' of user 'eve'.*and 1 more", state.alerts["scheduler:record"].reason.text)
    assert "scheduler:record" not in after_pass(state, read(OTHERS)).alerts


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_clock_does_not_cut_short_the_orders_that_follow_a_refusal(folder, read, monkeypatch, step):
    seen, wall = read([]), time.time
    monkeypatch.setattr(time, "time", lambda: wall() + step)
    folder.program("bin/scontrol", f'echo "$2" >> {folder.path}/updates; exit 1')
    folder.program("bin/squeue", "echo '1|1'; echo '2|2'")
    with pytest.raises(SchedulerError):
        LoadedConfig.load(folder.config).scheduler.apply(Orders(job_starts={"1": 0.0, "2": 60.0}), seen)
    assert (folder.path / "updates").read_text().split() == ["jobid=1", "jobid=2"]


def test_an_unreadable_job_in_a_partition_that_is_not_ours_keeps_nothing(read):
    reading = read([job(7, State="RUNNING", Partition="theirs", NodeList="_odd")])
    assert not reading.busy("cpu-1") and not reading.set_aside


@pytest.mark.parametrize("then", ["| head -c -30", "| head -c -1", "; echo notice", "> /dev/null; echo Usage"])
def test_a_partial_queue_is_an_error_and_never_a_shorter_queue(read, then):
    with pytest.raises(SchedulerError, match="cut short"):
        read(OTHERS, then)
