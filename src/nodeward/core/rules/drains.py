"""The operator wins: remembers which nodes a person took out. Every later rule leaves those alone."""

from dataclasses import replace

from nodeward.core.actions import Step
from nodeward.core.draft import Draft
from nodeward.core.events import Kind
from nodeward.core.reading import Closer, Fault, Mark, NodeView, Power, Reading, Service
from nodeward.core.reasons import Cause
from nodeward.core.state import PersonalDrain


def apply(draft: Draft, reading: Reading) -> None:
    remembered = [name for name, record in draft.nodes.items() if record.drain]
    closed = [name for name, node in reading.active.items() if not node.open]
    for name in dict.fromkeys(remembered + closed):
        if name in reading.nodes and draft.owns(name):
            _follow(draft, reading, name, reading.nodes[name])


def _follow(draft: Draft, reading: Reading, name: str, node: NodeView) -> None:
    record = draft.node(name)
    if node.rebooting:
        return
    if node.closer is Closer.PERSON:
        if record.drain and node.fault and record.drain.words not in ("", node.reason):
            # The scheduler has added words of its own to the person's, and may have dropped the drain.
            _restore(draft, reading, name, record.drain)
        else:
            _remember(draft, name, node)
    elif record.drain is None:
        # Down, sealed and starting is how a probe looks after its reason and our state have both been lost.
        probe = node.service is Service.DOWN and node.sealed and node.awaited
        if node.closer is Closer.NOBODY and record.closed is None and not probe:
            _remember(draft, name, node)
    elif _resumed(reading, name, node):
        draft.set_node(name, drain=None)
        draft.note_node(Kind.IN_SERVICE, Cause.LIFTED.because(was=record.drain.reason.text), name)
    elif record.drain.words or node.open:
        _restore(draft, reading, name, record.drain)


def _resumed(reading: Reading, name: str, node: NodeView) -> bool:
    """Slurm blames silence only on a node that is in service. The others show a fault apart from a person's closing."""
    if node.open:
        return name not in reading.forgotten
    if node.closer is Closer.US:
        return True  # We close no drained node, so the drain is from an old state file.
    return not node.sealed and (node.fault is Fault.SILENT or reading.hosts is not None)


def _remember(draft: Draft, name: str, node: NodeView) -> None:
    old = draft.node(name).drain
    down = node.service is Service.DOWN and not node.sealed
    off = node.power is Power.OFF or (old is not None and old.seen_off and node.awaited)
    drain = PersonalDrain(node.reason, down, seen_off=off, restored=old is not None and old.restored)
    if old is None or old.words != drain.words:
        draft.note_node(Kind.OUT_OF_SERVICE, drain.reason, name)
    draft.set_node(name, drain=drain, closed=None)


def _restore(draft: Draft, reading: Reading, name: str, drain: PersonalDrain) -> None:
    step = Step.DOWN if drain.down and not reading.busy(name) else Step.DRAIN
    draft.order(step, name, drain.words or "drained by a person", Mark.PERSONS)
    draft.set_node(name, drain=replace(drain, restored=drain.restored or not reading.nodes[name].awaited))
    draft.note_node(Kind.DRAIN_RESTORED, drain.reason, name)
