"""The state file's table of the jobs that were seen, and the query for their events."""

import json
import sqlite3
from collections.abc import Sequence

from nodeward.config.schema import HistoryTable
from nodeward.daemon.store.seen_jobs import JobKey, Queue, SeenJob, number_of

Rows = dict[JobKey, int]
"""The row of each job that has not been found gone."""
_EVENTS = """
    SELECT DISTINCT e.* FROM json_each(?) AS seen CROSS JOIN events AS e ON e.job = json_extract(seen.value, '$[0]')
    WHERE coalesce((SELECT min(id) FROM events WHERE machine = e.machine AND +job = e.job), e.id)
    BETWEEN json_extract(seen.value, '$[1]') + 1 AND coalesce(json_extract(seen.value, '$[2]'), e.id)
    ORDER BY e.id DESC LIMIT ?
"""
"""The `+` has SQLite search by machine, since a wide job has thousands of events and a machine has few."""


def queued(connection: sqlite3.Connection) -> Rows:
    rows = connection.execute("SELECT id, user, known_as, rowid FROM seen_jobs WHERE left_at IS NULL")
    return {JobKey(job, user, known_as): row for job, user, known_as, row in rows}


def write(connection: sqlite3.Connection, before: Rows, queue: Queue, last_event: int, at: float) -> Rows:
    """Close the rows of the jobs that have left, add rows for the new jobs, and return the rows that are open."""
    left = ((last_event, at, row) for key, row in before.items() if key not in queue)
    connection.executemany("UPDATE seen_jobs SET until = ?, left_at = ? WHERE rowid = ?", left)

    def add(key: JobKey, label: str) -> int:
        values = (*key, label, number_of(label), last_event)
        return connection.execute("INSERT INTO seen_jobs VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)", values).lastrowid or 0

    return {key: before.get(key) or add(key, label) for key, label in queue.items()}


def find(connection: sqlite3.Connection, job: str, user: str | None) -> list[SeenJob]:
    query = """SELECT id, user, label, after, until FROM seen_jobs
        WHERE (number = :number OR id = :job) AND (:user IS NULL OR user = :user) ORDER BY rowid"""
    return [SeenJob(*row) for row in connection.execute(query, {"number": number_of(job), "job": job, "user": user})]


def events(connection: sqlite3.Connection, jobs: Sequence[SeenJob], limit: int) -> list[sqlite3.Row]:
    """Return the jobs' events, newest first."""
    return connection.execute(_EVENTS, (json.dumps([(j.id, j.after, j.until) for j in jobs]), limit)).fetchall()


def prune(connection: sqlite3.Connection, limits: HistoryTable, now: float, batch: int) -> bool:
    """Remove a batch of the jobs that left long ago or are over the limit, and return whether more may be left."""
    old = "SELECT rowid FROM seen_jobs WHERE left_at < ? LIMIT ?"
    surplus = """SELECT rowid FROM seen_jobs
        WHERE rowid <= (SELECT max(rowid) FROM seen_jobs) - ? AND until IS NOT NULL LIMIT ?"""
    removed = 0
    for query, bound in ((old, now - limits.events), (surplus, limits.max_events)):
        removed += connection.execute(f"DELETE FROM seen_jobs WHERE rowid IN ({query})", (bound, batch)).rowcount
    return removed >= batch
