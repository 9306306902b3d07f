"""The operator wins: remembers which nodes a person took out. Every later rule leaves those alone."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Cause
from nodeward.core.model.state import PersonalDrain
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Power, ReasonTag, SchedulerFault, Service, Snapshot


def apply(draft: Draft, snapshot: Snapshot) -> None:
    remembered = [name for name, record in draft.nodes.items() if record.drain]
    closed = [name for name, node in snapshot.active.items() if not node.open]
    for name in dict.fromkeys(remembered + closed):
        if name in snapshot.nodes and draft.owns(name):
            _follow(draft, snapshot, name, snapshot.nodes[name])


def _follow(draft: Draft, snapshot: Snapshot, name: str, node: NodeView) -> None:
    record = draft.node(name)
    if node.rebooting:
        return
    if node.drained_by is DrainedBy.PERSON:
        if record.drain and node.fault and record.drain.words not in ("", node.reason):
            # The scheduler has added words of its own to the person's, and may have dropped the drain.
            _restore(draft, snapshot, name, record.drain)
        else:
            _remember(draft, name, node)
    elif record.drain is None:
        # Down, sealed and starting is how a probe looks after its reason and our state have both been lost.
        probe = node.service is Service.DOWN and node.drain_flag and node.awaited
        if node.drained_by is DrainedBy.NOBODY and record.closed is None and not probe:
            _remember(draft, name, node)
    elif _resumed(snapshot, name, node):
        draft.set_node(name, drain=None)
        draft.note_node(EventKind.IN_SERVICE, Cause.LIFTED.because(was=record.drain.reason.text), name)
    elif record.drain.words or node.open:
        _restore(draft, snapshot, name, record.drain)


def _resumed(snapshot: Snapshot, name: str, node: NodeView) -> bool:
    """Slurm blames silence only on a node that is in service. The others show a fault apart from a person's closing."""
    if node.open:
        return name not in snapshot.forgotten
    if node.drained_by is DrainedBy.US:
        return True  # We close no drained node, so the drain is from an old state file.
    return not node.drain_flag and (node.fault is SchedulerFault.SILENT or snapshot.hosts is not None)


def _remember(draft: Draft, name: str, node: NodeView) -> None:
    old = draft.node(name).drain
    down = node.service is Service.DOWN and not node.drain_flag
    off = node.power is Power.OFF or (old is not None and old.seen_off and node.awaited)
    drain = PersonalDrain(node.reason, down, seen_off=off, restored=old is not None and old.restored)
    if old is None or old.words != drain.words:
        draft.note_node(EventKind.OUT_OF_SERVICE, drain.reason, name)
    draft.set_node(name, drain=drain, closed=None)


def _restore(draft: Draft, snapshot: Snapshot, name: str, drain: PersonalDrain) -> None:
    step = NodeAction.DOWN if drain.down and not snapshot.busy(name) else NodeAction.DRAIN
    draft.order(step, name, drain.words or "drained by a person", ReasonTag.PERSONS)
    draft.set_node(name, drain=replace(drain, restored=drain.restored or not snapshot.nodes[name].awaited))
    draft.note_node(EventKind.DRAIN_RESTORED, drain.reason, name)
