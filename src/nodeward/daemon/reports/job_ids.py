"""Finds a job by the id that its user saw, in the queue or among the jobs that have left it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodeward.core.ports.snapshot import JobView
from nodeward.daemon.store.seen_jobs import SeenJob, number_of

_SERVER = re.compile(r"(?<=[\d\]])\.[A-Za-z].*")
"""PBS ends an id with its server's name, which qstat cuts short and qsub may print in full."""
_TASK = re.compile(r"\d+_(\d{1,10})")
_TASKS = re.compile(r"\d+_\[([\d,:-]+)(?:%\d+)?\]")
"""How Slurm lists an array's waiting tasks, unless it has cut the list short."""


def queued(jobs: Sequence[JobView], subject: str) -> JobView | None:
    """Find a job in the queue. The id may be an array task's, or lack the server's name."""
    bare = _bare(subject)
    exact = (job for job in jobs if subject == job.label or bare == _bare(job.id))
    array = number_of(subject)
    # A task that is not listed by itself is one of those that still wait.
    of_array = (job for job in jobs if number_of(job.label) == array and not job.part_of and "+" not in subject)
    of_array = (job for job in of_array if subject == array or _may_be_among(subject, job))
    job = next(exact, None) or min(of_array, key=lambda job: not job.pending, default=None)
    # An array's waiting tasks share one entry, which answers under the id that was asked for.
    shared = job and "[" in job.known_as and (subject == array or _TASK.fullmatch(subject))
    return replace(job, known_as=subject) if job and shared else job


def earlier(seen: Iterable[SeenJob], subject: str) -> list[SeenJob]:
    """Return the records of a job: with all its components, or with the entry in which an array's task waited."""
    bare, number = _bare(subject), number_of(subject)
    seen = list(seen)
    exact = [job for job in seen if bare in (_bare(job.label), _bare(job.id))]
    family = [job for job in seen if number_of(job.label) == number]
    if bare in (number, f"{number}[]") or (exact and "+" in subject):
        return [*exact, *family]
    # Grid Engine and PBS do not say which of an array's tasks wait.
    whole = (number, f"{number}[]") if exact else ()
    return [*exact, *(job for job in family if _bare(job.label) in whole or _lists(job.label, subject))]


def _may_be_among(subject: str, job: JobView) -> bool:
    """Whether the task may be one of those that wait in this entry of an array."""
    if _TASK.fullmatch(subject) and _TASKS.fullmatch(job.known_as):
        return _lists(job.known_as, subject)
    return job.pending and not _TASK.fullmatch(job.known_as)


def _lists(entry: str, subject: str) -> bool:
    """Whether Slurm's entry for an array's waiting tasks lists this task."""
    task, tasks = _TASK.fullmatch(subject), _TASKS.fullmatch(entry)
    if not (task and tasks):
        return False
    ranges = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", tasks[1])
    return any(
        int(task[1]) in range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges
    )


def _bare(job_id: str) -> str:
    return _SERVER.sub("", job_id)
