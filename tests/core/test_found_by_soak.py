"""The smallest telling of each failure that random stories have found."""

import math
from dataclasses import replace

import pytest

from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.ports.inputs import Verb
from nodeward.core.ports.snapshot import Power
from tests.stories.small import CallLimits

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("like", ["pbs", "gridengine"])
def test_a_state_lost_while_the_first_launch_is_unlisted_launches_no_twin(story, like):
    world = story(like=like)
    world.daemon.call_time, world.provider.faults.listing_lag = 2, 8
    job = world.submit("cpu", 5)
    world.wait(lambda: world.daemon.state.launches)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: job.outcome)
    first, *later = world.launched()
    assert all(machine.started >= first.ended for machine in later)


def test_a_job_that_cannot_be_requeued_keeps_its_booting_machine_under_a_lowered_max(story):
    world = story(boot=12)
    jobs = [world.submit("cpu", 5, requeueable=False) for _ in range(2)]
    world.wait(lambda: len(world.events("booting")) == 2)
    world.reload(cpu="max = 1")
    world.wait(lambda: all(job.outcome for job in jobs))
    assert [(job.outcome, job.machines[0].started) for job in jobs] == [("completed", world.launched()[0].started)] * 2
    world.reload()


def test_a_host_that_has_left_the_config_and_the_state_does_not_stop_the_planner(story):
    world = story(like="pbs")
    world.busy(3, runtime=30)
    world.submit("cpu", 5, width=2)
    world.reload(size=2)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: world.events("held", "stray"))
    world.reload()


def test_a_machine_that_joins_under_a_persons_drain_does_not_prove_its_image(story):
    world = story()
    world.provider.faults.small_images.add("cpu")
    world.submit("cpu", 5)
    world.wait(lambda: world.events("booting"))
    world.drain("cpu-1", "a look")
    world.wait(lambda: world.events("ready"))
    assert not world.daemon.state.pools["cpu"].proven


def test_a_machine_that_a_lost_state_told_to_end_is_given_no_job(story):
    world = story(like="pbs", boot=2, metal=True)
    world.daemon.call_time = 3.0
    world.submit("cpu", 1)
    world.wait(lambda: world.events("ending"))
    world.run(1)
    job = world.submit("cpu", 20)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: job.outcome)
    assert (job.outcome, job.restarts) == ("completed", 0)


def test_a_host_that_is_resumed_and_fails_between_two_readings_is_repaired(story):
    world = story(like="gridengine")
    world.busy(1, runtime=30)
    world.drain("cpu-1", "a look")
    world.wait(lambda: world.events("out-of-service"))
    world.undrain("cpu-1")
    world.scheduler.nodes["cpu-1"].fail_check("a disk is failing")
    world.wait(lambda: world.events("ending", "faulty"))


def test_a_machine_whose_name_lands_after_the_state_is_lost_keeps_that_name_and_its_job(story):
    world = story(like="pbs", names_at_launch=False)
    world.daemon.call_time = 3.0
    world.run(15)
    world.arrive("cpu")
    world.wait(lambda: world.events("held", "arrived"))
    job = world.submit("cpu", 60)
    world.wait(lambda: world.events("booting"))
    world.restart_daemon(lose_state=True)
    world.wait(lambda: job.outcome)
    assert (job.outcome, job.restarts, len(world.record.machines)) == ("completed", 0, 1)


@pytest.mark.parametrize("verb", [Verb.STOP, Verb.TEST])
def test_a_booting_machine_that_was_let_go_is_taken_back_for_a_job_that_would_die(story, verb):
    world = story(boot=12)
    world.daemon.call_time = 3.0
    world.command(Verb.TEST, "cpu", words="t", duration=600)
    world.wait(lambda: world.events("booting"))
    world.command(verb, "cpu", words="t", cancel=True)
    # Step by step, so that the job lands between the decision and the closing of the node.
    assert any(world.tick(1) or world.events("draining") for _ in range(10))
    job = world.submit("cpu", 20, requeueable=False)
    world.tick()
    world.wait(lambda: job.outcome)
    assert (job.outcome, job.machines) == ("completed", (world.launched()[0],))
    world.wait(lambda: world.events("ending"))
    assert world.events("ending")[0].reason.cause == {Verb.STOP: "stopped", Verb.TEST: "tested"}[verb]


