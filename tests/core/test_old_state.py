"""A state file that is put back from a copy, however old it is and however it was copied."""

import pytest

from nodeward.core.model.instances import Notice
from nodeward.core.ports.inputs import Verb

every_scheduler = pytest.mark.parametrize("like", ["slurm", "pbs", "gridengine"])
every_way = pytest.mark.parametrize("how", ["copy", "snapshot", "rollback"])


def fragile_jobs(world, count=3):
    jobs = [world.submit("cpu", 120, requeueable=False) for _ in range(count)]
    world.wait(lambda: all(job.started <= world.now for job in jobs))
    return jobs


def outcomes(world, jobs):
    world.wait(lambda: all(job.outcome for job in jobs))
    return {job.outcome for job in jobs}


@every_way
@every_scheduler
@pytest.mark.parametrize("metal", [False, True])
def test_a_copy_taken_while_machines_were_ending_kills_no_job_of_their_successors(story, like, how, metal):
    world = story(like=like, metal=metal)
    world.daemon.call_time = 3.0
    world.busy(3, runtime=2)
    world.wait(lambda: sum(machine.end_sent for machine in world.daemon.state.machines.values()) == 3)
    copy = world.copy_state()
    world.run(60)
    jobs = fragile_jobs(world)
    world.restore_state(copy, how)
    assert outcomes(world, jobs) == {"completed"}
    assert len(world.launched()) == 6


@every_way
def test_an_old_machines_loss_is_not_blamed_on_a_successor_that_the_listing_has_yet_to_show(story, how):
    world = story(boot=2)
    world.busy(1, runtime=2)
    copy = world.copy_state()
    world.wait(lambda: not world.daemon.state.machines and not world.closed())
    world.provider.faults.listing_lag = 11
    jobs = fragile_jobs(world, 1)
    world.restore_state(copy, how)
    assert outcomes(world, jobs) == {"completed"}


@every_way
def test_an_old_notice_does_not_reach_a_later_machines_job(story, how):
    world = story(like="pbs")
    world.busy(1, runtime=2)
    world.warn(computer := world.computer("cpu-1"), 40)
    world.send_notice(computer, Notice("spot interruption", world.now + 40))
    copy = world.copy_state()
    world.run(60)
    (job,) = world.busy(1)
    world.provider.faults.listing_fails = True
    world.restore_state(copy, how)
    world.run(20)
    assert job.restarts == 0


@every_way
def test_an_old_order_to_force_becomes_a_plain_stop(story, how):
    world = story()
    world.command(Verb.STOP, force=True)
    copy = world.copy_state()
    world.command(Verb.START)
    world.run(20)
    jobs = fragile_jobs(world)
    world.restore_state(copy, how)
    assert outcomes(world, jobs) == {"completed"}
    assert world.events("state-doubted")


def test_an_order_to_force_outlives_a_plain_restart(story):
    world = story()
    world.busy(2)
    world.freeze(True)
    world.command(Verb.STOP, force=True)
    world.restart_daemon()
    world.freeze(False)
    world.wait(lambda: not world.alive(), limit=15)
    assert not world.events("state-doubted")


@pytest.mark.parametrize("how", ["copy", "snapshot"])
def test_a_launch_that_the_copy_knows_nothing_of_is_not_doubled(story, how):
    world = story(boot=20, repeatable=True)
    copy = world.copy_state()
    world.provider.faults.listing_lag = 10
    job = world.submit("cpu", 5)
    world.wait(world.launched)
    world.restore_state(copy, how)
    world.wait(lambda: job.outcome)
    assert (job.restarts, len(world.launched())) == (0, 1)


def test_a_plain_restart_does_not_wait_out_the_listings_lag(story):
    world = story()
    world.busy(1)
    world.restart_daemon()
    world.submit("cpu", 5)
    world.wait(lambda: len(world.launched()) == 2, limit=4)


def test_an_old_serial_repeats_no_launch_token(story):
    world = story(repeatable=True)
    copy = world.copy_state()
    world.prove()
    world.restore_state(copy, "rollback")
    job = world.submit("cpu", 5)
    world.wait(lambda: job.outcome, limit=20)
    assert len(world.launched()) == 2


@every_way
def test_a_hold_that_came_after_the_copy_is_kept(story, how):
    world = story()
    world.busy(1, runtime=2)
    world.wait(lambda: "cpu-1" in world.closed())
    copy = world.copy_state()
    world.run(30)
    world.busy(1, runtime=5)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.run(3)
    world.restore_state(copy, how)
    world.run(100)
    assert (len(world.alive()), world.closed()["cpu-1"][:6]) == (1, "a look")


