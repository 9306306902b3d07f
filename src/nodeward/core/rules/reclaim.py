"""Machines that the provider is about to take back: drain, warn the jobs, and requeue them in time."""

from collections.abc import Iterable, Mapping

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure, Message, Notice
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.ports.inputs import Input, QueueMessages
from nodeward.core.ports.snapshot import Power, Snapshot, Stage
from nodeward.core.rules import offerings, restart

TRIES = 3
_MUCH_SOONER = 300.0


def hear(draft: Draft, news: Iterable[Input]) -> None:
    for heard in news:
        if not isinstance(heard, QueueMessages):
            continue
        known = by_instance(draft.machines, heard.provider)
        for message in heard.messages:
            for instance, notice in message.notices.items():
                if instance in known:
                    # The provider's word shows that the instance still exists, as a listing would.
                    warn(draft, draft.amend(known[instance], listed=True), notice)
            if words := message.invalid or _given_up(message, known):
                draft.note(EventKind.MESSAGE_SET_ASIDE, Cause.MESSAGE.because(provider=heard.provider, words=words))


def by_instance(machines: Mapping[str, Machine], provider: str) -> dict[str, Machine]:
    return {m.instance: m for m in machines.values() if m.provider == provider and m.instance}


def settled(message: Message, known: Mapping[str, Machine]) -> bool:
    """Whether it may be deleted. One about a machine that we have yet to find is left to come again."""
    return message.attempts >= TRIES or all(instance in known for instance in message.notices)


def warn(draft: Draft, machine: Machine, notice: Notice) -> None:
    """Notices repeat and come in any order. The earliest time stands."""
    old = draft.machines[machine.id].notice
    if old is None or notice.at < old.at or (notice.listed and old.listed):
        # Jobs that were told of a date days away are told again when the end is suddenly near.
        sooner = old is not None and notice.at < old.at - _MUCH_SOONER
        draft.amend(machine, notice=notice, warned=draft.machines[machine.id].warned and not sooner)


def call_off(draft: Draft, machine: Machine) -> None:
    draft.amend(machine, notice=None, warned=False, evict=machine.evict and machine.reason.cause is not Cause.RECLAIMED)


def apply(draft: Draft, snapshot: Snapshot) -> None:
    for machine in draft.in_phase(Phase.BOOTING, Phase.READY, Phase.DRAINING):
        name = machine.node or ""
        # An old record's notice must not reach the jobs of a later machine under the same name.
        if name not in snapshot.nodes or draft.node(name).drain or restart.unconfirmed(draft, machine):
            continue
        if machine.notice:
            _clear_out(draft, snapshot, machine, machine.notice)
        elif machine.reason.cause is Cause.RECLAIMED and machine.joined_at and snapshot.nodes[name].power is Power.UP:
            draft.move(machine, Phase.READY, Cause.LIFTED.because(was=machine.reason.text), evict=False)


def _given_up(message: Message, known: Mapping[str, Machine]) -> str | None:
    unknown = [instance for instance in message.notices if instance not in known]
    if unknown and message.attempts >= TRIES:
        return f"after {message.attempts} tries, {', '.join(unknown)} is still none of our live machines"
    return None


def _clear_out(draft: Draft, snapshot: Snapshot, machine: Machine, notice: Notice) -> None:
    running = snapshot.jobs_on(machine.node or "", Stage.RUNNING)
    reason = Cause.RECLAIMED.because(words=notice.words)
    if machine.phase is not Phase.DRAINING:
        draft.move(machine, Phase.DRAINING, reason)
    elif not machine.warned and not machine.evict:
        draft.amend(machine, reason=reason)
    if not machine.warned:
        draft.amend(machine, warned=True)
        draft.warnings.update(job.id for job in running)
        offerings.failed(draft, machine.offering, Failure(ErrorClass.CAPACITY, notice.words), machine.requested_at)
    # A job that cannot be requeued has nothing to gain from being stopped early.
    if any(job.requeueable for job in running) and draft.due(notice.at - draft.policy.reclaim_lead):
        draft.amend(machine, evict=True)
