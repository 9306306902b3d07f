"""Keeps the stored times true when the host's clock is stepped.

Every time in the state is a time of day, so that people can read it. When the clock steps, all of them are moved by the
same amount, and so each timer still runs for as long as it was set to. Dates that come from outside, such as a
reservation's start, a provider's notice or the first of the month, are not moved: they follow the clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

Record = TypeVar("Record")

Moment = Annotated[float, "past"]
"""When something happened. 0 is never."""
Deadline = Annotated[float, "future"]
"""When something is due. 0 is at once."""

_LEAST_STEP = 1.0
"""The two clocks are read one after the other, so a smaller difference may be only the time between the readings."""


@dataclass(frozen=True, slots=True)
class Boot:
    """One boot of the daemon's host."""

    id: str
    at: float
    """The time of day less the time since the boot. It changes only when the clock is stepped."""


def step_between(then: Boot | None, now: Boot, state: object, moment: float) -> float:
    """Return how far the clock has been stepped since the state was written.

    Across a reboot, a step forward cannot be told from time that really passed. A step back shows as a stored moment
    that is still to come.
    """
    if then is not None and then.id == now.id:
        step = now.at - then.at
    else:
        step = min(0.0, moment - max(_moments(state), default=moment))
    return step if abs(step) >= _LEAST_STEP else 0.0


def shifted(record: Record, seconds: float) -> Record:
    """Return the record, or table of records, with every Moment and Deadline in it moved."""
    value: Any = record
    if type(value) is dict:
        value = {key: shifted(item, seconds) for key, item in value.items()}
    elif is_dataclass(type(value)):
        fields = ((name, kind, getattr(value, name)) for name, kind in _kinds(value.__class__).items())
        value = replace(
            value, **{n: (old and old + seconds) if kind else shifted(old, seconds) for n, kind, old in fields}
        )
    result: Record = value
    return result


def _moments(value: Any) -> Iterator[float]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _moments(item)
    elif is_dataclass(type(value)):
        for name, kind in _kinds(value.__class__).items():
            field = getattr(value, name)
            yield from [field] if kind == Moment and field else _moments(field)


@cache
def _kinds(record: Any) -> dict[str, object]:
    """Return Moment, Deadline or None for each field of a dataclass."""
    hints = get_type_hints(record, include_extras=True).items()
    return {name: next((t for t in (Moment, Deadline) if t in (hint, *get_args(hint))), None) for name, hint in hints}