@every_way
def test_a_machine_that_was_named_after_the_copy_is_not_ended_as_a_nameless_one(story, how):
    world = story(like="pbs", names_at_launch=False)
    world.run(15)
    world.arrive("cpu")
    world.wait(lambda: world.events("held", "arrived"))
    copy = world.copy_state()
    jobs = fragile_jobs(world, 1)
    world.run(40)
    world.provider.faults.listing_fails = True
    world.restore_state(copy, how)
    world.run(10)
    world.provider.faults.listing_fails = False
    assert outcomes(world, jobs) == {"completed"}


def test_a_reboot_leaves_grid_engines_drains_and_holds_ours(story):
    world = story(like="gridengine")
    world.busy(2, runtime=30)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.command(Verb.STOP)
    world.run(3)
    world.kill_daemon()
    world.daemon.reboot()
    world.daemon.start()
    world.run(5)
    world.command(Verb.RELEASE, nodes=("cpu-1",))
    world.wait(lambda: not world.alive(), limit=60)


def test_a_plain_restart_while_the_listing_fails_stops_no_launch(story):
    world = story()
    world.provider.faults.listing_fails = True
    world.restart_daemon()
    assert outcomes(world, fragile_jobs(world)) == {"completed"}


@every_scheduler
def test_machines_that_an_old_state_and_an_empty_listing_both_lack_count_toward_the_limit(story, like):
    world = story(like=like, cpu="max = 4")
    copy = world.copy_state()
    world.busy(4)
    world.provider.faults.listing_frozen = ()
    world.restore_state(copy)
    for _ in range(4):
        world.submit("cpu", 5)
    world.run(80)
    assert len(world.launched()) == 4


def test_many_records_of_machines_that_went_long_ago_are_no_mass_failure(story):
    world = story(like="pbs")
    world.busy(6, runtime=20)
    copy = world.copy_state()
    world.wait(lambda: not world.provider.computers)
    world.restore_state(copy)
    world.wait(lambda: not world.daemon.state.machines, limit=30)


@pytest.mark.parametrize("like", ["pbs", "gridengine"])
def test_a_copy_does_not_put_back_the_host_of_a_machine_whose_ending_is_under_way(story, like):
    world = story(like=like)
    world.submit("cpu", 2)
    world.wait(lambda: world.daemon.state.launches or world.launched())
    copy = world.copy_state()
    world.wait(lambda: world.events("ready"))
    world.daemon.call_time = 6.0
    world.wait(lambda: world.events("ending"))
    world.run(1)
    world.restore_state(copy)
    assert outcomes(world, fragile_jobs(world, count=1)) == {"completed"}


@pytest.mark.parametrize("like", ["pbs", "gridengine"])
def test_a_successor_whose_host_was_not_yet_added_joins_although_the_copy_remembers_a_ready_machine(story, like):
    world = story(like=like)
    world.busy(1, runtime=2)
    copy = world.copy_state()
    world.wait(lambda: world.events("gone"))
    world.daemon.call_time = 3.0
    job = world.submit("cpu", 5)
    world.wait(lambda: world.daemon.state.launches)
    world.run(1)
    world.kill_daemon()
    world.run(5)
    world.restore_state(copy)
    world.wait(lambda: job.outcome)
    assert (job.outcome, len(world.launched())) == ("completed", 2)


@every_way
def test_a_failed_machines_hold_that_has_expired_in_a_copy_does_not_lift_an_operators_later_hold(story, how):
    world = story(cpu='min = 1\nkeep_failed = 1\nkeep_failed_for = "20s"', size=1)
    world.wait(lambda: world.events("ready"))
    world.cut_off(world.computer("cpu-1"))
    world.wait(lambda: world.events("held"))
    world.run(2)
    copy = world.copy_state()
    world.wait(lambda: len(world.launched()) == 2 and world.phase("cpu-1") == "ready")
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.run(3)
    world.restore_state(copy, how)
    world.run(100)
    assert (len(world.launched()), len(world.alive()), world.closed()["cpu-1"][:6]) == (2, 1, "a look")


@every_way
def test_an_old_records_ending_fails_no_job_whose_node_comes_up_on_a_hidden_successor(story, how):
    world = story(boot=8, size=1)
    world.busy(1, runtime=2)
    copy = world.copy_state()
    world.wait(lambda: world.events("gone"))
    world.run(30)
    world.provider.faults.listing_fails = True
    job = world.submit("cpu", 5, requeueable=False)
    world.wait(lambda: len(world.launched()) == 2)
    world.restore_state(copy, how)
    world.run(12)
    world.provider.faults.listing_fails = False
    assert outcomes(world, [job]) == {"completed"}
