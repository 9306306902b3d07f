"""The record of whose each job was, which outlasts the job so that its owner can still ask about it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from nodeward.core.ports.snapshot import Snapshot

_NUMBER = re.compile(r"[^_.+\[]*")


class JobKey(NamedTuple):
    """What tells a job from another that had its id. An array's waiting tasks share one key, with no `known_as`."""

    id: str
    user: str
    known_as: str


Queue = dict[JobKey, str]
"""The jobs of one reading, each with the id by which its user knows it."""


@dataclass(frozen=True, slots=True)
class SeenJob:
    """One unbroken stay of a job in the readings. It is bounded by events' ids, so a clock step cannot move it."""

    id: str
    user: str
    label: str
    """The id by which its user knew it at first."""
    after: int
    """The last event before the job was seen."""
    until: int | None = None
    """The last event before it was found gone, or None while it is queued."""


def queue_of(snapshot: Snapshot) -> Queue:
    jobs = snapshot.jobs.values()
    return {JobKey(job.id, job.user, "" if "[" in job.known_as else job.known_as): job.label for job in jobs}


def number_of(job_id: str) -> str:
    """Return the part of an id that a job shares with its tasks or components."""
    found = _NUMBER.match(job_id)
    return found[0] if found else ""
