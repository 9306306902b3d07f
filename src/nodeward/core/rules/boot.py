"""Booting machines: they join, join wrong, or run out of time."""

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason, span
from nodeward.core.model.spec import TaskKind
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Power, SchedulerFault, Snapshot
from nodeward.core.rules import breaker, errands, jobs, offerings, outage, recount, restart

_RECONNECT = 120.0
"""Time for a node's daemon to find a scheduler that has been away."""
_NEWEST = 0.25
"""The weight of the latest boot in the usual boot time."""


def apply(draft: Draft, snapshot: Snapshot) -> None:
    late = []
    for machine in draft.in_phase(Phase.BOOTING):
        node = snapshot.nodes.get(machine.node or "")
        if node is None or machine.node is None:
            continue
        if machine.complaint:
            _fail(draft, snapshot, machine, Cause.CHECK_FAILED.because(words=machine.complaint))
        elif node.up and recount.blameless(machine, node):
            _let_go(draft, snapshot, draft.move(machine, Phase.DRAINING, Cause.RECOUNT.because()))
        elif node.up and node.fault is SchedulerFault.MISMATCH:
            # The scheduler does not replace the reason of a node that was already closed, as a probe's is.
            earlier = draft.node(machine.node).misfit
            untold = "does not match its definition" + (f"; before, {earlier}" if earlier else "")
            words = node.diagnosed if node.drained_by is DrainedBy.SCHEDULER or node.open else untold
            _fail(draft, snapshot, machine, Cause.JOINED_WRONG.because(words=words))
        elif node.up and node.responding:
            _join(draft, machine)
        else:
            _give_address(draft, machine, node)
            if not draft.node(machine.node).drain:
                late.append(machine)
    # Joins come first: in one wave, they must not wipe out the failures seen in the same pass.
    overdue = []
    for machine in late:
        limit = (machine.deadline or machine.since) - machine.since
        deadline = max(machine.since + limit, draft.fleet.watching_since + min(limit, _RECONNECT))
        if draft.due(deadline) and snapshot.at >= deadline:
            overdue.append((machine, Cause.NEVER_JOINED.because(timeout=span(limit))))
    outvoted = breaker.outvoted(draft, [machine for machine, _ in overdue]) if overdue else ()
    for machine, reason in overdue:
        counts = machine.pool not in outvoted and not restart.long_gone(draft, machine)
        _fail(draft, snapshot, machine, reason, counts=counts)


def _give_address(draft: Draft, machine: Machine, node: NodeView) -> None:
    if machine.node and machine.address and node.power is Power.STARTING and node.address != machine.address:
        draft.addresses[machine.node] = machine.address


def _join(draft: Draft, machine: Machine) -> None:
    reason = Cause.JOINED.because(took=span(draft.now - machine.requested_at))
    _time_boot(draft, machine)
    after = errands.commanded(draft, machine, TaskKind.AFTER_JOIN)
    machine = draft.move(machine, Phase.READY, reason, joined_at=draft.now, errands=after)
    offerings.delivered(draft, machine.offering, machine.requested_at, reason)
    # A person's drain hides the reason that would show it to have joined wrong.
    if not draft.node(machine.node or "").drain:
        breaker.joined(draft, machine)
    outage.joined(draft, machine)
    draft.set_node(machine.node or "", dead=None)


def _time_boot(draft: Draft, machine: Machine) -> None:
    pool, took = draft.pools.get(machine.pool), draft.now - machine.requested_at
    # One that we found already booting has taken longer than we know.
    if pool and machine.reason.cause is not Cause.ADOPTED:
        usual = pool.boot_time or took
        draft.set_pool(machine.pool, boot_time=usual + _NEWEST * (took - usual))


def _fail(draft: Draft, snapshot: Snapshot, machine: Machine, reason: Reason, *, counts: bool = True) -> None:
    draft.fail(draft.move(machine, Phase.DRAINING, reason))
    launched = Cause.LAUNCHED.because(instance=machine.instance, offering=machine.offering.partition(":")[2])
    offerings.delivered(draft, machine.offering, machine.requested_at, launched)
    if counts:
        breaker.boot_failed(draft, machine, reason)
    outage.boot_failed(draft, machine, reason)
    _let_go(draft, snapshot, machine)


def _let_go(draft: Draft, snapshot: Snapshot, machine: Machine) -> None:
    want = draft.node(machine.node or "").want
    # The scheduler itself requeues the jobs of a node that joins wrong.
    jobs.expect_requeue(draft, [snapshot.jobs[job] for job in (want.jobs if want else ()) if job in snapshot.jobs])
