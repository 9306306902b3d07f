"""Machine time in the state file: by the minute at first, then by the hour, then by the day."""

import sqlite3
from collections import Counter
from collections.abc import Iterator

from nodeward.daemon.meter import Heading, Usage, Use, millis

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_COARSER = ((2 * _DAY, _HOUR), (92 * _DAY, _DAY))
"""Rows older than the first are merged to the second."""
_NO_PRICE = -1.0
"""NULL cannot be part of a key."""
_ADD = """
    ON CONFLICT DO UPDATE SET
    first = min(first, excluded.first), last = max(last, excluded.last), millis = millis + excluded.millis
"""


def metered_until(connection: sqlite3.Connection) -> float | None:
    row = connection.execute("SELECT until FROM meter").fetchone()
    return float(row[0]) if row else None


def write(connection: sqlite3.Connection, usage: Usage, until: float) -> None:
    rows = (
        (bucket, h.pool, _NO_PRICE if h.price is None else h.price, h.use, h.user, h.account, first, last, share)
        for (start, end, h), time in usage.items()
        for bucket, first, last, share in _pieces(start, end, time)
    )
    connection.executemany(f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) {_ADD}", rows)
    connection.execute("INSERT OR REPLACE INTO meter VALUES (1, ?)", (until,))


def _pieces(start: int, end: int, time: int) -> Iterator[tuple[int, int, int, int]]:
    """A long absence of the daemon is cut more coarsely, so that it stays a few rows."""
    size = _MINUTE if end - start <= _HOUR else _HOUR if end - start <= 30 * _DAY else _DAY
    for bucket in range(start - start % size, end, size):
        first, last = max(start, bucket), min(end, bucket + size)
        # A coarse piece must not join the row of the minute in which it starts.
        yield bucket + (size != _MINUTE), first, last, _within(start, end, time, first, last)


def _within(first: int, last: int, time: int, start: int, end: int) -> int:
    """Its share of a period. The shares of periods that adjoin add up exactly."""

    def until(moment: int) -> int:
        return time * (min(max(moment, first), last) - first) // (last - first)

    return until(end) - until(start) if last > first else 0


def totals(connection: sqlite3.Connection, unsaved: Usage, since: float, until: float) -> Counter[Heading]:
    start, end = millis(since), millis(until)
    found: Counter[Heading] = Counter()
    query = "SELECT pool, price, use, user, account, first, last, millis FROM usage WHERE bucket BETWEEN ? AND ?"
    for pool, price, use, user, account, first, last, time in connection.execute(query, (start - _DAY, end + 1)):
        heading = Heading(pool, None if price == _NO_PRICE else price, Use(use), user, account)
        found[heading] += _within(first, last, time, start, end)
    for (first, last, heading), time in unsaved.items():
        found[heading] += _within(first, last, time, start, end)
    return +found


def coarsen(connection: sqlite3.Connection, now: float, keep: float) -> None:
    connection.execute("DELETE FROM usage WHERE bucket < ?", (millis(now - keep) - _DAY,))
    for age, size in _COARSER:
        fine = {"size": size, "before": millis(now) - age}
        connection.execute(
            f"""INSERT INTO usage
            SELECT bucket - bucket % :size, pool, price, use, user, account, min(first), max(last), sum(millis)
            FROM usage WHERE bucket < :before AND bucket % :size > 1 GROUP BY 1, 2, 3, 4, 5, 6 {_ADD}""",
            fine,
        )
        connection.execute("DELETE FROM usage WHERE bucket < :before AND bucket % :size > 1", fine)
