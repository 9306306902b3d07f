"""Keeps track of what can be seen, and of which names are ours."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.instances import Listing
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Roster, Trouble
from nodeward.core.ports.inputs import OrdersSent, PassInput, Restarted, Unknown
from nodeward.core.ports.snapshot import Snapshot, Stage


def apply(draft: Draft, view: PassInput) -> None:
    _follow_roster(draft)
    for news in view.news:
        if isinstance(news, Restarted):
            draft.fleet = replace(draft.fleet, watching_since=draft.now)
        elif isinstance(news, OrdersSent):
            refusal = Cause.REFUSED.because(words=news.refusal) if news.refusal else None
            draft.fleet = replace(draft.fleet, refused=_trouble(draft, draft.fleet.refused, refusal))
    if isinstance(view.scheduler, Unknown):
        reason = Cause.BLIND.because(words=view.scheduler.words)
        draft.fleet = replace(draft.fleet, blind=_trouble(draft, draft.fleet.blind, reason))
    elif view.scheduler is not None:
        _see_scheduler(draft, view.scheduler)
        for provider, listing in view.listings.items():
            if provider in draft.providers:
                _see_provider(draft, provider, listing)


def _trouble(draft: Draft, old: Trouble | None, reason: Reason | None) -> Trouble | None:
    return Trouble(old.since if old else draft.now, reason) if reason else None


def _see_scheduler(draft: Draft, snapshot: Snapshot) -> None:
    if draft.fleet.blind:
        draft.fleet = replace(draft.fleet, blind=None, watching_since=draft.now)
    if not draft.fleet.read:
        draft.first_reading, draft.fleet = True, replace(draft.fleet, read=True)
    if draft.fleet.inherited is None:
        draft.fleet = replace(draft.fleet, inherited=_in_use(draft, snapshot))


def _in_use(draft: Draft, snapshot: Snapshot) -> bool:
    """A scheduler that knows nothing of power shows no sign of a launch under way, only the need that it was for."""
    if snapshot.active or snapshot.hosts is None:
        return bool(snapshot.active)
    waiting = any(job.stage is Stage.WAITING for job in snapshot.jobs.values())
    return waiting or any(draft.minimum(pool) or pool.spare for pool in draft.spec.pools.values())


def _see_provider(draft: Draft, provider: str, listing: Listing | Unknown) -> None:
    record = draft.providers[provider]
    if isinstance(listing, Unknown):
        reason = Cause.UNLISTED.because(words=listing.words, provider=provider)
        draft.set_provider(provider, unlisted=_trouble(draft, record.unlisted, reason), asked=True)
        return
    # What a lost state file launched last may take the whole lag to show. Launching sooner would double it.
    lag = draft.spec.traits[provider].listing_lag if draft.fleet.inherited else 0.0
    surveyed = record.surveyed or listing.at >= draft.fleet.created_at + lag
    if not record.listed:
        draft.first_listed.add(provider)
    draft.set_provider(provider, unlisted=None, surveyed=surveyed, asked=True, listed=True)


def _follow_roster(draft: Draft) -> None:
    names = draft.spec.names
    if draft.roster.names is names:
        return
    for name in draft.roster.names:
        if name not in draft.spec.pool_of:
            draft.set_node(name, removed=True, want=None)
    for name in [name for name in draft.nodes if name in draft.spec.pool_of]:
        draft.set_node(name, removed=False)
    draft.roster = Roster(names)
