"""Fixed hardware, where an error in reaching a computer belongs to its node and to no offering."""

from nodeward.core.draft import Draft
from nodeward.core.model.instances import ErrorClass, Failure, Instance, InstanceState
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.rules.breaker import lengthened


def see(draft: Draft, instance: Instance) -> None:
    if instance.node and draft.owns(instance.node):
        unknown = instance.state is InstanceState.UNKNOWN
        words = instance.failure.words if instance.failure else f"{instance.node}: its power cannot be read"
        draft.set_node(instance.node, unreachable=Cause.UNREACHABLE.because(words=words) if unknown else None)
        if instance.state is InstanceState.GONE and not draft.machines_on(instance.node):
            # A computer that is off has no restart left to make, and no place within the limits.
            draft.set_node(instance.node, restart=None)


def launch_failed(draft: Draft, name: str, failure: Failure) -> None:
    record = draft.node(name)
    if failure.kind is ErrorClass.TRANSIENT and record.errors + 1 < draft.policy.transient_tries:
        wait = draft.policy.transient_wait * 2**record.errors
        draft.set_node(name, errors=record.errors + 1, retry_at=draft.now + wait)
    else:
        reason = Cause.UNREACHABLE.because(words=failure.words)
        draft.set_node(name, breaker=lengthened(draft, record.breaker, reason))


def forgive(draft: Draft, name: str) -> None:
    draft.set_node(name, errors=0, retry_at=0.0, breaker=None)


def blocker(draft: Draft, name: str) -> Reason | None:
    """Why this one node cannot be turned on, if so."""
    record = draft.node(name)
    resting = record.breaker if record.breaker and not draft.due(record.breaker.probe_at) else None
    return record.unreachable or (resting.reason if resting else None)
