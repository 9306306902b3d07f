"""Squares our machines with each provider's listing: lost replies, vanished machines and orphans."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.instances import ErrorClass, Failure, Instance, InstanceState, Listing
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Launch
from nodeward.core.ports.inputs import Unknown
from nodeward.core.ports.snapshot import RESTING, Power, Snapshot, Stage
from nodeward.core.rules import (
    adopt,
    arrivals,
    breaker,
    errands,
    hardware,
    holds,
    jobs,
    offerings,
    omissions,
    outcomes,
    reclaim,
    restart,
)

_NEVER_MADE = Failure(ErrorClass.TRANSIENT, "the launch went unanswered and made no machine")


def apply(draft: Draft, snapshot: Snapshot, listings: Mapping[str, Listing | Unknown]) -> None:
    for provider, listing in listings.items():
        if isinstance(listing, Listing) and provider in draft.providers:
            _sweep(draft, snapshot, provider, listing)
    for pool in draft.spec.pools.values():
        breaker.follow_recipe(draft, pool)


def _sweep(draft: Draft, snapshot: Snapshot, provider: str, listing: Listing) -> None:
    for key, recipe in listing.recipes.items():
        offerings.see_recipe(draft, key, recipe)
    for key in listing.limits.keys() & draft.offerings.keys():
        draft.set_offering(key, limit=listing.limits[key])
    # A provider is asked for our instances only, but some ignore the filter.
    listed = {found.id: found for found in listing.instances if found.labels.cluster == draft.spec.cluster_id}
    fixed = draft.spec.traits[provider].fixed_hardware
    for instance in listed.values() if fixed else ():
        hardware.see(draft, instance)
    ours = [machine for machine in draft.machines.values() if machine.provider == provider and machine.instance]
    doubted = omissions.note(draft, snapshot, [machine for machine in ours if machine.instance not in listed], listing)
    _look_up_launches(draft, snapshot, provider, listing, listed, doubted=doubted)
    orphans = dict(listed)
    for machine in list(draft.machines.values()):
        if machine.provider != provider or not machine.instance:
            continue
        if _renamed(machine, listed.get(machine.instance)):
            draft.move(machine, Phase.GONE, Cause.RENAMED.because(name=listed[machine.instance].node))
        else:
            _compare(draft, snapshot, machine, orphans.pop(machine.instance, None), listing, doubted=doubted)
    for name in (found.node for found in orphans.values() if found.node and found.state is InstanceState.GONE):
        if draft.node(name).silent_since:
            draft.set_node(name, reported_gone=True)
    launching = {launch.offering.key for launch in draft.launches.values()}
    adopted = [found for found in orphans.values() if _orphaned(draft, snapshot, found, launching, fixed=fixed)]
    adopt.orphans(draft, snapshot, provider, adopted, listed)


def _renamed(machine: Machine, instance: Instance | None) -> bool:
    """Whether another state has named the instance since this record was made. It is then adopted afresh."""
    if instance is None or instance.state is not InstanceState.ALIVE or machine.named or machine.end_accepted:
        return False
    return instance.node not in (None, machine.node) and machine.phase is not Phase.HELD


def _look_up_launches(
    draft: Draft, snapshot: Snapshot, provider: str, listing: Listing, listed: Mapping[str, Instance], *, doubted: bool
) -> None:
    """Find the instances of each launch that got no answer."""
    launches = [launch for launch in draft.launches.values() if launch.offering.provider == provider]
    if all(launch.unsure_since is None for launch in launches):
        return
    fixed = draft.spec.traits[provider].fixed_hardware
    # An instance with no token may be one that a call still under way is about to answer with.
    contested = {launch.offering.key for launch in launches if launch.unsure_since is None}
    marked: dict[str | None, list[Instance]] = {}
    unmarked: dict[str, deque[Instance]] = {}
    for instance in listed.values():
        if not arrivals.unasked(draft, provider, instance):
            marked.setdefault(instance.node if fixed else instance.labels.token, []).append(instance)
        elif instance.labels.offering not in contested and not draft.machine_at(provider, instance.id):
            unmarked.setdefault(instance.labels.offering, deque()).append(instance)
    for launch in launches:
        if launch.unsure_since is None:
            continue
        if fixed:
            found = [i for name in launch.nodes for i in marked.get(name, ()) if i.state is InstanceState.ALIVE]
        else:
            found, spare = marked.get(launch.token, []), unmarked.get(launch.offering.key, deque())
            found = found + [spare.popleft() for _ in outcomes.awaited(draft, launch)[len(found) :][: len(spare)]]
        outcomes.bind(draft, launch, found)
        if launch.token in draft.launches and not doubted:
            _unfound(draft, snapshot, launch, listing.at - launch.unsure_since)


def _orphaned(draft: Draft, snapshot: Snapshot, instance: Instance, launching: set[str], *, fixed: bool) -> bool:
    """`launching` are the offerings that have a launch under way."""
    if fixed:
        # A computer whose node is in none of our pools is not ours, whether or not we know its BMC.
        name = instance.node or ""
        on = instance.state is InstanceState.ALIVE or (
            instance.state is InstanceState.UNKNOWN and snapshot.answers(name)
        )
        # A repair whose call failed is about to be tried again.
        repairing = draft.node(name).restart and draft.node(name).want
        return on and not repairing and name in draft.spec.pool_of and not draft.machines_on(name)
    exists = instance.state not in (InstanceState.GONE, InstanceState.UNKNOWN)
    # With no token to go by, a launch that is under way on its offering may be about to claim it.
    claimable = not instance.labels.token and instance.labels.offering in launching
    if not exists or claimable or instance.labels.token in draft.launches:
        return False
    # Two providers that reach one account each list the other's machines too.
    same = (machine for machine in draft.machines_on(instance.node or "") if machine.instance == instance.id)
    return not any(machine.token == instance.labels.token for machine in same)


def _compare(
    draft: Draft, snapshot: Snapshot, machine: Machine, instance: Instance | None, listing: Listing, *, doubted: bool
) -> None:
    lag = draft.spec.traits[machine.provider].listing_lag
    alive = instance is not None and instance.state is InstanceState.ALIVE
    early = not alive and listing.at < draft.fleet.started_at + lag
    if early and restart.unconfirmed(draft, machine) and snapshot.nodes.get(machine.node or "", RESTING).up:
        return  # If the record is an old one, the node is up on a later machine that the listing has yet to show.
    if instance is None:
        if omissions.has_ended(draft, machine, listing, doubted=doubted):
            _lose(draft, snapshot, machine, "the provider no longer lists it", None, gone=True)
    # Fixed hardware keeps its id, so a listing from before its launch tells of the machine before this one.
    elif instance.state is not InstanceState.UNKNOWN and not (
        draft.is_fixed(machine) and listing.at <= (machine.launched_at or 0.0)
    ):
        _present(draft, snapshot, machine, instance)


def _unfound(draft: Draft, snapshot: Snapshot, launch: Launch, waited: float) -> None:
    """Write a launch off once the listing must have caught up. Until then, repeat it if that is safe."""
    traits = draft.spec.traits[launch.offering.provider]
    if waited >= traits.listing_lag:
        # A node that has joined has a machine, whatever the listing says.
        unmade = [machine for machine in outcomes.awaited(draft, launch) if not snapshot.answers(machine.node)]
        if unmade:
            outcomes.write_off(draft, launch, unmade, _NEVER_MADE)
    elif waited >= 0 and traits.repeatable_launch and launch.sends < draft.policy.transient_tries:
        draft.repeats.append(launch.token)


def _present(draft: Draft, snapshot: Snapshot, machine: Machine, instance: Instance) -> None:
    named = machine.named or (instance.node is not None and instance.node == machine.node)
    machine = draft.amend(machine, address=instance.address or machine.address, named=named)
    if machine.missing_since:
        machine = draft.amend(machine, missing_since=None, contradicted=False)
    if instance.state is InstanceState.ALIVE:
        machine = _heed(draft, machine, instance)
        if machine.phase is Phase.HELD:
            adopt.reconsider(draft, snapshot, machine, instance)
        elif machine.phase is Phase.DRAINING and machine.reason.cause is Cause.LOST and machine.joined_at:
            # Someone stopped it and has started it again.
            draft.move(machine, Phase.READY, Cause.LIFTED.because(was=machine.reason.text), evict=False, failed=False)
        return
    words = instance.failure.words if instance.failure else f"the provider says that it is {instance.state}"
    _lose(draft, snapshot, machine, words, instance.failure, gone=instance.state is InstanceState.GONE)
    if instance.state is InstanceState.ENDING and machine.phase is Phase.ENDING and machine.deadline:
        draft.amend(machine, resend_at=max(machine.resend_at, machine.deadline))


def _heed(draft: Draft, machine: Machine, instance: Instance) -> Machine:
    if instance.notice:
        reclaim.warn(draft, machine, replace(instance.notice, listed=True))
    elif machine.notice and machine.notice.listed:
        reclaim.call_off(draft, machine)
    return draft.amend(machine, impaired=instance.complaint, listed=True)


def _lose(
    draft: Draft, snapshot: Snapshot, machine: Machine, words: str, failure: Failure | None, *, gone: bool
) -> None:
    name = machine.node or ""
    node = snapshot.nodes.get(name)
    unborn = machine.phase is Phase.BOOTING and not (node and node.up)
    # With a twin beside it, the node's jobs may be on either machine.
    alone = len(draft.machines_on(name)) == 1
    if machine.phase is Phase.ENDING:
        reason = Cause.ENDED.because()
    else:
        reason = _count_failed_launch(draft, machine, words, failure) if unborn else Cause.LOST.because(words=words)
        machine = _count_loss(draft, snapshot, machine, reason, alone=alone)
    if gone:
        draft.move(machine, Phase.GONE, reason)
        offerings.freed_quota(draft, machine.offering)
        if alone and node and (node.power is Power.UP or name in (snapshot.hosts or ())) and draft.owns(name):
            draft.set_node(name, dead=reason)
    elif unborn:
        # It can never join, so the node need not be closed, and its job waits for the next machine.
        draft.move(machine, Phase.ENDING, reason, **errands.before_ending(draft, machine))
    elif machine.phase is Phase.DRAINING:
        draft.amend(machine, evict=alone or machine.evict, reason=reason, restart=None)
    elif machine.phase is not Phase.ENDING and not draft.node(name).hold:
        draft.move(machine, Phase.DRAINING, reason, evict=alone)


def _count_loss(draft: Draft, snapshot: Snapshot, machine: Machine, reason: Reason, *, alone: bool) -> Machine:
    """Once for each machine, however many listings tell of it."""
    name = machine.node or ""
    if machine.failed or machine.warned or machine.phase is Phase.HELD or draft.node(name).drain:
        return machine
    if alone:
        jobs.lost_machine(draft, [*(job.id for job in snapshot.jobs_on(name, Stage.RUNNING)), *machine.silent_jobs])
    if draft.is_fixed(machine) and name in draft.spec.pool_of:
        holds.count_loss(draft, name, reason)
    elif machine.phase is Phase.READY and not machine.used:
        breaker.fell_sick(draft, machine, reason, draft.now)
    return draft.fail(replace(machine, reason=reason))


def _count_failed_launch(draft: Draft, machine: Machine, words: str, failure: Failure | None) -> Reason:
    want = draft.node(machine.node or "").want
    if want and want.probe:
        # The next probe waits for its turn.
        draft.set_node(machine.node or "", want=replace(want, probe=False) if want.jobs else None)
    if failure and not draft.is_fixed(machine):
        offerings.failed(draft, machine.offering, failure, machine.requested_at)
        return offerings.reason_for(failure, machine.offering)
    reason = Cause.DIED_BOOTING.because(words=words)
    breaker.boot_failed(draft, machine, reason)
    return reason
