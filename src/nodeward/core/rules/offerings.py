"""Launch errors, which count against an offering, and the choice of the next one."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Offering, Pool
from nodeward.core.model.state import OfferingState
from nodeward.core.rules.breaker import lengthened


def reason_for(failure: Failure, key: str) -> Reason:
    return Cause(failure.kind.value).because(words=failure.words, offering=key.partition(":")[2])


def failed(draft: Draft, key: str, failure: Failure, requested_at: float) -> None:
    """Calls that were under way together count as one."""
    offering = draft.spec.offerings.get(key)
    if offering is None:
        return
    if failure.kind is ErrorClass.THROTTLED:
        throttle(draft, offering.provider)
        return
    record = draft.offerings[key]
    if requested_at < record.error_at and record.error and record.error.cause.value == failure.kind.value:
        return
    reason = reason_for(failure, key)
    draft.set_offering(key, error=reason, error_at=draft.now)
    if failure.kind in (ErrorClass.CAPACITY, ErrorClass.QUOTA):
        rest = draft.policy.quota_rest if failure.kind is ErrorClass.QUOTA else draft.policy.capacity_rest
        draft.set_offering(key, rest_until=draft.now + rest)
        draft.note(EventKind.OFFERING_RESTED, reason, pool=offering.pool)
    elif failure.kind is ErrorClass.CONFIG or record.breaker or record.errors + 1 >= draft.policy.transient_tries:
        draft.set_offering(key, breaker=lengthened(draft, record.breaker, reason))
        if record.breaker is None:
            draft.note(EventKind.BREAKER_OPENED, reason, pool=offering.pool)
    else:
        wait = draft.policy.transient_wait * 2**record.errors
        draft.set_offering(key, errors=record.errors + 1, retry_at=draft.now + wait)


def throttle(draft: Draft, provider: str) -> None:
    record = draft.providers.get(provider)
    if record is None or record.slow_until > draft.now:
        return
    recent = draft.now - record.slow_until < draft.policy.max_throttle
    wait = min(record.throttle * 2 if recent else 0.0, draft.policy.max_throttle) or draft.policy.transient_wait
    draft.set_provider(provider, throttle=wait, slow_until=draft.now + wait)


def delivered(draft: Draft, key: str, requested_at: float, reason: Reason) -> None:
    """A machine outlived its launch. An accepted call is not enough: it may yet fail."""
    record = draft.offerings.get(key)
    if record and record.error and requested_at >= record.error_at:
        forgive(draft, key, reason)


def forgive(draft: Draft, key: str, reason: Reason) -> None:
    record = draft.offerings[key]
    if record.breaker:
        draft.note(EventKind.BREAKER_CLOSED, reason, pool=draft.spec.offerings[key].pool)
    draft.offerings[key] = OfferingState(recipe=record.recipe, limit=record.limit)


def freed_quota(draft: Draft, key: str) -> None:
    record = draft.offerings.get(key)
    if record and record.error and record.error.cause is Cause.QUOTA:
        draft.set_offering(key, rest_until=min(record.rest_until, draft.now))


def see_recipe(draft: Draft, key: str, recipe: str) -> None:
    record = draft.offerings.get(key)
    if record and record.recipe != recipe:
        soon = record.breaker and replace(record.breaker, probe_at=draft.now, wait=0.0)
        draft.set_offering(key, recipe=recipe, breaker=soon)


def available(draft: Draft, offering: Offering) -> bool:
    record = draft.offerings[offering.key]
    return draft.due(record.rest_until) and record.breaker is None


def may_probe(draft: Draft, offering: Offering) -> bool:
    """Its breaker is open, and the time has come to try it with one machine."""
    record = draft.offerings[offering.key]
    return record.breaker is not None and draft.due(max(record.breaker.probe_at, record.rest_until))


def next_price(draft: Draft, pool: Pool) -> float:
    """The most that the pool's next machine could cost for an hour."""
    prices: list[float] = []
    for offering in pool.offerings:
        if available(draft, offering):
            return max([*prices, offering.price or 0.0])
        if may_probe(draft, offering):
            prices.append(offering.price or 0.0)
    return max(prices, default=0.0)


def exhausted(draft: Draft, pool: Pool) -> Reason | None:
    if any(available(draft, offering) for offering in pool.offerings):
        return None
    errors = (draft.offerings[offering.key].error for offering in pool.offerings)
    return Cause.NO_OFFERING.because(errors="; ".join(error.text for error in errors if error))
