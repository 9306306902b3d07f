"""Run limits, and the resources that a server or a queue hands out, as allowances that jobs draw on."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from nodeward.core.ports.requests import Amounts, amounts
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.records import Record

_ALL, _EACH = "PBS_ALL", "PBS_GENERIC"
_ENTRY = re.compile(r"\[\s*([ougp])\s*:\s*\"?([^=\]\"]+?)\"?\s*=\s*([^\]\s]+)\s*\]")
_OLD_STYLE = {
    "max_running": ("o", _ALL),
    "max_user_run": ("u", _EACH),
    "max_group_run": ("g", _EACH),
    "max_user_res": ("u", _EACH),
    "max_group_res": ("g", _EACH),
}
_WHO = {"u": ("euser", "user"), "g": ("egroup", "group"), "p": ("project", "project")}
_SIZES = ("mem", "vmem", "pmem", "pvmem", "file")


@dataclass
class _Limit:
    label: str
    resource: str
    """The resource that is limited. It is empty for a count of jobs."""
    kind: str
    """Whose jobs count together: `o` for everyone's, or a key of `_WHO`."""
    most: dict[str, float] = field(default_factory=dict)


class Limits:
    def __init__(self, server: Record, queues: Mapping[str, Record], pooled: Callable[[str], bool]) -> None:
        """`pooled` says whether the scheduler counts a resource of the server or of a queue down as jobs start."""
        self._server = list(_limits(server, "the server", pooled))
        self._queues = {name: list(_limits(queue, f"queue {name}", pooled)) for name, queue in queues.items()}
        self._most: dict[str, float] = {}
        self._used: Counter[str] = Counter()

    def charge(self, running: Iterable[Record]) -> None:
        for job in running:
            self._used.update(dict(self.draws(job)))

    def draws(self, job: Record) -> Amounts:
        drawn = {}
        for limit in (*self._server, *self._queues.get(job.get("queue", ""), ())):
            key, word = _WHO.get(limit.kind, ("", ""))
            who = job.get(key, "") if key else _ALL
            # A limit that names someone replaces the one for each of the others.
            if (most := limit.most.get(who, limit.most.get(_EACH))) is not None:
                name = f"{limit.label} for {word} {who}" if key else limit.label
                self._most[name] = most
                asked = job.get(f"Resource_List.{limit.resource}")
                drawn[name] = (_amount(limit.resource, asked) or 0.0) if limit.resource else 1.0
        return amounts(drawn)

    @property
    def allowances(self) -> dict[str, float]:
        return {name: max(0.0, most - self._used[name]) for name, most in self._most.items()}


def _limits(record: Record, owner: str, pooled: Callable[[str], bool]) -> Iterator[_Limit]:
    for key, value in record.items():
        attribute, _, resource = key.partition(".")
        if attribute in ("max_run", "max_run_res"):
            entries = _ENTRY.findall(value)
        elif attribute in _OLD_STYLE:
            entries = [(*_OLD_STYLE[attribute], value)]
        elif attribute == "resources_available" and pooled(resource):
            entries = [("o", _ALL, value)]
        else:
            continue
        found: dict[str, _Limit] = {}
        for kind, who, text in entries:
            if (most := _amount(resource, text)) is not None:
                found.setdefault(kind, _Limit(f"{key} of {owner}", resource, kind)).most[who] = most
        yield from found.values()


def _amount(resource: str, value: str | None) -> float | None:
    return records.amount(value, size=resource in _SIZES)
