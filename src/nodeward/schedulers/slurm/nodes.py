"""Reads `scontrol -o show nodes`, the only listing that is both cheap and the same on every version."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from nodeward.core.ports.snapshot import RESTING, DrainedBy, NodeView, Power, ReasonTag, SchedulerFault, Service
from nodeward.schedulers.notes import mark_of
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.reasons import classify

_FIRST_KEY = "NodeName="
_BETWEEN = f"\n{_FIRST_KEY}"
_AT_REST = frozenset({"IDLE", "CLOUD", "POWERED_DOWN", "NOT_RESPONDING", "PLANNED", "RESERVED", "MAINTENANCE"})
_WITH_JOBS = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})
_BY_REQUEST = frozenset({"POWER_DOWN", "REBOOT_REQUESTED", "REBOOT_ISSUED"})
"""A person's request that can drain a node without giving it a reason."""
_END = r"(?= (?:Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCertTokenSet|Topology|Parameters)=|\s*$)"
_STAMP = r"\[([^\[\]]*@(?:\d+|\d{4}-\d\d-\d\dT[\d:]+))\]"
# The stamp follows the reason's first line. Each further line comes after it, behind eight spaces.
_STAMPED = re.compile(rf" Reason=(.*?) {_STAMP}(?: {{8}}(.*?){_END}|(?=\s|$))", re.DOTALL)
_UNSTAMPED = re.compile(rf" Reason=(.*?){_END}", re.DOTALL)
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")
_LABEL = " MCS_label="
UNREADABLE = NodeView(
    Power.UP,
    Service.DRAINED,
    DrainedBy.PERSON,
    reason="its record in Slurm cannot be read",
    drain_flag=True,
    busy=True,
    responding=True,
)
"""Stands in for a record that cannot be read. Every rule leaves a busy node that a person has drained alone."""


@dataclass(frozen=True)
class NodeList:
    nodes: dict[str, NodeView]
    partitions: dict[str, str]
    """Each node's, as printed."""
    unheard: set[str]
    """At rest, with the NOT_RESPONDING flag that `resume` leaves behind."""
    set_aside: dict[str, str]
    """Why each node that is shown as UNREADABLE is so."""


class NodeParser:
    """Remembers the reasons that open nodes carry.

    Slurm 23.11 to 25.11 keeps a reason after `resume`. When it later drains the node it leaves that reason
    as it is, and when it sets the node down it appends its own. Such a leftover must not pass for a
    person's drain, or for ours.
    """

    def __init__(self, checkers: tuple[str, ...] = ()) -> None:
        self.checkers = checkers
        self._leftovers: dict[str, tuple[str, str]] = {}

    def forget(self, name: str) -> None:
        self._leftovers.pop(name, None)

    def parse(self, text: str, wanted: Callable[[str], bool], labels: Mapping[str, Collection[str]]) -> NodeList:
        """`labels` has the MCS labels of each node's jobs, which are users' text in the middle of its record."""
        if not text.endswith("\n") or not text.startswith((_FIRST_KEY, "No nodes in the system")):
            raise SchedulerError(f"scontrol's list of nodes is cut short or unreadable: {text[:80]!r}")
        found = NodeList({}, {}, set(), {})
        for record in _records(text, labels):
            name = record[: record.find(" ")]
            if not wanted(name):
                continue
            flags = _flags(_field(record, " State="))
            if name in found.nodes or not flags:
                flaw = f"lists {name} twice (a comment may imitate it)" if flags else f"shows no state for {name}"
                found.set_aside[name] = f"scontrol {flaw}, so that node is left alone"
                found.nodes[name] = UNREADABLE
                found.unheard.discard(name)
                continue
            found.nodes[name] = node = self._node(name, record, flags)
            if node is RESTING and "NOT_RESPONDING" in flags:
                found.unheard.add(name)
            found.partitions[name] = _field(record, " Partitions=")
        return found

    def _node(self, name: str, record: str, flags: frozenset[str]) -> NodeView:
        if "POWERED_DOWN" in flags and flags <= _AT_REST:
            return RESTING
        service = _service(flags)
        drained_by, fault, words = self._closure(name, record, flags, service)
        last_busy, address = _field(record, " LastBusyTime="), _field(record, " NodeAddr=")
        power = _power(flags)
        allocated = _field(record, " CPUAlloc=") if power in (Power.ASKED, Power.STARTING) else ""
        return NodeView(
            power=power,
            service=service,
            drained_by=drained_by,
            fault=SchedulerFault.MISMATCH if "INVALID_REG" in flags and drained_by is not DrainedBy.PERSON else fault,
            reason=words,
            mark=mark_of(_reason(record)[0]) if drained_by is DrainedBy.US else ReasonTag.OURS,
            drain_flag="DRAIN" in flags,
            busy=not flags.isdisjoint(_WITH_JOBS),
            responding=flags.isdisjoint(("NOT_RESPONDING", "UNKNOWN", "POWERED_DOWN", "POWERING_UP")),
            rebooting=not flags.isdisjoint(("REBOOT_REQUESTED", "REBOOT_ISSUED")),
            address=None if address == name else address or None,
            last_busy=float(last_busy) if last_busy.isdigit() else None,
            allocated=int(allocated) if allocated.isdigit() else 0,
        )

    def _closure(
        self, name: str, record: str, flags: frozenset[str], service: Service
    ) -> tuple[DrainedBy, SchedulerFault | None, str]:
        reason = _reason(record)
        if service is Service.OPEN:
            if reason[0]:
                self._leftovers[name] = reason
            return DrainedBy.NOBODY, None, ""
        if name in self._leftovers and (slurms := _behind_leftover(self._leftovers[name], reason, flags)):
            return DrainedBy.SCHEDULER, *slurms
        self.forget(name)
        drained_by, fault, words = classify(reason[0], down="DOWN" in flags, checkers=self.checkers)
        if "INVALID_REG" in flags and drained_by is DrainedBy.NOBODY:
            return DrainedBy.SCHEDULER, SchedulerFault.MISMATCH, "invalid registration"
        return drained_by, fault, words


