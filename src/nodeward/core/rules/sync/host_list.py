"""Adds the hosts of booting machines to a scheduler that does not track power, and prompts it to schedule."""

from dataclasses import replace

from nodeward.core.model.machine import Machine, Phase
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import Stage
from nodeward.core.queries import staleness
from nodeward.core.transaction import Transaction

_CYCLE_EVERY = 60.0
"""PBS runs a cycle by itself only every ten minutes. Each one that we ask of Grid Engine grows a log."""
_CYCLE_AGAIN = 3.0
"""A host that has just joined may not have reported all its resources for the first cycle."""


def fit_orders(tx: Transaction) -> None:
    """Take back this pass's orders for the nodes that have no host, and add the hosts that are missing."""
    if tx.snapshot.traits.tracks_power:
        return
    hosts, removed = tx.snapshot.hosts, tx.ordered(NodeAction.POWER_OFF)
    for machine in [m for m in tx.machines.values() if m.node in hosts and m.unlisting != (m.node in removed)]:
        tx.update(machine, unlisting=not machine.unlisting)
    for action, name in tx.withdraw_orders(lambda name: name not in hosts and not tx.snapshot.jobs_on(name)):
        if action is NodeAction.OPEN:
            tx.note_open(name)
        if action in (NodeAction.OPEN, NodeAction.EXPECT):
            # The rules wait to see these take effect, which they do in the next snapshot.
            tx.wake_at(tx.now)
    tx.addresses.clear()
    for machine in tx.in_phase(Phase.BOOTING):
        name = machine.node or ""
        if name in tx.spec.pool_of and name not in hosts and not _may_be_ending(tx, machine):
            tx.order(NodeAction.ADD, name)
            if machine.address:
                tx.addresses[name] = machine.address


def ask_for_cycle(tx: Transaction) -> None:
    if tx.snapshot.traits.schedules_new_nodes or not any(j.stage is Stage.WAITING for j in tx.snapshot.jobs.values()):
        return
    opened = any(machine.since == tx.now for machine in tx.in_phase(Phase.READY))
    if opened or tx.due(tx.fleet.cycle_at):
        tx.cycle = True
        tx.fleet = replace(tx.fleet, cycle_at=tx.now + (_CYCLE_AGAIN if opened else _CYCLE_EVERY))


def _may_be_ending(tx: Transaction, machine: Machine) -> bool:
    """Whether a state that was lost or replaced may have removed the machine's host and sent a call to end it."""
    if not machine.found_booting and staleness.made_since_start(tx, machine):
        return False
    half_a_boot = tx.spec.pool_of[machine.node or ""].boot_timeout / 2
    return not tx.due(tx.fleet.created_at + min(tx.listing_lag(machine), half_a_boot))
