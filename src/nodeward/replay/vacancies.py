"""Which nodes have room, kept in the order in which jobs take them."""

from bisect import bisect_left, insort
from dataclasses import dataclass

from nodeward.core.model.spec import Pool
from nodeward.core.ports.snapshot import Power
from nodeward.replay.workload import Need
from nodeward.sim.nodes import Node

_RANKS = {Power.UP: 0, Power.STARTING: 1, Power.ASKED: 1, Power.OFF: 2}


@dataclass
class CountedNode(Node):
    """The amounts are what is left."""

    pool: str = ""
    place: int = 0
    cpus_left: int = 0
    memory_left: int = 0
    gpus_left: int = 0
    listed_as: int | None = None
    running: int = 0
    running_since: float = 0.0

    def give(self, need: Need, times: int) -> None:
        self.cpus_left -= times * need.cpus
        self.memory_left -= times * need.memory_mb
        self.gpus_left -= times * need.gpus


class Vacancies:
    """Of one pool: nodes that are up, then those that are starting, then those that are off; each in name order."""

    def __init__(self, pool: Pool) -> None:
        shape = pool.shape
        left = (shape.cpus, shape.memory_mb, shape.gpus)
        self.nodes = [CountedNode(name, shape.cpus, pool=pool.name, place=n) for n, name in enumerate(pool.nodes)]
        self._keys: list[int] = []
        for node in self.nodes:
            node.cpus_left, node.memory_left, node.gpus_left = left
            self.review(node)

    def review(self, node: CountedNode) -> None:
        rank = _RANKS.get(node.power) if node.cpus_left and node.open else None
        key = None if rank is None else rank * len(self.nodes) + node.place
        if key != node.listed_as:
            if node.listed_as is not None:
                del self._keys[bisect_left(self._keys, node.listed_as)]
            if key is not None:
                insort(self._keys, key)
            node.listed_as = key

    def find(self, need: Need) -> list[CountedNode]:
        """All that the job needs, or none."""
        _, width, cpus, memory, gpus = need
        found, size = [], len(self.nodes)
        for key in self._keys if width <= len(self._keys) else ():
            node = self.nodes[key % size]
            if node.cpus_left >= cpus and node.memory_left >= memory and node.gpus_left >= gpus:
                found.append(node)
                if len(found) == width:
                    return found
        return []
