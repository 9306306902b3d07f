"""`replace`: renews nodes a few at a time. Each keeps its turn until its new machine has joined."""

from collections import Counter
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.model.state import Renewal
from nodeward.core.ports.snapshot import Snapshot


def apply(draft: Draft, snapshot: Snapshot) -> None:
    begun: Counter[str] = Counter()
    queued = []
    for name, record in list(draft.nodes.items()):
        if record.renewal is None or name not in snapshot.nodes:
            continue
        if _finished(draft, name, record.renewal):
            draft.set_node(name, renewal=None)
        elif record.renewal.begun:
            begun[draft.spec.pool_of[name].name] += 1
        elif not (record.drain or record.hold) and all(m.joined_at for m in draft.machines_on(name)):
            queued.append((name, record.renewal))
    for name, renewal in sorted(queued, key=lambda item: snapshot.busy(item[0])):
        pool = draft.spec.pool_of[name].name
        switches = draft.switches(pool)
        if begun[pool] < renewal.batch and not (switches.launches_paused or switches.endings_paused):
            begun[pool] += 1
            draft.set_node(name, renewal=replace(renewal, begun=True))


def is_due(draft: Draft, machine: Machine) -> bool:
    renewal = draft.node(machine.node or "").renewal
    return renewal is not None and renewal.begun and machine.id == renewal.machine


def _finished(draft: Draft, name: str, renewal: Renewal) -> bool:
    pool = draft.spec.pool_of.get(name)
    if pool is None or draft.switches(pool.name).stopped:
        return True
    machines = draft.machines_on(name)
    if not renewal.begun:
        return not any(machine.id == renewal.machine and machine.phase is not Phase.ENDING for machine in machines)
    joined = (m for m in machines if m.id != renewal.machine and m.phase is Phase.READY)
    if any(not machine.errands and not machine.complaint for machine in joined):
        draft.note_node(EventKind.RENEWED, Cause.RENEWAL.because(), name)
        return True
    return False
