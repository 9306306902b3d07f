"""Reloads that take names or pools away."""

from dataclasses import replace

import pytest


def without_cpu_pool(world):
    spec = world.daemon.spec
    world.edit_config(replace(spec, pools={"gpu": spec.pools["gpu"]}))


@pytest.mark.parametrize("daemon", ["running", "down"])
def test_the_unused_names_of_a_shrunk_pool_are_closed_and_no_job_waits_on_them(story, daemon):
    world = story()
    if daemon == "down":
        world.kill_daemon()
    world.reload(size=2)
    if daemon == "down":
        world.daemon.start()
    world.run(2)
    assert world.closed() == {f"cpu-{number}": "removed from its pool" for number in range(3, 9)}
    jobs = [world.submit("cpu", 1) for _ in range(6)]
    world.wait(lambda: all(job.outcome for job in jobs), limit=30)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("change", [lambda world: world.reload(size=1), without_cpu_pool], ids=["name", "pool"])
def test_a_booting_machine_whose_name_is_removed_joins_through_its_agent_and_runs_its_job(story, change, restart):
    world = story(agents=True, boot=12)
    world.busy(1)
    job = world.submit("cpu", 5, requeueable=False)
    world.wait(lambda: len(world.launched()) == 2)
    change(world)
    if restart:
        world.restart_daemon()
    world.wait(lambda: job.outcome)
    assert (job.outcome, len(world.launched())) == ("completed", 2)


def test_a_job_does_not_wait_on_a_removed_name_for_a_launch_that_got_no_answer(story):
    world = story()
    world.busy(1)
    world.provider.faults.lost_replies, world.provider.faults.listing_fails = 1, True
    job = world.submit("cpu", 5)
    world.wait(lambda: world.events("launch-unsure"))
    world.reload(size=1)
    world.wait(lambda: job.restarts, limit=3)
