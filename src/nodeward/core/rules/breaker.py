"""Boot failures, which count against a pool: the proof of its recipe, the canary and the breaker."""

import hashlib
from collections import Counter
from dataclasses import replace
from functools import lru_cache

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool, Shape
from nodeward.core.model.state import Breaker

_OUTVOTED_BY = 4
"""At this rate it is cheaper to replace the duds than to give the whole wave back."""


def lengthened(draft: Draft, breaker: Breaker | None, reason: Reason) -> Breaker:
    doubled = min(breaker.wait * 2, draft.policy.max_probe) if breaker else 0.0
    wait = max(doubled, draft.policy.first_probe)
    return Breaker(reason, wait, draft.now + wait)


def outvoted(draft: Draft, overdue: list[Machine]) -> set[str]:
    """The pools in which far more of these machines' wave has joined than has not.

    A large wave's duds run out of time together, long after the rest have joined, and so seem to fail in a row.
    """
    newest = {machine.pool: machine.requested_at for machine in sorted(overdue, key=lambda dud: dud.requested_at)}
    votes: Counter[str] = Counter()
    for machine in draft.in_phase(Phase.BOOTING, Phase.READY):
        if machine.pool in newest and machine.pool in draft.pools and _speaks_for(draft, machine):
            if machine.phase is Phase.READY:
                votes[machine.pool] += machine.requested_at >= newest[machine.pool]
            elif machine.requested_at <= newest[machine.pool]:
                votes[machine.pool] -= _OUTVOTED_BY
    return {pool for pool, balance in votes.items() if balance >= 0}


def boot_failed(draft: Draft, machine: Machine, reason: Reason) -> None:
    pool = draft.pools.get(machine.pool)
    if pool is None or not _speaks_for(draft, machine) or machine.requested_at < pool.forgiven_at:
        return
    if pool.proven:
        draft.note(EventKind.PROOF_LOST, reason, pool=machine.pool)
    failures = pool.failures + 1
    newest = max(pool.failed_launch_at, machine.requested_at)
    draft.set_pool(machine.pool, proven=False, failures=failures, failed_launch_at=newest)
    if pool.breaker is None and failures >= draft.policy.breaker_after:
        opened = Cause.BREAKER.because(count=failures, last=reason.text)
        draft.set_pool(machine.pool, breaker=lengthened(draft, None, opened))
        draft.note(EventKind.BREAKER_OPENED, opened, pool=machine.pool)
    elif pool.breaker and machine.probe:
        # Only a probe lengthens the wait, so the rest of the wave that opened the breaker does not.
        again = Cause.BREAKER.because(count=draft.policy.breaker_after, last=reason.text)
        # A probe that joins wrong is not told how, so the words of the first failure are kept.
        kept = pool.breaker.reason if reason.cause is Cause.JOINED_WRONG else again
        draft.set_pool(machine.pool, breaker=lengthened(draft, pool.breaker, kept))


def joined(draft: Draft, machine: Machine) -> None:
    pool = draft.pools.get(machine.pool)
    if pool is None or not _speaks_for(draft, machine) or machine.requested_at < pool.failed_launch_at:
        return
    # When machines fail after joining, a join proves little: it earns only another try, in the probe's turn.
    suspect = pool.early_faults >= draft.policy.breaker_after
    if machine.probe or not (suspect and pool.breaker):
        close(draft, machine.pool, machine.reason)
        draft.set_pool(machine.pool, proven=not suspect)


def fell_sick(draft: Draft, machine: Machine, reason: Reason, at: float) -> None:
    """An image that joins and then fails would otherwise be replaced for ever, each join wiping the count."""
    pool = draft.pools.get(machine.pool)
    if pool is None or not _speaks_for(draft, machine) or at > _trusted_from(draft, machine):
        return
    count = pool.early_faults + 1
    draft.set_pool(machine.pool, early_faults=count, failed_launch_at=max(pool.failed_launch_at, machine.requested_at))
    if count >= draft.policy.breaker_after and pool.breaker is None:
        opened = Cause.BREAKER.because(count=draft.policy.breaker_after, last=reason.text)
        longer = lengthened(draft, Breaker(opened, pool.early_wait, draft.now), opened)
        draft.set_pool(machine.pool, proven=False, breaker=longer, early_wait=longer.wait)
        draft.note(EventKind.BREAKER_OPENED, opened, pool=machine.pool)


def stayed_well(draft: Draft, machine: Machine, *, retiring: bool = False) -> None:
    pool, name = draft.pools.get(machine.pool), machine.node or ""
    if pool is None or not (pool.early_faults or draft.node(name).repairs):
        return
    if (retiring and machine.used) or draft.due(_trusted_from(draft, machine)):
        draft.set_node(name, repairs=0)
        if pool.early_faults and _speaks_for(draft, machine) and machine.requested_at > pool.failed_launch_at:
            draft.set_pool(machine.pool, early_faults=0, early_wait=0.0, proven=pool.breaker is None)


def _trusted_from(draft: Draft, machine: Machine) -> float:
    return (machine.joined_at or draft.now) + draft.spec.pools[machine.pool].boot_timeout


def _speaks_for(draft: Draft, machine: Machine) -> bool:
    """Whether its fate says anything of the pool's recipe as it is now."""
    return not draft.is_fixed(machine) and machine.recipe == draft.pools[machine.pool].recipe


def close(draft: Draft, pool: str, reason: Reason) -> None:
    if draft.pools[pool].breaker:
        draft.note(EventKind.BREAKER_CLOSED, reason, pool=pool)
        draft.set_pool(pool, forgiven_at=draft.now)
    draft.set_pool(pool, breaker=None, failures=0)


def follow_recipe(draft: Draft, pool: Pool) -> None:
    parts = frozenset(draft.offerings[offering.key].recipe for offering in pool.offerings)
    recipe = _digest(parts, pool.shape, pool.boot_steps)
    record = draft.pools[pool.name]
    if recipe == record.recipe:
        return
    if record.proven:
        draft.note(EventKind.PROOF_LOST, Cause.RECIPE_CHANGED.because(), pool=pool.name)
    soon = record.breaker and replace(record.breaker, probe_at=draft.now, wait=0.0)
    draft.set_pool(pool.name, recipe=recipe, proven=False, failures=0, early_faults=0, early_wait=0.0, breaker=soon)


@lru_cache(maxsize=1024)
def _digest(parts: frozenset[str], shape: Shape, boot_steps: str) -> str:
    return hashlib.sha256(repr((sorted(parts), shape, boot_steps)).encode()).hexdigest()[:16]


def canary_room(draft: Draft, pool: Pool, coming: int) -> int:
    """How many more machines the recipe has earned, with `coming` already on their way."""
    record = draft.pools[pool.name]
    if record.proven or pool.fixed:
        return len(pool.nodes)
    # Always one, or a canary smaller than `breaker_after` would neither launch nor open the breaker.
    return max(draft.policy.canary - coming - record.failures, 0 if coming else 1)
