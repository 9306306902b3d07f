"""What operators ask for."""

from collections.abc import Iterable
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Hold, Renewal, Switches
from nodeward.core.ports.inputs import Command, Input, Verb
from nodeward.core.rules import breaker, hardware, offerings, trial


def apply(draft: Draft, news: Iterable[Input]) -> None:
    for command in news:
        if isinstance(command, Command):
            _obey(draft, command)


def _obey(draft: Draft, command: Command) -> None:
    reason = Cause.OPERATOR.because(command=_spelled(command), user=command.user)
    if command.verb in (Verb.HOLD, Verb.RELEASE, Verb.REPLACE):
        for name in filter(draft.owns, command.nodes):
            draft.note_node(EventKind.COMMAND, reason, name)
            _for_node(draft, command, name)
        return
    draft.note(EventKind.COMMAND, reason, pool=command.pool)
    if command.verb is Verb.TEST:
        trial.obey(draft, command)
        return
    if command.pool is None:
        draft.fleet = replace(draft.fleet, switches=_switched(draft.fleet.switches, command))
    for name in draft.pools:
        if command.pool in (None, name):
            draft.set_pool(name, switches=_switched(draft.switches(name), command))
            if command.verb is Verb.RETRY:
                _retry(draft, name, reason)


def _for_node(draft: Draft, command: Command, name: str) -> None:
    record = draft.node(name)
    if command.verb is Verb.HOLD:
        until = None if command.duration is None else draft.now + command.duration
        fresh = record.hold is None or record.hold.failed
        failures = [machine.reason.text for machine in draft.machines_on(name) if machine.failed and fresh]
        reason = Cause.HELD.because(words="; was ".join([command.words, *failures[:1]]), user=command.user)
        draft.set_node(name, hold=Hold(reason, until))
    elif command.verb is Verb.RELEASE:
        draft.set_node(name, hold=record.hold and replace(record.hold, until=draft.now))
        hardware.forgive(draft, name)
    elif command.cancel:
        draft.set_node(name, renewal=None)
    elif machines := draft.machines_on(name):
        begun = record.renewal is not None and record.renewal.begun
        draft.set_node(name, renewal=Renewal(machines[0].id, command.batch, begun))


def _switched(switches: Switches, command: Command) -> Switches:
    if command.verb in (Verb.START, Verb.STOP):
        stop = command.verb is Verb.STOP
        return replace(switches, stopped=stop, forced=stop and command.force)
    if command.verb is Verb.RETRY:
        return switches
    pause = command.verb is Verb.PAUSE
    return replace(
        switches,
        launches_paused=pause if command.launches else switches.launches_paused,
        endings_paused=pause if command.endings else switches.endings_paused,
    )


def _retry(draft: Draft, pool: str, reason: Reason) -> None:
    """The proof is not given back, so the canary still bounds what a mistaken retry can cost."""
    breaker.close(draft, pool, reason)
    for name in draft.nodes.keys() & set(draft.spec.pools[pool].nodes):
        hardware.forgive(draft, name)
    for offering in draft.spec.pools[pool].offerings:
        offerings.forgive(draft, offering.key, reason)


def _spelled(command: Command) -> str:
    words = [command.verb.value]
    if command.force:
        words.append("--force")
    if command.cancel:
        words.append("--cancel")
    if command.launches != command.endings:
        words.append("--launches" if command.launches else "--endings")
    return " ".join(words)
