"""Turns the nodes that the scheduler waits for into wants, and drops the wants that have lapsed."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.model.state import Want
from nodeward.core.ports.snapshot import NodeView, Power, Snapshot, Stage
from nodeward.core.rules import jobs


def apply(draft: Draft, snapshot: Snapshot) -> None:
    wanted = [name for name, record in draft.nodes.items() if record.want]
    awaited = [name for name, node in snapshot.active.items() if node.awaited]
    for name in dict.fromkeys(wanted + awaited):
        node = snapshot.nodes.get(name)
        if node is not None and draft.owns(name):
            draft.set_node(name, want=_want(draft, snapshot, name, node))


def unserved(draft: Draft) -> dict[str, Want]:
    """Wanted nodes with no machine on its way, oldest first."""
    wants = [(name, record.want) for name, record in draft.nodes.items() if record.want and not _coming(draft, name)]
    return dict(sorted(wants, key=lambda item: item[1].since))


def on_their_way(draft: Draft) -> list[Machine]:
    """Less any that a person has drained: those never time out, and must not hold up the canary or a probe."""
    return [machine for machine in draft.in_phase(*COMING) if not draft.node(machine.node or "").drain]


def _coming(draft: Draft, name: str) -> bool:
    return any(machine.phase in COMING for machine in draft.machines_on(name))


def _want(draft: Draft, snapshot: Snapshot, name: str, node: NodeView) -> Want | None:
    record = draft.node(name)
    if record.removed:
        return None
    if record.drain:
        by_hand = record.drain.seen_off and node.awaited and not draft.machines_on(name)
        return (record.want or Want(Cause.BY_HAND.because(), draft.now)) if by_hand else None
    # A hold waits for a machine that is on its way, or a job that has been given the node, like a drain.
    under_way = snapshot.jobs_on(name, Stage.STARTING) and not draft.machines_on(name)
    if record.hold and (record.hold.failed or not (under_way or _coming(draft, name))):
        return None
    if not node.awaited:
        unheard = record.want and record.want.ask_at is not None and node.power is Power.OFF
        return record.want if unheard else None
    if record.want and record.want.ask_at is not None:
        # A job's patience runs from when the scheduler begins to wait for the node, not from when we asked it to.
        draft.set_node(name, want=replace(record.want, since=draft.now))
        record = draft.node(name)
    leaving = [machine for machine in draft.machines_on(name) if machine.phase is Phase.DRAINING]
    if record.want and record.want.reason.cause is Cause.REPAIR and any(machine.restart for machine in leaving):
        return replace(record.want, ask_at=None)
    if leaving and (any(machine.evict for machine in leaving) or not jobs.would_die(snapshot, name)):
        return None
    starting = tuple(job.id for job in snapshot.jobs_on(name, Stage.STARTING))
    if starting:
        old = record.want or Want(Cause.BY_HAND.because(), draft.now)
        reason, fragile = Cause.JOB.because(job=starting[0]), jobs.would_die(snapshot, name)
        return replace(old, reason=reason, jobs=starting, ask_at=None, fragile=fragile)
    return _without_job(draft, name, node)


def _without_job(draft: Draft, name: str, node: NodeView) -> Want | None:
    record = draft.node(name)
    coming = _coming(draft, name)
    if record.want is None:
        if coming or (node.open and not node.busy and record.closed is None and not draft.machines_on(name)):
            return Want(Cause.BY_HAND.because(), draft.now)
        return None
    if record.want.reason.cause is Cause.JOB and not coming and not node.busy:
        # The job was cancelled or requeued. The scheduler would go on waiting for the node.
        return None
    return replace(record.want, jobs=(), ask_at=None, fragile=False)
