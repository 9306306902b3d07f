"""Gives each row of a trace its pool and its share of each node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nodeward.core.model.spec import Pool, Spec
from nodeward.replay.trace import Flaw, Row, Trace


class Need(NamedTuple):
    """So many nodes of one pool, with this much of each."""

    pool: str
    width: int
    cpus: int
    memory_mb: int = 0
    gpus: int = 0


class Arrival(NamedTuple):
    at: int
    runtime: int
    need: Need


@dataclass(frozen=True)
class Cluster:
    spec: Spec
    partitions: Mapping[str, str]
    """By pool. An assumed pool has none."""
    notes: tuple[str, ...]
    """What was assumed about it."""


def arrivals(trace: Trace, cluster: Cluster) -> list[Arrival]:
    """The jobs that no pool can run go into the trace's account."""
    needs: dict[tuple[object, ...], Need | Flaw] = {}
    found, unplaced = [], 0
    for row in trace.rows:
        kind = row.cpus, row.nodes, row.memory_mb, row.gpus, row.partition
        if kind not in needs:
            needs[kind] = _need(row, cluster)
        if isinstance(need := needs[kind], Flaw):
            trace.leave_out(need, row.line)
            unplaced += row.cpus * row.runtime
        else:
            found.append(Arrival(row.submitted, row.runtime, need))
    if not found:
        raise trace.no_jobs("give the pools larger nodes or more of them, or leave out the config")
    if unplaced:
        # A few wide jobs may be most of a site's bill.
        share = unplaced / sum(row.cpus * row.runtime for row in trace.rows)
        trace.notes.append(f"The jobs that no pool can run have {share:.1%} of the CPU time, and are in no figure.")
    return found


def _need(row: Row, cluster: Cluster) -> Need | Flaw:
    spec = cluster.spec
    pools = sorted(
        spec.pools.values(), key=lambda pool: (cluster.partitions.get(pool.name) != row.partition, pool.shape.gpus > 0)
    )
    flaw = Flaw.TOO_LARGE
    for pool in pools:
        if need := _spread(row, pool):
            if need.width <= (pool.max if spec.max is None else min(pool.max, spec.max)):
                return need
            flaw = Flaw.TOO_WIDE
    return flaw


def _spread(row: Row, pool: Pool) -> Need | None:
    """Evenly over the nodes that it had, or else over the fewest that hold it."""
    shape = pool.shape
    amounts = ((row.cpus, shape.cpus), (row.memory_mb, shape.memory_mb), (row.gpus, shape.gpus))
    if row.gpus and not shape.gpus:
        return None
    fewest = max(divided(total, each) for total, each in amounts if total)
    width = row.nodes or fewest
    if not fewest <= width <= row.cpus:
        return None
    return Need(pool.name, width, *(divided(total, width) for total, _ in amounts))


def divided(total: int, parts: int) -> int:
    """Rounded up."""
    return -(-total // parts)
