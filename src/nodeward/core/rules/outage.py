"""Fixed hardware where node after node fails to boot, so that the cause is something they share.

Left to the rules for single nodes, one job would be passed along until the whole pool was held.
"""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import Restart
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.rules import breaker


def boot_failed(draft: Draft, machine: Machine, reason: Reason) -> None:
    pool = draft.spec.pool_of.get(machine.node or "")
    if pool is None or not pool.fixed or not machine.token or machine.node is None:
        return
    draft.set_node(machine.node, failed_at=draft.now)
    open_now = draft.pools[pool.name].breaker
    if open_now is None and len(_stricken(draft, pool)) > draft.policy.many_of(len(pool.nodes)):
        opened = Cause.OUTAGE.because(last=reason.text)
        draft.set_pool(pool.name, breaker=breaker.lengthened(draft, None, opened), failed_launch_at=draft.now)
        draft.note(EventKind.BREAKER_OPENED, opened, pool=pool.name)
    elif open_now and machine.requested_at >= open_now.probe_at:
        draft.set_pool(pool.name, breaker=breaker.lengthened(draft, open_now, open_now.reason))


def joined(draft: Draft, machine: Machine) -> None:
    pool = draft.spec.pool_of.get(machine.node or "")
    if pool is None or not pool.fixed or machine.node is None:
        return
    draft.set_node(machine.node, failed_at=None)
    if under_way(draft, pool):
        for name in _stricken(draft, pool):
            hold = draft.node(name).hold
            if hold and hold.failed:
                draft.set_node(name, hold=replace(hold, until=draft.now))
        breaker.close(draft, pool.name, machine.reason)
    draft.set_pool(pool.name, forgiven_at=draft.now)


def under_way(draft: Draft, pool: Pool) -> bool:
    return pool.fixed and draft.pools[pool.name].breaker is not None


def probe(draft: Draft, pool: Pool) -> bool:
    """Reboots the node that failed longest ago, so that probing uses up no others. False if none can be."""
    if any(machine.restart and machine.pool == pool.name for machine in draft.in_phase(Phase.DRAINING)):
        return True
    for name in sorted(_stricken(draft, pool), key=lambda name: draft.node(name).failed_at or 0.0):
        record, machines = draft.node(name), draft.machines_on(name)
        if record.hold and record.hold.failed and machines and not (record.drain or record.unreachable):
            draft.set_node(name, hold=None)
            draft.move(machines[0], Phase.DRAINING, Cause.PROBE.because(), restart=Restart.REBOOT)
            return True
    return False


def _stricken(draft: Draft, pool: Pool) -> list[str]:
    """The nodes that have failed to boot since any last did."""
    since = draft.pools[pool.name].forgiven_at
    failed = (name for name, record in draft.nodes.items() if record.failed_at and record.failed_at >= since)
    return [name for name in failed if draft.spec.pool_of.get(name) is pool]
