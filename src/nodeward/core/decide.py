"""The one way into the core."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodeward.core.draft import Draft
from nodeward.core.model import clock
from nodeward.core.model.events import Event
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Reason
from nodeward.core.model.spec import Spec
from nodeward.core.model.state import Change, State, changes
from nodeward.core.planner.plan import Plan
from nodeward.core.ports.actions import Call, Orders, Queued, Task
from nodeward.core.ports.inputs import PassInput
from nodeward.core.ports.snapshot import Focus, Snapshot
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


@dataclass(frozen=True)
class LastPass:
    """What a pass saw and worked out, kept so that it can be asked why."""

    spec: Spec
    snapshot: Snapshot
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
    chores: list[Task]
    wake: float
    """When a deadline next falls; infinity if none does."""
    watch: frozenset[str]
    """Providers whose next listing is awaited."""
    clock_step: float
    """How far the stored times were moved, to follow a step of the clock."""
    last_pass: LastPass | None
    """None if this pass had no reading."""


def decide(state: State, view: PassInput, now: float) -> Decision:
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
    snapshot = hosts.interpret(draft, view.scheduler) if isinstance(view.scheduler, Snapshot) else None
    sight.apply(draft, PassInput(view.spec, view.news, snapshot or view.scheduler, view.listings))
    last_pass = _with_sight(draft, view, snapshot) if snapshot else _without_sight(draft, view)
    alerts.apply(draft, snapshot)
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
        last_pass=last_pass,
    )


def _without_sight(draft: Draft, view: PassInput) -> LastPass | None:
    queued.withdraw_endings(draft, view.queued, None)
    queued.withdraw_launches(draft, view.queued)
    return None


def _with_sight(draft: Draft, view: PassInput, snapshot: Snapshot) -> LastPass:
    """Blind means still: every rule that launches, closes or ends anything runs only here."""
    drains.apply(draft, snapshot)
    holds.recover(draft, snapshot)
    sweep.apply(draft, snapshot, view.listings)
    supply.count_unrecorded(draft, snapshot)
    queued.withdraw_endings(draft, view.queued, snapshot)
    hosts.free_stranded_jobs(draft, snapshot)
    recount.notice(draft, snapshot)
    boot.apply(draft, snapshot)
    reclaim.apply(draft, snapshot)
    repair.apply(draft, snapshot)
    holds.apply(draft, snapshot)
    queued.withdraw_launches(draft, view.queued)
    queued.repeat_launches(draft)
    renew.apply(draft, snapshot)
    plan = planning.look(draft, snapshot)
    stalls.apply(draft, snapshot, plan)
    retire.apply(draft, snapshot, planning.keep(draft, snapshot, plan))
    demand.apply(draft, snapshot)
    ending.apply(draft, snapshot)
    planning.ask(draft, snapshot, plan)
    trial.apply(draft, snapshot)
    standing.apply(draft, snapshot)
    stuck = refuse.apply(draft, snapshot)
    launch.apply(draft, snapshot, stuck)
    planning.withdraw(draft, snapshot)
    service.apply(draft, snapshot)
    jobs.apply(draft, snapshot)
    errands.apply(draft)
    calls.apply(draft, snapshot)
    hosts.fit_orders(draft, snapshot)
    return LastPass(draft.spec, snapshot, plan, draft.delays)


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
