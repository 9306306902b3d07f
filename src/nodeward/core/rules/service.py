"""Brings each node's state in the scheduler into line with its machine, or with the lack of one."""

from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import Hold, Want
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Power, ReasonTag, Service, Snapshot
from nodeward.core.rules import demand, ending, hardware, jobs, repair, restart, supply
from nodeward.core.rules.doors import Doors

_LEAVING = (Phase.DRAINING, Phase.ENDING)


def apply(draft: Draft, snapshot: Snapshot) -> None:
    doors = Doors(draft, snapshot)
    with_machine = (machine.node for machine in draft.machines.values() if machine.node)
    blockers = {name: supply.blocker(draft, pool) for name, pool in draft.spec.pools.items()}
    unused: set[str] = set()
    for name in dict.fromkeys([*snapshot.active, *draft.nodes, *with_machine]):
        if not _left_alone(draft, snapshot, name) and not _in_use(doors, name, blockers):
            unused.add(name)
    room = supply.Room(draft, demand.unserved(draft))
    for pool in draft.spec.pools.values():
        _unused(doors, pool, unused, blockers[pool.name], room)


def _left_alone(draft: Draft, snapshot: Snapshot, name: str) -> bool:
    node, record = snapshot.nodes.get(name), draft.node(name)
    if record.removed and (node is None or record.drain) and not draft.machines_on(name):
        del draft.nodes[name]
    return node is None or node.rebooting or record.drain is not None or not draft.owns(name)


def _in_use(doors: Doors, name: str, blockers: dict[str, Reason | None]) -> bool:
    """Deals with a node that has a story of its own. The others are just places that the pool could fill."""
    draft, node = doors.draft, doors.snapshot.nodes[name]
    if not node.up and name not in (doors.snapshot.hosts or ()):
        draft.set_node(name, dead=None)
    record, machines, pool = draft.node(name), draft.machines_on(name), draft.spec.pool_of.get(name)
    if record.want:
        _wanted(doors, name, node, record.want)
    elif record.hold and not any(machine.phase in (*COMING, Phase.ENDING) for machine in machines):
        _held(doors, name, record.hold, evict=bool(record.dead) or any(machine.evict for machine in machines))
    elif machines:
        _with_machine(doors, name, machines)
    elif node.up or (node.awaited and doors.snapshot.hosts is None):
        why = (hardware.blocker(draft, name) or blockers[pool.name]) if pool else Cause.REMOVED.because()
        _abandoned(doors, name, why)
    elif record.removed:
        _removed(doors, name)
    elif reason := hardware.blocker(draft, name):
        doors.close(name, NodeAction.DOWN, reason)
    elif record.recount and pool:
        doors.close(name, NodeAction.DOWN, blockers[pool.name] or Cause.RECOUNT.because())
    else:
        return False
    return True


def _with_machine(doors: Doors, name: str, machines: list[Machine]) -> None:
    node = doors.snapshot.nodes[name]
    if leaving := next((machine for machine in machines if machine.phase in _LEAVING), None):
        _see_off(doors, name, leaving, evict=all(machine.evict for machine in machines))
    elif machines[0].phase is Phase.READY and node.power is Power.UP:
        if node.responding and not repair.faulty(node):
            doors.open(name)
    elif machines[0].phase is Phase.REQUESTED and not node.up and not node.awaited:
        # Its launch is in doubt. A job must not be given a name that a machine may already hold.
        doors.close(name, NodeAction.DOWN, Cause.NOT_NEEDED.because())
    elif machines[0].phase is Phase.REQUESTED and node.awaited and _deserted(doors, name):
        doors.close(name, NodeAction.DOWN, Cause.REMOVED.because())
        doors.power_off(name)


def _deserted(doors: Doors, name: str) -> bool:
    """Whether the name has left the config, and its job need not wait to learn what came of its launch."""
    return doors.draft.node(name).removed and not jobs.would_die(doors.snapshot, name)


def _wanted(doors: Doors, name: str, node: NodeView, want: Want) -> None:
    if not want.probe or want.jobs:
        doors.open(name)
        return
    doors.draft.set_node(name, closed=want.reason)
    # A node that is only down may be put back in service by the very joining of its machine.
    if not node.drain_flag or node.drained_by is not DrainedBy.US or node.reason != want.reason.text:
        doors.draft.order(NodeAction.DRAIN, name, want.reason.text)


