"""Months and working hours, in the site's time zone."""

from dataclasses import dataclass
from datetime import datetime, tzinfo

DAY = 24 * 60
"""In minutes."""


@dataclass(frozen=True)
class Shift:
    """Hours of the week in which a pool has another minimum."""

    days: frozenset[int]
    """On which it starts. Monday is 0."""
    start: int
    end: int
    """Minutes from midnight on the clock. One that is not after `start` is on the next day."""
    min: int

    def covers(self, moment: datetime) -> bool:
        minute, day = moment.hour * 60 + moment.minute, moment.weekday()
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        return (day in self.days and minute >= self.start) or ((day - 1) % 7 in self.days and minute < self.end)


def month_start(now: float, zone: tzinfo) -> float:
    moment = datetime.fromtimestamp(now, zone)
    return datetime(moment.year, moment.month, 1, tzinfo=zone).timestamp()
