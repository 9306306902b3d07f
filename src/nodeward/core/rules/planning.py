"""Asks the planner which machines the waiting jobs need, keeps those that are up, and wants the rest."""

import math
from collections import Counter
from collections.abc import Iterator

from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import Want
from nodeward.core.planner.packing import JobShape
from nodeward.core.planner.plan import Plan, job_class, plan
from nodeward.core.planner.supply import Place, Source, Supply, Tier
from nodeward.core.ports.snapshot import DrainedBy, JobView, Snapshot, Stage
from nodeward.core.rules import demand, offerings, stalls, standing, supply, waiting

_BLIP = 60.0
"""How long a silent host's room still counts. Every host is silent for a while after a scheduler's restart."""


def look(draft: Draft, snapshot: Snapshot, *, ignore_switches: bool = False) -> Plan:
    """Changes nothing."""
    if snapshot.hosts is None:
        return Plan()
    deferred = stalls.deferred(draft, snapshot)
    queue = [job for job in snapshot.jobs.values() if job.stage is Stage.WAITING]
    if deferred:
        queue = [job for job in queue if job_class(job) not in deferred]
    return plan(queue, _supply(draft, snapshot, ignore_switches), stalls.choosy(draft, snapshot)) if queue else Plan()


def _supply(draft: Draft, snapshot: Snapshot, ignore_switches: bool) -> Supply:
    promised = [name for name, want in demand.unserved(draft).items() if want.reason.cause is not Cause.JOB]
    room = supply.Room(draft, promised)
    pools = [pool for pool in draft.spec.pools.values() if pool.name in snapshot.fresh]
    prices = _prices(draft, pools)
    sources = []
    for pool in pools:
        blocker = supply.broken(draft, pool) if ignore_switches else supply.blocker(draft, pool)
        left = room.left(pool) if blocker is None and supply.surveyed(draft, pool) else 0
        names = list(standing.free_names(draft, snapshot, pool)) if left else []
        rate = offerings.next_price(draft, pool)
        sources.append(Source(pool.name, snapshot.fresh[pool.name], prices[pool.name], left, names, rate))
    places = list(_places(draft, snapshot, promised))
    return Supply(places, sources, room.left_in_cluster(), snapshot.allowances, room.money_in_cluster())


def _prices(draft: Draft, pools: list[Pool]) -> dict[str, float]:
    """Of the offering that a launch would use. Unless all have one, size stands in for price."""
    prices = {}
    for pool in pools:
        offering = next((o for o in pool.offerings if offerings.available(draft, o)), pool.offerings[0])
        if offering.price is None:
            return {p.name: p.shape.cpus + p.shape.memory_mb / 8192 + 16 * p.shape.gpus for p in pools}
        prices[pool.name] = offering.price
    return prices


def _places(draft: Draft, snapshot: Snapshot, promised: list[str]) -> Iterator[Place]:
    hosts = snapshot.hosts or {}
    coming = [machine.node or "" for machine in demand.on_their_way(draft)]
    for name in [*coming, *promised]:
        pool = draft.spec.pool_of.get(name)
        if pool and pool.name in snapshot.fresh and not draft.node(name).hold:
            yield Place(name, snapshot.fresh[pool.name], Tier.BOOTING, pool.name)
    for name, host in hosts.items():
        machines = draft.machines_on(name)
        if host.room is None or any(machine.phase in COMING for machine in machines):
            continue
        if not machines:
            if host.responding and not host.closed and host.drained_by is DrainedBy.NOBODY:
                yield Place(name, host.room)
        elif len(machines) == 1 and name in draft.spec.pool_of and _serves(draft, snapshot, name, machines[0]):
            yield Place(name, host.room, Tier.READY, machines[0].pool)


def _serves(draft: Draft, snapshot: Snapshot, name: str, machine: Machine) -> bool:
    """One that is draining for idleness would be called back."""
    node, record = snapshot.nodes[name], draft.node(name)
    in_service = machine.phase is Phase.READY or (machine.phase, machine.reason.cause) == (Phase.DRAINING, Cause.IDLE)
    if not in_service or record.drain or record.hold or not (node.open or node.drained_by is DrainedBy.US):
        return False
    silent_since = max(machine.silent_since or draft.now, draft.fleet.watching_since)
    return node.responding or not draft.due(silent_since + _BLIP)


def keep(draft: Draft, snapshot: Snapshot, made: Plan) -> frozenset[str]:
    """Returns the nodes that waiting jobs need, less any that have stood idle for them too long."""
    if snapshot.hosts is None:
        return frozenset()
    needed = {name for batch in made.batches if batch.tier is Tier.READY for name in batch.names}
    for machine in draft.in_phase(Phase.READY, Phase.DRAINING):
        name, pool = machine.node or "", draft.spec.pools.get(machine.pool)
        if name not in snapshot.nodes or pool is None or snapshot.busy(name):
            draft.amend(machine, kept_since=None)
        elif name in needed:
            # A short job may come and go between two readings.
            used = snapshot.nodes[name].last_busy != machine.last_busy
            since = draft.now if used else machine.kept_since or draft.now
            draft.amend(machine, kept_since=since)
            # Time for the canary and then the rest of a wide job to boot, and for a stalled job to be found out.
            if draft.due(since + 2 * pool.boot_timeout + draft.policy.unused_limit * draft.policy.start_limit):
                needed.remove(name)
    return frozenset(needed)


def _seek(draft: Draft, snapshot: Snapshot, made: Plan) -> None:
    """A broken pool is probed for work that it could take, even if another pool takes that work meanwhile."""
    broken = {name for name, pool in draft.spec.pools.items() if supply.broken(draft, pool)}
    unready = {kind for batch in made.batches if batch.tier is not Tier.READY for kind, _ in batch.pieces}
    for number, line in enumerate(made.lines):
        if broken <= draft.sought:
            return
        if number in unready or (line.placed < line.copies and line.spent is None):
            draft.sought.update(pool.name for pool in waiting.pools_for(draft, snapshot, line.kind))


def ask(draft: Draft, snapshot: Snapshot, made: Plan) -> None:
    if not made.lines:
        return
    _seek(draft, snapshot, made)
    gangs: Counter[tuple[int, str]] = Counter()
    for batch, name, work in made.work([Tier.NEW]):
        if work and standing.is_free(draft, snapshot, name):
            job = work[0]
            gang = f"{batch.gang}-{job.id}-{gangs[batch.gang, job.id] // _span(job, batch.pieces[0][1])}"
            gangs[batch.gang, job.id] += 1
            want = Want(Cause.JOB.because(job=job.id), draft.now, (job.id,), gang=gang if batch.gang else "")
            draft.set_node(name, want=want)


def _span(job: JobView, pieces: int) -> int:
    """The machines that go together: all of a job's, but only one task's of an array."""
    return math.ceil(JobShape(job.ways).unit / pieces) if job.count > 1 else 1 << 62


def withdraw(draft: Draft, snapshot: Snapshot) -> None:
    """What could not be launched now is planned afresh by the next pass, for the jobs that then wait."""
    if snapshot.hosts is not None:
        for name, want in demand.unserved(draft).items():
            if want.reason.cause is Cause.JOB:
                draft.set_node(name, want=None)
