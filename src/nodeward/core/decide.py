"""The one way into the core."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodeward.core import clock
from nodeward.core.actions import Call, Chore, Orders, Queued
from nodeward.core.draft import Draft
from nodeward.core.events import Event
from nodeward.core.machine import Machine, Phase
from nodeward.core.planner.plan import Plan
from nodeward.core.reading import Focus, Reading
from nodeward.core.reasons import Reason
from nodeward.core.rules import (
    alerts,
    boot,
    budgets,
    calls,
    commands,
    demand,
    drains,
    ending,
    errands,
    holds,
    hosts,
    jobs,
    launch,
    outcomes,
    planning,
    queued,
    reclaim,
    recount,
    refuse,
    renew,
    repair,
    restart,
    retire,
    service,
    sight,
    stalls,
    standing,
    supply,
    sweep,
    trial,
)
from nodeward.core.spec import Spec
from nodeward.core.state import Change, State, changes
from nodeward.core.view import View


@dataclass(frozen=True)
class Insight:
    """What a pass saw and worked out, kept so that it can be asked why."""

    spec: Spec
    reading: Reading
    plan: Plan
    delays: Mapping[str, Reason]


@dataclass(frozen=True)
class Decision:
    state: State
    changes: list[Change]
    gone: list[Machine]
    """Machines that have left the working state, for the history."""
    events: list[Event]
    orders: Orders
    calls: list[Call]
    withdrawn: Queued
    """Calls that must not begin."""
    chores: list[Chore]
    wake: float
    """When a deadline next falls; infinity if none does."""
    watch: frozenset[str]
    """Providers whose next listing is awaited."""
    clock_step: float
    """How far the stored times were moved, to follow a step of the clock."""
    insight: Insight | None
    """None if this pass had no reading."""


def decide(state: State, view: View, now: float) -> Decision:
    """Commit the changes and events first, then carry out the orders and calls.

    Whatever is lost on the way is asked for again by a later pass.
    """
    step = clock.step_between(state.fleet.boot, view.boot, state, now) if view.boot else 0.0
    draft = Draft(clock.shifted(state, step) if step else state, view.spec, now)
    restart.apply(draft, view.news, view.boot, step)
    budgets.reprice(draft)
    commands.apply(draft, view.news)
    outcomes.apply(draft, view.news)
    reclaim.hear(draft, view.news)
    reading = hosts.interpret(draft, view.scheduler) if isinstance(view.scheduler, Reading) else None
    sight.apply(draft, View(view.spec, view.news, reading or view.scheduler, view.listings))
    insight = _with_sight(draft, view, reading) if reading else _without_sight(draft, view)
    alerts.apply(draft, reading)
    budgets.settle(draft)
    new = draft.state()
    return Decision(
        state=new,
        changes=changes(state, new),
        gone=draft.gone,
        events=draft.all_events(),
        orders=draft.orders(),
        calls=draft.calls,
        withdrawn=Queued(tuple(draft.withdrawn_launches), tuple(draft.withdrawn_endings)),
        chores=draft.chores(),
        wake=draft.wake,
        watch=_watched(new),
        clock_step=step,
        insight=insight,
    )


def _without_sight(draft: Draft, view: View) -> Insight | None:
    queued.withdraw_endings(draft, view.queued, None)
    queued.withdraw_launches(draft, view.queued)
    return None


def _with_sight(draft: Draft, view: View, reading: Reading) -> Insight:
    """Blind means still: every rule that launches, closes or ends anything runs only here."""
    drains.apply(draft, reading)
    holds.recover(draft, reading)
    sweep.apply(draft, reading, view.listings)
    supply.count_unrecorded(draft, reading)
    queued.withdraw_endings(draft, view.queued, reading)
    hosts.free_stranded_jobs(draft, reading)
    recount.notice(draft, reading)
    boot.apply(draft, reading)
    reclaim.apply(draft, reading)
    repair.apply(draft, reading)
    holds.apply(draft, reading)
    queued.withdraw_launches(draft, view.queued)
    queued.repeat_launches(draft)
    renew.apply(draft, reading)
    plan = planning.look(draft, reading)
    stalls.apply(draft, reading, plan)
    retire.apply(draft, reading, planning.keep(draft, reading, plan))
    demand.apply(draft, reading)
    ending.apply(draft, reading)
    planning.ask(draft, reading, plan)
    trial.apply(draft, reading)
    standing.apply(draft, reading)
    stuck = refuse.apply(draft, reading)
    launch.apply(draft, reading, stuck)
    planning.withdraw(draft, reading)
    service.apply(draft, reading)
    jobs.apply(draft, reading)
    errands.apply(draft)
    calls.apply(draft, reading)
    hosts.fit_orders(draft, reading)
    return Insight(draft.spec, reading, plan, draft.delays)


def focus_of(state: State, spec: Spec) -> Focus:
    extra = {name for name, node in state.nodes.items() if node.removed}
    if state.roster.names is not spec.names:
        # No pass has yet marked the names that this config drops.
        extra.update(name for name in state.roster.names if name not in spec.pool_of)
    extra.update(machine.node for machine in state.machines.values() if machine.node)
    return Focus(frozenset(extra), frozenset(name for name, node in state.nodes.items() if node.drain or node.hold))


def _watched(state: State) -> frozenset[str]:
    moving = (Phase.REQUESTED, Phase.BOOTING, Phase.ENDING)
    awaited = {machine.provider for machine in state.machines.values() if machine.phase in moving}
    return frozenset(awaited.union(name for name, record in state.providers.items() if not record.surveyed))
