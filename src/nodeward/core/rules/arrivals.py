"""Machines that a provider's group added by itself. Each waits for a name, and takes the next that is wanted."""

from nodeward.core.draft import Draft
from nodeward.core.model.instances import Instance, InstanceState
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause


def unasked(draft: Draft, provider: str, instance: Instance) -> bool:
    nameless = instance.node is None and not instance.labels.token and instance.state is InstanceState.ALIVE
    return nameless and draft.spec.traits[provider].machines_arrive


def waiting(draft: Draft) -> list[Machine]:
    return [machine for machine in draft.in_phase(Phase.HELD) if machine.reason.cause is Cause.ARRIVED]


def place(draft: Draft, pool: str, groups: list[list[str]]) -> list[list[str]]:
    """Returns the names that still need a launch."""
    spare = [machine for machine in waiting(draft) if machine.pool == pool]
    if not spare:
        return groups
    left = []
    for names in groups:
        for name in names[: len(spare)]:
            _name(draft, spare.pop(), name)
        left.append([name for name in names if not draft.machines_on(name)])
    return [names for names in left if names]


def _name(draft: Draft, machine: Machine, name: str) -> None:
    want = draft.node(name).want
    assert want is not None
    reason = Cause.LAUNCHED.because(instance=machine.instance, offering=machine.offering.partition(":")[2])
    facts = {"recipe": draft.pools[machine.pool].recipe, "probe": want.probe, "for_job": next(iter(want.jobs), None)}
    draft.move(machine, Phase.BOOTING, reason, node=name, requested_at=draft.now, **facts)
