"""The history in the state file: how machine time is kept, and how old rows are removed to bound the file's size.

Machine time is kept by the minute at first, then by the hour, then by the day.
"""

import sqlite3
from collections.abc import Iterator

from nodeward.config.schema import HistoryTable
from nodeward.daemon.meter import Heading, Usage, UsageRow, Use, millis, share_within
from nodeward.daemon.store import job_history, job_usage
from nodeward.daemon.store.job_usage import ADD, NO_PRICE

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_COARSER = ((2 * _DAY, _HOUR), (92 * _DAY, _DAY))
"""Pairs of an age and a bucket size: rows older than the age are merged into buckets of that size."""
_BATCH = 20_000
"""Events removed in one transaction, which a pass may have to wait for."""


def metered_until(connection: sqlite3.Connection) -> float | None:
    row = connection.execute("SELECT until FROM meter").fetchone()
    return float(row[0]) if row else None


def write_usage(connection: sqlite3.Connection, usage: Usage, until: float) -> None:
    rows = (
        (bucket, h.pool, NO_PRICE if h.price is None else h.price, h.use, h.user, h.account, h.partition, h.qos, *piece)
        for (start, end, h), time in usage.items()
        for bucket, *piece in _pieces(start, end, time)
    )
    connection.executemany(f"INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) {ADD}", rows)
    connection.execute("INSERT OR REPLACE INTO meter VALUES (1, ?)", (until,))


def _pieces(start: int, end: int, time: int) -> Iterator[tuple[int, int, int, int]]:
    """Cut a stretch of time into buckets. A long absence of the daemon is cut more coarsely, to stay a few rows."""
    size = _MINUTE if end - start <= _HOUR else _HOUR if end - start <= 30 * _DAY else _DAY
    for bucket in range(start - start % size, end, size):
        first, last = max(start, bucket), min(end, bucket + size)
        # A coarse piece must not join the row of the minute in which it starts.
        yield bucket + (size != _MINUTE), first, last, share_within(start, end, time, first, last)


def read_usage(connection: sqlite3.Connection, since: float, until: float, *, jobs: bool = False) -> Iterator[UsageRow]:
    if jobs:
        yield from job_usage.read(connection, since, until)
        return
    query = """SELECT first, last, millis, pool, price, use, user, account, part, qos
        FROM usage WHERE bucket BETWEEN ? AND ?"""
    buckets = millis(since) - _DAY, millis(until) + 1
    for first, last, time, pool, price, use, *names in connection.execute(query, buckets):
        yield (first, last, Heading(pool, None if price == NO_PRICE else price, Use(use), *names)), time


def coarsen_usage(connection: sqlite3.Connection, now: float, keep: float) -> None:
    """Remove the rows that are older than `keep`, and merge other old rows into hours or days."""
    connection.execute("DELETE FROM usage WHERE bucket < ?", (millis(now - keep) - _DAY,))
    for age, size in _COARSER:
        fine = {"size": size, "before": millis(now) - age}
        connection.execute(
            f"""INSERT INTO usage
            SELECT bucket - bucket % :size, pool, price, use, user, account, part, qos,
            min(first), max(last), sum(millis)
            FROM usage WHERE bucket < :before AND bucket % :size > 1 GROUP BY 1, 2, 3, 4, 5, 6, 7, 8 {ADD}""",
            fine,
        )
        connection.execute("DELETE FROM usage WHERE bucket < :before AND bucket % :size > 1", fine)


def prune(connection: sqlite3.Connection, limits: HistoryTable, now: float) -> bool:
    """Remove a batch of old history, and return whether more is left. SQLite reuses the pages that this frees."""
    oldest, newest = connection.execute("SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)").fetchone()
    more = False
    if oldest is not None:
        query = "SELECT min(id) FROM events WHERE id < ? AND at >= ?"
        young = connection.execute(query, (oldest + _BATCH, now - limits.events)).fetchone()[0]
        first_kept = min(max(young or oldest + _BATCH, newest - limits.max_events + 1), oldest + _BATCH)
        nodes = "SELECT value, events.id FROM events, json_each(events.nodes) WHERE events.id < ?"
        connection.execute(f"DELETE FROM event_nodes WHERE (node, event) IN ({nodes})", (first_kept,))
        connection.execute("DELETE FROM events WHERE id < ?", (first_kept,))
        more = first_kept == oldest + _BATCH
    more = more or job_history.prune(connection, limits, now, _BATCH)
    more = more or job_usage.prune(connection, limits, now, _BATCH)
    if not more:
        _prune_machines(connection, limits, now)
        coarsen_usage(connection, now, limits.costs)
    return more


def _prune_machines(connection: sqlite3.Connection, limits: HistoryTable, now: float) -> None:
    """Remove old gone machines. Rows are in order of age, so those that stay need not be read while a pass waits."""
    end = connection.execute("SELECT coalesce(max(rowid), 0) + 1 FROM gone_machines").fetchone()[0]
    # A machine has several events, so this keeps every machine that still has any.
    query = "SELECT rowid FROM gone_machines WHERE rowid >= ? AND at >= ? ORDER BY rowid LIMIT 1"
    young = connection.execute(query, (end - limits.max_events // 2, now - limits.events)).fetchone()
    connection.execute("DELETE FROM gone_machines WHERE rowid < ?", young or (end,))
