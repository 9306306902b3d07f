"""Wants of our own, with no job behind them: reservations, minimums, spares, renewals, repairs and probes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from nodeward.core.draft import Draft
from nodeward.core.model.machine import SERVING, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import Want
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import Power, Snapshot
from nodeward.core.rules import arrivals, demand, hardware, jobs, offerings, outage, supply

_ASK_AGAIN = 10.0
"""A request that races the node's joining would start it again later, so repeats are kept rare."""


@dataclass(slots=True)
class _Count:
    """What one pool has."""

    wanted: int = 0
    """Nodes that have yet to get a machine."""
    serving: int = 0
    parked: int = 0
    """Machines that are held, or that a person has drained."""
    nameless: int = 0


def apply(draft: Draft, snapshot: Snapshot) -> None:
    unserved = demand.unserved(draft)
    room = supply.Room(draft, unserved)
    counts = _count(draft, unserved)
    _ask_for_repairs(draft, snapshot)
    reservations = reserved(draft, snapshot)
    for pool in draft.spec.pools.values():
        if supply.switched_off(draft, pool) or not supply.surveyed(draft, pool):
            continue
        needs = _needs(draft, snapshot, pool, reservations, counts[pool.name])
        if supply.blocker(draft, pool) is None:
            needs |= dict.fromkeys(_miscounted(draft, snapshot, pool), Cause.RECOUNT.because())
            for name, reason in islice(needs.items(), room.left(pool)) if needs else ():
                _ask(draft, name, reason)
                room.take(pool)
        elif _probe_due(draft, pool):
            waiting = [name for name in unserved if draft.spec.pool_of[name] is pool]
            if needs or waiting or jobs.waiting_for(draft, snapshot, pool):
                _probe(draft, snapshot, pool, waiting, room)
    _tell_scheduler(draft, snapshot)


def _count(draft: Draft, unserved: Iterable[str]) -> Mapping[str, _Count]:
    counts = defaultdict[str, _Count](_Count)
    for name in unserved:
        counts[draft.spec.pool_of[name].name].wanted += 1
    for machine in arrivals.waiting(draft):
        counts[machine.pool].nameless += 1
    for machine in draft.in_phase(*SERVING, Phase.HELD):
        if machine.reason.cause is Cause.ARRIVED:
            continue
        if machine.phase is Phase.HELD or draft.node(machine.node or "").drain:
            counts[machine.pool].parked += 1
        else:
            counts[machine.pool].serving += 1
    return counts


def reserved(draft: Draft, snapshot: Snapshot) -> dict[str, str]:
    """Our nodes that must be up for a reservation, now or one boot from now, with its name."""
    found = {}
    for reservation in snapshot.reservations:
        if reservation.maintenance or draft.due(reservation.end):
            continue
        for name in sorted(reservation.nodes):
            pool = draft.spec.pool_of.get(name)
            if pool and draft.due(reservation.start - pool.boot_timeout):
                found[name] = reservation.name
    return found


def _needs(
    draft: Draft, snapshot: Snapshot, pool: Pool, reservations: dict[str, str], has: _Count
) -> dict[str, Reason]:
    needs = {
        name: Cause.RESERVATION.because(name=reservation)
        for name, reservation in reservations.items()
        if draft.spec.pool_of[name] is pool and is_free(draft, snapshot, name)
    }
    renewing = (name for name, record in draft.nodes.items() if record.renewal and record.renewal.begun)
    for name in renewing:
        if draft.spec.pool_of.get(name) is pool and is_free(draft, snapshot, name):
            needs[name] = Cause.RENEWAL.because()
    # If something drains each new node, making up for them all would buy the whole pool.
    parked = max(0, has.parked - draft.policy.canary)
    if least := draft.minimum(pool):
        short = least - has.wanted - has.serving - parked
        _top_up(draft, snapshot, pool, needs, short, Cause.MINIMUM.because(min=least))
    if has.nameless:
        _top_up(draft, snapshot, pool, needs, has.nameless - has.wanted, Cause.ARRIVED.because())
    if pool.spare:
        short = pool.spare - _in_hand(draft, snapshot, pool) - parked
        _top_up(draft, snapshot, pool, needs, short, Cause.SPARE.because(spare=pool.spare))
    return needs


def _top_up(draft: Draft, snapshot: Snapshot, pool: Pool, needs: dict[str, Reason], count: int, reason: Reason) -> None:
    free = (name for name in free_names(draft, snapshot, pool) if name not in needs)
    needs |= dict.fromkeys(islice(free, max(0, count - len(needs))), reason)


