"""Squares our machines with each provider's listing: lost replies, vanished machines and orphans."""

from collections.abc import Mapping
from dataclasses import replace

from nodeward.core.actions import LaunchCall
from nodeward.core.draft import Draft
from nodeward.core.instances import ErrorClass, Failure, Instance, InstanceState, Listing
from nodeward.core.machine import Machine, Phase
from nodeward.core.reading import Power, Reading, Stage
from nodeward.core.reasons import Cause, Reason
from nodeward.core.rules import (
    adopt,
    arrivals,
    breaker,
    budgets,
    errands,
    hardware,
    holds,
    jobs,
    offerings,
    outcomes,
    reclaim,
)
from nodeward.core.rules.launch import request_of
from nodeward.core.state import Launch
from nodeward.core.view import Unknown

_NEVER_MADE = Failure(ErrorClass.TRANSIENT, "the launch went unanswered and made no machine")


def apply(draft: Draft, reading: Reading, listings: Mapping[str, Listing | Unknown]) -> None:
    for provider, listing in listings.items():
        if isinstance(listing, Listing) and provider in draft.providers:
            _sweep(draft, reading, provider, listing)
    for pool in draft.spec.pools.values():
        breaker.follow_recipe(draft, pool)


def _sweep(draft: Draft, reading: Reading, provider: str, listing: Listing) -> None:
    for key, recipe in listing.recipes.items():
        offerings.see_recipe(draft, key, recipe)
    for key in listing.limits.keys() & draft.offerings.keys():
        draft.set_offering(key, limit=listing.limits[key])
    # A provider is asked for our instances only, but some ignore the filter.
    listed = {found.id: found for found in listing.instances if found.labels.cluster == draft.spec.cluster_id}
    fixed = draft.spec.traits[provider].fixed_hardware
    for instance in listed.values() if fixed else ():
        hardware.see(draft, instance)
    for launch in list(draft.launches.values()):
        if launch.offering.provider == provider and launch.unsure_since is not None:
            _look_up(
                draft, reading, launch, _made_by(draft, launch, listed, fixed=fixed), listing.at - launch.unsure_since
            )
    for machine in list(draft.machines.values()):
        if machine.provider == provider and machine.instance:
            _compare(draft, reading, machine, listed.pop(machine.instance, None), listing)
    for instance in listed.values():
        if _orphaned(draft, reading, instance, fixed=fixed):
            adopt.orphan(draft, reading, provider, instance)


def _made_by(draft: Draft, launch: Launch, listed: Mapping[str, Instance], *, fixed: bool) -> list[Instance]:
    if fixed:
        return [i for i in listed.values() if i.node in launch.nodes and i.state is InstanceState.ALIVE]
    provider = launch.offering.provider
    taken = reclaim.by_instance(draft.machines, provider)
    # An instance with no token may be one that a call still under way is about to answer with.
    rivals = (other for other in draft.launches.values() if other.offering == launch.offering)
    contested = any(other.unsure_since is None for other in rivals)
    return [
        instance
        for instance in listed.values()
        if instance.labels.token == launch.token
        or (
            not contested
            and arrivals.unasked(draft, provider, instance)
            and instance.labels.offering == launch.offering.key
            and instance.id not in taken
        )
    ]


def _orphaned(draft: Draft, reading: Reading, instance: Instance, *, fixed: bool) -> bool:
    if fixed:
        # A computer whose node is in none of our pools is not ours, whether or not we know its BMC.
        name = instance.node or ""
        on = instance.state is InstanceState.ALIVE or (
            instance.state is InstanceState.UNKNOWN and _answers(reading, name)
        )
        # A repair whose call failed is about to be tried again.
        repairing = draft.node(name).restart and draft.node(name).want
        return on and not repairing and name in draft.spec.pool_of and not draft.machines_on(name)
    exists = instance.state not in (InstanceState.GONE, InstanceState.UNKNOWN)
    # With no token to go by, a launch that is under way on its offering may be about to claim it.
    claimable = not instance.labels.token and any(
        launch.offering.key == instance.labels.offering for launch in draft.launches.values()
    )
    if not exists or claimable or instance.labels.token in draft.launches:
        return False
    # Two providers that reach one account each list the other's machines too.
    same = (machine for machine in draft.machines_on(instance.node or "") if machine.instance == instance.id)
    return not any(machine.token == instance.labels.token for machine in same)


def _compare(draft: Draft, reading: Reading, machine: Machine, instance: Instance | None, listing: Listing) -> None:
    if instance is None:
        _absent(draft, reading, machine, listing)
    # Fixed hardware keeps its id, so a listing from before its launch tells of the machine before this one.
    elif instance.state is not InstanceState.UNKNOWN and not (
        draft.is_fixed(machine) and listing.at <= (machine.launched_at or 0.0)
    ):
        _present(draft, reading, machine, instance)


