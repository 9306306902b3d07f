"""Keeps the state file bounded, and copies it while it is in use."""

import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from nodeward.config import own_files
from nodeward.config.schema import HistoryTable
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.store import migrations, usage

_BATCH = 20_000
"""Events removed in one transaction, which a pass may have to wait for."""


def prune(connection: sqlite3.Connection, limits: HistoryTable, now: float) -> bool:
    """Returns whether there is more to remove. SQLite reuses the pages, so the file stops growing."""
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
    """Rows are in order of age, so those that stay need not be read while a pass waits."""
    end = connection.execute("SELECT coalesce(max(rowid), 0) + 1 FROM gone_machines").fetchone()[0]
    # A machine has several events, so this keeps every machine that still has any.
    query = "SELECT rowid FROM gone_machines WHERE rowid >= ? AND at >= ? ORDER BY rowid LIMIT 1"
    young = connection.execute(query, (end - limits.max_events // 2, now - limits.events)).fetchone()
    connection.execute("DELETE FROM gone_machines WHERE rowid < ?", young or (end,))


def copy(source: Path, target: Path) -> None:
    """A whole and consistent copy, in one file. The source is only read."""
    reader = sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)
    with closing(reader), closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
        writer.execute("PRAGMA journal_mode = DELETE")


def _mark_as_backup(path: Path) -> None:
    query = "UPDATE records SET body = json_set(body, '$.backed_up_at', ?) WHERE kind = 'fleet'"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(query, (time.time(),))


def is_state(path: Path) -> bool:
    """Return whether the file is a database of nodeward's, or one that holds nothing yet."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            empty = not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
            return empty or connection.execute("PRAGMA application_id").fetchone()[0] == migrations.APPLICATION_ID
    except sqlite3.Error:
        return False


def _is_backup_of(source: Path, path: Path) -> bool:
    """Return whether the file is an earlier backup of the same cluster, or is empty, as `mktemp` leaves one."""
    header = own_files.head(path)
    # A state file that a daemon has opened has a write-ahead log, and its header says so. A backup has none.
    backup = header[18:20] == b"\x01\x01" and header[68:72] == migrations.APPLICATION_ID.to_bytes(4)
    return not header or (backup and len({_cluster_id(source), _cluster_id(path)} - {None}) < 2)


def _cluster_id(path: Path) -> str | None:
    query = "SELECT (SELECT json_extract(body, '$.cluster_id') FROM records WHERE kind = 'fleet')"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute(query).fetchone()[0] or None
    except sqlite3.Error:
        return None


def back_up(source: Path, target: Path) -> None:
    """By renaming, so that a failure leaves an earlier backup as it was."""
    if not source.exists():
        raise Problem(f"there is no state at {source} yet; the daemon makes it when it first runs")
    if target.is_dir():
        raise BadInput(f"{target} is a folder; name the file to write, such as {target / 'nodeward.db'}")
    if target.exists() and not target.is_file():
        raise BadInput(f"{target} is not a regular file; name a file to write")
    target = target.resolve()
    if target.parent == source.resolve().parent:
        raise BadInput(f"{target} is in the state folder; choose a place that would outlive it")
    fix = "name a new file, or an earlier backup of this cluster"
    try:
        with own_files.replacing(target, partial(_is_backup_of, source), fix, 0o600) as draft:
            copy(source, draft)
            _mark_as_backup(draft)
    except (OSError, sqlite3.Error) as error:
        words = getattr(error, "strerror", None) or error
        raise Problem(
            f"cannot copy {source} to {target}: {words}; run this as the daemon's user, into a folder with room"
        ) from None
