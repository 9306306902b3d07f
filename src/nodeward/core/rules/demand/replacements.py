"""Carries out `nodeward replace`, a few nodes at a time. Each node keeps its turn until its new machine has joined."""

from collections import Counter
from dataclasses import replace

from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.node import Replacement
from nodeward.core.model.reasons import Cause
from nodeward.core.transaction import Transaction


def advance(tx: Transaction) -> None:
    begun: Counter[str] = Counter()
    queued = []
    for name, record in list(tx.nodes.items()):
        if record.replacement is None or name not in tx.snapshot.nodes:
            continue
        pool, machines = tx.spec.pool_of.get(name), tx.machines_on(name)
        if pool is None or tx.switches(pool.name).stopped or _is_moot(record.replacement, machines):
            tx.set_node(name, replacement=None)
        elif not record.replacement.begun:
            if not record.set_aside and all(machine.joined_at for machine in machines):
                queued.append((name, pool.name, record.replacement))
        elif any(_is_sound(machine) for machine in machines if machine.id != record.replacement.machine):
            tx.note_node(EventKind.RENEWED, Cause.RENEWAL.because(), name)
            tx.set_node(name, replacement=None)
        else:
            begun[pool.name] += 1
    for name, pool_name, replacement in sorted(queued, key=lambda item: tx.snapshot.busy(item[0])):
        switches = tx.switches(pool_name)
        if begun[pool_name] < replacement.batch and not (switches.launches_paused or switches.endings_paused):
            begun[pool_name] += 1
            tx.set_node(name, replacement=replace(replacement, begun=True))


def _is_moot(replacement: Replacement, machines: list[Machine]) -> bool:
    """Whether the machine to be replaced went, for another cause, before its turn came."""
    staying = (machine.id for machine in machines if machine.phase is not Phase.ENDING)
    return not replacement.begun and replacement.machine not in staying


def _is_sound(machine: Machine) -> bool:
    return machine.phase is Phase.READY and not machine.tasks and not machine.failed_check