def _held(doors: Doors, name: str, hold: Hold, *, evict: bool) -> None:
    node, record = doors.snapshot.nodes[name], doors.draft.node(name)
    mark = ReasonTag.KEPT if hold.failed else ReasonTag.HELD
    if node.awaited or (node.power is Power.UP and record.dead):
        doors.close(name, NodeAction.DOWN, hold.reason, mark=mark)
        doors.power_off(name)
    elif node.up and evict and node.service is not Service.DOWN:
        doors.close(name, NodeAction.DOWN, hold.reason, mark=mark)
    elif not (node.up and hold.failed and record.closed is None and repair.faulty(node)):
        # Otherwise the reason is that of whoever found the fault, who may also be the one to lift it.
        doors.close(name, NodeAction.DRAIN, hold.reason, mark=mark)


def _see_off(doors: Doors, name: str, machine: Machine, *, evict: bool) -> None:
    snapshot = doors.snapshot
    node = snapshot.nodes[name]
    may_go = ending.may_go(doors.draft, snapshot, machine)
    # An end that has been sent cannot be called back, so a job that has landed since is moved at once.
    # An old record's ending says nothing of the node, which may be up on a later machine.
    doomed = machine.end_sent and not restart.unconfirmed(doors.draft, machine)
    at_once = may_go and (evict or doomed) and (node.power is Power.UP or snapshot.busy(name))
    if node.awaited:
        doors.close(name, NodeAction.DOWN, machine.reason)
        doors.power_off(name)
    elif not node.up:
        # A machine that is still booting may join before it ends, and that alone can undo a DOWN.
        booting = machine.joined_at is None and not machine.restart
        doors.close(name, NodeAction.DRAIN, machine.reason, finished=machine.restart is not None, seal=booting)
    elif at_once and node.service is not Service.DOWN:
        doors.close(name, NodeAction.DOWN, machine.reason)
    elif node.open:
        doors.close(name, NodeAction.DRAIN, machine.reason)
    elif may_go and not snapshot.busy(name):
        doors.power_off(name)


def _abandoned(doors: Doors, name: str, blocker: Reason | None) -> None:
    """The scheduler takes the node for starting or up, and no machine of ours is behind it."""
    draft, snapshot = doors.draft, doors.snapshot
    node, record = snapshot.nodes[name], draft.node(name)
    if node.awaited and node.busy and not snapshot.jobs_on(name):
        return  # Its job is not known yet, and may be one that closing would kill.
    if node.up and not record.dead:
        pool = draft.spec.pool_of.get(name)
        in_doubt = record.unreachable or (pool is not None and not supply.surveyed(draft, pool))
        if in_doubt or node.power is Power.LEAVING or snapshot.busy(name) or (node.responding and node.open):
            return
        if snapshot.hosts is not None and node.open:
            return  # Silence there may be only the scheduler's restart, so it gets a grace.
    doors.close(name, NodeAction.DOWN, record.dead or blocker or Cause.NOT_NEEDED.because())
    doors.power_off(name)


def _removed(doors: Doors, name: str) -> None:
    """Left closed, or jobs would be given a node that nobody starts."""
    reason = Cause.REMOVED.because()
    if doors.snapshot.nodes[name].service is Service.DOWN and doors.draft.node(name).closed == reason:
        del doors.draft.nodes[name]
    else:
        doors.close(name, NodeAction.DOWN, reason)


def _unused(doors: Doors, pool: Pool, unused: set[str], blocker: Reason | None, room: supply.Room) -> None:
    """Keeps in service only as many unused names as the pool could fill."""
    draft, snapshot = doors.draft, doors.snapshot
    places = 0 if blocker else room.left(pool)
    if places and places >= len(pool.nodes) - draft.billed[pool.name]:
        names = sorted(name for name in unused if draft.spec.pool_of[name] is pool)
    else:
        resting = (name for name in pool.nodes if name in snapshot.nodes and name not in snapshot.active)
        idle = {name for name in resting if name not in draft.nodes and not draft.machines_on(name)}
        names = [name for name in pool.nodes if name in unused or name in idle]
        names.sort(key=lambda name: not snapshot.nodes[name].open)
    for name in names[:places]:
        doors.open(name)
    if surplus := names[places:]:
        reason = blocker or room.limit(pool)
        for name in surplus:
            doors.close(name, NodeAction.DOWN, reason)