def test_a_machine_that_joined_wrong_and_dies_under_a_job_gives_the_job_up(story):
    world = story(like="gridengine")
    world.provider.faults.small_images.add("cpu")
    job = world.submit("cpu", 200)
    world.wait(lambda: world.events("draining", "joined-wrong"))
    world.provider.faults.small_images.clear()
    world.cut_off(world.computer("cpu-1"))
    world.wait(lambda: job.restarts, limit=45)


def test_a_machine_whose_host_was_removed_by_hand_is_held_once_and_then_ended(story):
    world = story(like="pbs", cpu='min = 1\nkeep_failed = 1\nkeep_failed_for = "20s"')
    world.wait(lambda: world.events("ready"))
    world.cut_off(world.computer("cpu-1"))
    world.scheduler.nodes["cpu-1"].turn(Power.OFF, world.now)
    world.wait(lambda: world.events("ending"), limit=100)
    assert len(world.events("held")) == 1


def test_a_booting_machine_that_is_let_go_gets_no_job_if_it_joins_before_it_ends(story):
    world = story(boot=12)
    world.scheduler.return_to_service = True
    world.submit("cpu", 5)
    world.wait(world.launched)
    world.daemon.call_time = 15.0
    world.command(Verb.STOP)
    world.wait(lambda: world.launched()[0].joined <= world.now)
    assert not world.scheduler.nodes["cpu-1"].open


def test_a_job_that_would_die_and_lands_beside_a_refused_one_is_seen_by_the_second_look(story):
    world = story()
    world.provider.faults.next_refusals = [Failure(ErrorClass.THROTTLED, "slow down")] * 3
    world.submit("cpu", 5, cpus=1)
    world.wait(lambda: world.events("gone"))
    world.command(Verb.PAUSE, endings=False)
    # Step by step, so that the job lands between the decision and the closing of the node.
    assert any(world.daemon.step(1) or world.events("job-refused") for _ in range(20))
    job = world.submit("cpu", 5, cpus=1, requeueable=False)
    world.run(10)
    assert (job.nodes, job.outcome) == (("cpu-1",), None)


def test_patience_runs_from_when_the_scheduler_begins_to_wait_for_a_node_that_was_asked_for(story):
    world = story()
    world.run(20)
    world.reload(cpu="min = 1")
    assert any(world.daemon.step(1) or world.daemon.state.nodes.get("cpu-1") for _ in range(20))
    asked = world.daemon.state.nodes["cpu-1"].demand.since
    world.freeze(True)
    world.run(5)
    world.freeze(False)
    world.wait(world.launched)
    assert world.daemon.state.nodes["cpu-1"].demand.since >= asked + 5


def test_a_stray_that_vanishes_before_its_name_is_put_back_frees_that_name(story):
    world = story(size=2)
    world.busy(2, runtime=5)
    world.reload(size=1)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: world.phase("cpu-2") == "held")
    computer = world.computer("cpu-2")
    world.crash(computer)
    computer.listed_from = math.inf
    world.reload(size=2)
    world.wait(lambda: world.phase("cpu-2") is None and world.scheduler.nodes["cpu-2"].open)


def test_a_stray_that_outlasts_its_hold_with_a_job_serves_again_when_its_name_is_put_back(story):
    world = story(size=2)
    world.busy(2, runtime=200)
    world.reload(size=1)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: world.phase("cpu-2") == "held")
    world.run(110)
    world.provider.faults.listing_fails = True
    world.reload(size=2)
    world.run(3)
    world.provider.faults.listing_fails = False
    world.wait(lambda: world.phase("cpu-2") == "ready", limit=20)


@pytest.mark.parametrize("kept_by", ["hold", "silence"])
def test_machines_that_an_empty_listing_and_an_empty_snapshot_both_hide_are_kept(story, kept_by, monkeypatch):
    world = story(like="pbs")
    world.busy(5, runtime=200)
    names = tuple(f"cpu-{number}" for number in range(1, 6))
    if kept_by == "hold":
        world.command(Verb.HOLD, nodes=names, words="a look", duration=35.0)
    for name in names if kept_by == "silence" else ():
        world.cut_off(world.computer(name))
    world.restart_daemon()
    world.run(30)
    world.provider.faults.listing_frozen = ()
    world.run(3)
    whole = world.scheduler.read
    with monkeypatch.context() as patch:
        patch.setattr(world.scheduler, "read", lambda focus, now: replace(whole(focus, now), hosts={}, jobs={}))
        world.run(15)
    assert len(world.alive()) == 5


