"""The state file's table of machine time by job. A job has one row for each day, pool, price and use.

The totals are kept apart from it, in `history`, so removing a job's rows changes no total.
"""

import sqlite3
from collections.abc import Iterator

from nodeward.config.schema import HistoryTable
from nodeward.daemon.meter import Heading, JobUsage, UsageRow, Use, millis, share_within

_DAY = 86_400_000
NO_PRICE = -1.0
"""Stands for no price, since NULL cannot be part of a key."""
ADD = """
    ON CONFLICT DO UPDATE SET
    first = min(first, excluded.first), last = max(last, excluded.last), millis = millis + excluded.millis
"""


def write(connection: sqlite3.Connection, usage: JobUsage) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for h, (start, end, time) in usage.items():
            key = (
                h.job,
                h.pool,
                NO_PRICE if h.price is None else h.price,
                h.use,
                h.user,
                h.account,
                h.partition,
                h.qos,
            )
            for day in range(start - start % _DAY, end, _DAY):
                first, last = max(start, day), min(end, day + _DAY)
                yield day, *key, first, last, share_within(start, end, time, first, last)

    connection.executemany(f"INSERT INTO job_usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) {ADD}", rows())


def read(connection: sqlite3.Connection, since: float, until: float) -> Iterator[UsageRow]:
    query = """SELECT first, last, millis, pool, price, use, user, account, part, qos, job
        FROM job_usage WHERE day BETWEEN ? AND ?"""
    for first, last, time, pool, price, use, *names in connection.execute(query, (millis(since) - _DAY, millis(until))):
        yield (first, last, Heading(pool, None if price == NO_PRICE else price, Use(use), *names)), time


def prune(connection: sqlite3.Connection, limits: HistoryTable, now: float, batch: int) -> bool:
    """Remove a batch of the rows that are old or over the limit, and return whether more may be left."""
    before = millis(now - min(limits.events, limits.costs)) - _DAY
    old = connection.execute("SELECT count(*) FROM job_usage WHERE day < ?", (before,)).fetchone()[0]
    surplus = connection.execute("SELECT count(*) FROM job_usage").fetchone()[0] - limits.max_events
    if (count := min(max(old, surplus), batch)) > 0:
        last = connection.execute("SELECT day, job FROM job_usage ORDER BY 1, 2 LIMIT 1 OFFSET ?", (count - 1,))
        connection.execute("DELETE FROM job_usage WHERE (day, job) <= (?, ?)", last.fetchone())
    return bool(count == batch)
