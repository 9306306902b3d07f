"""Orphans, twins, vanished machines and lost state."""

import math

from nodeward.core.model.instances import Labels


def ours(world, token="of-an-earlier-life"):
    return Labels(world.daemon.spec.cluster_id, "cpu", "cpu:cloud/1", token, "")


def test_a_lost_state_launches_nothing_until_the_listing_must_have_caught_up(story):
    world = story(boot=20)
    world.provider.faults.listing_lag = 10
    jobs = [world.submit("cpu", 5) for _ in range(3)]
    world.wait(world.launched)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: all(job.outcome for job in jobs))
    assert (len(world.launched()), {job.restarts for job in jobs}) == (3, {0})


def test_a_machine_that_matches_no_node_is_held_with_an_alert_and_ended_when_the_hold_runs_out(story):
    world = story()
    stray = world.provider.start(ours(world), "old-7", world.now)
    world.run(90)
    assert stray.running
    assert [stray.instance.id in alert.reason.text for alert in world.events("alert")] == [True]
    world.run(20)
    assert not stray.running and world.events("alert-ended")


def test_an_orphan_behind_a_node_that_is_off_is_ended(story):
    world = story()
    orphan = world.provider.start(ours(world), "cpu-4", world.now)
    orphan.ready_at = math.inf
    world.wait(lambda: not orphan.running, limit=5)


def test_a_twin_waits_with_its_double_until_the_node_has_no_job(story):
    world = story()
    job = world.submit("cpu", 60)
    world.run(10)
    twin = world.provider.start(ours(world), "cpu-1", world.now)
    twin.ready_at, twin.fact.node = math.inf, None  # The provider made it, so it is not counted against us.
    world.run(50)
    assert len(world.alive()) == 2
    world.wait(lambda: not world.alive(), limit=15)
    assert (job.outcome, job.restarts) == ("completed", 0)


def test_a_machine_that_the_listing_omits_is_believed_in_while_its_node_answers(story):
    world = story()
    job = world.submit("cpu", 200)
    world.run(10)
    world.computer("cpu-1").listed_from = world.now + 150
    world.wait(lambda: job.outcome)
    assert (job.restarts, len(world.launched()), world.events("gone")) == (0, 1, [])


def test_a_machine_that_vanishes_without_a_word_is_replaced_as_a_silent_one(story):
    world = story()
    job = world.submit("cpu", 100)
    world.run(20)
    computer = world.computer("cpu-1")
    world.crash(computer)
    computer.listed_from = math.inf
    world.wait(lambda: world.events("gone"), limit=45)
    assert (job.restarts, world.events("ending")[0].reason.cause) == (1, "silent")


def test_a_job_that_has_lost_three_machines_raises_an_alert(story):
    world = story()
    job = world.submit("cpu", 100)
    for lost in range(3):
        world.wait(lambda: job.stage.name == "RUNNING", limit=30)
        assert not world.events("alert")
        world.crash(world.computer(job.nodes[0]))
        world.wait(lambda lost=lost: job.restarts > lost, limit=3)
    assert [alert.reason.cause for alert in world.events("alert")] == ["deadly-job"]


def test_machines_are_not_blamed_for_a_scheduler_that_was_away(story):
    world = story(boot=10)
    jobs = [world.submit("cpu", 5) for _ in range(3)]
    world.wait(world.launched)
    world.freeze(True)
    world.run(300)
    world.freeze(False)
    world.wait(lambda: all(job.outcome for job in jobs))
    assert (len(world.launched()), world.events(cause="never-joined")) == (3, [])
