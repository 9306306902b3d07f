"""The rules on a scheduler that does not ask for nodes."""

from dataclasses import replace
from functools import partial

import pytest

from nodeward.core.cluster import Cluster
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.model.machine import Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.ports.inputs import Verb
from nodeward.core.ports.snapshot import Focus, Power
from nodeward.core.queries import hosts, planning, waiting


@pytest.fixture(params=["pbs", "gridengine"])
def begin(story, request):
    return partial(story, like=request.param)


def listed(world):
    return [name for name, node in world.scheduler.nodes.items() if node.power is not Power.OFF]


def reasons(world):
    cluster = Cluster(world.daemon.state, world.daemon.spec, world.now, world.scheduler.read(Focus(), world.now))
    cluster.snapshot = hosts.with_nodes(cluster)
    return {wait.job.id: wait.reason for wait in waiting.waits(cluster, planning.make_plan(cluster))}


def test_small_jobs_share_machines_which_leave_the_scheduler_before_they_end(begin):
    world = begin()
    jobs = [world.submit("cpu", 20, cpus=1) for _ in range(7)]
    world.wait(lambda: all(job.outcome == "completed" for job in jobs))
    assert len(world.launched()) == 2
    world.wait(lambda: len(world.alive()) < 2)
    assert listed(world) == []


def test_jobs_that_cannot_run_launch_nothing_and_each_has_its_reason(begin):
    world = begin(cpu="max = 2", gpu="max = 1")
    world.submit("gpu", 50)
    held, large, wide = world.submit("cpu", 1), world.submit("cpu", 1, cpus=5), world.submit("cpu", 1, width=3)
    held.held = True
    behind = world.submit("gpu", 1)
    world.run(20)
    assert world.launched() == []
    assert {job: (reason.cause, reason.text) for job, reason in reasons(world).items()} == {
        held.id: (Cause.JOB_HELD, "it is held"),
        large.id: (
            Cause.IMPOSSIBLE,
            "no pool can run it: cpu has 4 cpus, and it needs 5 on one host; gpu has no queue cpu",
        ),
        wide.id: (Cause.TOO_WIDE, "it needs 3 machines, more than the pools' limits or names allow"),
        behind.id: (Cause.POOL_LIMIT, "pool limit of 1 machines"),
    }
    world.scheduler.finish(large, "cancelled", world.now)


def test_an_idle_node_is_kept_for_a_wide_job_until_the_rest_have_booted(begin):
    world = begin(boot=25.0)
    first = world.submit("cpu", 1)
    world.wait(lambda: first.outcome)
    wide = world.submit("cpu", 1, width=3)
    world.wait(lambda: wide.outcome)
    assert len(world.launched()) == 3
    assert not world.events(EventKind.JOB_DEFERRED)


def test_a_node_that_the_minimum_kept_gets_a_whole_idle_time_when_that_is_lowered(begin):
    world = begin(cpu="min = 1")
    world.run(100)
    world.reload()
    world.run(9)
    assert world.phase("cpu-1") is Phase.READY
    world.wait(lambda: not world.alive(), 10)


def test_a_wide_job_is_launched_in_one_call_for_all_or_nothing(begin):
    world = begin()
    world.prove()
    world.provider.faults.stock = 2
    world.submit("cpu", 1, width=4)
    world.run(15)
    assert len(world.launched()) == 1
    assert world.events(EventKind.OFFERING_RESTED)


def test_a_transient_error_is_tried_again_under_the_same_name(begin):
    world = begin()
    world.provider.faults.next_refusals = [Failure(ErrorClass.TRANSIENT, "hiccup")]
    job = world.submit("cpu", 1)
    world.wait(lambda: job.outcome)
    assert [event.nodes for event in world.events(Phase.REQUESTED)] == [("cpu-1",), ("cpu-1",)]


def test_hosts_that_never_join_cost_three_machines_and_the_jobs_run_after_the_cure(begin):
    world = begin()
    world.provider.faults.bad_images.add("cpu")
    jobs = [world.submit("cpu", 1, cpus=1) for _ in range(37)]
    world.wait(lambda: world.events(EventKind.BREAKER_OPENED))
    assert len(world.launched()) == 3
    assert reasons(world)[jobs[0].id].cause is Cause.BREAKER
    world.wait(lambda: not world.alive())
    assert listed(world) == []
    world.provider.faults.bad_images.clear()
    world.wait(lambda: all(job.outcome == "completed" for job in jobs))
    assert not world.events(EventKind.JOB_DEFERRED)


