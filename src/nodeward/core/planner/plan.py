"""The planner's entry point. It takes waiting jobs and a supply, and returns the machines and each job's fate."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from nodeward.core.planner.packing import JobShape, Lot, Origin, Packing, has_tags, lacking
from nodeward.core.planner.supply import Supply, Tier
from nodeward.core.ports.requests import Placement
from nodeward.core.ports.snapshot import JobView

JobClass = tuple[int, str]
"""Stands for the jobs of one user that ask for the same, within one reading."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Machines that get the same work."""

    tier: Tier
    pool: str | None
    names: Sequence[str]
    pieces: Sequence[tuple[int, int]]
    """The work of each machine, first placed first: a shape's number, and an amount in that shape's units."""
    gang: int


@dataclass(slots=True)
class JobGroup:
    """The waiting jobs of one shape, in order of priority."""

    kind: JobShape
    jobs: list[JobView] = field(default_factory=list)
    copies: int = 0
    placed: int = 0
    """How many copies, counted from the first, have been given capacity."""
    spent: str | None = None
    """The allowance that keeps out the rest, if one does."""


@dataclass(frozen=True)
class Plan:
    lines: Sequence[JobGroup] = ()
    batches: Sequence[Batch] = ()

    def work(self, tiers: Iterable[Tier] = Tier) -> Iterator[tuple[Batch, str, list[JobView]]]:
        """Yield each machine that gets work, with its jobs. Higher priority gets capacity that is there sooner."""
        wanted = set(tiers)
        queues = [_Queue(line) for line in self.lines]
        for batch in self.batches:
            if batch.tier in wanted:
                for name in batch.names:
                    yield batch, name, [job for kind, count in batch.pieces for job in queues[kind].take(count)]
            else:
                for kind, count in batch.pieces:
                    queues[kind].take(count * len(batch.names))


class _Queue:
    def __init__(self, line: JobGroup) -> None:
        self._jobs = line.jobs
        self._size = line.kind.unit
        self._next = self._used = 0

    def take(self, pieces: int) -> list[JobView]:
        first, self._used = self._next, self._used + pieces
        while self._next < len(self._jobs) and self._used >= (whole := self._jobs[self._next].count * self._size):
            self._next, self._used = self._next + 1, self._used - whole
        return self._jobs[first : self._next + bool(self._used)]


def job_class(job: JobView) -> JobClass:
    """Return the job's class. Adapters give equal requests as one object, and hashing each would be too slow."""
    return id(job.ways), job.user


def plan(jobs: Iterable[JobView], supply: Supply, choosy: Container[JobClass] = ()) -> Plan:
    """Return the machines that would run the jobs, which are given in order of priority."""
    lines, runs = _lines(jobs, choosy)
    kinds = [line.kind for line in lines]
    order = _largest_first(kinds, supply)
    wanted = [line.copies for line in lines]
    packing, placed = _packed(kinds, supply, order, wanted)
    if placed != wanted:
        packing, placed = _rationed(kinds, supply, order, runs)
    for line, count in zip(lines, placed, strict=True):
        line.placed = count
        line.spent = _spent(packing, line.kind) if count < line.copies else None
    return Plan(lines, _batches(packing.loaded()))


def _lines(jobs: Iterable[JobView], choosy: Container[JobClass]) -> tuple[list[JobGroup], list[tuple[int, int]]]:
    """Return the jobs grouped by shape, and the queue itself as a group's number and a count for each job."""
    lines: list[JobGroup] = []
    runs = []
    numbers: dict[JobShape, int] = {}
    known: dict[JobClass, int] = {}
    for job in jobs:
        number = known.get(key := job_class(job))
        if number is None:
            kind = JobShape(job.ways, key in choosy)
            number = known[key] = numbers.setdefault(kind, len(lines))
            if number == len(lines):
                lines.append(JobGroup(kind))
        lines[number].jobs.append(job)
        lines[number].copies += job.count
        runs.append((number, job.count))
    return lines, runs


def _largest_first(kinds: Sequence[JobShape], supply: Supply) -> list[int]:
    """Return the order for packing. Shapes that fewest pools suit come first, or others would take their hosts."""
    rooms = [(dict(source.room.free), source.room.tags) for source in supply.sources]
    largest: dict[str, float] = {}
    for free, _ in rooms:
        largest |= {name: max(amount, largest.get(name, 0.0)) for name, amount in free.items()}

    def difficulty(number: int) -> tuple[object, ...]:
        ways = kinds[number].ways
        parts = [part for way in ways for part in way.parts]
        suited = sum(any(has_tags(tags, part) and not lacking(free, part) for part in parts) for free, tags in rooms)
        shares = [amount / (largest.get(name) or math.inf) for part in parts for name, amount in part.needs]
        spread = max((way.pieces for way in ways if way.scatter), default=1)
        pinned, exclusive = any(part.hosts for part in parts), any(way.exclusive for way in ways)
        return not pinned, suited, not exclusive, -spread, -max(shares, default=0.0), -sum(shares)

    return sorted(range(len(kinds)), key=difficulty)


def _packed(
    kinds: Sequence[JobShape], supply: Supply, order: list[int], wanted: list[int]
) -> tuple[Packing, list[int]]:
    packing, placed = Packing(kinds, supply), [0] * len(kinds)
    for number in order:
        placed[number] = packing.place(number, wanted[number])
    return packing, placed


def _rationed(
    kinds: Sequence[JobShape], supply: Supply, order: list[int], runs: list[tuple[int, int]]
) -> tuple[Packing, list[int]]:
    """Pack by priority, for when not all jobs fit. Then pack those tightly, and hand out the capacity gained."""
    first_come, admitted = Packing(kinds, supply), [0] * len(kinds)
    refused = _in_turn(first_come, runs, admitted)
    tight, placed = _packed(kinds, supply, order, admitted)
    if placed != admitted or tight.price() > first_come.price():
        return first_come, admitted
    _in_turn(tight, refused, placed)
    return tight, placed


def _in_turn(packing: Packing, runs: list[tuple[int, int]], placed: list[int]) -> list[tuple[int, int]]:
    refused = []
    full: set[int] = set()
    for number, count in runs:
        done = 0 if number in full else packing.place(number, count)
        placed[number] += done
        if done < count:
            full.add(number)
            refused.append((number, count - done))
    return refused


def _spent(packing: Packing, kind: JobShape) -> str | None:
    if not kind.ways or any(packing.allowed(way) > 0 for way in kind.ways):
        return None
    return min(kind.ways[0].draws, key=lambda draw: packing.allowed(Placement((), draws=(draw,))))[0]


def _batches(lots: list[Lot]) -> list[Batch]:
    batches = []
    named: dict[Origin, int] = {}
    for lot in sorted(lots, key=lambda lot: (lot.origin.tier, lot.gang)):
        origin, start = lot.origin, named.get(lot.origin, 0)
        named[origin] = start + lot.count
        pieces = list(lot.loads())[::-1]
        batches.append(Batch(origin.tier, origin.pool, origin.names[start : start + lot.count], pieces, lot.gang))
    return batches
