"""Sends, and resends until a listing confirms them, the calls that name and end machines."""

from collections.abc import Iterator

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.ports.actions import EndCall, NameCall
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.rules import ending, restart

_RESEND = 60.0


def apply(draft: Draft, snapshot: Snapshot) -> None:
    nameless = [machine for machine in draft.in_phase(Phase.BOOTING) if not machine.named]
    for provider, batch in _batches(draft, nameless):
        draft.calls.append(NameCall(provider, {m.instance: m.node for m in batch if m.instance and m.node}))
    leaving = [machine for machine in draft.in_phase(Phase.ENDING) if ending.may_be_sent(draft, snapshot, machine)]
    for provider, batch in _batches(draft, leaving):
        for machine in batch:
            draft.amend(machine, end_sent=True)
        draft.calls.append(EndCall(provider, tuple(m.instance for m in batch if m.instance)))


def _batches(draft: Draft, machines: list[Machine]) -> Iterator[tuple[str, list[Machine]]]:
    due: dict[str, list[Machine]] = {}
    for machine in (machine for machine in machines if not restart.may_be_named(draft, machine)):
        if draft.due(max(machine.resend_at, draft.providers[machine.provider].slow_until)):
            due.setdefault(machine.provider, []).append(draft.amend(machine, resend_at=draft.now + _RESEND))
    for provider, group in due.items():
        size = draft.spec.traits[provider].max_batch
        for start in range(0, len(group), size):
            yield provider, group[start : start + size]