def test_a_force_that_is_withdrawn_is_not_given_as_the_reason_on_a_node_drained_meanwhile(story):
    world = story()
    world.busy(1)
    world.command(Verb.PAUSE, launches=False)
    world.command(Verb.STOP, force=True)
    world.run(3)
    world.drain("cpu-1", "mine")
    world.run(3)
    world.command(Verb.START)
    world.run(3)
    assert [(machine.reason.cause, machine.evict) for machine in world.daemon.state.machines.values()] == [
        ("stopped", False)
    ]


def test_old_records_that_only_a_stale_listing_confirms_are_no_mass_failure(story):
    world = story(like="pbs")
    world.busy(5, runtime=20)
    old, cached = world.copy_state(), world.provider.truth(world.now)
    world.wait(lambda: not world.daemon.state.machines)
    for computer in world.provider.computers.values():
        computer.listed_from = math.inf
    world.provider.faults.listing_frozen = cached
    world.restore_state(old)
    world.run(20)
    world.provider.faults.listing_frozen = None
    world.wait(lambda: not world.daemon.state.machines)


@pytest.mark.parametrize("dead_bmcs", [set(), {"cpu-2"}])
def test_a_computer_whose_restart_was_refused_is_turned_off_when_its_name_leaves_the_config(story, dead_bmcs):
    world = story(metal=True, size=2, cpu="min = 2")
    world.wait(lambda: world.phase("cpu-2") == "ready")
    computer = world.computer("cpu-2")
    world.provider.faults.next_refusals = [Failure(ErrorClass.CONFIG, "refused")]
    world.cut_off(computer)
    world.wait(lambda: world.phase("cpu-2") is None)
    assert computer.running
    world.provider.faults.dead_bmcs = dead_bmcs
    world.reload(metal=True, size=1)
    world.run(10)
    world.provider.faults.dead_bmcs = set()
    world.wait(lambda: not computer.running, limit=100)


def test_a_listing_that_works_again_is_seen_soon_while_a_machine_boots(story):
    world = story(boot=25, queue=CallLimits(quiet_poll=4.0))
    world.provider.faults.listing_fails = True
    world.submit("cpu", 5)
    world.wait(lambda: world.phase("cpu-1") == "booting")
    world.run(16)
    world.provider.faults.listing_fails = False
    world.wait(lambda: not world.daemon.state.providers["cloud"].unlisted, limit=6)


def test_a_release_in_a_snapshot_of_the_host_does_not_lift_a_later_hold(story):
    world = story()
    world.busy(1)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.wait(world.closed)
    world.command(Verb.RELEASE, nodes=("cpu-1",))
    # Step by step, so that the copy is made before the node is opened.
    assert any(world.tick(1) or world.events("released") for _ in range(50))
    old = world.copy_state()
    world.wait(lambda: not world.closed())
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.wait(world.closed)
    world.restore_state(old, "snapshot")
    world.run(20)
    assert world.phase("cpu-1") == "held" and "cpu-1" in world.closed()


def test_an_old_launch_does_not_keep_a_machine_that_arrived_under_its_name_from_being_adopted(story):
    world = story(names_at_launch=False)
    world.provider.faults.next_refusals = [Failure(ErrorClass.THROTTLED, "slow down")] * 50
    world.daemon.call_time = 2.0
    job = world.submit("cpu", 100)
    world.wait(lambda: world.daemon.state.launches)
    old = world.copy_state()
    world.arrive("cpu")
    world.wait(lambda: job.started <= world.now)
    world.provider.faults.next_refusals = []
    world.restore_state(old)
    world.wait(lambda: world.phase("cpu-1") == "ready", limit=60)


def test_a_provisioned_agent_is_accepted_after_its_pool_was_removed_and_the_daemon_restarted(story):
    world = story(boot=12, agents=True, provisioned=True)
    job = world.submit("gpu", 5, requeueable=False)
    world.wait(lambda: world.phase("gpu-1") == "booting")
    spec = world.daemon.spec
    world.edit_config(replace(spec, pools={"cpu": spec.pools["cpu"]}))
    world.run(2)
    world.restart_daemon()
    world.wait(lambda: job.outcome)
    assert job.outcome == "completed"