def _in_hand(draft: Draft, snapshot: Snapshot, pool: Pool) -> int:
    """Nodes that are up or on their way with no job."""
    wanted = (name for name, record in draft.nodes.items() if record.want and record.want.reason.cause is not Cause.JOB)
    ready = (machine.node or "" for machine in draft.in_phase(Phase.READY))
    names = {name for name in (*wanted, *ready) if draft.spec.pool_of.get(name) is pool and name in snapshot.nodes}
    return sum(not snapshot.busy(name) and not draft.node(name).drain for name in names)


def is_free(draft: Draft, snapshot: Snapshot, name: str) -> bool:
    node, record = snapshot.nodes.get(name), draft.node(name)
    if node is None or node.power is not Power.OFF or name in snapshot.in_maintenance:
        return False
    return not (record.want or record.drain or record.hold or draft.machines_on(name) or hardware.blocker(draft, name))


def free_names(draft: Draft, snapshot: Snapshot, pool: Pool) -> Iterator[str]:
    return (name for name in pool.nodes if is_free(draft, snapshot, name))


def _ask(draft: Draft, name: str, reason: Reason) -> None:
    draft.set_node(name, want=Want(reason, draft.now, ask_at=draft.now, probe=draft.node(name).recount))


def _miscounted(draft: Draft, snapshot: Snapshot, pool: Pool) -> list[str]:
    names = (name for name, record in draft.nodes.items() if record.recount and draft.spec.pool_of.get(name) is pool)
    return [name for name in names if is_free(draft, snapshot, name)]


def _ask_for_repairs(draft: Draft, snapshot: Snapshot) -> None:
    """The scheduler has been told that the node is off, and must expect it again before it restarts."""
    for machine in draft.in_phase(Phase.DRAINING):
        name = machine.node or ""
        pool, record = draft.spec.pool_of.get(name), draft.node(name)
        if not machine.restart or name not in snapshot.nodes or record.drain:
            continue
        reason = Cause.REPAIR.because(failure=machine.reason.text, how=machine.restart)
        if record.want:
            draft.set_node(name, want=record.want if record.want.jobs else replace(record.want, reason=reason))
        elif pool is None or draft.switches(pool.name).stopped:
            draft.amend(machine, restart=None, reason=Cause.STOPPED.because() if pool else Cause.REMOVED.because())
        elif (
            snapshot.nodes[name].power is Power.OFF and not supply.switched_off(draft, pool) and not record.unreachable
        ):
            draft.set_node(name, want=Want(reason, draft.now, ask_at=draft.now, probe=True))


def _probe_due(draft: Draft, pool: Pool) -> bool:
    breaker = draft.pools[pool.name].breaker
    if breaker and not draft.due(breaker.probe_at):
        return False
    if any(machine.pool == pool.name for machine in demand.on_their_way(draft)):
        return False
    wants = (record.want for name, record in draft.nodes.items() if draft.spec.pool_of.get(name) is pool)
    return probe_possible(draft, pool) and not any(want and want.probe for want in wants)


def probe_possible(draft: Draft, pool: Pool) -> bool:
    return any(offerings.available(draft, o) or offerings.may_probe(draft, o) for o in pool.offerings)


def _probe(draft: Draft, snapshot: Snapshot, pool: Pool, waiting: list[str], room: supply.Room) -> None:
    if outage.under_way(draft, pool) and outage.probe(draft, pool):
        return
    name = next(free_names(draft, snapshot, pool), None) if room.left(pool) else None
    if name:
        draft.set_node(name, want=Want(Cause.PROBE.because(), draft.now, ask_at=draft.now, probe=True))
        room.take(pool)
    elif waiting and (want := draft.node(waiting[0]).want):
        # Jobs that cannot be requeued hold every name, so one of them must carry the probe.
        draft.set_node(waiting[0], want=replace(want, probe=True))


def _tell_scheduler(draft: Draft, snapshot: Snapshot) -> None:
    for name, record in list(draft.nodes.items()):
        want = record.want
        if want is None or want.ask_at is None or name not in snapshot.nodes:
            continue
        # A probe's node is sealed by this same pass. Any other must first be seen in service.
        if (want.probe or snapshot.nodes[name].open) and draft.due(want.ask_at):
            draft.order(NodeAction.EXPECT, name)
            draft.set_node(name, want=replace(want, ask_at=draft.now + _ASK_AGAIN))
