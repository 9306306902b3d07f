"""What each node is doing, in the page's words, and how many machines the work calls for."""

import math
from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from nodeward.core.cluster import Cluster
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.ports.snapshot import JobView, Snapshot, Stage
from nodeward.core.queries import waiting
from nodeward.core.queries.why import LastPass


class Look(StrEnum):
    """How a node is drawn. Each value is one letter, so that a pool's map is one short string."""

    OFF = "."
    BOOTING = "b"
    IDLE = "i"
    BUSY = "j"
    DRAINING = "d"
    HELD = "h"
    ENDING = "e"
    CLOSED = "x"


_BY_PHASE = {
    **dict.fromkeys(COMING, Look.BOOTING),
    Phase.DRAINING: Look.DRAINING,
    Phase.HELD: Look.HELD,
    Phase.ENDING: Look.ENDING,
}


class Count(NamedTuple):
    demand: int | None
    """None, like `waiting`, while the scheduler cannot be read."""
    waiting: int | None
    busy: int
    idle: int
    booting: int
    other: int


def looks(cluster: Cluster, snapshot: Snapshot | None) -> dict[str, Look]:
    """Return how to draw each node that is not simply off."""
    found = {name: Look.CLOSED for name, record in cluster.nodes.items() if record.out_of_service}
    found |= {name: Look.HELD for name, record in cluster.nodes.items() if record.hold}
    # Oldest first, so that a node shows its new machine and not the one that is still ending.
    for machine in sorted(cluster.machines.values(), key=lambda machine: machine.requested_at):
        if machine.node and not (machine.phase is Phase.READY and cluster.node(machine.node).set_aside):
            found[machine.node] = _look(machine, snapshot)
    return found


def _look(machine: Machine, snapshot: Snapshot | None) -> Look:
    if machine.phase is not Phase.READY:
        return _BY_PHASE[machine.phase]
    name = machine.node or ""
    return Look.BUSY if snapshot and name in snapshot.nodes and snapshot.busy(name) else Look.IDLE


def waiting_jobs(snapshot: Snapshot) -> list[JobView]:
    ours = (job for job in snapshot.jobs.values() if job.pools or job.nodes or not snapshot.traits.asks_for_nodes)
    return [job for job in ours if job.pending or job.stage is Stage.STARTING]


def count(cluster: Cluster, last_pass: LastPass | None) -> Count:
    seen = Counter(_look(machine, last_pass.snapshot if last_pass else None) for machine in cluster.machines.values())
    machines = (seen[Look.BUSY], seen[Look.IDLE], seen[Look.BOOTING])
    other = seen.total() - sum(machines)
    if last_pass is None or cluster.fleet.blind:
        return Count(None, None, *machines, other)
    return Count(_demand(cluster, last_pass), len(waiting_jobs(last_pass.snapshot)), *machines, other)


def _demand(cluster: Cluster, last_pass: LastPass) -> int:
    """Count the nodes that jobs have or are to get, and the fewest that would hold the jobs that have no room."""
    snapshot, plan = last_pass.snapshot, last_pass.plan
    given = {name for job in snapshot.jobs.values() if not job.pending for name in job.nodes}
    given.update(name for batch in plan.batches for name in batch.names)
    largest = max((pool.shape.cpus for pool in cluster.spec.pools.values()), default=1)

    def nodes(job: JobView) -> float:
        return max(job.cpus / largest, job.width if job.width > 1 else 0)

    if snapshot.traits.asks_for_nodes:
        rest = sum(nodes(job) for job in snapshot.jobs.values() if job.stage is Stage.WAITING and job.pools)
    else:
        short = (group for group in plan.groups if group.placed < group.copies)
        possible = (group for group in short if waiting.pools_for(cluster, group.shape))
        rest = sum((group.copies - group.placed) * nodes(group.jobs[0]) for group in possible)
    return len(given & cluster.spec.pool_of.keys()) + math.ceil(rest)
