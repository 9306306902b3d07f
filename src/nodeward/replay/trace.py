"""A history of jobs, whatever its format, and the account of the rows that were left out."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from nodeward.core.model.reasons import one_line
from nodeward.core.problem import BadInput

MAX_JOBS = 2_000_000
MAX_CPUS = 10_000_000
MAX_RUNTIME = 366 * 86400
_LAST_MOMENT = 7_258_118_400
"""The year 2200."""
_SHOWN = 40


class Row(NamedTuple):
    """One job. Its CPUs, memory and GPUs are those of all its nodes together."""

    submitted: int
    """Seconds since 1970."""
    line: int
    runtime: int
    cpus: int
    nodes: int = 0
    """The number of nodes, or 0 if the trace does not say."""
    memory_mb: int = 0
    gpus: int = 0
    partition: str = ""
    hosts: str = ""
    """The nodes that it ran on, as a host list, if the trace says."""


class Flaw(StrEnum):
    """Why a row is not replayed. The names are the causes in the JSON."""

    CUT_OFF = "the file is cut off here"
    FIELDS = "wrong number of fields"
    AMBIGUOUS = "ambiguous, since its fields can be divided in more than one way"
    NOT_A_NUMBER = "a number that cannot be read"
    NOT_A_TIME = "a time that cannot be read"
    OUT_OF_RANGE = "a time or size beyond the limits"
    NO_SUBMIT_TIME = "no submit time"
    NO_RUN_TIME = "run time zero or unknown"
    NO_CPUS = "no CPUs"
    NEVER_STARTED = "never started"
    STILL_RUNNING = "still running"
    STEP = "a step or part of a job that has its own row"
    OTHER_PARTITION = "in another partition"
    TOO_LARGE = "no pool has nodes with enough CPUs, memory or GPUs"
    TOO_WIDE = "needs more nodes than its pool may have"


class Unusable(Exception):
    def __init__(self, flaw: Flaw, text: str = "") -> None:
        self.flaw, self.text = flaw, text


@dataclass
class LeftOut:
    count: int
    first_line: int
    text: str = ""
    """What could not be read there."""

    def sentence(self, flaw: Flaw) -> str:
        shown = f" ({self.text[:_SHOWN]!r})" if self.text else ""
        return f"Left out {self.count:,}, first on line {self.first_line}: {flaw}{shown}."


@dataclass
class Trace:
    format: str
    rows: list[Row] = field(default_factory=list)
    left_out: dict[Flaw, LeftOut] = field(default_factory=dict)
    partition_names: dict[str, str] = field(default_factory=dict)
    """The partitions' names by number, where the rows give numbers."""
    notes: list[str] = field(default_factory=list)

    def add(self, row: Row) -> None:
        if len(self.rows) >= MAX_JOBS:
            raise BadInput(f"over the limit of {MAX_JOBS:,} jobs; replay a shorter period")
        self.rows.append(row)

    def leave_out(self, flaw: Flaw, line: int, text: str = "") -> None:
        tally = self.left_out.setdefault(flaw, LeftOut(0, line, text))
        tally.count, tally.first_line = tally.count + 1, min(tally.first_line, line)

    def keep_partition(self, name: str) -> None:
        wanted = {name, *(number for number, known in self.partition_names.items() if known == name)}
        present = sorted({row.partition for row in self.rows} - {""}, key=lambda known: (len(known), known))
        if wanted.isdisjoint(present):
            choices = one_line(", ".join(present[:20])) + (f" and {len(present) - 20} more" if present[20:] else "")
            raise BadInput(f"no job is in partition {name!r}; the trace has {choices or 'no partitions'}")
        for row in self.rows:
            if row.partition not in wanted:
                self.leave_out(Flaw.OTHER_PARTITION, row.line)
        self.rows = [row for row in self.rows if row.partition in wanted]

    def tallies(self) -> list[tuple[Flaw, LeftOut]]:
        return sorted(self.left_out.items(), key=lambda item: item[1].first_line)

    def account(self) -> list[str]:
        return [tally.sentence(flaw) for flaw, tally in self.tallies()]

    def no_jobs(self, fix: str) -> BadInput:
        return BadInput("\n".join([f"no job can be replayed; {fix}", *self.account()]))


def checked(submitted: float, runtime: float, cpus: float) -> tuple[int, int, int]:
    """Return the three values in whole seconds and CPUs, or raise Unusable if one is out of range."""
    if not math.isfinite(submitted + runtime + cpus):
        raise Unusable(Flaw.NOT_A_NUMBER)
    if runtime <= 0:
        raise Unusable(Flaw.NO_RUN_TIME)
    if cpus <= 0:
        raise Unusable(Flaw.NO_CPUS)
    if not 0 <= submitted < _LAST_MOMENT or runtime > MAX_RUNTIME or cpus > MAX_CPUS:
        raise Unusable(Flaw.OUT_OF_RANGE)
    return int(submitted), math.ceil(runtime), math.ceil(cpus)
