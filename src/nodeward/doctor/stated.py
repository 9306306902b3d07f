"""Holds what a scheduler states outright, such as why a job waits. It needs no other evidence to become a finding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from nodeward.doctor.report import Confidence, ReportedCause, brief

NOTE = ""
"""The cause of a statement that is no fault."""
_STATEMENTS = 200
_ALWAYS_ROOM_FOR = 100
"""Faults that are kept beyond that limit, so that a flood of notes hides none."""
_LINES = 5
_JOBS_NAMED = 5
_NODES = 10_000


@dataclass(frozen=True)
class Statement:
    cause: str
    summary: str
    """It may hold {nodes}, and {jobs}, which becomes "Job 7". In the fix, {job} becomes the first job's id."""
    fix: tuple[str, ...] = ()
    confidence: Confidence = "high"
    symptom: bool = False
    """It is a finding only if nothing else was found, and otherwise a note."""
    needs_idle_nodes: bool = False
    """It holds only if a listing shows idle nodes."""


@dataclass
class _Seen:
    lines: dict[str, None] = field(default_factory=dict)
    nodes: dict[str, None] = field(default_factory=dict)
    jobs: dict[str, None] = field(default_factory=dict)
    more_jobs: bool = False

    def sentence(self, text: str) -> str:
        jobs = f"Job{'s' * (len(self.jobs) > 1)} {', '.join(self.jobs)}{' and others' * self.more_jobs}"
        text = text.replace("{jobs}", jobs if self.jobs else "A job")
        return text.replace("{nodes}", brief(self.nodes) or "some nodes")


@dataclass
class Stated:
    seen: dict[Statement, _Seen] = field(default_factory=dict)
    runs_jobs: bool = False
    """A listing showed a running job or a busy node."""
    shows_idle_nodes: bool = False
    _only_if_idle: set[Statement] = field(default_factory=set)

    def if_idle(self, statement: Statement, line: str, job: str) -> None:
        """Add a waiting job that is a fault only if nothing is shown to run."""
        self._only_if_idle.add(statement)
        self.add(statement, line, job=job)

    def add(self, statement: Statement, line: str, nodes: Iterable[str] = (), job: str = "") -> None:
        room = _STATEMENTS + _ALWAYS_ROOM_FOR * (statement.cause != NOTE)
        if statement not in self.seen and len(self.seen) >= room:
            return
        seen = self.seen.setdefault(statement, _Seen())
        if len(seen.lines) < _LINES:
            seen.lines[line] = None
        if len(seen.nodes) < _NODES:
            seen.nodes.update(dict.fromkeys(nodes))
        if job and len(seen.jobs) < _JOBS_NAMED:
            seen.jobs[job[:40]] = None
        elif job and job[:40] not in seen.jobs:
            seen.more_jobs = True

    def findings(self, *, alone: bool) -> list[ReportedCause]:
        """Return the findings. `alone` says that doctor has found nothing else."""
        return [self._finding(statement) for statement in self._faults(alone)]

    def notes(self, *, alone: bool) -> list[str]:
        """Return what is no fault, and the symptoms that a finding may explain."""
        left_out = {*self._faults(alone), *self._only_if_idle}
        return [seen.sentence(statement.summary) for statement, seen in self.seen.items() if statement not in left_out]

    def _faults(self, alone: bool) -> list[Statement]:
        faults = [one for one in self.seen if one.cause != NOTE and one not in self._only_if_idle]
        causes = [one for one in faults if not one.symptom]
        if causes or not alone:
            return causes
        return faults or [one for one in self.seen if one in self._only_if_idle and self._is_idle(one)]

    def _is_idle(self, statement: Statement) -> bool:
        return not self.runs_jobs and (self.shows_idle_nodes or not statement.needs_idle_nodes)

    def _finding(self, statement: Statement) -> ReportedCause:
        seen = self.seen[statement]
        number = re.match(r"[0-9]+(?:_[0-9]+)?", next(iter(seen.jobs), ""))
        fix = tuple(step.replace("{job}", number[0] if number else "JOBID") for step in statement.fix)
        summary = seen.sentence(statement.summary)
        return ReportedCause(statement.cause, tuple(seen.nodes), summary, statement.confidence, tuple(seen.lines), fix)
