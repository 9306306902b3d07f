"""Bare metal, where a fault belongs to the node."""

import math

import pytest

from nodeward.core.model.instances import ErrorClass, Failure, Labels
from nodeward.core.ports.inputs import Verb


def test_every_node_is_turned_on_at_once_with_no_canary_and_off_when_idle(story):
    world = story(metal=True)
    jobs = [world.submit("cpu", 5) for _ in range(8)]
    world.run(3)
    assert len(world.alive()) == 8
    world.wait(lambda: all(job.outcome for job in jobs) and not world.alive())


def test_a_node_that_never_joins_is_rebooted_power_cycled_and_then_held_on_with_an_alert(story):
    world = story(metal=True, size=1)
    world.provider.faults.bad_images.add("cpu")
    job = world.submit("cpu", 1)
    world.run(1000)
    assert world.provider.restarts == [("cpu-1", "reboot"), ("cpu-1", "power-cycle")]
    assert (world.phase("cpu-1"), len(world.alive()), job.restarts) == ("held", 1, 1)
    assert [alert.reason.text[:19] for alert in world.events("alert")] == ["cpu-1: never joined"]
    assert world.events("breaker-opened") == []
    world.provider.faults.bad_images.clear()
    world.command(Verb.RELEASE, nodes=("cpu-1",))
    world.wait(lambda: job.outcome, limit=30)


def test_a_silent_node_that_a_reboot_cures_goes_back_to_work_with_a_clean_record(story):
    world = story(metal=True, cpu="min = 1", size=1)
    for _ in range(3):
        world.run(60)
        world.cut_off(world.computer("cpu-1"))
        world.wait(lambda: world.closed())
        world.wait(lambda: world.phase("cpu-1") == "ready" and not world.closed())
    assert world.provider.restarts == [("cpu-1", "reboot")] * 3


def test_an_interactive_job_waits_through_a_repair(story):
    world = story(metal=True)
    world.provider.faults.bad_images.add("cpu")
    job = world.submit("cpu", 1, requeueable=False)
    world.wait(world.launched)
    world.provider.faults.bad_images.clear()
    world.wait(lambda: job.outcome)
    assert (job.outcome, world.provider.restarts) == ("completed", [("cpu-1", "reboot")])


def test_a_faulty_node_that_answers_is_held_on_with_its_reason_until_its_checker_lifts_it(story):
    world = story(metal=True)
    world.busy(1, runtime=5)
    node = world.scheduler.nodes["cpu-1"]
    node.fail_check("a disk is failing")
    world.run(2000)
    assert (world.phase("cpu-1"), world.closed()) == ("held", {"cpu-1": "NHC: a disk is failing"})
    node.reopen(world.now)
    world.run(2)
    assert (world.phase("cpu-1"), len(world.launched()), world.provider.restarts) == ("ready", 1, [])


def test_with_keep_failed_at_zero_a_faulty_node_is_rebooted_first(story):
    world = story(metal=True, cpu="keep_failed = 0")
    world.busy(1, runtime=5)
    world.scheduler.nodes["cpu-1"].fail_check("a stale mount")
    world.wait(lambda: world.provider.restarts and not world.closed())
    assert world.provider.restarts == [("cpu-1", "reboot")]


def test_a_dead_bmc_closes_only_its_own_node_harms_no_job_and_heals(story):
    world = story(metal=True)
    (running,) = world.busy(1)
    world.provider.faults.dead_bmcs = {"cpu-1", "cpu-2"}
    world.run(2)
    jobs = [world.submit("cpu", 1) for _ in range(6)]
    world.wait(lambda: all(job.outcome for job in jobs), limit=15)
    assert world.closed() == {"cpu-2": "cpu-2: its BMC does not answer"}
    assert len(world.events("alert")) == 1
    world.provider.faults.dead_bmcs = set()
    world.run(2)
    assert (world.closed(), running.restarts) == ({}, 0)


def test_a_refused_power_on_rests_that_node_and_opens_no_breaker(story):
    world = story(metal=True)
    world.provider.faults.next_refusals = [Failure(ErrorClass.CONFIG, "cpu-1: not allowed")]
    job = world.submit("cpu", 1)
    world.run(5)
    assert (world.closed(), job.nodes) == ({"cpu-1": "cpu-1: not allowed"}, ("cpu-2",))
    world.wait(lambda: not world.closed(), limit=10)
    assert world.events("breaker-opened") == []


