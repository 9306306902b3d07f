"""The last step of "close the node, look again, then end": lets a machine go once no job can reach it."""

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause
from nodeward.core.ports.snapshot import Power, Snapshot, Stage
from nodeward.core.rules import errands, jobs, renew, repair


def apply(draft: Draft, snapshot: Snapshot) -> None:
    for machine in draft.in_phase(Phase.HELD):
        node = snapshot.nodes.get(machine.node or "")
        stray = machine.reason.cause in (Cause.STRAY, Cause.ARRIVED)
        if stray and machine.deadline and draft.due(machine.deadline) and not (node and node.up):
            draft.move(machine, Phase.DRAINING, machine.reason)
    for machine in draft.in_phase(Phase.DRAINING):
        if not machine.restart and may_go(draft, snapshot, machine) and out_of_reach(draft, snapshot, machine):
            draft.move(machine, Phase.ENDING, machine.reason, **errands.before_ending(draft, machine))
            jobs.count_unused(draft, snapshot, machine)


def may_be_sent(draft: Draft, snapshot: Snapshot, machine: Machine) -> bool:
    """Whether the call that ends an ending machine may be made now.

    It is asked for each send: a machine that was given up on may have joined since, or a person may have its node.
    """
    waits = machine.errands or draft.node(machine.node or "").hold
    return not waits and may_go(draft, snapshot, machine) and out_of_reach(draft, snapshot, machine)


def may_go(draft: Draft, snapshot: Snapshot, machine: Machine) -> bool:
    if draft.switches(machine.pool).endings_paused:
        return False
    if draft.node(machine.node or "").drain:
        return machine.reason.cause is Cause.POWERED_OFF
    asked = draft.switches(machine.pool).stopped or renew.is_due(draft, machine)
    if machine.reason.cause in repair.REPAIRS and not asked:
        return not repair.stopped(draft, machine) and machine.node not in snapshot.in_maintenance
    return True


def out_of_reach(draft: Draft, snapshot: Snapshot, machine: Machine) -> bool:
    name = machine.node
    if name is None:
        return True
    node = snapshot.nodes.get(name)
    if node is None:
        # One of our own names that the scheduler does not show is unknown, not empty.
        return name not in draft.spec.pool_of
    if not draft.owns(name):
        return not node.up or machine.reason.cause in (Cause.FORCED, Cause.LOST)
    if node.awaited:
        # Closing the node would kill the job that waits for it, so here alone it stays open.
        kept = draft.node(name).want is not None or machine.phase is Phase.ENDING
        return kept and not snapshot.jobs_on(name, Stage.RUNNING)
    if node.power is Power.LEAVING:
        return not node.open and not snapshot.busy(name)
    return node.power is not Power.UP and not snapshot.jobs_on(name, Stage.RUNNING)
