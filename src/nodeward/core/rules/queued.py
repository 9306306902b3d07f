"""Withdraws calls that still wait their turn at a provider, and that would no longer be made.

A call may wait for minutes. Every pass looks at those that have not begun, and none begins while a pass is made. So a
stop, pause, hold, limit or budget binds them from the moment that it is accepted.
"""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Launch
from nodeward.core.ports.actions import LaunchCall, Queued
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.rules import ending, outcomes, supply
from nodeward.core.rules.launch import request_of


def withdraw_launches(draft: Draft, queued: Queued) -> None:
    """Withdraw the launches that are barred, and then the newest ones for as long as a limit is exceeded."""
    if not queued.launches:
        return
    room = supply.Room(draft)
    # A job that cannot be requeued fails if its node never gets a machine, so its launch is the last to go.
    newest_first = reversed(queued.launches)
    for token in sorted(newest_first, key=lambda token: _for_fragile_job(draft, token)):
        launch = draft.launches.get(token)
        if launch is None or launch.unsure_since is not None:
            draft.withdrawn_launches.append(token)
            continue
        machines = outcomes.awaited(draft, launch)
        # A repair's computer is already on, so to call it off would save nothing.
        reason = _barred(draft, launch, machines) or (None if launch.restart else room.exceeded(launch.offering))
        if reason:
            room.give_back(machines)
            _withdraw(draft, launch, machines, reason)


def repeat_launches(draft: Draft) -> None:
    """Send again the unanswered launches that a first call would still be made for."""
    room = supply.Room(draft) if draft.repeats else None
    for launch in filter(None, map(draft.launches.get, draft.repeats)):
        machines, pool = outcomes.awaited(draft, launch), launch.offering.pool
        if _barred(draft, launch, machines) or (room and room.exceeded(launch.offering)):
            continue
        # An old state's launch may be for a name that has had another machine since.
        alone = all(len(draft.machines_on(name)) == 1 for name in launch.nodes)
        if alone and supply.surveyed(draft, draft.spec.pools[pool]):
            draft.launches[launch.token] = replace(launch, sends=launch.sends + 1, unsure_since=None)
            draft.calls.append(LaunchCall(launch.offering.provider, request_of(draft, launch)))


def withdraw_endings(draft: Draft, queued: Queued, snapshot: Snapshot | None) -> None:
    """Withdraw the endings that the rules would not send now. Each is sent again when it may be."""
    for provider, instance in queued.endings:
        machine = draft.machine_at(provider, instance)
        if machine is None or not _may_end(draft, snapshot, machine):
            draft.withdrawn_endings.append((provider, instance))
            if machine:
                draft.amend(machine, end_sent=machine.end_sent and machine.end_accepted, resend_at=0.0)


def _for_fragile_job(draft: Draft, token: str) -> bool:
    launch = draft.launches.get(token)
    return launch is not None and any((want := draft.node(name).want) and want.fragile for name in launch.nodes)


def _barred(draft: Draft, launch: Launch, machines: list[Machine]) -> Reason | None:
    pool = draft.spec.pools.get(launch.offering.pool)
    if pool is None or any(draft.spec.pool_of.get(name) is not pool for name in launch.nodes):
        return Cause.REMOVED.because()
    if launch.offering.key not in draft.spec.offerings:
        return Cause.OFFERING_REMOVED.because()
    records = (draft.node(name) for name in launch.nodes if launch.restart)
    if taken := next(filter(None, (record.hold or record.drain for record in records)), None):
        return taken.reason
    breaker = None if any(machine.probe for machine in machines) or launch.restart else draft.pools[pool.name].breaker
    return supply.switched_off(draft, pool) or (breaker.reason if breaker else None)


def _withdraw(draft: Draft, launch: Launch, machines: list[Machine], why: Reason) -> None:
    draft.withdrawn_launches.append(launch.token)
    if launch.sends > 1:
        # The first call may have made machines, so the launch is still to be looked up.
        draft.launches[launch.token] = replace(launch, unsure_since=draft.now, sends=draft.policy.transient_tries)
        return
    del draft.launches[launch.token]
    for machine in machines:
        draft.move(machine, Phase.GONE, Cause.WITHDRAWN.because(why=why.text))


def _may_end(draft: Draft, snapshot: Snapshot | None, machine: Machine) -> bool:
    if machine.phase is not Phase.ENDING or draft.fleet.blind:
        return False
    if snapshot:
        return ending.may_be_sent(draft, snapshot, machine)
    return not (draft.switches(machine.pool).endings_paused or draft.node(machine.node or "").hold)
