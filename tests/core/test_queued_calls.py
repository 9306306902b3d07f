"""Calls that wait their turn at a provider."""

from dataclasses import replace

import pytest

from nodeward.core.model.spec import Budget
from nodeward.core.ports.inputs import Verb
from nodeward.core.problem import Problem
from tests.stories.small import CallLimits

STAGGERED = CallLimits(max_batch=1, launch_interval=3.0)
ONE_AT_A_TIME = CallLimits(max_batch=1, calls_at_once=1)


def edit(world, **fields):
    spec = world.daemon.spec
    pool = replace(spec.pools["cpu"], **fields)
    priced = tuple(replace(offering, price=1.0) for offering in pool.offerings)
    world.edit_config(replace(spec, pools={**spec.pools, "cpu": replace(pool, offerings=priced)}))


@pytest.fixture(params=[STAGGERED, ONE_AT_A_TIME], ids=["staggered", "one at a time"])
def backlog(story, request):
    """Eight jobs, with two of their launches made and the others queued or, for one, under way."""
    world = story(queue=request.param)
    edit(world)
    world.prove()
    world.daemon.call_time = 2.0
    for _ in range(8):
        world.submit("cpu", 100)
    world.wait(lambda: len(world.alive()) == 2)
    return world


ORDERS = {
    "stop": lambda world: world.command(Verb.STOP),
    "stop --force": lambda world: world.command(Verb.STOP, force=True),
    "pause": lambda world: world.command(Verb.PAUSE, "cpu", endings=False),
    "max": lambda world: edit(world, max=2),
    "cluster max": lambda world: world.edit_config(replace(world.daemon.spec, max=2)),
    "hourly budget": lambda world: edit(world, budget=Budget(hourly=2.0)),
    "monthly budget": lambda world: edit(world, budget=Budget(monthly=0.001)),
    "fewer names": lambda world: edit(world, nodes=("cpu-1", "cpu-2"), max=2),
}


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_an_order_or_limit_binds_the_launches_that_are_queued(backlog, order, blind):
    world, first = backlog, backlog.daemon.spec
    world.freeze(blind)
    ORDERS[order](world)
    given_at = world.now
    world.run(40)
    assert [machine for machine in world.launched() if machine.asked_at > given_at] == []
    assert len(world.alive()) <= 3
    assert len(world.events("gone", "withdrawn")) >= 5
    world.edit_config(first)


def test_a_limit_withdraws_only_what_is_over_it(backlog):
    edit(backlog, max=5)
    backlog.run(40)
    assert (len(backlog.alive()), len(backlog.events("gone", "withdrawn"))) == (5, 3)


def test_withdrawn_launches_do_not_delay_the_next_ones(backlog):
    backlog.command(Verb.PAUSE, endings=False)
    backlog.run(4)
    count = len(backlog.launched())
    backlog.command(Verb.RESUME)
    backlog.submit("cpu", 5)
    backlog.wait(lambda: len(backlog.launched()) > count, limit=8)


def test_a_breaker_that_opens_withdraws_the_rest_of_the_wave(story):
    world = story(queue=CallLimits(max_batch=1, launch_interval=10.0))
    world.prove()
    world.provider.faults.small_images.add("cpu")
    for _ in range(8):
        world.submit("cpu", 5)
    world.wait(lambda: world.events("breaker-opened"))
    world.run(8)
    assert len(world.launched()) == 1 + 3 and len(world.events("gone", "withdrawn")) == 5


@pytest.mark.parametrize("order", ["pause", "hold", "blind"])
def test_endings_that_are_queued_wait_for_a_pause_a_hold_or_the_scheduler(story, order):
    world = story(queue=ONE_AT_A_TIME)
    world.prove()
    world.busy(6, runtime=10)
    world.daemon.call_time = 5.0
    world.wait(lambda: len(world.events("ending")) == 1 + 6)
    names = tuple(machine.node for machine in world.alive())
    if order == "blind":
        world.freeze(True)
    else:
        world.command(Verb.PAUSE) if order == "pause" else world.command(Verb.HOLD, nodes=names, words="a look")
    world.run(60)
    assert len(world.alive()) >= 4


def test_a_lowered_limit_lets_a_booting_machine_go_before_one_that_runs_a_job(story):
    world = story(boot=12)
    world.busy(2)
    world.submit("cpu", 100)
    world.wait(lambda: len(world.alive()) == 3)
    world.reload(cpu="max = 2")
    world.run(20)
    assert [machine.node for machine in world.alive()] == ["cpu-1", "cpu-2"]


def test_a_lowered_limit_keeps_the_launch_of_a_job_that_cannot_be_requeued(backlog):
    world = backlog
    fragile = world.scheduler.jobs[next(iter(world.scheduler.nodes["cpu-8"].jobs))]
    fragile.requeueable = False
    world.run(1)
    edit(world, max=5)
    world.wait(lambda: fragile.started <= world.now, limit=40)


def test_a_spent_hourly_budget_withdraws_no_free_launch(story):
    world = story(queue=STAGGERED)
    edit(world)
    world.busy(3)
    first = world.daemon.spec
    world.edit_config(replace(first, budget=Budget(hourly=1.0)))
    jobs = [world.submit("gpu", 1) for _ in range(3)]
    world.wait(lambda: all(job.outcome for job in jobs), limit=40)
    assert not world.events(cause="withdrawn")
    world.edit_config(first)


def test_queued_launches_wait_while_the_state_cannot_be_saved(backlog, monkeypatch):
    def full(*_):
        raise Problem("the disk is full")

    world = backlog
    with monkeypatch.context() as patch:
        patch.setattr(world.daemon.store, "commit", full)
        edit(world, max=3)
        world.run(40)
        assert len(world.alive()) <= 3
    world.run(20)
    assert len(world.alive()) == 3