def test_a_host_that_is_smaller_than_promised_is_closed_and_counts_toward_the_breaker(begin):
    world = begin()
    world.provider.faults.small_images.add("cpu")
    jobs = [world.submit("cpu", 1) for _ in range(20)]
    world.wait(lambda: world.events(EventKind.BREAKER_OPENED))
    assert "too little memory" in world.events(EventKind.BREAKER_OPENED)[0].reason.text
    assert not all(job.outcome for job in jobs)


def test_a_job_that_the_scheduler_never_starts_stops_keeping_its_machine(begin):
    world = begin()
    job = world.submit("cpu", 1)
    job.not_before = world.now + 400
    world.wait(lambda: world.events(EventKind.JOB_DEFERRED))
    assert reasons(world)[job.id].cause is Cause.WASTEFUL_JOB
    world.wait(lambda: not world.alive(), 30)
    assert len(world.launched()) == 1


@pytest.mark.parametrize("steps", range(1, 12))
def test_a_job_that_lands_while_an_idle_host_is_being_retired_is_unharmed(begin, steps):
    world = begin()
    first = world.submit("cpu", 1)
    world.wait(lambda: first.outcome)
    while world.phase("cpu-1") is Phase.READY:
        world.tick(1)
    world.daemon.step(steps - 1)
    job = world.submit("cpu", 60)
    world.scheduler.step(world.now, ())
    world.wait(lambda: job.outcome)
    assert (job.outcome, job.restarts) == ("completed", 0)


def test_a_crashed_hosts_jobs_are_requeued_or_cleared_and_it_is_replaced(begin):
    world = begin()
    again, once = world.submit("cpu", 60, cpus=2), world.submit("cpu", 60, cpus=2, requeueable=False)
    world.wait(lambda: again.nodes and once.nodes)
    world.run(2)
    world.crash(world.computer("cpu-1"))
    world.wait(lambda: again.outcome)
    assert (again.outcome, again.restarts, once.outcome) == ("completed", 1, "node failure")


def test_a_host_that_died_while_the_state_was_lost_gives_up_its_jobs_after_the_grace(begin):
    world = begin()
    (job,) = world.busy(1)
    world.kill_daemon()
    world.crash(world.computer("cpu-1"))
    world.run(60)
    world.restart_daemon(lose_state=True)
    world.run(25)
    assert job.restarts == 0
    world.wait(lambda: job.outcome == "completed")


def test_when_every_host_falls_silent_for_a_moment_nothing_is_ended_or_bought(begin):
    world = begin()
    running = [world.submit("cpu", 100, cpus=3) for _ in range(2)]
    world.wait(lambda: all(job.nodes for job in running))
    computers = [world.computer(name) for name in listed(world)]
    for computer in computers:
        world.cut_off(computer)
    world.run(6)
    small = world.submit("cpu", 1, cpus=1)
    world.run(15)
    for computer in computers:
        world.reconnect(computer)
    world.wait(lambda: small.outcome)
    assert len(world.launched()) == len(world.alive()) == 2


def test_a_host_that_a_person_closed_keeps_its_machine_and_another_takes_the_work(begin):
    world = begin()
    (first,) = world.busy(1, runtime=5)
    world.drain("cpu-1", "looking at it")
    world.run(60)
    second = world.submit("cpu", 1)
    world.wait(lambda: first.outcome and second.outcome)
    world.run(60)
    assert [machine.node for machine in world.alive()] == listed(world) == ["cpu-1"]


def test_the_jobs_of_a_host_that_dies_under_a_persons_drain_are_requeued_and_the_drain_stays(begin):
    world = begin()
    (job,) = world.busy(1)
    world.drain("cpu-1", "looking at it")
    world.run(2)
    world.crash(world.computer("cpu-1"))
    world.wait(lambda: job.outcome == "completed")
    assert world.closed() == {"cpu-1": "looking at it"}


