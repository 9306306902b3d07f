"""What each node is doing, in the page's words, and how many machines the work calls for."""

import math
from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from nodeward.core.decide import LastPass
from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.ports.snapshot import JobView, Snapshot, Stage
from nodeward.core.rules import waiting


class Look(StrEnum):
    """One letter each, so that a pool's map is one short string."""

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


def looks(draft: Draft, snapshot: Snapshot | None) -> dict[str, Look]:
    """Of the nodes that are not simply off."""
    found = {name: Look.CLOSED for name, record in draft.nodes.items() if record.closed or record.drain}
    found |= {name: Look.HELD for name, record in draft.nodes.items() if record.hold}
    # Oldest first, so that a node shows its new machine and not the one that is still ending.
    for machine in sorted(draft.machines.values(), key=lambda machine: machine.requested_at):
        if machine.node and not (machine.phase is Phase.READY and _aside(draft, machine)):
            found[machine.node] = _look(machine, snapshot)
    return found


def _aside(draft: Draft, machine: Machine) -> bool:
    record = draft.node(machine.node or "")
    return bool(record.drain or record.hold)


def _look(machine: Machine, snapshot: Snapshot | None) -> Look:
    if machine.phase is not Phase.READY:
        return _BY_PHASE[machine.phase]
    name = machine.node or ""
    return Look.BUSY if snapshot and name in snapshot.nodes and snapshot.busy(name) else Look.IDLE


def waiting_jobs(snapshot: Snapshot) -> list[JobView]:
    return [job for job in snapshot.jobs.values() if job.pending or job.stage is Stage.STARTING]


def count(draft: Draft, last_pass: LastPass | None) -> Count:
    seen = Counter(_look(machine, last_pass.snapshot if last_pass else None) for machine in draft.machines.values())
    machines = (seen[Look.BUSY], seen[Look.IDLE], seen[Look.BOOTING])
    other = seen.total() - sum(machines)
    if last_pass is None or draft.fleet.blind:
        return Count(None, None, *machines, other)
    return Count(_demand(draft, last_pass), len(waiting_jobs(last_pass.snapshot)), *machines, other)


def _demand(draft: Draft, last_pass: LastPass) -> int:
    """Nodes that jobs have or are to get, and the fewest that would hold the jobs that have no room."""
    snapshot, plan = last_pass.snapshot, last_pass.plan
    given = {name for job in snapshot.jobs.values() if not job.pending for name in job.nodes}
    given.update(name for batch in plan.batches for name in batch.names)
    largest = max((pool.shape.cpus for pool in draft.spec.pools.values()), default=1)

    def nodes(job: JobView) -> float:
        return max(job.cpus / largest, job.width if job.width > 1 else 0)

    if snapshot.hosts is None:
        rest = sum(nodes(job) for job in snapshot.jobs.values() if job.stage is Stage.WAITING and job.pools)
    else:
        short = (line for line in plan.lines if line.placed < line.copies)
        possible = (line for line in short if waiting.pools_for(draft, snapshot, line.kind))
        rest = sum((line.copies - line.placed) * nodes(line.jobs[0]) for line in possible)
    return len(given & draft.spec.pool_of.keys()) + math.ceil(rest)
