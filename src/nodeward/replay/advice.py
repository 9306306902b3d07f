"""Which idle time to recommend."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeward.core.model.reasons import span
from nodeward.replay.run import Outcome

USUAL = 600.0
"""The default idle time of most other tools."""
IDLE_TIMES = (30.0, 60.0, 120.0, 300.0, USUAL, 1800.0)
_WAIT_ALLOWED = 0.25
"""The most that a recommendation may add to the mean wait, in boot times."""
_SAME_COST = 0.002
"""One launch that falls differently moves a cost by about this share."""


@dataclass(frozen=True)
class Advice:
    best: Outcome
    usual: Outcome
    rule: str
    saved_share: float
    """The share saved of the cost, or of the machine time if there is no cost."""
    added_wait: float
    """The seconds added to the mean wait."""


def priced(outcomes: Sequence[Outcome]) -> bool:
    return all(outcome.cost is not None for outcome in outcomes)


def expenses(outcomes: Sequence[Outcome]) -> dict[Outcome, float]:
    """Return each outcome's expense: money if every machine had a price, and else machine hours."""
    return {each: (each.cost or 0.0) if priced(outcomes) else each.machine_time / 3600 for each in outcomes}


def advise(outcomes: Sequence[Outcome], boot: float) -> Advice | None:
    """Return the idle time to recommend, or None if jobs never started, since running less work costs less."""
    if any(outcome.never_started for outcome in outcomes):
        return None
    usual = next(outcome for outcome in outcomes if outcome.idle == USUAL)
    expense = expenses(outcomes)
    added = {outcome: (outcome.mean_wait or 0.0) - (usual.mean_wait or 0.0) for outcome in outcomes}
    allowed = [outcome for outcome in outcomes if added[outcome] <= _WAIT_ALLOWED * boot]
    least = min(expense[outcome] for outcome in allowed)
    cheap = [outcome for outcome in allowed if expense[outcome] <= least * (1 + _SAME_COST)]
    best = min(cheap, key=lambda outcome: (added[outcome], expense[outcome]))
    rule = (
        f"the cheapest that adds at most a quarter of a boot ({span(_WAIT_ALLOWED * boot)}) to the mean wait at "
        f"{span(USUAL)}; among costs within {_SAME_COST:.1%}, the shortest wait"
    )
    return Advice(best, usual, rule, 1 - expense[best] / expense[usual] if expense[usual] else 0.0, added[best])
