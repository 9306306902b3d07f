"""Everything that was read, boiled down to a size that does not depend on the length of the logs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, IntEnum, auto

from nodeward.doctor import limits
from nodeward.doctor.conf import Conf
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

NOBODY = ""
"""Stands for the node where the evidence names none."""
HOST = "@"
"""Leads a host name or an address, which may yet turn out to be a node's."""
_WORDINGS_KEPT = 6


class Sure(IntEnum):
    LOW = 0
    MEDIUM = 1
    HIGH = 2


class Variant(Enum):
    """A form of a cause that calls for advice of its own."""

    SLURM_KEY = auto()
    """The key is that of auth/slurm, and not munge's."""
    SENDER_BEHIND = auto()
    SENDER_AHEAD = auto()
    MUNGE_BUSY = auto()
    OF_A_PLUGIN = auto()
    OF_SAVED_STATE = auto()
    HOST_IS_NO_NODE = auto()
    NO_AUTODETECT = auto()
    TYPE_UNDECLARED = auto()
    """GresTypes lacks a resource that a node line has."""
    FILE_CHANGED = auto()
    """slurm.conf on disk is not what slurmctld runs with."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """One wording of one cause, however often it was repeated. The line and the figures are the last one's."""

    cause: str
    wording: str
    line: str
    sure: Sure = Sure.HIGH
    figures: tuple[int, ...] = ()
    detail: str = ""
    count: int = 1
    place: int = 0
    """Grows with every line read."""
    first: datetime | None = None
    last: datetime | None = None
    logged: bool = False
    """It is from a log, and so may be history."""
    closed: bool = False
    """It shows that the node was taken out of service."""
    variant: Variant | None = None


@dataclass(frozen=True, slots=True)
class Shown:
    """A node as sinfo or scontrol showed it."""

    flags: frozenset[str]
    """Empty where the listing had no state."""
    reason: str = ""
    since: datetime | None = None
    started: datetime | None = None
    """When its slurmd started."""

    @property
    def closed(self) -> bool:
        return bool(self.flags & {"DOWN", "DRAIN", "FAIL", "INVALID_REG"} if self.flags else self.reason)

    @property
    def off(self) -> bool:
        return bool(self.flags & {"POWERED_DOWN", "POWERING_DOWN", "FUTURE"})


@dataclass
class Evidence:
    sightings: dict[str, dict[str, tuple[Sighting, ...]]] = field(default_factory=dict)
    """By cause, then by node."""
    shown: dict[str, Shown] = field(default_factory=dict)
    theirs: set[str] = field(default_factory=set)
    """Nodes that a person or another program took out of service. No fix resumes them."""
    addresses: dict[str, str] = field(default_factory=dict)
    controllers: set[str] = field(default_factory=set)
    conf: Conf = field(default_factory=Conf)
    hardware: dict[str, ConfLine] = field(default_factory=dict)
    """What `slurmd -C` printed, by host."""
    version: tuple[int, ...] = ()
    needs_restart: bool = False
    """slurm.conf has nodes that the running slurmctld lacks, and is so old that a reconfigure would stop it."""
    notes: list[str] = field(default_factory=list)
    place: int = 0
    _kept: int = 0

    def see(self, sighting: Sighting, nodes: Iterable[str] = ()) -> None:
        by_node = self.sightings.setdefault(sighting.cause, {})
        for node in tuple(nodes) or (NOBODY,):
            known = by_node.get(node, ())
            same = next((old for old in known if old.wording == sighting.wording), None)
            if same:
                by_node[node] = tuple(_merged(old, sighting) if old is same else old for old in known)
            elif self._kept >= limits.SIGHTINGS and len(by_node) >= limits.ALWAYS_KEPT:
                self.note(limits.LEFT_OUT)
                return
            elif len(known) < _WORDINGS_KEPT:
                by_node[node] = (*known, sighting)
                self._kept += 1
            else:
                weakest = min(known, key=lambda old: (old.sure, old.place))
                by_node[node] = tuple(sighting if old is weakest else old for old in known)

    def of(self, cause: str, node: str = NOBODY) -> tuple[Sighting, ...]:
        return self.sightings.get(cause, {}).get(node, ())

    def note(self, words: str) -> None:
        if words not in self.notes:
            self.notes.append(words)

    def next_place(self) -> int:
        self.place += 1
        return self.place

    def knows(self, node: str) -> bool:
        """Slurm's own listing or config has it, and not just a line in a log."""
        return node in self.shown or node in self.conf.nodes


def is_after(one: Sighting, other: Sighting) -> bool:
    """By the clock where it tells, because rotated logs may be given in any order."""
    first, second = one.last, other.last
    if first and second and first != second and (first.year == NO_YEAR) == (second.year == NO_YEAR):
        return first > second
    return one.place > other.place


def _merged(one: Sighting, other: Sighting) -> Sighting:
    earlier, later = (other, one) if is_after(one, other) else (one, other)
    return replace(later, count=one.count + other.count, first=earlier.first or later.first)


_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", re.ASCII)
_SYSLOG = re.compile(rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d):(\d\d):(\d\d)(?: (\d{{4}})\b)?", re.ASCII)
NO_YEAR = 2000
"""For syslog's stamps. It is a leap year, so every date fits."""


def moment(text: str) -> datetime | None:
    """The first time in the text, as written. Slurm's stamps are local and name no zone."""
    try:
        if iso := _ISO.search(text):
            return datetime.fromisoformat(iso[0])
        if stamp := _SYSLOG.search(text):
            day, hour, minute, second = map(int, stamp.group(2, 3, 4, 5))
            return datetime(int(stamp[6] or NO_YEAR), _MONTHS.index(stamp[1]) + 1, day, hour, minute, second)
    except ValueError:
        pass
    return None


def quoted(line: str) -> str:
    line = line.strip()
    return line if len(line) <= limits.QUOTED else line[: limits.QUOTED - 3] + "..."
