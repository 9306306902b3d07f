"""The present state of a job, node or pool, in reasons. All of it is read from what the last pass decided."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from nodeward.core.decide import LastPass
from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Phase
from nodeward.core.model.reasons import Cause, Reason, span
from nodeward.core.model.spec import Pool
from nodeward.core.planner.supply import Tier
from nodeward.core.ports.snapshot import DrainedBy, JobView, Stage
from nodeward.core.rules import demand, supply, waiting

_NAMED = 4


def of_job(draft: Draft, last_pass: LastPass, job: JobView) -> Iterator[Reason]:
    if job.stage is Stage.STARTING:
        absent = [name for name in job.nodes if name in draft.spec.pool_of and not last_pass.snapshot.nodes[name].up]
        yield from _awaiting(draft, last_pass, job, absent) if absent else [Cause.STARTING.because(job=job.id)]
    elif not job.pending:
        yield Cause.RUNNING.because(job=job.id, nodes=_listed(job.nodes))
        for name in job.nodes:
            yield from (_about(name, m.reason) for m in draft.machines_on(name) if m.phase is not Phase.READY)
    elif last_pass.snapshot.hosts is not None:
        yield from _planned(draft, last_pass, job)
    elif job.stage is Stage.BLOCKED or draft.job(job.id).deferred_until > draft.now:
        yield _of(job, waiting.unplanned(draft, job).reason)
    else:
        yield from _unplaced(draft, job)


def _of(job: JobView, reason: Reason) -> Reason:
    named = reason.cause is Cause.WASTEFUL_JOB
    return reason if named else Reason(reason.cause, f"job {job.id} waits: {reason.text}")


def _about(subject: str, reason: Reason) -> Reason:
    return Reason(reason.cause, f"{subject}: {reason.text}")


def _planned(draft: Draft, last_pass: LastPass, job: JobView) -> Iterator[Reason]:
    wait = next(wait for wait in waiting.waits(draft, last_pass.snapshot, last_pass.plan) if wait.job.id == job.id)
    absent = list(dict.fromkeys(name for tier in (Tier.BOOTING, Tier.NEW) for name in wait.nodes.get(tier, ())))
    if absent:
        yield from _awaiting(draft, last_pass, job, absent)
    if not absent or wait.placed < job.count:
        yield _of(job, wait.reason)
    if not absent and wait.placed < job.count:
        for name in sorted(wait.pools):
            yield from _troubles(draft, draft.spec.pools[name])


def _awaiting(draft: Draft, last_pass: LastPass, job: JobView, names: Sequence[str]) -> Iterator[Reason]:
    pools = Counter(draft.spec.pool_of[name].name for name in names)
    nodes = " and ".join(f"{count} {pool} node{'s' * (count > 1)}" for pool, count in pools.items())
    yield Cause.AWAITS_NODES.because(job=job.id, nodes=nodes)
    for pool in pools:
        yield from _troubles(draft, draft.spec.pools[pool])
    yield from _coming(draft, names)
    yield from dict.fromkeys(last_pass.delays[name] for name in names if name in last_pass.delays)


def _unplaced(draft: Draft, job: JobView) -> Iterator[Reason]:
    """The scheduler has found no nodes for it, so either they are all in use or we have closed them."""
    yield _of(job, Cause.UNPLACED.because(words=job.reason.text if job.reason else "no reason given"))
    for pool in (pool for name, pool in draft.spec.pools.items() if name in job.pools):
        yield _size(draft, pool)
        yield from _closed(draft, pool)
        yield from _troubles(draft, pool)
        yield from _coming(draft, [m.node or "" for m in demand.on_their_way(draft) if m.pool == pool.name and m.probe])


def of_pool(draft: Draft, last_pass: LastPass, pool: Pool) -> Iterator[Reason]:
    yield _size(draft, pool)
    if holdup := supply.holdup(draft, pool):
        yield holdup
    elif not supply.Room(draft).left(pool):
        yield supply.Room(draft).limit(pool)
    if draft.switches(pool.name).endings_paused:
        yield Cause.ENDINGS_PAUSED.because()
    if draft.pools[pool.name].mass_failure:
        yield Cause.MASS_FAILURE.because(pool=pool.name)
    yield from _troubles(draft, pool)
    yield from _coming(draft, [machine.node or "" for machine in draft.in_phase(*COMING) if machine.pool == pool.name])
    yield from dict.fromkeys(why for name, why in last_pass.delays.items() if draft.spec.pool_of.get(name) is pool)
    yield from (reason for reason in _closed(draft, pool) if not holdup or reason.cause is not holdup.cause)


def of_node(draft: Draft, last_pass: LastPass, name: str) -> Iterator[Reason]:
    record, node, machines = draft.node(name), last_pass.snapshot.nodes.get(name), draft.machines_on(name)
    for machine in machines:
        age = span(max(0.0, draft.now - machine.since))
        yield Reason(machine.reason.cause, f"{name} has been {machine.phase} for {age}: {machine.reason.text}")
    if not machines:
        yield Cause.NO_MACHINE.because(name=name)
    if record.want and name in last_pass.delays:
        yield from (record.want.reason, last_pass.delays[name])
    closed = record.drain.reason if record.drain else record.hold.reason if record.hold else record.closed
    if closed and closed not in [machine.reason for machine in machines]:
        yield Reason(closed.cause, f"it is out of service: {closed.text}")
    elif node and node.drained_by in (DrainedBy.SCHEDULER, DrainedBy.CHECKER) and not machines:
        yield Cause.FAULTY.because(words=node.diagnosed)
    for machine in machines:
        pool = draft.spec.pools.get(machine.pool)
        if machine.silent_since:
            yield Cause.SILENT.because(grace=span(draft.now - machine.silent_since))
        elif pool and machine.phase is Phase.READY and machine.idle_since and not last_pass.snapshot.jobs_on(name):
            yield from _idling(draft, name, pool, machine.idle_since)
    if jobs := last_pass.snapshot.jobs_on(name):
        yield Cause.HAS_JOBS.because(jobs=_listed([job.id for job in jobs]))


def _idling(draft: Draft, name: str, pool: Pool, since: float) -> Iterator[Reason]:
    """A node that a person has taken keeps its machine, however long it is idle."""
    if draft.node(name).drain or draft.node(name).hold:
        return
    if draft.switches(pool.name).endings_paused:
        yield Cause.ENDINGS_PAUSED.because()
    else:
        yield Cause.IDLING.because(so_far=span(max(0.0, draft.now - since)), idle=span(pool.idle))


def _size(draft: Draft, pool: Pool) -> Reason:
    phases = Counter(machine.phase for machine in draft.machines.values() if machine.pool == pool.name)
    counts = ", ".join(f"{phases[phase]} {phase}" for phase in Phase if phases[phase]) or "no machines"
    return Cause.POOL_SIZE.because(pool=pool.name, counts=counts, max=draft.limit(pool))


def _closed(draft: Draft, pool: Pool) -> Iterator[Reason]:
    groups: dict[Reason, list[str]] = {}
    for name, record in draft.nodes.items():
        reason = record.drain.reason if record.drain else record.closed
        if reason and draft.spec.pool_of.get(name) is pool:
            groups.setdefault(reason, []).append(name)
    for reason, names in sorted(groups.items(), key=lambda group: -len(group[1]))[:_NAMED]:
        yield _about(f"{_listed(names)} out of service", reason)


def _troubles(draft: Draft, pool: Pool) -> Iterator[Reason]:
    if supply.switched_off(draft, pool):
        return  # Nothing is tried, so there is no next try to tell of.
    if breaker := draft.pools[pool.name].breaker:
        yield Reason(Cause.PROBE, f"{pool.name} is probed with one machine ({_next_try(draft, breaker.probe_at)})")
    for offering in pool.offerings:
        record = draft.offerings[offering.key]
        until = max(record.rest_until, record.retry_at, record.breaker.probe_at if record.breaker else 0.0)
        if record.error and (record.breaker or until > draft.now):
            yield Reason(record.error.cause, f"{record.error.text} ({_next_try(draft, until)})")


def _next_try(draft: Draft, moment: float) -> str:
    return f"next try in {span(moment - draft.now)}" if moment >= draft.now + 1 else "next try now, if work waits"


def _coming(draft: Draft, names: Iterable[str]) -> Iterator[Reason]:
    machines = [machine for name in names for machine in draft.machines_on(name) if machine.phase in COMING]
    for key in dict.fromkeys(machine.offering for machine in machines):
        alike = [machine for machine in machines if machine.offering == key]
        pool = draft.pools.get(alike[0].pool)
        usual = f", usually {span(pool.boot_time)}" if pool and pool.boot_time else ""
        so_far = span(max(0.0, draft.now - max(machine.requested_at for machine in alike)))
        yield Cause.BOOTING.because(count=len(alike), offering=key.partition(":")[2], so_far=so_far, usual=usual)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")
