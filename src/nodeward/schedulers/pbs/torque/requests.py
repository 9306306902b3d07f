"""What a Torque job asks for, as the scheduler that places it will read that."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.ports.requests import CPUS, GPUS, MEMORY, Chunk, Placement, amounts
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.records import Record, Unreadable
from nodeward.schedulers.pbs.torque.nodes import tag

_ASKED = tuple(f"Resource_List.{name}" for name in ("nodes", "procs", "ncpus", "mem", "pmem", "feature", "gres"))
_KEYS = (*_ASKED, "node_exclusive", "request_version", "queue")
_GPU_MODES = ("exclusive_thread", "exclusive_process", "exclusive", "default", "shared", "reseterr")


@dataclass
class _Group:
    """One term of `nodes=`."""

    count: int = 1
    cpus: int = 1
    gpus: int = 0
    mics: int = 0
    properties: list[str] = field(default_factory=list)
    host: str | None = None


@dataclass(frozen=True)
class TorqueRequests:
    literal: bool
    """Maui and Moab do what a request says. pbs_sched goes by `nodes=` alone."""
    hosts: Collection[str]
    name_of: Callable[[str], str]
    queues: Mapping[str, Record]

    def key(self, job: Record) -> tuple[str | None, ...]:
        return tuple(map(job.get, _KEYS))

    def placements(self, job: Record) -> tuple[Placement, ...] | Reason:
        asked = records.under(job, "Resource_List")
        if job.get("request_version") == "2":
            raise Unreadable("requests made with -L are not understood")
        if "procs" in asked and not self.literal:
            return Cause.IMPOSSIBLE.because(
                message="pbs_sched never starts a job that asks for procs; use nodes=N:ppn=M"
            )
        spec, *suffixes = asked.get("nodes", "").split("#")
        groups = self._groups(spec)
        scatter = len(groups) > 1 or any(group.count > 1 for group in groups)
        common = [word for word in suffixes if word not in ("excl", "shared")]
        per_cpu = 0.0
        if self.literal:
            groups, scatter = _with_processors(groups, asked), scatter and "procs" not in asked
            common += self._required(job, asked)
            per_cpu = memory_per_cpu(job, sum(group.count * group.cpus for group in groups))
        chunks = tuple(_chunk(group, common, per_cpu) for group in groups or [_Group()])
        return (Placement(chunks, scatter, exclusive=records.is_true(job.get("node_exclusive"))),)

    def _groups(self, spec: str) -> list[_Group]:
        groups: list[_Group] = []
        for group in map(self._group, spec.split("+") if spec else ()):
            # Terms go to different hosts, unless they name the same one.
            if same := next((other for other in groups if group.host and other.host == group.host), None):
                same.cpus, same.gpus, same.mics = same.cpus + group.cpus, same.gpus + group.gpus, same.mics + group.mics
                same.properties += group.properties
            else:
                groups.append(group)
        return groups

    def _group(self, term: str) -> _Group:
        group, words = _Group(), term.split(":")
        if words[0].isdecimal():
            group.count = _count(words.pop(0))
        for word in words:
            key, given, value = word.partition("=")
            if given and key in ("ppn", "gpus", "mics"):
                setattr(group, "cpus" if key == "ppn" else key, _count(value, least=int(key == "ppn")))
            elif given or not word:
                raise Unreadable(f"nodes={term} is not understood")
            elif self.name_of(word) in self.hosts:
                group.host = self.name_of(word)
            elif not (word in _GPU_MODES and "gpus=" in term):
                group.properties.append(word)
        return group

    def _required(self, job: Record, asked: Record) -> list[str]:
        """Return the properties that the job needs. Maui and Moab bind a queue to nodes by its `neednodes`."""
        bound = self.queues.get(job.get("queue", ""), {}).get("resources_default.neednodes", "")
        return [
            word for word in re.split(r"[:,]", f"{asked.get('feature', '')}:{bound}") if word and not word.isdigit()
        ]


def memory_per_cpu(job: Record, cpus: int) -> float:
    whole, each = (records.megabytes(job.get(f"Resource_List.{name}", "0")) for name in ("mem", "pmem"))
    return max(whole / max(1, cpus), each)


def _with_processors(groups: list[_Group], asked: Record) -> list[_Group]:
    if "procs" in asked:
        groups = [*groups, _Group(count=_count(asked["procs"]))]
    groups = groups or [_Group(cpus=_count(asked.get("ncpus", "1")))]
    if gpus := re.search(r"\bgpus[:=](\d+)", asked.get("gres", "")):
        for group in groups:
            group.gpus = group.gpus or _count(gpus[1], least=0)
    return groups


def _chunk(group: _Group, common: list[str], per_cpu: float) -> Chunk:
    needs = amounts({CPUS: group.cpus, GPUS: group.gpus, "mics": group.mics, MEMORY: per_cpu * group.cpus})
    # Only Maui's and Moab's `feature` can hold a bar, which offers a choice.
    tags = frozenset(frozenset(map(tag, word.split("|"))) for word in (*group.properties, *common))
    return Chunk(needs, group.count, tags, frozenset([group.host]) if group.host else None)


def _count(text: str, least: int = 1) -> int:
    number = records.whole(text)
    if number is None or number < least:
        raise Unreadable(f"{text} is not a count")
    return number
