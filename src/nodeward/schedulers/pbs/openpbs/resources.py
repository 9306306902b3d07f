"""OpenPBS's resources: some are used up by jobs, and the others only have to match."""

from collections.abc import Iterable, Iterator, Mapping

from nodeward.core.ports.requests import CPUS, GPUS, MEMORY, Capacity, amounts
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.records import Record, Unreadable

SHARED = "access for other queues"
"""The tag of a node that belongs to no queue."""
_CORE_NAMES = {"ncpus": CPUS, "mem": MEMORY, "ngpus": GPUS}
_NUMERIC = ("long", "float", "size")
_BUILT_IN = {
    "ncpus": {"type": "long", "flag": "hnq"},
    "mem": {"type": "size", "flag": "hnq"},
    "vmem": {"type": "size", "flag": "hnq"},
    "naccelerators": {"type": "long", "flag": "hnq"},
    "accelerator_memory": {"type": "size", "flag": "hnq"},
    "nodect": {"type": "long", "flag": "q"},
    "mpiprocs": {"type": "long", "flag": "hq"},
    "accelerator": {"type": "boolean", "flag": "h"},
    "accelerator_model": {"type": "string", "flag": "h"},
    "arch": {"type": "string", "flag": "h"},
    "aoe": {"type": "string_array", "flag": "h"},
    "eoe": {"type": "string_array", "flag": "h"},
}


def queue_tag(queue: str | None) -> str:
    return f"queue {queue}" if queue else SHARED


class Resources:
    def __init__(self, listed: str) -> None:
        """Read the answer to `list resource`, which has only the site's own resources."""
        own = records.parse(listed, r"Resource (\S+)", "qmgr") if "Resource " in listed else {}
        self._known: dict[str, Record] = {**_BUILT_IN, **own}

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def kind(self, name: str) -> str:
        return self._known.get(name, {}).get("type", "string")

    def flags(self, name: str) -> str:
        return self._known.get(name, {}).get("flag", "")

    def is_numeric(self, name: str) -> bool:
        return self.kind(name) in _NUMERIC

    def used_up(self, name: str) -> bool:
        """Return whether jobs use this resource up on a host."""
        return self.is_numeric(name) and not set(self.flags(name)).isdisjoint("nf")

    def pooled(self, name: str) -> bool:
        """Return whether jobs use this resource up on the server or on a queue."""
        return self.is_numeric(name) and not set(self.flags(name)).isdisjoint("nfq")

    def amount(self, name: str, value: str) -> float | None:
        return records.amount(value, size=self.kind(name) == "size")

    def need(self, name: str, value: str) -> tuple[str, float]:
        if (number := self.amount(name, value)) is None:
            raise Unreadable(f"{name}={value} is not an amount")
        return _CORE_NAMES.get(name, name), number

    def capacity(self, available: Mapping[str, str], assigned: Mapping[str, str], queue: str | None) -> Capacity:
        free = {
            _CORE_NAMES.get(name, name): max(
                0.0, (self.amount(name, value) or 0.0) - (self.amount(name, assigned.get(name, "0")) or 0.0)
            )
            for name, value in available.items()
            if self.used_up(name)
        }
        return Capacity(amounts(free), frozenset([queue_tag(queue), *self._tags(available)]))

    def _tags(self, available: Mapping[str, str]) -> Iterator[str]:
        """Yield a host's tags. Its name is left out, so that alike hosts have equal tags."""
        for name in self._known:
            value = available.get(name)
            if self.kind(name) == "boolean":
                yield f"{name}={records.is_true(value)}"
            elif "h" in self.flags(name) and not self.used_up(name):
                items = (value or "").split(",") if self.kind(name) == "string_array" else [value or ""]
                yield from (f"{name}={item}" for item in items)

    def choices(self, name: str, value: str, offered: Iterable[str]) -> frozenset[str]:
        """Return the tags that would satisfy a resource that is not used up. A number asks for at least that much."""
        if self.kind(name) == "boolean":
            return frozenset([f"{name}={records.is_true(value)}"])
        if not self.is_numeric(name):
            return frozenset([f"{name}={value}"])
        least = self.need(name, value)[1]
        enough = (tag for tag in with_name(name, offered) if (self.amount(name, tag.partition("=")[2]) or 0) >= least)
        return frozenset([f"{name}={value}", *enough])


def with_name(name: str, tags: Iterable[str]) -> list[str]:
    return [tag for tag in tags if tag.startswith(f"{name}=")]
