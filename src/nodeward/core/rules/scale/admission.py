"""Refuses the demands that cannot be launched. A job that can be requeued is released, and any other waits a while."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from nodeward.core.model.events import EventKind
from nodeward.core.model.node import Demand
from nodeward.core.model.reasons import Reason
from nodeward.core.model.spec import Pool
from nodeward.core.queries import budgets, demands, launching
from nodeward.core.queries.headroom import Headroom, already_counted
from nodeward.core.transaction import Transaction


def refuse(tx: Transaction) -> None:
    unserved = demands.unserved(tx)
    if not unserved:
        return
    affordable = demands.within_budget(tx)
    for name, demand in unserved.items():
        if name not in affordable and (spent := budgets.of_account(tx, tx.snapshot.jobs[demand.jobs[0]].account)):
            tx.delays[name] = spent
            _refuse(tx, name, demand, spent)
    blockers = {name: launching.blocker(tx, pool) for name, pool in tx.spec.pools.items()}
    headroom = Headroom(tx)
    for names in demands.gangs(tx, affordable):
        if reason := _admit(tx, unserved, names, blockers) or _take_headroom(tx, names, headroom):
            tx.delays |= dict.fromkeys(names, reason)
            for name in names:
                _refuse(tx, name, unserved[name], reason)


def _admit(
    tx: Transaction, unserved: Mapping[str, Demand], names: list[str], blockers: Mapping[str, Reason | None]
) -> Reason | None:
    """Return what blocks these nodes, if anything does. A job stops carrying a probe that can no longer be made."""
    for name in names:
        pool, demand = tx.spec.pool_of[name], unserved[name]
        if reason := launching.node_blocker(tx, name):
            return reason
        if demand.passes_breaker and launching.probe_possible(tx, pool) and not launching.switched_off(tx, pool):
            continue
        if demand.probe and demand.jobs:
            tx.set_node(name, demand=replace(demand, probe=False, ask_at=None, gang=""))
        if reason := blockers[pool.name]:
            return reason
    return None


def _take_headroom(tx: Transaction, names: list[str], headroom: Headroom) -> Reason | None:
    """Take headroom for all these nodes, or else for none and return the limit that is in the way."""
    needed = Counter(tx.spec.pool_of[name].name for name in names if not already_counted(tx, name))
    taken: list[tuple[Pool, int]] = []
    for pool_name, count in needed.items():
        pool = tx.spec.pools[pool_name]
        if headroom.left(pool) < count:
            reason = headroom.limit(pool)
            for earlier, places in taken:
                headroom.take(earlier, -places)
            return reason
        headroom.take(pool, count)
        taken.append((pool, count))
    return None


def _refuse(tx: Transaction, name: str, demand: Demand, reason: Reason) -> None:
    pool = tx.spec.pool_of[name]
    patient = tx.snapshot.has_fragile_job(name) and not tx.switches(pool.name).forced
    if patient and not tx.due(demand.since + pool.patience):
        tx.refused.add(name)
        return
    tx.set_node(name, demand=None)
    # A heterogeneous job gives back the machines of its other components too.
    shown = filter(None, map(tx.snapshot.jobs.get, demand.jobs))
    for job in [*demand.jobs, *(part.id for one in shown for part in tx.snapshot.parts(one))]:
        if tx.job(job).refused_at != tx.now:
            tx.set_job(job, refused_at=tx.now)
            tx.note(EventKind.JOB_REFUSED, reason, pool=pool.name, job=job)
