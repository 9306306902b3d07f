"""What the planner may put jobs on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nodeward.core.ports.requests import Capacity


class Tier(IntEnum):
    """How soon capacity can be used. It is taken in this order."""

    READY = 0
    BOOTING = 1
    NEW = 2


@dataclass(frozen=True, slots=True)
class Place:
    """A host that is up, or a node whose machine is on its way."""

    name: str
    capacity: Capacity
    tier: Tier = Tier.READY
    pool: str | None = None
    """The host's pool, or None for one of the site's own hosts."""


@dataclass(frozen=True, slots=True)
class Source:
    """A pool, as a source of new machines."""

    pool: str
    capacity: Capacity
    price: float
    """The price of one machine. Only how prices compare matters."""
    left: int
    """How many machines the pool may launch."""
    names: Sequence[str]
    """The nodes that are free to be launched, best first."""
    rate: float = 0.0
    """What one machine takes of the supply's `money`."""


@dataclass(frozen=True)
class Supply:
    places: Sequence[Place] = ()
    sources: Sequence[Source] = ()
    left: float = math.inf
    """How many machines may be launched in all."""
    allowances: Mapping[str, float] = field(default_factory=dict)
    money: float = math.inf
    """What all new machines together may cost for an hour."""
