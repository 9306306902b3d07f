"""Takes in instances that bear our tag and that no machine accounts for."""

from collections.abc import Mapping, Sequence

from nodeward.core.draft import Draft
from nodeward.core.model.instances import Instance, InstanceState
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.ports.snapshot import SchedulerFault, Snapshot
from nodeward.core.rules import arrivals, outcomes, restart


def orphans(
    draft: Draft, snapshot: Snapshot, provider: str, instances: Sequence[Instance], listed: Mapping[str, Instance]
) -> None:
    """Adopt these instances. `listed` is the whole listing that they are from, by id."""
    # Intent is saved before each launch, so a state that is current knows every token at its first listing.
    unknown = any(instance.labels.token for instance in instances)
    if unknown and provider in draft.first_listed and draft.fleet.inherited is False:
        restart.discard_intent(draft, "the provider has machines that it does not know", draft.fleet.started_at)
    for instance in instances:
        if instance.state is InstanceState.ALIVE:
            for name in [instance.node] if instance.node else snapshot.names_at(instance.address):
                _supersede(draft, name, instance, provider, listed)
        orphan(draft, snapshot, provider, instance)


def _supersede(draft: Draft, name: str, successor: Instance, provider: str, listed: Mapping[str, Instance]) -> None:
    """Take a name from the old records that claim it, unless their instances still run."""
    reason = Cause.SUPERSEDED.because(instance=successor.id)
    for machine in draft.machines_on(name):
        own = listed.get(machine.instance or "") if machine.provider == provider else None
        unseen = machine.provider != provider and not draft.providers[machine.provider].listed
        if unseen or not restart.unconfirmed(draft, machine) or (own and own.state is InstanceState.UNKNOWN):
            continue
        if own is None or own.state is InstanceState.GONE:
            draft.move(machine, Phase.GONE, reason)
            launch = draft.launches.get(machine.token)
            if launch and not outcomes.awaited(draft, launch):
                del draft.launches[launch.token]
        else:
            # It is stopped or ending, and may be billed until it is gone.
            machine = draft.amend(machine, node=None, evict=False)
            if machine.phase not in (Phase.DRAINING, Phase.ENDING):
                draft.move(machine, Phase.DRAINING, reason)


def orphan(draft: Draft, snapshot: Snapshot, provider: str, instance: Instance) -> None:
    name = instance.node or _name_at(draft, snapshot, instance.address)
    pool = draft.spec.pool_of.get(name or "")
    pool_name = pool.name if pool else instance.labels.pool
    if name is None and arrivals.unasked(draft, provider, instance) and pool_name in draft.pools:
        phase, reason, deadline = Phase.HELD, Cause.ARRIVED.because(), draft.deadline(pool_name, Phase.BOOTING)
    else:
        phase, reason = _place(draft, snapshot, instance, name)
        deadline = draft.deadline(pool_name, phase)
    if name and draft.owns(name):
        draft.set_node(name, dead=None, restart=None)
    draft.add(
        Machine(
            id=draft.serial(),
            pool=pool_name,
            node=name,
            provider=provider,
            offering=pool.offerings[0].key if pool and pool.fixed else instance.labels.offering,
            token="" if pool and pool.fixed else instance.labels.token,
            recipe=instance.labels.recipe,
            phase=phase,
            reason=reason,
            since=draft.now,
            deadline=deadline,
            requested_at=draft.now,
            launched_at=draft.now,
            joined_at=draft.now if phase is Phase.READY else None,
            instance=instance.id,
            address=instance.address,
            named=instance.node is not None,
            listed=instance.state is InstanceState.ALIVE,
        )
    )


def reconsider(draft: Draft, snapshot: Snapshot, machine: Machine, instance: Instance) -> None:
    """A stray may come to match a node: its name tag shows late, or the config gains its name.

    So may a machine that seemed to have come by itself, if a state that was lost had just named it.
    """
    name = instance.node or _name_at(draft, snapshot, instance.address)
    doubtful = machine.reason.cause is Cause.STRAY or (machine.reason.cause is Cause.ARRIVED and instance.node)
    if not doubtful or name is None or name not in draft.spec.pool_of:
        return
    machine = draft.amend(machine, node=None)
    phase, reason = _place(draft, snapshot, instance, name)
    machine = draft.amend(machine, node=name)
    if phase is not Phase.HELD:
        draft.move(machine, phase, reason, joined_at=draft.now if phase is Phase.READY else None)


def _name_at(draft: Draft, snapshot: Snapshot, address: str | None) -> str | None:
    return next((name for name in snapshot.names_at(address) if draft.owns(name) and not draft.machines_on(name)), None)


def _place(draft: Draft, snapshot: Snapshot, instance: Instance, name: str | None) -> tuple[Phase, Reason]:
    node = snapshot.nodes.get(name or "")
    adopted = Cause.ADOPTED.because(instance=instance.id)
    if name is None or node is None or not draft.owns(name):
        # This state never named it if it launched it and lost track, so it cannot have a job.
        never_named = name is None and draft.fleet.epoch in instance.labels.token
        if never_named or instance.state is not InstanceState.ALIVE:
            return Phase.DRAINING, adopted
        return Phase.HELD, Cause.STRAY.because(instance=instance.id)
    if hold := draft.node(name).hold:
        return Phase.HELD, hold.reason
    if draft.machines_on(name):
        return Phase.DRAINING, Cause.TWIN.because()
    if node.up:
        joined_wrong = node.fault is SchedulerFault.MISMATCH and not snapshot.busy(name)
        # A scheduler that knows nothing of power shows a host that has yet to join as a silent one.
        # A host that it does not list, and that has no job, seems busy only for the sake of an older record.
        busy = snapshot.busy(name) if name in (snapshot.hosts or ()) else bool(snapshot.jobs_on(name))
        unjoined = snapshot.hosts is not None and not node.responding and not busy
        return Phase.BOOTING if joined_wrong or unjoined else Phase.READY, adopted
    fixed = name in draft.spec.pool_of and draft.spec.pool_of[name].fixed
    if (node.awaited or fixed) and instance.state is InstanceState.ALIVE:
        return Phase.BOOTING, adopted
    return Phase.DRAINING, adopted