def test_machines_that_were_booting_when_the_state_was_lost_still_time_out(begin):
    world = begin()
    world.prove()
    world.provider.faults.bad_images.add("cpu")
    jobs = [world.submit("cpu", 1) for _ in range(8)]
    world.wait(lambda: len(listed(world)) == 8)
    world.restart_daemon(lose_state=True)
    world.provider.faults.bad_images.clear()
    world.wait(lambda: all(job.outcome for job in jobs))


def test_many_silent_hosts_that_are_not_ours_keep_their_jobs_and_raise_one_alert(begin):
    world = begin()
    jobs = world.busy(6, runtime=300)
    world.kill_daemon()
    for name in listed(world):
        world.crash(computer := world.computer(name))
        computer.listed_from = float("inf")
    world.run(60)
    world.restart_daemon(lose_state=True)
    world.run(200)
    assert [job.restarts for job in jobs] == [0] * 6
    assert len(world.events(EventKind.ALERT, Cause.STRANDED)) == 1
    for job in jobs:
        world.scheduler.cut(job, world.now, requeue=True)


def test_a_wide_job_gives_back_its_canaries_if_the_rest_cannot_be_had(begin):
    world = begin()
    spec = world.daemon.spec
    world.daemon.spec = replace(spec, pools={**spec.pools, "cpu": replace(spec.pools["cpu"], idle=60.0)})
    world.submit("cpu", 1, width=6)
    world.wait(lambda: len(world.alive()) == 3)
    world.provider.faults.stock = 0
    world.wait(lambda: not world.alive(), 300)


def test_a_job_that_will_not_start_beside_another_gets_a_machine_of_its_own(begin):
    world = begin()
    first = world.submit("cpu", 500, cpus=1)
    world.wait(lambda: first.nodes)
    world.submit("cpu", 1, cpus=1).not_before = world.now + 40
    world.run(15)
    assert len(world.launched()) == 1
    world.wait(lambda: len(world.launched()) == 2, 20)


def test_many_equal_jobs_that_never_start_are_deferred_together(begin):
    world = begin(cpu="max = 2")
    jobs = [world.submit("cpu", 1) for _ in range(30)]
    for job in jobs:
        job.not_before = world.now + 150
    world.wait(lambda: world.events(EventKind.JOB_DEFERRED))
    assert reasons(world)[jobs[-1].id].cause is Cause.WASTEFUL_JOB
    world.wait(lambda: not world.alive(), 25)


def test_a_job_is_not_deferred_while_others_of_its_kind_keep_starting(begin):
    world = begin()
    jobs = [world.submit("cpu", 1) for _ in range(12)]
    for turn, job in enumerate(reversed(jobs)):
        job.not_before = world.now + 10 * turn
    world.wait(lambda: all(job.outcome for job in jobs))
    assert not world.events(EventKind.JOB_DEFERRED)


def test_hosts_that_a_reading_hides_with_their_jobs_are_not_ended(begin):
    world = begin()
    jobs = world.busy(5, runtime=200)
    world.command(Verb.REPLACE, nodes=("cpu-1",))
    world.run(3)
    whole = world.scheduler.read
    world.scheduler.read = lambda focus, now: replace(whole(focus, now), hosts={}, jobs={})
    world.run(100)
    world.scheduler.read = whole
    assert len(world.launched()) == len(world.alive()) == 5
    world.wait(lambda: all(job.outcome == "completed" for job in jobs))


def test_the_machine_of_a_host_that_a_person_removed_ends_after_the_grace(begin):
    world = begin()
    (job,) = world.busy(1, runtime=3)
    world.wait(lambda: job.outcome)
    world.scheduler.nodes["cpu-1"].turn(Power.OFF, world.now)
    world.run(25)
    assert world.alive()
    world.wait(lambda: not world.alive(), 20)


def test_a_cycle_is_asked_for_when_a_host_joins_and_then_once_a_minute_while_jobs_wait(begin):
    world = begin(cpu="max = 1")
    world.busy(1, runtime=500)
    world.run(100)
    before = world.scheduler.cycles
    world.run(100)
    assert world.scheduler.cycles == before
    world.submit("cpu", 1)
    world.run(150)
    assert world.scheduler.cycles == before + 3


def test_a_stopped_pool_launches_nothing_and_says_so(begin):
    world = begin()
    world.command(Verb.STOP)
    job = world.submit("cpu", 1)
    world.run(20)
    assert world.launched() == [] and reasons(world)[job.id].cause is Cause.STOPPED
