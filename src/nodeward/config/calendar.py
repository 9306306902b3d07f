"""Days, hours and time zones, as people type them."""

import re
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator

from nodeward.config.values import Count, Table
from nodeward.core.model.calendar import DAY, Shift

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TO = r"\s*(?:[-\u2013\u2014]|\bto\b)\s*"
_CLOCK = r"(\d{1,2})(?:[:.]([0-5]\d))?"


def days(text: str) -> frozenset[int]:
    found: set[int] = set()
    for part in re.split(r"[,\s]+", re.sub(_TO, "-", text.strip().lower())):
        first, _, last = part.partition("-")
        start, end = _day(first, text), _day(last or first, text)
        found.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(found)


def _day(word: str, text: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 2 and day.startswith(word):
            return number
    raise ValueError(f'{text!r} is not a list of days; write it like "Mon-Fri" or "Sat,Sun"')


def hours(text: str) -> tuple[int, int]:
    if found := re.fullmatch(_CLOCK + _TO + _CLOCK, text.strip()):
        start, end = (int(found[at]) * 60 + int(found[at + 1] or 0) for at in (1, 3))
        if start < DAY and end <= DAY:
            return start, end
    raise ValueError(f'{text!r} is not a span of hours; write it like "08:00-18:00", on a 24-hour clock')


def _days(text: str) -> str:
    days(text)
    return text


def _hours(text: str) -> str:
    hours(text)
    return text


def _zone(name: str) -> str:
    try:
        if name != "UTC":
            ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{name!r} is no time zone that this machine knows; name one like "Europe/Oslo"') from None
    return name


ZoneName = Annotated[str, AfterValidator(_zone)]


class ShiftTable(Table):
    days: Annotated[str, AfterValidator(_days)] = "Mon-Sun"
    """The days on which it starts, such as `"Mon-Fri"` or `"Sat,Sun"`."""
    hours: Annotated[str, AfterValidator(_hours)] = "00:00-24:00"
    """In `timezone`. They may run past midnight, as `"22:00-06:00"` does."""
    min: Count
    """The pool's minimum in those hours. Of entries that overlap, the largest counts."""

    def shift(self) -> Shift:
        return Shift(days(self.days), *hours(self.hours), self.min)
