"""The canary and the breaker."""

from itertools import pairwise

import pytest

from nodeward.core.ports.inputs import Verb


def break_image(world, jobs=8):
    world.provider.faults.bad_images.add("cpu")
    return [world.submit("cpu", 1) for _ in range(jobs)]


def test_three_canaries_go_first_and_the_rest_of_a_wide_job_follows_when_one_joins(story):
    world = story()
    job = world.submit("cpu", 1, width=8)
    world.wait(lambda: job.outcome)
    joined = world.events("ready")[0].at
    assert [machine.started < joined for machine in world.launched()] == [True] * 3 + [False] * 5
    assert (world.provider.launch_calls, job.restarts) == (2, 0)


def test_probes_are_single_and_their_waits_double_up_to_the_limit(story):
    world = story()
    break_image(world)
    world.wait(lambda: len(world.events("requested", "probe")) == 6)
    failures = sorted({event.at for event in world.events("draining", "never-joined")})
    probes = [event.at for event in world.events("requested", "probe")]
    assert [int(probe - failed) // 10 * 10 for failed, probe in zip(failures, probes, strict=True)] == [
        10,
        20,
        40,
        80,
        80,
        80,
    ]
    assert len(world.events("requested")) == 3 + 6
    assert len(world.events("alert")) == 1


def test_one_job_on_a_bad_image_also_costs_three_machines(story):
    world = story()
    break_image(world, jobs=1)
    world.wait(lambda: world.events("breaker-opened"))
    assert len(world.launched()) == 3


def test_a_whole_wave_lengthens_the_wait_only_once(story):
    world = story()
    world.prove()
    world.provider.faults.bad_images.add("cpu")
    for _ in range(8):
        world.submit("cpu", 1)
        world.tick()
    world.wait(lambda: world.events("requested", "probe"))
    assert world.daemon.state.pools["cpu"].breaker.wait == 10
    assert len(world.launched()) <= 1 + 8 + 1


def test_no_probe_is_bought_while_no_work_waits(story):
    world = story()
    jobs = break_image(world)
    world.wait(lambda: world.events("breaker-opened"))
    for job in jobs:
        job.held = True
    world.submit("cpu", 1, width=9)
    world.run(300)
    assert len(world.launched()) == 3


def test_the_breaker_survives_a_restart_and_a_new_recipe_is_probed_at_once(story):
    world = story()
    jobs = break_image(world)
    world.wait(lambda: len(world.events("draining", "never-joined")) == 3 + 3)
    world.restart_daemon()
    world.run(20)
    assert (len(world.launched()), len(world.closed())) == (6, 8)
    world.provider.faults.bad_images.clear()
    world.provider.image = "fixed"
    world.wait(lambda: all(job.outcome for job in jobs), limit=30)


def test_a_new_recipe_takes_the_proof_away(story):
    world = story()
    world.prove()
    world.provider.image = "second"
    break_image(world)
    world.wait(lambda: world.events("breaker-opened"))
    assert len(world.launched()) == 1 + 3


def test_a_mistaken_retry_costs_one_more_canary(story):
    world = story()
    break_image(world)
    world.wait(lambda: world.events("breaker-opened"))
    world.run(5)
    world.command(Verb.RETRY, "cpu")
    world.wait(lambda: len(world.events("breaker-opened")) == 2)
    assert len(world.launched()) == 3 + 3


def test_when_interactive_jobs_hold_every_name_one_of_them_carries_the_probe(story):
    world = story()
    world.provider.faults.bad_images.add("gpu")
    jobs = [world.submit("gpu", 1, requeueable=False) for _ in range(4)]
    world.wait(lambda: world.events("breaker-opened"))
    world.provider.faults.bad_images.clear()
    world.wait(lambda: all(job.outcome for job in jobs))
    assert {job.outcome for job in jobs} == {"completed"}


def test_a_minimum_on_a_bad_image_is_probed_like_waiting_work_and_heals(story):
    world = story()
    world.provider.faults.bad_images.add("cpu")
    world.reload(cpu="min = 6")
    world.run(200)
    starts = [machine.started for machine in world.launched()]
    assert len(starts) > 3 and all(later - earlier > 30 for earlier, later in pairwise(starts[2:]))
    world.provider.faults.bad_images.clear()
    world.wait(lambda: len(world.events("ready")) == 6)


def test_a_node_that_joins_wrong_counts_toward_the_breaker(story):
    world = story()
    world.provider.faults.small_images.add("cpu")
    world.submit("cpu", 1)
    world.wait(lambda: len(world.events("draining", "joined-wrong")) == 4)
    world.run(8)
    assert all("Low RealMemory" in reason for reason in world.closed().values())
    assert len(world.closed()) == 8


@pytest.mark.parametrize("life", [2, 8], ids=["while booting", "just after joining"])
def test_an_image_that_shuts_itself_down_is_bought_no_faster_than_probes_allow(story, life):
    world = story()
    world.provider.faults.dying_images["cpu"] = life
    world.reload(cpu="min = 2")
    world.run(1000)
    breakers = len(world.events("requested", "probe"))
    assert 5 < breakers <= 3 + 1000 / 80
    assert len(world.launched()) <= 4 + breakers * (1 if life == 2 else 2)


def test_a_checker_that_drains_every_new_node_opens_the_breaker(story):
    world = story(cpu="min = 1")
    for _ in range(600):
        world.tick()
        for node in world.scheduler.nodes.values():
            node.fail_check("no scratch disk")
    assert "NHC: no scratch disk" in world.events("breaker-opened")[0].reason.text
    assert len(world.launched()) <= 3 + 3 + 600 / 80


def test_a_stranger_that_drains_every_new_node_does_not_make_the_minimum_buy_the_pool(story):
    world = story(cpu="min = 1")
    for _ in range(300):
        world.tick()
        for name, node in world.scheduler.nodes.items():
            if node.up and node.open:
                world.drain(name, "our own check failed")
    assert len(world.launched()) == 1 + 3


def test_a_booting_node_that_a_person_drains_holds_up_neither_canary_nor_probe(story):
    world = story()
    jobs = break_image(world, jobs=5)
    world.wait(lambda: len(world.launched()) == 3)
    world.drain("cpu-1", "why does it not join?")
    world.wait(lambda: world.events("breaker-opened"))
    world.provider.faults.bad_images.clear()
    world.wait(lambda: all(job.outcome for job in jobs))
    assert world.launched()[0].ended > world.now
    assert world.events("alert", "overdue")


@pytest.mark.parametrize(("duds", "opens"), [(3, False), (8, False), (9, True)])
def test_duds_in_a_large_wave_open_the_breaker_only_if_they_are_over_a_fifth(story, duds, opens):
    world = story(size=40)
    world.prove()
    job = world.submit("cpu", 5, width=40)
    world.wait(lambda: len(world.alive()) == 40)
    for number in range(1, duds + 1):
        world.computer(f"cpu-{number}").ready_at = float("inf")
    world.wait(lambda: job.outcome)
    assert bool(world.events("breaker-opened")) == opens
    assert opens or len(world.launched()) == 1 + 40 + duds
