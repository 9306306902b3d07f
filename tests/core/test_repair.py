"""Sick nodes, what is kept of them, and the site's commands."""

import pytest

from nodeward.core.model.spec import TaskKind
from nodeward.core.ports.inputs import AgentFailed, Verb
from nodeward.core.ports.snapshot import DrainedBy, Power, SchedulerFault

KEEP_ONE = 'keep_failed = 1\nkeep_failed_for = "100s"'


def chores(world, errand):
    return [machine.node for chore in world.daemon.programs.asked if chore.kind is errand for machine in chore.machines]


def test_a_faulty_node_that_answers_finishes_its_job_and_is_then_replaced(story):
    world = story()
    (job,) = world.busy(1)
    world.scheduler.nodes["cpu-1"].fail_check("a disk is failing")
    world.run(50)
    assert (world.phase("cpu-1"), world.closed()) == ("draining", {"cpu-1": "NHC: a disk is failing"})
    world.wait(lambda: not world.alive() and not world.closed(), limit=60)
    assert (job.outcome, job.restarts, chores(world, TaskKind.EVIDENCE)) == ("completed", 0, ["cpu-1"] * 2)


def test_a_node_that_its_checker_puts_back_is_kept(story):
    world = story()
    world.busy(1)
    node = world.scheduler.nodes["cpu-1"]
    node.fail_check("the load is high")
    world.run(5)
    node.reopen(world.now)
    world.run(5)
    assert (world.phase("cpu-1"), world.closed()) == ("ready", {})


@pytest.mark.parametrize("away", [10, 25], ids=["never put down", "put down by the scheduler"])
def test_a_silent_node_that_answers_within_the_grace_returns_to_service(story, away):
    world = story(cpu="min = 1")
    world.run(20)
    computer = world.computer("cpu-1")
    world.cut_off(computer)
    world.run(away)
    world.reconnect(computer)
    world.run(100)
    assert (len(world.launched()), world.closed()) == (1, {})


def test_a_node_that_stays_silent_loses_its_job_to_a_replacement_after_the_grace(story):
    world = story()
    (job,) = world.busy(1)
    computer, silent_from = world.computer("cpu-1"), world.now
    world.cut_off(computer)
    world.wait(lambda: job.outcome)
    assert job.restarts == 1
    assert 30 <= computer.fact.ended - silent_from < 40


def test_a_requested_reboot_is_no_fault(story):
    world = story(cpu="min = 1")
    world.run(20)
    node, computer = world.scheduler.nodes["cpu-1"], world.computer("cpu-1")
    node.rebooting, computer.reachable = True, False
    world.run(200)
    node.rebooting, computer.reachable = False, True
    world.run(5)
    assert (len(world.launched()), world.closed()) == (1, {})


def test_a_mass_failure_stops_repair_with_one_alert_and_the_last_to_return_get_a_grace_of_their_own(story):
    world = story()
    world.busy(8, runtime=1000)
    computers = [world.computer(f"cpu-{number}") for number in range(1, 9)]
    for computer in computers:
        world.cut_off(computer)
    world.run(200)
    for computer in computers:
        world.reconnect(computer)
        world.run(3)
    assert all(computer.running for computer in computers)
    assert [alert.reason.cause for alert in world.events("alert")] == ["mass-failure"]


def test_losses_that_the_provider_confirms_are_no_mass_failure(story):
    world = story()
    jobs = world.busy(8, runtime=50)
    for number in range(1, 7):
        world.crash(world.computer(f"cpu-{number}"))
    world.wait(lambda: all(job.outcome for job in jobs), limit=80)
    assert world.events("alert") == []


def test_ready_nodes_that_stop_matching_their_definition_count_toward_the_breaker(story):
    world = story(cpu="min = 3")
    world.run(200)
    for name in ("cpu-1", "cpu-2", "cpu-3"):
        world.scheduler.nodes[name].drain = True
        world.scheduler.nodes[name].set_reason(
            DrainedBy.SCHEDULER, "gres/gpu count too low (1 < 2)", SchedulerFault.MISMATCH
        )
    world.run(2)
    assert "(1 < 2)" in world.events("breaker-opened")[0].reason.text


