"""Sorts each machine's time, from its launch until it is gone, by what it was spent on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from nodeward.core.decide import Decision
from nodeward.core.model.clock import Moment
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.state import State
from nodeward.core.ports.snapshot import JobView, Snapshot, Stage

_SAVE_EVERY = 60.0
_FAR_AHEAD = 86400.0


class Use(StrEnum):
    JOB = "job"
    IDLE = "idle"
    BOOT = "boot"
    FAILED = "failed"
    HELD = "held"


class Heading(NamedTuple):
    """What a stretch of machine time is charged to."""

    pool: str
    price: float | None
    use: Use
    user: str = ""
    account: str = ""


Usage = Counter[tuple[int, int, Heading]]
"""Machine milliseconds, by when they began and ended and by heading. Whole numbers add up exactly."""
UsageRow = tuple[tuple[int, int, Heading], int]


def millis(moment: float) -> int:
    return round(moment * 1000)


def share_within(first: int, last: int, time: int, start: int, end: int) -> int:
    """Return the part of a row's time that falls in a period. The parts in periods that adjoin add up exactly."""

    def until(moment: int) -> int:
        return time * (min(max(moment, first), last) - first) // (last - first)

    return until(end) - until(start) if last > first else 0


def totals(rows: Iterable[UsageRow], since: float, until: float) -> Counter[Heading]:
    """Return the milliseconds of these rows that fall in a period, by heading."""
    start, end = millis(since), millis(until)
    found: Counter[Heading] = Counter()
    for (first, last, heading), time in rows:
        found[heading] += share_within(first, last, time, start, end)
    return +found


def between(before: State, snapshot: Snapshot | None, since: float, decision: Decision, now: float) -> Usage:
    """Return the machine time from the last pass to this one. It counts as spent the way things stood at the last.

    A boot is counted only when it is over, since only then is it known whether it failed.
    """
    usage = Usage()
    start, end = millis(since), millis(now)
    after = {**{machine.id: machine for machine in decision.gone}, **decision.state.machines}
    for machine in before.machines.values():
        if machine.phase is Phase.BOOTING:
            if (later := after.get(machine.id, machine)).phase is not Phase.BOOTING:
                usage.update(_boot(machine, later, now))
        elif machine.launched_at is not None and end > (began := max(start, millis(machine.launched_at))):
            for heading, share in _shares(before, snapshot, machine, end - began):
                usage[began, end, heading] += share
    return usage


def still_booting(machines: Mapping[str, Machine], now: float) -> Usage:
    usage = Usage()
    for machine in machines.values():
        if machine.phase is Phase.BOOTING:
            usage.update(_boot(machine, machine, now))
    return usage


def _boot(machine: Machine, later: Machine, now: float) -> Usage:
    start, end = millis(machine.since), millis(now)
    heading = Heading(machine.pool, machine.price, Use.FAILED if _failed(later) else Use.BOOT)
    return Usage({(start, end, heading): max(0, end - start)})


def _failed(machine: Machine) -> bool:
    return machine.failed or (machine.phase is Phase.GONE and machine.joined_at is None)


def _shares(state: State, snapshot: Snapshot | None, machine: Machine, time: int) -> Iterator[tuple[Heading, int]]:
    jobs = snapshot.jobs_on(machine.node or "", Stage.RUNNING, Stage.FINISHING) if snapshot else []
    if not jobs or machine.phase is Phase.ENDING or machine.joined_at is None:
        yield Heading(machine.pool, machine.price, _use(state, snapshot, machine)), time
        return
    # The machine is up for its jobs, so they bear all of it, by the CPUs that each has there.
    whole = sum(map(_weight, jobs))
    counted, given = 0.0, 0
    for job in jobs:
        counted += _weight(job)
        share = (time if job is jobs[-1] else round(time * counted / whole)) - given
        given += share
        yield Heading(machine.pool, machine.price, Use.JOB, job.user, job.account), share


def _weight(job: JobView) -> float:
    return max(job.cpus, 1) / len(job.nodes)


def _use(state: State, snapshot: Snapshot | None, machine: Machine) -> Use:
    record = state.nodes.get(machine.node or "")
    if machine.phase is Phase.HELD or (record and record.admin_drain):
        return Use.HELD
    if machine.failed or machine.silent_since:
        return Use.FAILED
    # After a restart, and until the scheduler has been read, only the machine's record tells that it had a job.
    had_job = machine.used and machine.idle_since is None and machine.phase is not Phase.ENDING
    return Use.JOB if snapshot is None and had_job else Use.IDLE


@dataclass(frozen=True)
class Meter:
    """How far machine time has been counted, and the part that is not yet saved.

    The meter is saved with every change to a machine, so after a crash the state shows how the time since was spent.
    """

    until: Moment
    saved_at: Moment
    unsaved: Usage = field(default_factory=Usage)

    def after(self, before: State, snapshot: Snapshot | None, decision: Decision, now: float) -> "Meter":
        if before.fleet.created_at <= now < self.until - _FAR_AHEAD:
            # The clock had run ahead. To wait until it got there again would leave all that time uncounted.
            return Meter(now, now - _SAVE_EVERY, self.unsaved)
        # Time that a clock runs through twice is counted once.
        now = max(now, self.until)
        return Meter(now, self.saved_at, self.unsaved + between(before, snapshot, self.until, decision, now))

    def due(self, decision: Decision) -> bool:
        changed = any(change.table == "machines" for change in decision.changes)
        return changed or (bool(self.unsaved) and self.until >= self.saved_at + _SAVE_EVERY)

    def saved(self) -> "Meter":
        return Meter(self.until, self.until)
