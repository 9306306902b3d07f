"""Puts a pool change into words, for `apply`, `check`, `status`, `reload` and `render --write` alike."""

from collections.abc import Iterator, Sequence

from nodeward.config import hostlist
from nodeward.schedulers.scheduler import Finding, PoolChange

_NAMED = 50
"""The most jobs that a sentence names while nothing would kill them yet. `nodeward apply` names them all."""


def finding(change: PoolChange) -> Finding:
    """Return what differs, and the next thing to do about it. The change must be pending."""
    return Finding(summary(change), _next_step(change), needs=change.needs)


def sentence(change: PoolChange) -> str:
    return f"{summary(change)}. To finish the change, {_next_step(change)}"


def summary(change: PoolChange) -> str:
    listed = ", ".join(path.name for path in change.stale)
    stale = f"{listed} must be written in {change.stale[0].parent}" if listed else ""
    return "; ".join(filter(None, (*change.differences, stale)))


def warnings(change: PoolChange) -> Iterator[str]:
    """Yield what the change costs even if it is made as advised."""
    if change.stranded:
        yield (
            f"The scheduler will end pending {jobs(change.stranded)} when it takes the change, or never start it, "
            "since the partition or nodes asked for will be gone. To keep a job, give it others first with "
            "`scontrol update job`"
        )
    yield from change.notes


def jobs(ids: Sequence[str], most: int | None = None) -> str:
    named = ids[:most]
    more = f" and {len(ids) - len(named)} more" if len(named) < len(ids) else ""
    return f"job{'s' * (len(ids) > 1)} {', '.join(named)}{more}"


def _next_step(change: PoolChange) -> str:
    return ". ".join([_action(change), *caution(change)])


def _action(change: PoolChange) -> str:
    if change.obstacles:
        first = "; ".join(f"{obstacle.summary} ({obstacle.fix})" for obstacle in change.obstacles)
        return f"first correct this, and then run `nodeward apply`: {first}"
    if change.waiting_for or change.undrained:
        drains = f"drains {hostlist.fold(change.undrained)}" if change.undrained else ""
        waits = f"waits for {jobs(change.waiting_for, _NAMED)}" if change.waiting_for else ""
        return f"run `nodeward apply --wait`, which {' and '.join(filter(None, (drains, waits)))}"
    if change.stale:
        return "run `nodeward apply`, which writes the files and says what to run next"
    steps = " ".join(f"({number}) {step.text}." for number, step in enumerate(change.steps, start=1))
    return " ".join([f"do this, in order: {steps}", *(f"{text}." for text in warnings(change))]).removesuffix(".")


def caution(change: PoolChange) -> Iterator[str]:
    """Yield a warning against having the scheduler read files that were written too soon."""
    if change.written and (change.obstacles or change.waiting_for or change.undrained or change.stale):
        at_risk = (*change.waiting_for, *change.stranded)
        harm = f"would kill {jobs(at_risk)}" if at_risk else "is not safe yet"
        yield f"Do not restart or reconfigure the scheduler before `nodeward apply` says so: that {harm}"
