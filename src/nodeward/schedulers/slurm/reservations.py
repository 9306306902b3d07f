"""Reads `scontrol -o show reservations`."""

import math
import re

from nodeward.core.ports.snapshot import Reservation
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.jobs import expand

_KEY = "ReservationName="
# A name may hold anything, so it runs up to the last place where the fields could begin.
_RECORD = re.compile(r"(.*)\bStartTime=(\d+) EndTime=(\S+) Duration=\S+ Nodes=(\S*) NodeCnt=.*? Flags=(\S*)")


def parse(text: str) -> tuple[tuple[Reservation, ...], list[str]]:
    """Returns the reservations, and a sentence for each one that cannot be read."""
    if not text or text.startswith("No reservations in the system"):
        return (), []
    records = f"\n{text}".split(f"\n{_KEY}")[1:]
    if not (text.startswith(_KEY) and text.endswith("\n") and " Flags=" in records[-1]):
        raise SchedulerError(f"scontrol's list of reservations is cut short or unreadable: {text[:80]!r}")
    found, set_aside = [], []
    for record in records:
        line = " ".join(record.split())
        try:
            found.append(_reservation(line))
        except ValueError:
            name = line.partition(" StartTime=")[0]
            set_aside.append(f"scontrol's record of reservation {name[:80]!r} cannot be read, so it gets no machines")
    return tuple(found), set_aside


def _reservation(line: str) -> Reservation:
    found = _RECORD.match(line)
    if found is None:
        raise ValueError(line)
    name, start, end, nodes, flags = found.groups()
    return Reservation(
        name=name.rstrip(),
        nodes=frozenset() if nodes in ("", "(null)") else frozenset(expand(nodes)),
        start=float(start),
        end=float(end) if end.isdigit() else math.inf,
        maintenance="MAINT" in flags.split(","),
    )
