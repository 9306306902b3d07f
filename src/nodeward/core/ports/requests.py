"""What a waiting job needs and what a host has, for schedulers that do not ask for nodes by name."""

from collections.abc import Mapping
from dataclasses import dataclass

CPUS = "cpus"
MEMORY = "memory"
"""In megabytes."""
GPUS = "gpus"

Amounts = tuple[tuple[str, float], ...]
"""By resource, sorted. A resource is one of the three above, or any name that the adapter chooses."""


def amounts(given: Mapping[str, float]) -> Amounts:
    return tuple(sorted((name, amount) for name, amount in given.items() if amount))


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a host can still take."""

    free: Amounts
    """It has none of a resource that is left out. Infinity is no limit."""
    tags: frozenset[str] = frozenset()
    """Its queues, host groups, properties and the like, in the adapter's own spelling."""
    empty: bool = True
    """It has no job, so an exclusive one could take it."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """Equal pieces of a job, such as slots or chunks. A piece is never split between hosts."""

    needs: Amounts
    """Of each piece."""
    pieces: int = 1
    tags: frozenset[frozenset[str]] = frozenset()
    """A host must have a tag out of each of these sets."""
    hosts: frozenset[str] | None = None
    """The only hosts that will do, if the job names any."""


@dataclass(frozen=True, slots=True)
class Placement:
    """One way to run a job. It gets all its pieces or none."""

    chunks: tuple[Chunk, ...]
    scatter: bool = False
    """No two pieces may share a host."""
    exclusive: bool = False
    """It shares no host with another job."""
    draws: Amounts = ()
    """What it takes of the reading's allowances: quotas, licences and run limits."""

    @property
    def pieces(self) -> int:
        return sum(chunk.pieces for chunk in self.chunks)
