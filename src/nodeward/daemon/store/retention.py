"""Removes old history from the state file, so that its size stays bounded."""

import sqlite3

from nodeward.config.schema import HistoryTable
from nodeward.daemon.store import usage

_BATCH = 20_000
"""Events removed in one transaction, which a pass may have to wait for."""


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
    if not more:
        _prune_machines(connection, limits, now)
        usage.coarsen(connection, now, limits.costs)
    return more


def _prune_machines(connection: sqlite3.Connection, limits: HistoryTable, now: float) -> None:
    """Remove old gone machines. Rows are in order of age, so those that stay need not be read while a pass waits."""
    end = connection.execute("SELECT coalesce(max(rowid), 0) + 1 FROM gone_machines").fetchone()[0]
    # A machine has several events, so this keeps every machine that still has any.
    query = "SELECT rowid FROM gone_machines WHERE rowid >= ? AND at >= ? ORDER BY rowid LIMIT 1"
    young = connection.execute(query, (end - limits.max_events // 2, now - limits.events)).fetchone()
    connection.execute("DELETE FROM gone_machines WHERE rowid < ?", young or (end,))