def test_a_computer_that_someone_turned_on_by_hand_is_not_turned_off_or_restarted_under_them(story):
    world = story(metal=True)
    computer = world.provider.start(Labels(world.daemon.spec.cluster_id, "cpu", "", "", ""), "cpu-3", world.now)
    computer.ready_at, computer.fact.known_as = math.inf, "cpu-3"
    world.run(500)
    assert (computer.running, world.phase("cpu-3"), len(world.events("alert"))) == (True, "held", 1)


def test_a_node_that_keeps_losing_power_is_held_in_the_end(story):
    world = story(metal=True, size=1)
    world.provider.faults.dying_images["cpu"] = 8
    world.submit("cpu", 100)
    world.run(300)
    assert (len(world.launched()), "machine lost" in world.closed()["cpu-1"]) == (3, True)


@pytest.mark.parametrize("jobs", [1, 8])
def test_a_shared_outage_stops_repair_with_one_alert_and_heals_by_a_probe(story, jobs):
    world = story(metal=True)
    world.provider.faults.bad_images.add("cpu")
    waiting = [world.submit("cpu", 1) for _ in range(jobs)]
    world.wait(lambda: world.events("breaker-opened"))
    world.run(40)
    tried, restarts = {machine.node for machine in world.launched()}, len(world.provider.restarts)
    world.run(400)
    assert {machine.node for machine in world.launched()} == tried
    assert len(tried) == max(4, jobs) and len(world.alive()) == len(tried)
    assert 2 <= len(world.provider.restarts) - restarts <= 6
    assert [alert.reason.cause for alert in world.daemon.state.alerts.values()] == ["outage"]
    world.provider.faults.bad_images.clear()
    world.wait(lambda: all(job.outcome for job in waiting) and not world.alive() and not world.closed())


def test_a_repair_whose_call_fails_once_is_still_made(story):
    world = story(metal=True, cpu="min = 1", size=1)
    world.run(60)
    world.provider.faults.next_refusals = [Failure(ErrorClass.TRANSIENT, "cpu-1: the BMC is busy")]
    world.cut_off(world.computer("cpu-1"))
    world.wait(lambda: world.provider.restarts and world.phase("cpu-1") == "ready", limit=80)
    assert world.provider.restarts == [("cpu-1", "reboot")]


@pytest.mark.parametrize("how", ["drain", "hold"])
def test_an_ending_that_was_refused_is_not_sent_again_once_a_person_has_the_node(story, how):
    world = story(metal=True)
    world.busy(1, runtime=2)
    world.provider.faults.dead_bmcs.add("cpu-1")
    world.wait(lambda: world.events("call-failed") and not world.scheduler.nodes["cpu-1"].up)
    world.drain("cpu-1", "a look") if how == "drain" else world.command(Verb.HOLD, nodes=("cpu-1",), words="a look")
    world.run(3)
    world.provider.faults.dead_bmcs.clear()
    world.run(300)
    assert (len(world.alive()), world.closed()["cpu-1"][:6]) == (1, "a look")


def test_a_hold_kills_no_job_on_a_node_that_a_person_once_turned_off_and_on(story):
    world = story(metal=True)
    world.busy(1, runtime=2)
    world.drain("cpu-1", "a new DIMM")
    world.run(3)
    world.crash(world.computer("cpu-1"))
    world.run(3)
    computer = world.provider.start(Labels(world.daemon.spec.cluster_id, "cpu", "", "", ""), "cpu-1", world.now)
    computer.fact.known_as, computer.introduced, world.scheduler.nodes["cpu-1"].computer = "cpu-1", True, computer
    world.run(2)
    world.undrain("cpu-1")
    (job,) = world.busy(1)
    world.command(Verb.HOLD, nodes=job.nodes, words="a look")
    world.wait(lambda: job.outcome)
    assert (job.restarts, job.machines) == (0, (computer.fact,))


@pytest.mark.parametrize("like", ["slurm", "gridengine"])
def test_a_computer_whose_reboot_was_refused_still_counts_toward_the_limit(story, like):
    world = story(like=like, metal=True, cpu="max = 1")
    world.provider.faults.bad_images.add("cpu")
    job = world.submit("cpu", 1)
    world.wait(world.launched)
    world.provider.faults.bad_images.clear()
    world.provider.faults.next_refusals = [Failure(ErrorClass.CONFIG, "cpu-1: not allowed")]
    world.provider.faults.listing_fails = True
    world.run(60)
    assert (world.provider.faults.next_refusals, len(world.alive())) == ([], 1)
    world.provider.faults.listing_fails = False
    world.wait(lambda: job.outcome)
