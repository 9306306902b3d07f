"""Failures of computers that are repaired in place: a BMC that cannot be reached, the repairs, and outages.

In an outage node after node fails to boot, so the cause is something that they share. Left to the rules for single
nodes, one job would be passed along until the whole pool was held.
"""

from dataclasses import replace

from nodeward.core import transitions
from nodeward.core.cluster import Cluster
from nodeward.core.failures import pool_breaker
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure, Instance, InstanceState, Restart
from nodeward.core.model.machine import DrainKind, Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.queries import launching
from nodeward.core.transaction import Transaction

_REPAIRS = (Restart.REBOOT, Restart.POWER_CYCLE)


def follow_power(tx: Transaction, instance: Instance) -> None:
    """Record on a node what the listing says of its computer."""
    if instance.node and tx.owns(instance.node):
        unknown = instance.state is InstanceState.UNKNOWN
        message = instance.failure.words if instance.failure else f"{instance.node}: its power cannot be read"
        tx.set_node(instance.node, unreachable=Cause.UNREACHABLE.because(message=message) if unknown else None)
        if instance.state is InstanceState.GONE and not tx.machines_on(instance.node):
            # A computer that is off has no restart left to make, and no place within the limits.
            tx.set_node(instance.node, restart=None)


def launch_failed(tx: Transaction, name: str, failure: Failure) -> None:
    record = tx.node(name)
    if failure.kind is ErrorClass.TRANSIENT and record.errors + 1 < tx.policy.transient_tries:
        wait = tx.policy.transient_wait * 2**record.errors
        tx.set_node(name, errors=record.errors + 1, retry_at=tx.now + wait)
    else:
        reason = Cause.UNREACHABLE.because(message=failure.words)
        tx.set_node(name, breaker=pool_breaker.lengthened(tx, record.breaker, reason))


def clear_errors(tx: Transaction, name: str) -> None:
    tx.set_node(name, errors=0, retry_at=0.0, breaker=None)


def take_repair(tx: Transaction, name: str) -> Restart | None:
    """Count the node's next repair and return it, or return None if every repair has been tried."""
    repairs = tx.node(name).repairs
    if repairs >= len(_REPAIRS):
        return None
    tx.set_node(name, repairs=repairs + 1)
    return _REPAIRS[repairs]


def boot_failed(tx: Transaction, machine: Machine, reason: Reason) -> None:
    """Count a failed boot toward an outage, and open the pool's breaker when there is one."""
    pool = tx.spec.pool_of.get(machine.node or "")
    if pool is None or not pool.hardware.repaired_in_place or not machine.token or machine.node is None:
        return
    tx.set_node(machine.node, failed_at=tx.now)
    breaker = tx.pools[pool.name].breaker
    if breaker is None and len(_failed_nodes(tx, pool)) > tx.policy.many_of(len(pool.nodes)):
        opened = Cause.OUTAGE.because(last=reason.text)
        tx.set_pool(pool.name, breaker=pool_breaker.lengthened(tx, None, opened), failed_launch_at=tx.now)
        tx.note(EventKind.BREAKER_OPENED, opened, pool=pool.name)
    elif breaker and machine.requested_at >= breaker.probe_at:
        tx.set_pool(pool.name, breaker=pool_breaker.lengthened(tx, breaker, breaker.reason))


def joined(tx: Transaction, machine: Machine) -> None:
    """End any outage, since a node has booted, and release the nodes that were held during it."""
    pool = tx.spec.pool_of.get(machine.node or "")
    if pool is None or not pool.hardware.repaired_in_place or machine.node is None:
        return
    tx.set_node(machine.node, failed_at=None)
    if launching.in_outage(tx, pool):
        for name in _failed_nodes(tx, pool):
            hold = tx.node(name).hold
            if hold and hold.failed:
                tx.set_node(name, hold=replace(hold, until=tx.now))
        pool_breaker.close(tx, pool.name, machine.reason)
    tx.set_pool(pool.name, forgiven_at=tx.now)


def probe_outage(tx: Transaction, pool: Pool) -> bool:
    """Reboot the node that failed longest ago, so that probing uses up no others. Return False if none can be."""
    if any(machine.restart and machine.pool == pool.name for machine in tx.in_phase(Phase.DRAINING)):
        return True
    for name in sorted(_failed_nodes(tx, pool), key=lambda name: tx.node(name).failed_at or 0.0):
        record, machines = tx.node(name), tx.machines_on(name)
        if record.hold and record.hold.failed and machines and not (record.admin_drain or record.unreachable):
            tx.set_node(name, hold=None)
            transitions.start_drain(tx, machines[0], DrainKind.PROBE, Cause.PROBE.because())
            transitions.plan_restart(tx, machines[0], Restart.REBOOT)
            return True
    return False


def _failed_nodes(cluster: Cluster, pool: Pool) -> list[str]:
    """Return the pool's nodes that have failed to boot since any node last booted."""
    since = cluster.pools[pool.name].forgiven_at
    failed = (name for name, record in cluster.nodes.items() if record.failed_at and record.failed_at >= since)
    return [name for name in failed if cluster.spec.pool_of.get(name) is pool]
