"""Machines that a listing leaves out. Absence is no report of a loss: a wrong filter or a cache looks the same.

A machine that is missing and silent is treated as any silent one is. It gets its grace, it counts toward a mass
failure, and it is forgotten only once the provider has accepted a call to end it.
"""

from collections.abc import Iterator

from nodeward.core.draft import Draft
from nodeward.core.model.instances import Listing
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.ports.snapshot import Snapshot


def note(draft: Draft, snapshot: Snapshot, absent: list[Machine], listing: Listing) -> bool:
    """Record since when these machines are missing. Return whether the scheduler contradicts the listing."""
    contradicted = False
    # If its offering has left the config or cannot be read, the listing may not cover a machine.
    absent = [machine for machine in absent if machine.offering in listing.recipes and _due(draft, machine, listing)]
    sudden = any(m.listed and m.missing_since is None and not m.end_accepted for m in absent)
    for machine in absent:
        if machine.end_accepted:
            # A listing that has just dropped a running machine may have dropped this one for the same cause.
            if sudden and machine.missing_since is None:
                draft.amend(machine, missing_since=listing.at)
            continue
        since = machine.missing_since or listing.at
        # A scheduler takes a while to notice that a node has died, so the omission must last.
        denied = listing.at >= since + _lag(draft, machine) and snapshot.answers(machine.node)
        draft.amend(machine, missing_since=since, contradicted=machine.contradicted or denied)
        contradicted |= denied
    return contradicted


def has_ended(draft: Draft, machine: Machine, listing: Listing, *, doubted: bool) -> bool:
    """Whether a machine that the listing leaves out is gone.

    A listing that is in doubt is still believed about a machine that it showed for as long as that was running. An
    omission that is suspect must last until the scheduler has had time to contradict the listing.
    """
    if machine.missing_since is None:
        credible = machine.listed or not doubted
    else:
        credible = not doubted and listing.at >= machine.missing_since + _lag(draft, machine)
    return credible and machine.phase is Phase.ENDING and machine.end_accepted and _due(draft, machine, listing)


def alerts(draft: Draft) -> Iterator[tuple[str, Reason]]:
    """Yield up to two alerts for each provider. A doubt stands if the nodes then fall silent."""
    groups: dict[tuple[Cause, str], list[str]] = {}
    for machine in (machine for machine in draft.machines.values() if machine.missing_since):
        record = draft.node(machine.node or "")
        if machine.contradicted:
            groups.setdefault((Cause.LISTING_DOUBTED, machine.provider), []).append(machine.node or machine.id)
        elif (record.drain or record.hold) and draft.due((machine.missing_since or 0.0) + 2 * _lag(draft, machine)):
            # We may not end it, so nothing will ever show that it is gone.
            groups.setdefault((Cause.MISSING, machine.provider), []).append(machine.node or machine.id)
    for (cause, provider), names in groups.items():
        yield f"{cause}:{provider}", cause.because(provider=provider, count=len(names), name=names[0])


def _due(draft: Draft, machine: Machine, listing: Listing) -> bool:
    """Whether the listing should have the machine, if it exists."""
    return machine.listed or listing.at >= (machine.launched_at or 0.0) + _lag(draft, machine)


def _lag(draft: Draft, machine: Machine) -> float:
    return draft.spec.traits[machine.provider].listing_lag
