"""Carries out `nodeward test`: one machine with no job behind it, kept until the test is over and no longer."""

from dataclasses import replace

from nodeward.core.cluster import Cluster
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import SERVING, DrainKind, Machine, Phase
from nodeward.core.model.node import Demand, DemandKind
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import PoolTest
from nodeward.core.queries import demands, launching
from nodeward.core.queries.headroom import Headroom
from nodeward.core.transaction import Transaction


def advance(tx: Transaction) -> None:
    for pool in tx.spec.pools.values():
        test = tx.pools[pool.name].test
        if test is None or test.done:
            continue
        if not test.over and tx.due(test.until):
            test = _fail(tx, pool, test, Cause.TEST_LAPSED.because())
        if test.node:
            test = _follow(tx, pool, test, test.node)
        elif not test.over:
            test = _begin(tx, pool, test)
        if test.over and test.node:
            _drop_demand(tx, test.node)
        tx.set_pool(pool.name, test=replace(test, done=test.over and (not test.node or _is_cleared_up(tx, test.node))))


def _begin(tx: Transaction, pool: Pool, test: PoolTest) -> PoolTest:
    headroom = Headroom(tx, demands.unserved(tx))
    paused = Cause.ENDINGS_PAUSED.because() if tx.switches(pool.name).endings_paused else None
    if obstacle := launching.blocker(tx, pool) or paused or (None if headroom.left(pool) else headroom.limit(pool)):
        return _fail(tx, pool, test, obstacle)
    if not launching.reconciled(tx, pool):
        return test
    name = next((name for name in demands.free_names(tx, pool) if not tx.node(name).recount), None)
    if name is None:
        return _fail(tx, pool, test, Cause.NO_FREE_NAME.because())
    tx.set_node(name, demand=Demand(DemandKind.TEST, Cause.TEST.because(user=test.user), tx.now, ask_at=tx.now))
    return replace(test, node=name)


def _follow(tx: Transaction, pool: Pool, test: PoolTest, name: str) -> PoolTest:
    """Record how the test's machine fares. That is the first with an instance, since a failed launch is tried again."""
    seen = (*(gone for gone in tx.gone if gone.node == name), *tx.machines_on(name))
    machine = next((m for m in seen if m.instance and test.machine in (None, m.id)), None)
    if machine:
        boot = None if machine.joined_at is None else machine.joined_at - machine.requested_at
        test = replace(test, machine=machine.id, instance=machine.instance, offering=machine.offering, boot=boot)
    failure = None if test.over else _failure(tx, pool, name, machine)
    return _fail(tx, pool, test, failure) if failure else test


def _failure(cluster: Cluster, pool: Pool, name: str, machine: Machine | None) -> Reason | None:
    record = cluster.node(name)
    if record.set_aside:
        return record.set_aside.reason
    if machine:
        return None if machine.phase in SERVING else machine.reason
    if cluster.machines_on(name):
        return None
    obstacle = launching.node_blocker(cluster, name) or launching.blocker(cluster, pool)
    return obstacle or (None if record.demand else record.out_of_service or Cause.POWERED_OFF.because())


def _fail(tx: Transaction, pool: Pool, test: PoolTest, reason: Reason) -> PoolTest:
    tx.note(EventKind.TEST_FAILED, reason, pool=pool.name)
    return replace(test, over=True, failure=reason)


def _drop_demand(tx: Transaction, name: str) -> None:
    record = tx.node(name)
    if record.demand and record.demand.kind in (DemandKind.TEST, DemandKind.BY_HAND) and not record.admin_drain:
        tx.set_node(name, demand=None)


def _is_cleared_up(cluster: Cluster, name: str) -> bool:
    """Whether the other rules will see to whatever the test has left on the node."""
    node = cluster.snapshot.nodes.get(name)
    if node is None or cluster.node(name).set_aside:
        return True
    if machines := [machine for machine in cluster.machines_on(name) if cluster.test_of(machine)]:
        # While the node is awaited, its machine may yet be taken back for a job.
        return all(m.phase is Phase.ENDING or (m.drains_as(DrainKind.RETIRED) and not node.awaited) for m in machines)
    return not node.awaited or cluster.snapshot.busy(name)
