"""A machine that hears nothing from the daemon."""

from dataclasses import replace

import pytest

from nodeward.core.model.machine import HoldKind
from nodeward.core.model.node import Hold, NodeState
from nodeward.core.model.reasons import Cause
from nodeward.core.ports.snapshot import NodeView, Service, Snapshot
from tests.waiting import eventually

BOOT = ["prepare", "start"]


@pytest.fixture
def agent(bench):
    bench.serve(own={"dead_man": "2s"})
    return bench.joined()


def stays(bench, words):
    bench.fall_silent()
    eventually(lambda: f"staying up: {words}" in bench.said())
    return bench.calls()[len(BOOT) :]


def test_an_idle_machine_stops_slurmd_and_then_shuts_down(bench, agent):
    bench.pretend(bench.stepd, "infinity")
    bench.fall_silent()
    assert agent.wait(60) == 0
    assert bench.calls() == [*BOOT, "stop", "shutdown"]


def test_a_jobs_process_keeps_it_up_until_the_job_ends(bench, agent):
    job = bench.pretend(bench.stepd)
    assert stays(bench, "a job's process is running") == []
    job.kill()
    eventually(lambda: "shutdown" in bench.calls())


@pytest.mark.parametrize("state", ["MIXED+CLOUD", "IDLE+CLOUD+DRAIN", "DOWN+CLOUD", "IDLE+COMPLETING", "IDLE+NEW_FLAG"])
def test_any_state_but_idle_keeps_it_up(bench, agent, state):
    bench.slurm_shows(state)
    assert stays(bench, f"the node's state is {state}") == []


@pytest.mark.parametrize(
    ("program", "script", "words"),
    [
        ("squeue", "echo 17", "the scheduler has a job here"),
        ("squeue", "exit 1", "cannot tell"),
        ("scontrol", "exit 1", "cannot tell"),
        ("scontrol", "", "the node's state is unknown"),
    ],
)
def test_a_suspended_job_or_a_scheduler_that_does_not_answer_keeps_it_up(bench, agent, program, script, words):
    bench.folder.program(f"bin/{program}", script)
    assert stays(bench, words) == []


@pytest.mark.parametrize("how", ["held", "drained"])
def test_a_node_that_the_daemon_last_called_held_or_drained_stays_up(bench, agent, how):
    if how == "held":
        bench.state = replace(
            bench.state, nodes={"cpu-1": NodeState(hold=Hold(HoldKind.OPERATOR, Cause.BY_HAND.because(), None))}
        )
    else:
        bench.snapshot = Snapshot(0.0, {"cpu-1": NodeView(service=Service.DRAINED)}, {})
    bench.await_beat()
    bench.await_beat()
    assert stays(bench, "the node was held, drained") == []


def test_a_job_that_arrives_as_slurmd_stops_gets_slurmd_back(bench, agent):
    bench.command("stop", f"echo ' State=ALLOCATED' > {bench.path}/shown")
    assert stays(bench, "the node's state is ALLOCATED") == ["stop", "start"]


def test_a_slurmd_that_does_not_stop_keeps_it_up(bench, agent):
    bench.pretend(bench.slurmd)
    assert stays(bench, "the scheduler's daemon did not stop")[:2] == ["stop", "start"]
    assert "shutdown" not in bench.calls()


def test_a_shutdown_that_fails_gets_slurmd_back(bench, agent):
    bench.command("shutdown", "exit 1")
    assert stays(bench, "cannot shut down")[:3] == ["stop", "shutdown", "start"]


def test_a_daemon_that_comes_back_as_slurmd_stops_keeps_it_up(bench, agent):
    bench.command("stop", f"until [ -e {bench.path}/back ]; do sleep 0.05; done")
    bench.fall_silent()
    eventually(lambda: "stop" in bench.calls())
    bench.resume()
    (bench.path / "back").touch()
    eventually(lambda: "staying up: the daemon is back" in bench.said())
    assert bench.calls() == [*BOOT, "stop", "start"]


@pytest.mark.parametrize("how", [{}, {"own": {"dead_man": "1m"}, "fixed": True}])
def test_it_is_off_unless_a_pool_sets_it_and_always_on_bare_metal(bench, how):
    bench.serve(**how)
    bench.add()
    token = bench.keys.provisioned if how else bench.keys.token("launch-1")
    assert bench.ask(token=token)["orders"]["dead_man"] is None
