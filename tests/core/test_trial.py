"""The daemon's side of `nodeward test`."""

import pytest

from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.model.machine import Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.ports.inputs import Verb

WORLDS = pytest.mark.parametrize(
    "kind", [{}, {"metal": True}, {"like": "pbs"}, {"like": "gridengine"}], ids=["slurm", "metal", "pbs", "gridengine"]
)


def begin(world, name="a", lasts=500):
    world.command(Verb.TEST, "cpu", words=name, duration=lasts)


def finish(world, name="a"):
    world.command(Verb.TEST, "cpu", words=name, cancel=True)


def trial(world):
    return world.daemon.state.pools["cpu"].test


def leaves_nothing(world, launched):
    world.wait(lambda: trial(world).done and not world.daemon.state.machines, limit=60)
    world.run(100)
    return len(world.launched()) == launched and not world.alive() and not world.closed()


@WORLDS
def test_one_machine_is_kept_past_its_idle_time_and_ends_as_soon_as_the_test_is_over(story, kind):
    world = story(**kind)
    begin(world)
    world.run(100)
    assert world.phase(trial(world).node) is Phase.READY
    assert 5 <= trial(world).boot < 15
    finish(world)
    world.run(8)
    assert not world.alive()
    assert world.events(Phase.ENDING, Cause.TESTED)
    assert leaves_nothing(world, 1)
    assert trial(world).failure is None


@WORLDS
@pytest.mark.parametrize("after", [0, 1, 2, 4])
def test_one_that_is_called_off_early_leaves_nothing(story, kind, after):
    world = story(**kind, boot=20.0)
    world.daemon.call_time = 2.0
    begin(world)
    world.run(after)
    finish(world)
    world.run(18)
    assert not world.alive()
    assert not world.events(Phase.READY)
    assert leaves_nothing(world, min(1, len(world.launched())))


@pytest.mark.parametrize("lands", [Phase.BOOTING, Phase.READY])
def test_a_job_that_lands_there_finishes_even_if_it_cannot_be_requeued(story, lands):
    world = story(size=1, boot=15.0)
    begin(world)
    world.wait(lambda: world.phase("cpu-1") is lands)
    job = world.submit("cpu", 50, requeueable=False)
    world.run(2)
    finish(world)
    world.wait(lambda: job.outcome)
    assert (job.outcome, job.restarts) == ("completed", 0)
    assert leaves_nothing(world, 1)


@WORLDS
def test_a_machine_that_fails_is_neither_held_nor_repaired_nor_followed_by_another(story, kind):
    world = story(**kind, cpu="keep_failed = 1")
    world.provider.faults.bad_images.add("cpu")
    begin(world)
    world.wait(lambda: trial(world).failure)
    assert trial(world).failure.cause is Cause.NEVER_JOINED
    assert leaves_nothing(world, 1)
    assert world.daemon.programs.asked


def test_a_machine_that_dies_while_booting_is_not_followed_by_another(story):
    world = story(boot=20.0)
    begin(world)
    world.run(8)
    world.crash(world.computer("cpu-1"))
    assert leaves_nothing(world, 1)
    assert trial(world).failure.cause is Cause.DIED_BOOTING


def test_it_moves_on_to_the_next_offering_as_a_job_would(story):
    world = story()
    world.provider.faults.next_refusals.append(Failure(ErrorClass.CAPACITY, "sold out"))
    begin(world)
    world.wait(lambda: trial(world).boot)
    assert trial(world).offering == world.daemon.spec.pools["cpu"].offerings[1].key
    finish(world)


def test_with_no_offering_left_it_fails_in_the_providers_words(story):
    world = story()
    world.provider.faults.next_refusals += [Failure(ErrorClass.CAPACITY, "sold out")] * 2
    begin(world)
    assert leaves_nothing(world, 0)
    assert "sold out" in trial(world).failure.text


def open_breaker(world):
    world.provider.faults.bad_images.add("cpu")
    world.submit("cpu", 1)
    world.wait(lambda: world.daemon.state.pools["cpu"].breaker)


@pytest.mark.parametrize(
    ("tables", "prepare", "cause"),
    [
        ({}, lambda world: world.command(Verb.STOP), Cause.STOPPED),
        ({}, lambda world: world.command(Verb.PAUSE, endings=False), Cause.PAUSED),
        ({}, lambda world: world.command(Verb.PAUSE, launches=False), Cause.ENDINGS_PAUSED),
        ({"cpu": "max = 1"}, lambda world: world.busy(1), Cause.POOL_LIMIT),
        ({"top": "max = 1", "gpu": "min = 1"}, lambda world: world.run(10), Cause.CLUSTER_LIMIT),
        ({"size": 1}, lambda world: world.drain("cpu-1", "mine"), Cause.NO_FREE_NAME),
        ({}, open_breaker, Cause.BREAKER),
    ],
)
def test_it_obeys_stops_caps_and_breakers_and_says_which(story, tables, prepare, cause):
    world = story(**tables)
    prepare(world)
    begin(world)
    world.run(3)
    assert (trial(world).failure.cause, trial(world).node, trial(world).done) == (cause, None, True)


def test_one_whose_command_was_killed_ends_by_itself_even_across_a_restart(story):
    world = story()
    begin(world, lasts=60)
    world.run(30)
    world.restart_daemon()
    world.run(25)
    assert world.alive()
    assert leaves_nothing(world, 1)
    assert trial(world).failure.cause is Cause.TEST_LAPSED


def test_a_second_test_neither_replaces_nor_calls_off_the_first(story):
    world = story()
    begin(world)
    begin(world, "b")
    finish(world, "b")
    world.run(30)
    assert (trial(world).id, trial(world).over, len(world.alive())) == ("a", False, 1)
    finish(world)


def test_a_person_who_drains_its_node_keeps_the_machine(story):
    world = story()
    begin(world)
    world.run(20)
    world.drain("cpu-1", "let me look")
    world.run(100)
    assert (trial(world).failure.cause, trial(world).done, len(world.alive())) == (Cause.PERSON, True, 1)
    world.undrain("cpu-1")
