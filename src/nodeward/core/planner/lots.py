"""Machines while jobs are being put on them. Alike ones are one lot with a count, so cost follows variety."""

from collections.abc import Iterator
from dataclasses import dataclass

from nodeward.core.planner.supply import Tier
from nodeward.core.ports.requests import Capacity

Vector = tuple[float, ...]
"""An amount of each resource that any job asks for."""
Load = tuple[int, int, "Load | None"]
"""A kind of job, how much of it each machine of a lot has, and what was there before."""


@dataclass(slots=True, eq=False)
class Origin:
    """Machines that were alike before any job was put on them."""

    tier: Tier
    pool: str | None
    room: Capacity
    names: list[str]
    pinned: bool = False
    """Some job asks for these by name."""
    price: float = 0.0


@dataclass(slots=True, eq=False)
class Lot:
    origin: Origin
    count: int
    free: Vector
    empty: bool
    load: Load | None = None
    holder: int = -1
    """The last copy of a job that was put on it."""
    taken: bool = False
    """That copy has it to itself."""
    gang: int = 0
    """New machines with the same number, other than 0, were opened for one multi-node job."""

    def loads(self) -> Iterator[tuple[int, int]]:
        """Each kind and its pieces, the last to be placed first."""
        load = self.load
        while load:
            yield load[0], load[1]
            load = load[2]


class Shelf:
    """Lots by how much they have free of the first resource, so that the tightest fit is found first."""

    def __init__(self) -> None:
        self._rows: dict[float, list[Lot]] = {}
        self._sizes: list[float] = []

    def put(self, lot: Lot) -> None:
        row = self._rows.get(lot.free[0])
        if row is None:
            row = self._rows[lot.free[0]] = []
            self._sizes = sorted(self._rows)
        row.append(lot)

    def discard(self, lot: Lot) -> None:
        row = self._rows[lot.free[0]]
        if row[-1] is lot:
            row.pop()
        else:
            # Those in use are near the end, where `remove` would look last.
            del row[next(place for place in range(len(row) - 1, -1, -1) if row[place] is lot)]

    def rows(self, least: float = 0.0) -> list[list[Lot]]:
        return [row for size in self._sizes if size >= least and (row := self._rows[size])]
