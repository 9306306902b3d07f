"""Pools that change shape, and the nodes that `nodeward apply` keeps empty until the scheduler has the change."""

from dataclasses import replace

import pytest

from nodeward.core.model.spec import Shape
from nodeward.core.ports.inputs import ChangeApplied, NodesOutdated
from nodeward.core.ports.snapshot import Power


def reshape(world, cpus=8):
    spec = world.daemon.spec
    world.edit_config(replace(spec, pools={**spec.pools, "cpu": replace(spec.pools["cpu"], shape=Shape(cpus, 16384))}))


def apply(world):
    world.daemon.commit(ChangeApplied(frozenset(world.daemon.spec.pools["cpu"].nodes)))


def scheduler_agrees(world):
    world.daemon.commit(NodesOutdated(frozenset()))


def all_closed(world):
    return set(world.daemon.spec.pools["cpu"].nodes) <= world.closed().keys()


def stays_closed(world, seconds):
    """Fails at the first order that opens a node, even if the next order closes it again."""
    update = world.scheduler.update

    def watched(node, order, now):
        update(node, order, now)
        assert not node.open

    world.scheduler.update = watched
    for _ in range(seconds):
        world.run(1)
        assert all_closed(world)
    world.scheduler.update = update


@pytest.mark.parametrize("like", ["slurm", "gridengine", "pbs"])
@pytest.mark.parametrize("daemon", ["running", "down"])
def test_a_machine_of_the_old_shape_finishes_its_job_and_takes_no_other(story, like, daemon):
    world = story(like=like)
    (first,) = world.busy(1, runtime=20)
    if daemon == "down":
        world.kill_daemon()
    reshape(world)
    if daemon == "down":
        world.daemon.start()
    world.wait(lambda: first.outcome)
    second = world.submit("cpu", 1)
    world.wait(lambda: second.outcome)
    assert (first.outcome, first.restarts, second.outcome) == ("completed", 0, "completed")
    assert first.machines != second.machines
    assert world.events("draining", "reshaped")


@pytest.mark.parametrize("metal", [False, True], ids=["cloud", "metal"])
def test_no_node_opens_between_the_drain_and_the_restart_even_across_a_restart_of_the_daemon(story, metal):
    world = story(cpu="min = 3", metal=metal)
    world.wait(lambda: len(world.alive()) == 3)
    running = world.submit("cpu", 30, requeueable=False)
    world.run(10)
    reshape(world)
    apply(world)
    world.wait(lambda: all_closed(world), limit=3)
    stays_closed(world, 15)
    world.restart_daemon()
    stays_closed(world, 60)
    assert (running.outcome, len(world.launched()), world.alive()) == ("completed", 3, [])

    waiting = world.submit("cpu", 1)
    stays_closed(world, 10)
    scheduler_agrees(world)
    world.wait(lambda: waiting.outcome and len(world.alive()) == 3, limit=60)


@pytest.mark.parametrize("change", ["reshape", "shrink"])
def test_a_node_stays_closed_if_the_daemon_dies_as_it_powers_down(story, change):
    world = story()
    world.busy(2, runtime=10)
    if change == "reshape":
        reshape(world)
        apply(world)
    else:
        world.reload(size=1)
    node = world.scheduler.nodes["cpu-2"]
    world.wait(lambda: node.power is Power.LEAVING)
    world.kill_daemon()
    world.run(10)
    assert (node.power, node.open) == (Power.OFF, False)
    world.daemon.start()
    scheduler_agrees(world)


@pytest.mark.parametrize("moment", ["before the launch", "during the boot"])
def test_a_job_that_cannot_be_requeued_and_waits_for_its_node_runs_first(story, moment):
    world = story()
    world.prove()
    if moment == "before the launch":
        world.provider.faults.listing_fails = True
        world.restart_daemon(lose_state=True)
    job = world.submit("cpu", 5, requeueable=False)
    world.run(3)
    assert job.nodes and job.started > world.now
    assert len(world.alive()) == (moment == "during the boot")
    reshape(world)
    apply(world)
    world.provider.faults.listing_fails = False
    world.wait(lambda: job.outcome)
    assert job.outcome == "completed"
    stays_closed(world, 20)
    scheduler_agrees(world)


def test_a_job_that_can_be_requeued_gives_up_its_booting_node_and_runs_after_the_change(story):
    world = story(boot=20)
    job = world.submit("cpu", 5)
    world.wait(world.alive)
    reshape(world)
    apply(world)
    world.wait(lambda: all_closed(world), limit=3)
    stays_closed(world, 30)
    assert not job.nodes
    scheduler_agrees(world)
    world.wait(lambda: job.outcome)


def test_a_node_that_an_administrator_drained_keeps_its_reason_and_its_old_machine_goes_once_it_is_resumed(story):
    world = story()
    world.busy(1, runtime=5)
    world.drain("cpu-1", "bad fan")
    world.run(2)
    reshape(world)
    apply(world)
    world.run(30)
    scheduler_agrees(world)
    world.run(10)
    assert (world.closed(), len(world.alive())) == ({"cpu-1": "bad fan"}, 1)
    world.undrain("cpu-1")
    world.wait(lambda: world.phase("cpu-1") != "ready", limit=2)
    assert world.events("draining", "reshaped")


def test_putting_the_old_shape_back_undoes_the_drains(story):
    world = story()
    world.busy(1)
    reshape(world)
    apply(world)
    world.wait(lambda: all_closed(world), limit=3)
    reshape(world, cpus=4)
    scheduler_agrees(world)
    world.wait(lambda: not world.closed(), limit=3)
    assert (world.phase("cpu-1"), len(world.launched())) == ("ready", 1)


def test_removed_names_that_a_lost_state_file_knew_are_closed(story):
    world = story()
    world.kill_daemon()
    world.reload(size=6)
    world.restart_daemon(lose_state=True)
    world.run(3)
    assert not world.closed()
    world.daemon.commit(ChangeApplied(frozenset(), removed=frozenset({"cpu-7", "cpu-8"})))
    world.run(3)
    assert world.closed() == dict.fromkeys(("cpu-7", "cpu-8"), "removed from its pool")


@pytest.mark.parametrize(
    ("change", "stays"), [({"memory_mb": 15000}, True), ({"cpus": 2}, True), ({"cpus": 8}, False), ({"gpus": 1}, False)]
)
def test_when_an_offering_changes_the_shape_a_machine_that_has_enough_stays(story, change, stays):
    world = story()
    world.busy(1)
    spec = world.daemon.spec
    pool = replace(spec.pools["cpu"], shape=replace(spec.pools["cpu"].shape, **change), shape_from_offerings=True)
    world.edit_config(replace(spec, pools={**spec.pools, "cpu": pool}))
    world.run(3)
    assert world.phase("cpu-1") == ("ready" if stays else "draining")