def test_a_failed_check_holds_the_machine_at_once_and_the_job_runs_elsewhere(story):
    world = story(cpu=KEEP_ONE, boot=20)
    job = world.submit("cpu", 1)
    world.wait(world.launched)
    world.computer("cpu-1").ready_at = float("inf")
    (machine,) = world.daemon.state.machines
    world.daemon.commit(AgentFailed(machine, "/scratch is not mounted"))
    world.run(2)
    assert (world.phase("cpu-1"), world.closed()["cpu-1"][:23]) == ("held", "/scratch is not mounted")
    world.wait(lambda: job.outcome, limit=30)
    assert world.scheduler.nodes["cpu-1"].power is Power.OFF
    world.run(60)
    assert [m.node for m in world.alive()] == ["cpu-1"]
    world.wait(lambda: not world.alive() and not world.closed(), limit=30)


def test_no_more_failed_machines_are_kept_than_the_pool_allows(story):
    world = story(cpu=KEEP_ONE)
    world.provider.faults.bad_images.add("cpu")
    for _ in range(5):
        world.submit("cpu", 1)
    world.wait(lambda: world.events("breaker-opened"))
    world.run(6)
    assert (len(world.alive()), len(world.events("held"))) == (1, 1)
    assert {node.power for node in world.scheduler.nodes.values()} == {Power.OFF}


def test_a_held_machine_that_joins_late_takes_no_job_and_keeps_its_reason(story):
    world = story(cpu=KEEP_ONE, boot=45)
    world.scheduler.return_to_service = True
    world.submit("cpu", 500)
    world.wait(lambda: world.phase("cpu-1") == "held")
    world.provider.boot = 5
    world.wait(lambda: world.scheduler.nodes["cpu-1"].up)
    world.submit("cpu", 1, width=8)
    world.run(10)
    assert (world.scheduler.nodes["cpu-1"].jobs, world.closed()["cpu-1"][:12]) == ({}, "never joined")


def test_a_collector_that_hangs_delays_the_ending_by_its_timeout_at_most(story):
    world = story()
    world.daemon.programs.hanging.add(TaskKind.EVIDENCE)
    world.busy(1, runtime=2)
    world.scheduler.nodes["cpu-1"].fail_check("a disk is failing")
    world.wait(lambda: not world.alive())
    assert world.now - world.events("ending")[0].at <= world.daemon.spec.policy.evidence_wait + 1


def test_before_end_runs_before_the_end_even_across_a_restart_and_cannot_prevent_it(story):
    world = story(cpu='before_end = "/bin/tidy"\ncommand_timeout = "20s"')
    world.daemon.programs.hanging.add(TaskKind.BEFORE_END)
    world.busy(1, runtime=2)
    world.wait(lambda: chores(world, TaskKind.BEFORE_END))
    world.restart_daemon()
    world.run(15)
    assert (len(world.alive()), chores(world, TaskKind.BEFORE_END)) == (1, ["cpu-1"] * 2)
    world.wait(lambda: not world.alive(), limit=10)


def test_a_failing_after_join_makes_the_node_faulty_and_a_run_of_them_opens_the_breaker(story):
    world = story(cpu='after_join = "/bin/enrol"\nmin = 1')
    world.daemon.programs.complaints[TaskKind.AFTER_JOIN] = "the directory is down"
    world.wait(lambda: world.events("breaker-opened"))
    assert "after_join: the directory is down" in world.events("breaker-opened")[0].reason.text
    assert len(world.launched()) == 3
    world.daemon.programs.complaints.clear()