def _records(text: str, labels: Mapping[str, Collection[str]]) -> Iterator[str]:
    """A comment may hold line breaks, so records are split at their first key and not at each line.

    One at a time: `split` would copy tens of megabytes, and keep every other thread waiting meanwhile.
    """
    start = 0 if text.startswith(_FIRST_KEY) else len(text)
    while start < len(text):
        start += len(_FIRST_KEY)
        head = ""
        if labels and (own := labels.get(text[start : text.find(" ", start)])):
            head, start = _past_label(text, start, own)
        end = text.find(_BETWEEN, start)
        end = len(text) if end < 0 else end
        yield head + text[start:end]
        start = end + 1


def _past_label(text: str, start: int, labels: Collection[str]) -> tuple[str, int]:
    """Returns a record up to its MCS label, and the place where it goes on after that."""
    key = text.find(_LABEL, start, text.find("\n", start))
    value = key + len(_LABEL)
    shown = [label for label in labels if key >= 0 and text.startswith(f"{label} ", value)]
    return (text[start:key], value + max(map(len, shown))) if shown else ("", start)


def _behind_leftover(
    old: tuple[str, str], new: tuple[str, str], flags: frozenset[str]
) -> tuple[SchedulerFault, str] | None:
    """The fault and its words, if it was Slurm that closed the node. A person's reason gets a new stamp."""
    only_down = "DOWN" in flags and "DRAIN" not in flags
    if new == old:
        if only_down:
            return SchedulerFault.SILENT if "NOT_RESPONDING" in flags else SchedulerFault.OTHER, "set down by Slurm"
        return (
            (SchedulerFault.OTHER, "drained by Slurm") if "DRAIN" in flags and flags.isdisjoint(_BY_REQUEST) else None
        )
    if only_down and " : " in new[0] and f"{new[0]} : ".startswith(f"{old[0]} : "):
        drained_by, fault, words = classify(new[0].rpartition(" : ")[2], down=True)
        if drained_by is DrainedBy.SCHEDULER and fault:
            return fault, words
    return None


def _field(record: str, key: str) -> str:
    """The first match is the real one: free text that could imitate it comes last."""
    start = record.find(key)
    if start < 0:
        return ""
    start += len(key)
    end = record.find(" ", start)
    return record[start:end] if end >= 0 else record[start:].rstrip()


def _reason(record: str) -> tuple[str, str]:
    """The words, and who set them when."""
    start = _FREE_TEXT.search(record)
    if start is None or start[0] != " Reason=":
        return "", ""
    if stamped := _STAMPED.match(record, start.start()):
        return " ".join(f"{stamped[1]} {stamped[3] or ''}".split()), stamped[2]
    plain = _UNSTAMPED.match(record, start.start())
    return (" ".join(plain[1].split()) if plain else ""), ""


@lru_cache(maxsize=512)
def _flags(state: str) -> frozenset[str]:
    return frozenset(state.split("+")) - {""}


def _service(flags: frozenset[str]) -> Service:
    if "DOWN" in flags:
        return Service.DOWN
    return Service.OPEN if flags.isdisjoint(("DRAIN", "FAIL", "FUTURE")) else Service.DRAINED


def _power(flags: frozenset[str]) -> Power:
    if "POWERING_DOWN" in flags:
        return Power.STOPPING
    if "POWERED_DOWN" in flags:
        return Power.OFF if flags.isdisjoint(("POWER_UP", "POWERING_UP", "ALLOCATED", "MIXED")) else Power.ASKED
    if "POWERING_UP" in flags:
        return Power.STARTING
    return Power.LEAVING if "POWER_DOWN" in flags else Power.UP
