"""What came of our calls to providers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure, Instance, LaunchResult
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, one_line
from nodeward.core.model.state import Launch
from nodeward.core.ports.inputs import (
    AgentEnrolled,
    AgentFailed,
    AgentRestarted,
    CallFailed,
    EndAccepted,
    Input,
    Launched,
    Restarted,
    TaskDone,
)
from nodeward.core.rules import errands, hardware, offerings

_SHORT = Failure(ErrorClass.CAPACITY, "the provider gave fewer machines than were asked for")
_TAKEN = Failure(ErrorClass.TRANSIENT, "the provider gave a machine that another node already has")
_INTERRUPTED = Failure(ErrorClass.UNKNOWN, "nodeward restarted during the call")
_CALL_RETRY = 5.0


def apply(draft: Draft, news: Iterable[Input]) -> None:
    for item in news:
        if isinstance(item, Restarted):
            _restarted(draft)
        elif isinstance(item, Launched) and item.token in draft.launches:
            _launched(draft, draft.launches[item.token], item.result)
        elif isinstance(item, CallFailed):
            _call_failed(draft, item)
        elif isinstance(item, EndAccepted):
            for machine in _machines_at(draft, item.provider, item.instances):
                draft.amend(machine, end_accepted=machine.phase is Phase.ENDING)
        elif isinstance(item, TaskDone):
            errands.done(draft, item)
        elif isinstance(item, AgentEnrolled | AgentFailed | AgentRestarted) and item.machine in draft.machines:
            _from_agent(draft, draft.machines[item.machine], item)


def _machines_at(draft: Draft, provider: str, instances: Iterable[str]) -> list[Machine]:
    return [machine for instance in instances if (machine := draft.machine_at(provider, instance))]


def awaited(draft: Draft, launch: Launch) -> list[Machine]:
    machines = (draft.machines.get(machine_id) for machine_id in launch.machines)
    return [machine for machine in machines if machine and machine.phase is Phase.REQUESTED]


def bind(draft: Draft, launch: Launch, instances: Sequence[Instance]) -> None:
    """Gives each instance a machine: the one whose name it bears, or else any. The sweep takes the rest."""
    free = {machine.node: machine for machine in awaited(draft, launch)}
    for instance in sorted(instances, key=lambda instance: instance.node is None):
        taken = draft.machine_at(launch.offering.provider, instance.id)
        machine = None if taken else free.pop(instance.node or next(iter(free), None), None)
        if machine:
            reason = Cause.LAUNCHED.because(instance=instance.id, offering=launch.offering.label)
            facts = {"instance": instance.id, "address": instance.address, "named": bool(instance.node)}
            draft.move(machine, Phase.BOOTING, reason, launched_at=draft.now, **facts)
            hardware.forgive(draft, machine.node or "")
            draft.set_node(machine.node or "", restart=None)
    if not free:
        del draft.launches[launch.token]


def write_off(draft: Draft, launch: Launch, machines: Sequence[Machine], failure: Failure) -> None:
    for machine in machines:
        draft.move(machine, Phase.GONE, offerings.reason_for(failure, launch.offering.key))
    if draft.spec.traits[launch.offering.provider].fixed_hardware and failure.kind is not ErrorClass.THROTTLED:
        for machine in machines:
            hardware.launch_failed(draft, machine.node or "", failure)
    else:
        offerings.failed(draft, launch.offering.key, failure, launch.sent_at)
    if not awaited(draft, launch):
        del draft.launches[launch.token]


def _launched(draft: Draft, launch: Launch, result: LaunchResult) -> None:
    bind(draft, launch, result.instances)
    if launch.token not in draft.launches:
        return
    failure = result.failure or (_SHORT if len(result.instances) < len(launch.nodes) else _TAKEN)
    # A refused repeat says nothing of the first call, unless the provider got as far as looking for room.
    answered = launch.sends == 1 or failure.kind in (ErrorClass.CAPACITY, ErrorClass.QUOTA)
    if answered and failure.kind is not ErrorClass.UNKNOWN:
        write_off(draft, launch, awaited(draft, launch), failure)
    else:
        _doubt(draft, launch, Failure(ErrorClass.UNKNOWN, failure.words))


def _doubt(draft: Draft, launch: Launch, failure: Failure) -> None:
    draft.launches[launch.token] = replace(launch, unsure_since=draft.now)
    for name in launch.nodes:
        draft.note_node(EventKind.LAUNCH_UNSURE, offerings.reason_for(failure, launch.offering.key), name)


def _restarted(draft: Draft) -> None:
    for launch in list(draft.launches.values()):
        if launch.unsure_since is None:
            _doubt(draft, launch, _INTERRUPTED)
    for machine in draft.in_phase(Phase.BOOTING, Phase.ENDING):
        draft.amend(machine, resend_at=0.0)
    for machine in [machine for machine in draft.machines.values() if machine.errands]:
        draft.amend(machine, errands_until=None)


def _from_agent(draft: Draft, machine: Machine, word: AgentEnrolled | AgentFailed | AgentRestarted) -> None:
    if isinstance(word, AgentFailed):
        draft.amend(machine, complaint=one_line(word.words), recheck_at=None)
    elif isinstance(word, AgentRestarted):
        if machine.recheck_at is None:
            errands.drop_complaint(draft, machine)
    elif machine.agent_key == word.replaces:
        draft.amend(machine, agent_key=word.key, host_key=word.host_key)


def _call_failed(draft: Draft, call: CallFailed) -> None:
    if call.failure.kind is ErrorClass.THROTTLED:
        offerings.throttle(draft, call.provider)
    for machine in _machines_at(draft, call.provider, call.instances):
        if machine.phase in (Phase.BOOTING, Phase.ENDING):
            # The wait grows with the time spent trying, so a lasting refusal is not retried hot.
            wait = min(max(_CALL_RETRY, draft.now - machine.since), draft.policy.end_limit)
            maybe = machine.end_sent and call.failure.kind is ErrorClass.UNKNOWN
            draft.amend(machine, resend_at=draft.now + wait, end_sent=maybe)
            reason = offerings.reason_for(call.failure, machine.offering)
            draft.note_node(EventKind.CALL_FAILED, reason, machine.node or machine.id)