def test_a_whole_wave_that_fails_after_join_is_closed_to_new_jobs(story):
    world = story(cpu='after_join = "/bin/enrol"')
    world.prove()
    world.daemon.programs.complaints[TaskKind.AFTER_JOIN] = "the directory is down"
    jobs = [world.submit("cpu", 10) for _ in range(20)]
    world.run(40)
    assert len(world.closed()) == 8 and sum(bool(job.outcome) for job in jobs) <= 8
    world.daemon.programs.complaints.clear()
    world.wait(lambda: all(job.outcome for job in jobs))


@pytest.mark.parametrize("verb", [Verb.STOP, Verb.REPLACE])
def test_an_operator_can_let_the_machines_of_a_mass_failure_go(story, verb):
    world = story()
    world.busy(6, runtime=20)
    old = world.alive()
    for machine in old:
        world.scheduler.nodes[machine.node].fail_check("a bad driver")
        world.run(2)
    world.run(100)
    assert world.alive() == old
    world.command(verb, nodes=world.daemon.spec.names)
    world.wait(lambda: all(machine.ended_by_us for machine in old), limit=200)


def test_a_job_that_lands_on_a_kept_machine_that_answers_again_is_let_finish(story):
    world = story(cpu=KEEP_ONE + "\nmin = 1", size=1)
    world.run(20)
    computer = world.computer("cpu-1")
    world.cut_off(computer)
    world.wait(lambda: world.phase("cpu-1") == "held")
    world.reconnect(computer)
    world.run(8)
    job = world.submit("cpu", 30, requeueable=False)
    world.scheduler.nodes["cpu-1"].reopen(world.now)
    world.wait(lambda: job.outcome)
    assert job.outcome == "completed"


def test_holding_a_kept_machine_for_longer_keeps_its_failure_in_sight_and_does_not_clear_it(story):
    world = story(cpu=KEEP_ONE)
    world.busy(1, runtime=2)
    world.scheduler.nodes["cpu-1"].fail_check("ECC errors")
    world.wait(lambda: world.phase("cpu-1") == "held")
    world.command(Verb.HOLD, nodes=("cpu-1",), words="until Monday")
    world.run(300)
    assert world.closed()["cpu-1"].startswith("until Monday; was NHC: ECC errors")
    world.command(Verb.RELEASE, nodes=("cpu-1",))
    world.wait(lambda: not world.alive(), limit=5)


def test_a_kept_machine_is_still_ended_in_time_after_a_lost_state_file(story):
    world = story(cpu=KEEP_ONE)
    world.provider.faults.bad_images.add("cpu")
    world.submit("cpu", 1)
    world.wait(world.launched)
    world.provider.faults.bad_images.clear()
    world.wait(lambda: world.phase("cpu-1") == "held")
    world.run(5)
    world.restart_daemon(lose_state=True)
    world.run(90)
    assert world.phase("cpu-1") == "held"
    world.wait(lambda: not world.alive(), limit=20)


def test_agents_that_all_complain_at_once_stop_repair_and_get_their_machines_back_when_they_pass(story):
    world = story(agents=True, cpu="min = 8")
    world.wait(lambda: len(world.events("ready")) == 8)
    world.run(60)
    for agent in world.daemon.agents.values():
        agent.fail_check(world.now)
    world.run(100)
    assert (len(world.alive()), len(world.launched()), len(world.closed())) == (8, 8, 8)
    assert [alert.reason.cause for alert in world.events("alert")] == ["mass-failure"]
    for agent in world.daemon.agents.values():
        agent.restart(world.now)
    world.wait(lambda: not world.closed(), limit=10)
    assert len(world.launched()) == 8


def test_a_wave_that_fails_after_join_is_kept_and_is_checked_again_until_it_passes(story):
    world = story(cpu='after_join = "/bin/enrol"')
    world.prove()
    world.daemon.programs.complaints[TaskKind.AFTER_JOIN] = "the directory is down"
    world.busy(8, runtime=5)
    world.run(60)
    assert len(world.alive()) == 8 and world.events("alert", "mass-failure")
    world.daemon.programs.complaints.clear()
    world.wait(lambda: len(world.events("ready", "lifted")) == 8, limit=15)