def _look_up(draft: Draft, reading: Reading, launch: Launch, found: list[Instance], waited: float) -> None:
    outcomes.bind(draft, launch, found)
    if launch.token not in draft.launches or waited < 0:
        return
    traits = draft.spec.traits[launch.offering.provider]
    switches = draft.switches(launch.offering.pool)
    off = switches.stopped or switches.launches_paused or budgets.exhausted(draft, launch.offering.pool)
    may_repeat = traits.repeatable_launch and not off
    if waited >= traits.listing_lag:
        # A node that has joined has a machine, whatever the listing says.
        unmade = [machine for machine in outcomes.awaited(draft, launch) if not _answers(reading, machine.node)]
        if unmade:
            outcomes.write_off(draft, launch, unmade, _NEVER_MADE)
    elif may_repeat and launch.sends < draft.policy.transient_tries:
        draft.launches[launch.token] = replace(launch, sends=launch.sends + 1, unsure_since=None)
        draft.calls.append(LaunchCall(launch.offering.provider, request_of(draft, launch)))


def _present(draft: Draft, reading: Reading, machine: Machine, instance: Instance) -> None:
    named = machine.named or (instance.node is not None and instance.node == machine.node)
    machine = draft.amend(machine, address=instance.address or machine.address, named=named, missing_since=None)
    if instance.state is InstanceState.ALIVE:
        machine = _heed(draft, machine, instance)
        if machine.phase is Phase.HELD:
            adopt.reconsider(draft, reading, machine, instance)
        elif machine.phase is Phase.DRAINING and machine.reason.cause is Cause.LOST and machine.joined_at:
            # Someone stopped it and has started it again.
            draft.move(machine, Phase.READY, Cause.LIFTED.because(was=machine.reason.text), evict=False, failed=False)
        return
    words = instance.failure.words if instance.failure else f"the provider says that it is {instance.state}"
    _lose(draft, reading, machine, words, instance.failure, gone=instance.state is InstanceState.GONE)
    if instance.state is InstanceState.ENDING and machine.phase is Phase.ENDING and machine.deadline:
        draft.amend(machine, resend_at=max(machine.resend_at, machine.deadline))


def _heed(draft: Draft, machine: Machine, instance: Instance) -> Machine:
    if instance.notice:
        reclaim.warn(draft, machine, replace(instance.notice, listed=True))
    elif machine.notice and machine.notice.listed:
        reclaim.call_off(draft, machine)
    return draft.amend(machine, impaired=instance.complaint)


def _absent(draft: Draft, reading: Reading, machine: Machine, listing: Listing) -> None:
    """Absence is weaker evidence than a word from the provider, and weaker than a node that answers."""
    lag = draft.spec.traits[machine.provider].listing_lag
    if listing.at < (machine.launched_at or 0.0) + lag:
        return
    if machine.phase is not Phase.ENDING:
        if machine.offering not in listing.recipes:
            return  # Its offering has left the config or cannot be read, so the listing may not cover it.
        if machine.missing_since is None:
            draft.amend(machine, missing_since=listing.at)
            return
        if listing.at < machine.missing_since + lag or _answers(reading, machine.node):
            return
    elif not machine.end_accepted:
        return
    _lose(draft, reading, machine, "the provider no longer lists it", None, gone=True)


def _answers(reading: Reading, name: str | None) -> bool:
    node = reading.nodes.get(name or "")
    return node is not None and node.up and node.responding


def _lose(draft: Draft, reading: Reading, machine: Machine, words: str, failure: Failure | None, *, gone: bool) -> None:
    name = machine.node or ""
    node = reading.nodes.get(name)
    unborn = machine.phase is Phase.BOOTING and not (node and node.up)
    # With a twin beside it, the node's jobs may be on either machine.
    alone = len(draft.machines_on(name)) == 1
    if machine.phase is Phase.ENDING:
        reason = Cause.ENDED.because()
    else:
        reason = _count_failed_launch(draft, machine, words, failure) if unborn else Cause.LOST.because(words=words)
        machine = _count_loss(draft, reading, machine, reason, alone=alone)
    if gone:
        draft.move(machine, Phase.GONE, reason)
        offerings.freed_quota(draft, machine.offering)
        if alone and node and (node.power is Power.UP or name in (reading.hosts or ())) and draft.owns(name):
            draft.set_node(name, dead=reason)
    elif unborn:
        # It can never join, so the node need not be closed, and its job waits for the next machine.
        draft.move(machine, Phase.ENDING, reason, **errands.before_ending(draft, machine))
    elif machine.phase is Phase.DRAINING:
        draft.amend(machine, evict=alone or machine.evict, reason=reason, restart=None)
    elif machine.phase is not Phase.ENDING and not draft.node(name).hold:
        draft.move(machine, Phase.DRAINING, reason, evict=alone)


def _count_loss(draft: Draft, reading: Reading, machine: Machine, reason: Reason, *, alone: bool) -> Machine:
    """Once for each machine, however many listings tell of it."""
    name = machine.node or ""
    if machine.failed or machine.warned or machine.phase is Phase.HELD or draft.node(name).drain:
        return machine
    if alone:
        jobs.lost_machine(draft, [*(job.id for job in reading.jobs_on(name, Stage.RUNNING)), *machine.silent_jobs])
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
