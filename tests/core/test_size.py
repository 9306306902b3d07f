"""Limits, idleness, reservations, and changes to the config."""

from nodeward.core.ports.inputs import Verb
from nodeward.core.ports.snapshot import Reservation


def test_an_idle_machine_ends_after_the_idle_time_and_its_name_is_free_at_once(story):
    world = story()
    job = world.submit("cpu", 20)
    world.wait(lambda: job.outcome)
    idle_from = world.now
    world.wait(lambda: not world.alive())
    assert 10 <= world.now - idle_from <= 12
    world.run(3)
    assert world.scheduler.nodes["cpu-1"].free == 4


def test_a_job_that_lands_between_the_decision_and_the_drain_keeps_its_machine(story):
    world = story()
    world.submit("cpu", 1)
    while not world.events("draining"):
        world.tick(steps=1)
    late = world.submit("cpu", 30, requeueable=False)
    world.wait(lambda: late.outcome)
    assert (late.outcome, len(world.launched())) == ("completed", 1)
    assert world.events("ready", "needed")


def test_a_lowered_limit_drains_the_idle_first_and_lets_busy_ones_finish(story):
    world = story()
    world.prove()
    jobs = [world.submit("cpu", runtime) for runtime in (1, 100, 100, 100)]
    world.wait(lambda: jobs[0].outcome)
    world.reload(cpu="max = 2")
    world.run(5)
    assert [machine.node for machine in world.alive()] == ["cpu-2", "cpu-3", "cpu-4"]
    assert len(world.events("draining", "pool-limit")) == 2
    world.wait(lambda: all(job.outcome for job in jobs))
    assert {job.restarts for job in jobs} == {0}
    world.reload()


def test_machines_that_will_not_end_still_count_toward_the_limit(story):
    world = story(cpu="max = 2")
    world.provider.faults.endings_fail = True
    for _ in range(2):
        world.submit("cpu", 1)
    world.run(40)
    waiting = world.submit("cpu", 1)
    world.run(100)
    assert (len(world.launched()), waiting.outcome) == (2, None)
    assert world.events("alert", "overdue")
    assert len(world.events("call-failed")) < 8


def test_names_taken_out_of_a_pool_finish_their_jobs_and_stay_closed(story):
    world = story()
    jobs = [world.submit("cpu", 60) for _ in range(3)]
    world.run(15)
    world.reload(size=2)
    world.wait(lambda: all(job.outcome for job in jobs) and not world.alive())
    world.run(10)
    assert {job.restarts for job in jobs} == {0}
    assert world.closed() == {f"cpu-{number}": "removed from its pool" for number in range(3, 9)}
    assert world.daemon.state.nodes == {}
    world.reload()
    world.run(5)
    assert world.closed() == {}


def test_a_reservation_has_its_nodes_up_in_time_and_keeps_them_to_its_end(story):
    world = story()
    start, names = world.now + 100, frozenset({"cpu-7", "cpu-8"})
    world.scheduler.reservations.append(Reservation("course", names, start, start + 100))
    world.run(60)
    assert world.launched() == []
    world.run(40)
    assert {name for name, node in world.scheduler.nodes.items() if node.up} == names
    world.wait(lambda: not world.alive())
    assert 100 <= world.now - start < 110


def test_maintenance_suspends_repair_and_idle_endings(story):
    world = story()
    jobs = [world.submit("cpu", 1) for _ in range(2)]
    world.wait(lambda: all(job.outcome for job in jobs))
    names = frozenset(world.daemon.spec.names)
    world.scheduler.reservations.append(Reservation("work", names, world.now, world.now + 200, maintenance=True))
    world.cut_off(world.computer("cpu-1"))
    world.run(199)
    assert len(world.alive()) == len(world.launched()) == 2
    world.wait(lambda: not world.alive(), limit=60)


def test_start_takes_back_machines_that_were_still_draining_for_a_stop(story):
    world = story()
    job = world.submit("cpu", 100)
    world.run(10)
    world.command(Verb.STOP)
    world.run(10)
    assert len(world.closed()) == 12
    world.command(Verb.START, "cpu")
    world.run(5)
    assert sorted(world.closed()) == ["gpu-1", "gpu-2", "gpu-3", "gpu-4"]
    assert (job.restarts, len(world.events("ready", "needed"))) == (0, 1)


def test_an_idle_cluster_changes_nothing_and_says_nothing(story):
    world = story(cpu="min = 2")
    world.run(30)
    state, said = world.daemon.state, len(world.daemon.events)
    world.run(300)
    assert (world.daemon.state, len(world.daemon.events)) == (state, said)
