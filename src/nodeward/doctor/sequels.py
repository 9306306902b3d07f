"""Finds the line that gives the cause of a line such as "slurmd initialization failed".

A failed start logs its cause first, and then a line from each function that gives up. The last line says the least.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodeward.doctor.evidence import NO_YEAR, Observation, Variant
from nodeward.doctor.messages import UNKNOWN_ERROR

_STOPPED = "daemon-stopped"
_NEIGHBOURS = 40
"""Different messages on each side of a line that are looked at."""
_LINES = 40
"""Lines between a cause and its last consequence, which leaves room for debug lines."""
_SECONDS = 120
"""systemd gives a start 90 seconds."""
_BURST_LINES = 8
_BURST_SECONDS = 5
_HELPERS = ("", "systemd", "munged", "munge", "slurm", "slurmstepd", "srun")
"""The programs whose lines may belong to the failure of any other."""


class _Line(NamedTuple):
    node: str
    seen: Observation


def moves(cases: Mapping[str, Mapping[str, list[Observation]]]) -> list[tuple[str, Observation, str]]:
    """Return each observation that belongs under another cause, with its node and that cause."""
    if _STOPPED not in cases and not any(line.seen.explained_by for line in _lines(cases)):
        return []
    lines = sorted((line for line in _lines(cases) if line.seen.logged), key=lambda line: line.seen.place)
    places = [line.seen.place for line in lines]
    under: dict[tuple[str, int], tuple[Observation, str]] = {}
    # The daemons' own lines come first, so that systemd's can follow them to their cause.
    for line in sorted(lines, key=lambda line: line.seen.variant is Variant.OF_SYSTEMD):
        if not line.seen.explained_by and line.seen.cause != _STOPPED:
            continue
        at = bisect_left(places, line.seen.place)
        near = [other for other in lines[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS] if _together(line, other)]
        standing = [other.seen for other in near if (other.node, id(other.seen)) not in under]
        cause = _cause_of(line.seen, standing)
        if cause:
            under[line.node, id(line.seen)] = line.seen, cause.cause
        if line.seen.cause == _STOPPED:
            for other in near:
                if other.seen.cause == UNKNOWN_ERROR and _leads_to(other.seen, line.seen, cause):
                    under.setdefault((other.node, id(other.seen)), (other.seen, (cause or line.seen).cause))
    return [(node, seen, cause) for (node, _), (seen, cause) in under.items()]


def _lines(cases: Mapping[str, Mapping[str, list[Observation]]]) -> Iterator[_Line]:
    return (_Line(node, seen) for by_node in cases.values() for node, group in by_node.items() for seen in group)


def _together(one: _Line, other: _Line) -> bool:
    """Return whether nothing shows the lines to be from different hosts, programs or starts."""
    programs = {one.seen.program, other.seen.program}.difference(_HELPERS)
    hosts = {line.node for line in (one, other) if line.node and line.seen.variant is not Variant.DEFINED_TWICE}
    return len(programs) < 2 and len(hosts) < 2 and _seconds_between(one.seen, other.seen) <= _SECONDS


def _cause_of(sequel: Observation, near: list[Observation]) -> Observation | None:
    causes = [seen for seen in near if seen.cause in sequel.explained_by and seen.cause != sequel.cause]
    causes = [seen for seen in causes if seen.variant is not Variant.TOLERATED]
    if sequel.variant is Variant.BEFORE_ITS_CAUSE:
        causes = [seen for seen in causes if 0 < seen.place - sequel.place <= _LINES]
    elif sequel.variant is not Variant.OF_SYSTEMD:
        causes = [seen for seen in causes if 0 < sequel.place - seen.place <= _LINES]
    return min(causes, key=lambda seen: abs(sequel.place - seen.place), default=None)


def _leads_to(error: Observation, end: Observation, cause: Observation | None) -> bool:
    """Return whether an error with no rule is part of the failed start that `end` reports."""
    if cause and error.place < cause.place:
        return False
    if end.variant is Variant.OF_SYSTEMD and not cause:
        return abs(end.place - error.place) <= _BURST_LINES * 2
    return 0 < end.place - error.place <= _BURST_LINES and _seconds_between(error, end) <= _BURST_SECONDS


def _seconds_between(one: Observation, other: Observation) -> float:
    """Return the time between two lines, or 0 if either has none."""
    first, second = one.last, other.last
    if not first or not second:
        return 0
    if NO_YEAR in (first.year, second.year):
        first, second = first.replace(year=NO_YEAR), second.replace(year=NO_YEAR)
    return abs((first - second).total_seconds())
