"""People's drains, holds, stops and replacements."""

from dataclasses import replace

import pytest

from nodeward.core.model.instances import InstanceState
from nodeward.core.model.node import ReasonTag
from nodeward.core.ports.actions import NodeAction, NodeOrder
from nodeward.core.ports.inputs import Verb
from nodeward.core.ports.snapshot import DrainedBy, Power, Reservation, SchedulerFault

BOTH = pytest.mark.parametrize("metal", [False, True], ids=["cloud", "bare metal"])


def scontrol(world, step, name, words=""):
    world.scheduler.update(world.scheduler.nodes[name], NodeOrder(step, (name,), words, ReasonTag.PERSONS), world.now)


def test_a_forced_stop_that_was_withdrawn_does_not_strike_later(story):
    world = story()
    (job,) = world.busy(1, runtime=400)
    world.command(Verb.PAUSE, launches=False)
    world.command(Verb.STOP, force=True)
    world.run(5)
    world.command(Verb.START)
    world.run(100)
    world.command(Verb.RESUME)
    world.wait(lambda: job.outcome)
    assert job.restarts == 0


def test_a_machine_that_a_person_stopped_and_started_again_goes_back_to_work(story):
    world = story(cpu="min = 1")
    world.run(20)
    world.drain("cpu-1", "a bigger disk")
    computer = world.computer("cpu-1")
    for state in (InstanceState.BROKEN, InstanceState.ALIVE):
        computer.instance = replace(computer.instance, state=state)
        world.run(8)
    world.undrain("cpu-1")
    jobs = [world.submit("cpu", 30) for _ in range(2)]
    world.wait(lambda: all(job.outcome for job in jobs))
    assert computer.running and {job.restarts for job in jobs} == {0}


@pytest.mark.parametrize("away", [False, True])
def test_a_persons_down_and_power_down_ends_the_machine_and_leaves_the_name_down(story, away):
    world = story(cpu="min = 1")
    world.run(20)
    if away:
        world.kill_daemon()
    scontrol(world, NodeAction.DOWN, "cpu-1", "bad memory")
    scontrol(world, NodeAction.POWER_OFF, "cpu-1")
    world.run(20)
    world.restart_daemon()
    world.run(5)
    assert (world.launched()[0].ended_by_us, world.closed()) == (True, {"cpu-1": "bad memory"})
    scontrol(world, NodeAction.OPEN, "cpu-1")


def test_a_drained_node_that_the_schedulers_own_timer_powers_down_keeps_its_machine(story):
    world = story()
    world.busy(1, runtime=2)
    world.drain("cpu-1", "keep this")
    world.run(10)
    world.scheduler.nodes["cpu-1"].turn(Power.STOPPING, world.now)
    world.run(60)
    assert len(world.alive()) == 1


def test_a_person_can_drain_a_node_and_then_power_it_up_to_try_an_image(story):
    world = story()
    world.drain("cpu-2", "trying an image")
    world.run(2)
    scontrol(world, NodeAction.EXPECT, "cpu-2")
    world.run(100)
    assert ([m.node for m in world.launched()], world.phase("cpu-2")) == (["cpu-2"], "ready")
    assert world.closed() == {"cpu-2": "trying an image"}


def test_a_drain_first_seen_with_the_schedulers_words_added_is_not_restored_for_ever(story):
    world = story()
    node = world.scheduler.nodes["cpu-1"]
    node.down = True
    node.set_reason(DrainedBy.PERSON, "bad disk : ResumeTimeout reached", SchedulerFault.NEVER_CAME)
    world.run(20)
    assert world.events("drain-restored") == []
    scontrol(world, NodeAction.OPEN, "cpu-1")


@BOTH
def test_a_held_node_finishes_its_job_keeps_its_machine_and_goes_back_to_work_when_released(story, metal):
    world = story(metal=metal)
    (job,) = world.busy(1, runtime=20)
    world.command(Verb.HOLD, nodes=("cpu-1", "cpu-2"), words="odd fan noise")
    world.command(Verb.STOP, force=True)
    world.run(200)
    world.command(Verb.START)
    world.run(5)
    assert (job.outcome, job.restarts, world.phase("cpu-1")) == ("completed", 0, "held")
    assert [reason[:13] for reason in world.closed().values()] == ["odd fan noise"] * 2
    world.command(Verb.RELEASE, nodes=("cpu-1", "cpu-2"))
    world.run(2)
    again = world.submit("cpu", 1)
    world.wait(lambda: again.outcome, limit=10)
    assert (len(world.launched()), world.closed()) == (1, {})


def test_a_hold_runs_out(story):
    world = story()
    world.busy(1, runtime=2)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look", duration=100.0)
    world.run(98)
    assert world.phase("cpu-1") == "held"
    world.wait(lambda: not world.alive(), limit=20)


@BOTH
def test_a_hold_outlives_a_lost_state_file(story, metal):
    world = story(metal=metal)
    world.busy(1, runtime=2)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.run(5)
    world.restart_daemon(lose_state=True)
    world.run(200)
    assert (world.phase("cpu-1"), world.closed()["cpu-1"][:6]) == ("held", "a look")


def test_a_hold_does_not_kill_an_interactive_job_that_waits_for_the_node(story):
    world = story()
    job = world.submit("cpu", 5, requeueable=False)
    world.wait(world.launched)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.run(60)
    assert (job.outcome, world.phase("cpu-1")) == ("completed", "held")


@BOTH
def test_replace_renews_a_few_nodes_at_a_time_and_kills_no_job(story, metal):
    world = story(metal=metal, cpu="min = 6")
    jobs = world.busy(6, runtime=40)
    old = world.alive()
    world.command(Verb.REPLACE, nodes=world.daemon.spec.names, batch=2)
    most = 0
    while any(record.replacement for record in world.daemon.state.nodes.values()):
        world.tick()
        most = max(most, sum(world.phase(machine.node) != "ready" for machine in old))
    assert (most, {job.restarts for job in jobs}, len(world.events("renewed")) >= 3) == (2, {0}, True)
    assert all(machine.ended_by_us for machine in old)


@BOTH
def test_a_bad_image_stops_a_replacement_after_one_batch(story, metal):
    world = story(metal=metal)
    world.busy(6, runtime=5)
    world.scheduler.reservations.append(
        Reservation("keep", frozenset(f"cpu-{n}" for n in range(1, 7)), 0, world.now + 400)
    )
    old = world.alive()
    world.provider.faults.bad_images.add("cpu")
    world.command(Verb.REPLACE, nodes=world.daemon.spec.names, batch=2)
    world.run(390)
    assert sum(machine.ended_by_us for machine in old) == 2


def test_a_cancelled_replacement_gives_draining_nodes_back(story):
    world = story()
    world.busy(2)
    world.command(Verb.REPLACE, nodes=("cpu-1", "cpu-2"), batch=1)
    world.run(3)
    assert list(world.closed()) == ["cpu-1"]
    world.command(Verb.REPLACE, nodes=("cpu-1", "cpu-2"), cancel=True)
    world.run(3)
    assert (world.closed(), len(world.launched())) == ({}, 2)