def test_a_computer_whose_name_is_removed_before_a_new_state_has_its_first_listing_is_still_powered_off(story):
    world = story(metal=True)
    world.busy(3, runtime=40)
    world.daemon.call_time = 3.0
    world.restart_daemon(lose_state=True)
    world.run(1)
    world.reload(metal=True, size=1)
    world.wait(lambda: not world.alive(), limit=120)


def test_a_job_does_not_wait_without_end_on_a_removed_node_whose_launch_stays_in_doubt(story):
    world = story()
    world.provider.faults.next_refusals = [Failure(ErrorClass.UNKNOWN, "no answer")]
    job = world.submit("gpu", 5, requeueable=False)
    world.wait(lambda: world.events("launch-unsure"))
    world.provider.faults.listing_fails = True
    spec = world.daemon.spec
    world.edit_config(replace(spec, pools={"cpu": spec.pools["cpu"]}))
    world.wait(lambda: job.outcome, limit=100)
    world.provider.faults.listing_fails = False


@pytest.mark.parametrize("like", ["pbs", "gridengine"])
def test_an_old_state_does_not_take_many_hosts_that_a_later_one_removed_for_a_mass_failure(story, like):
    world = story(like=like)
    world.busy(5, runtime=5)
    old = world.copy_state()
    world.provider.faults.endings_fail = True
    world.wait(lambda: len(world.events("call-failed")) >= 5)
    world.restore_state(old)
    world.provider.faults.endings_fail = False
    world.wait(lambda: not world.alive(), limit=200)


def test_a_name_tag_that_is_overwritten_after_the_machine_joined_is_put_back(story):
    world = story(names_at_launch=False, like="pbs")
    (job,) = world.busy(1, runtime=200)
    world.provider.name({world.computer("cpu-1").instance.id: "cpu-2"}, world.now)
    world.run(70)
    world.restart_daemon(lose_state=True)
    world.wait(lambda: job.outcome)
    assert (job.outcome, len(world.launched())) == ("completed", 1)


def test_a_machine_that_joined_under_another_name_than_a_listing_confirmed_is_adopted_there(story):
    world = story(names_at_launch=False, boot=20)
    jobs = [world.submit("cpu", 30)]
    world.wait(lambda: any(machine.named for machine in world.daemon.state.machines.values()))
    world.provider.name({world.computer("cpu-1").instance.id: "cpu-2"}, world.now)
    world.wait(lambda: world.events("gone", "renamed"), limit=40)
    world.wait(lambda: all(job.outcome for job in jobs))


def test_a_persons_drain_on_a_removed_node_outlasts_the_schedulers_wait_for_that_node(story):
    world = story(boot=20)
    world.submit("cpu", 5, width=2)
    world.wait(lambda: world.phase("cpu-2") == "booting")
    world.drain("cpu-2", "a look")
    world.run(2)
    world.crash(world.computer("cpu-2"))
    world.wait(lambda: not world.phase("cpu-2"))
    world.reload(size=1)
    world.run(400)
    assert world.admin_reason("cpu-2") == "a look"
    world.reload()


def test_an_old_record_does_not_power_off_a_computer_that_is_booting_for_a_later_job(story):
    world = story(metal=True, boot=8, size=1)
    world.busy(1, runtime=5)
    old = world.copy_state()
    world.wait(lambda: not world.daemon.state.machines and not world.closed())
    job = world.submit("cpu", 20, requeueable=False)
    world.wait(lambda: world.phase("cpu-1") == "booting")
    world.restore_state(old)
    world.wait(lambda: job.outcome)
    assert (job.outcome, len(world.launched())) == ("completed", 2)


def test_a_silent_host_whose_hold_was_released_is_not_taken_for_a_persons_after_a_reboot(story):
    world = story(like="gridengine")
    world.busy(1)
    world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.wait(world.closed)
    world.crash(world.computer("cpu-1"))
    world.provider.faults.listing_fails = True
    world.run(8)
    world.command(Verb.RELEASE, nodes=("cpu-1",))
    world.run(5)
    world.restore_state(world.copy_state(), "snapshot")
    world.run(5)
    assert not any(record.admin_drain for record in world.daemon.state.nodes.values())
