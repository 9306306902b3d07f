"""Holds: a node out of service, with its machine kept on, for a person to look at."""

from collections import Counter

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import Restart
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool, TaskKind
from nodeward.core.model.state import Hold
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Power, ReasonTag, SchedulerFault, Service, Snapshot
from nodeward.core.rules import ending, jobs, outage, supply, trial

_FAILURES = (Cause.NEVER_JOINED, Cause.JOINED_WRONG, Cause.CHECK_FAILED, Cause.FAULTY, Cause.SILENT)
_UNREACHABLE = (Cause.NEVER_JOINED, Cause.SILENT)
_REPAIRS = (Restart.REBOOT, Restart.POWER_CYCLE)


def recover(draft: Draft, snapshot: Snapshot) -> None:
    """A hold outlives a lost or old state file through the node's reason. An operator's loses its expiry."""
    for name, node in snapshot.active.items():
        record, pool = draft.node(name), draft.spec.pool_of.get(name)
        # An old state file may remember a closing, or a failed machine's hold, from before an operator's hold.
        outdated = draft.first_reading and record.closed and record.closed.cause is not Cause.HELD
        current = record.hold and not (record.hold.failed and outdated)
        if node.drained_by is not DrainedBy.US or current or not draft.owns(name):
            continue
        if node.mark is ReasonTag.HELD and (outdated or not record.closed):
            draft.set_node(name, hold=Hold(Reason(Cause.HELD, node.reason), until=None))
        elif node.mark is ReasonTag.KEPT and pool and not record.closed:
            hold = Hold(Reason(Cause.KEPT, node.reason), _expiry(draft, pool), failed=True)
            draft.set_node(name, hold=hold, closed=hold.reason)


def apply(draft: Draft, snapshot: Snapshot) -> None:
    for name, record in list(draft.nodes.items()):
        if record.hold and name in snapshot.nodes and _over(draft, snapshot, name, record.hold):
            _lift(draft, snapshot, name, record.hold)
    _judge_failures(draft, snapshot)
    for name, record in list(draft.nodes.items()):
        if record.hold and name in snapshot.nodes:
            for machine in draft.machines_on(name):
                _keep(draft, machine, record.hold, snapshot.nodes[name])


def count_loss(draft: Draft, name: str, reason: Reason) -> None:
    """Fixed hardware that went off by itself. Turning it on again counts as a repair."""
    repairs = draft.node(name).repairs
    if repairs < len(_REPAIRS):
        draft.set_node(name, repairs=repairs + 1)
    elif draft.node(name).hold is None:
        _hold_failed(draft, draft.spec.pool_of[name], name, reason)


def _over(draft: Draft, snapshot: Snapshot, name: str, hold: Hold) -> bool:
    if hold.until is not None and draft.due(hold.until):
        return True
    if not hold.failed:
        return False
    # Whoever found the fault, and wrote the reason that we left in place, has put the node back.
    node, record = snapshot.nodes[name], draft.node(name)
    vouched_for = node.open and node.up and record.closed is None and record.dead is None
    pool = draft.spec.pool_of.get(name)
    nothing_to_see = not draft.machines_on(name) and not (pool and (pool.fixed or not supply.surveyed(draft, pool)))
    return nothing_to_see or (vouched_for and name not in snapshot.forgotten)


def _lift(draft: Draft, snapshot: Snapshot, name: str, hold: Hold) -> None:
    node = snapshot.nodes[name]
    reason = Cause.RELEASED.because()
    draft.set_node(name, hold=None, repairs=0, failed_at=None)
    draft.note_node(EventKind.RELEASED, reason, name)
    for machine in draft.machines_on(name):
        if machine.phase is not Phase.HELD:
            continue
        well = node.responding and node.fault is not SchedulerFault.MISMATCH
        mended = well and (draft.is_fixed(machine) or node.open)
        failed = hold.failed or machine.failed
        if node.power is Power.UP and (mended or not failed):
            fresh = {"complaint": None, "recheck_at": None, "failed": False, "evict": False, "idle_since": None}
            draft.move(machine, Phase.READY, reason, joined_at=machine.joined_at or draft.now, **fresh)
            if failed and not node.open and not draft.node(name).drain:
                draft.order(NodeAction.OPEN, name)
        else:
            draft.move(machine, Phase.DRAINING, reason)


def _judge_failures(draft: Draft, snapshot: Snapshot) -> None:
    held = (name for name, record in draft.nodes.items() if record.hold and record.hold.failed)
    kept = Counter(draft.spec.pool_of[name].name for name in held if name in draft.spec.pool_of)
    for machine in draft.in_phase(Phase.DRAINING):
        name = machine.node or ""
        pool = draft.spec.pool_of.get(name)
        if pool is None or not _awaits_judgement(draft, snapshot, machine, name):
            continue
        # A job that cannot be requeued needs this very name, and holding it would kill that job.
        may_keep = kept[pool.name] < pool.keep_failed and not jobs.would_die(snapshot, name)
        # A computer that we did not turn on, and that never joined, may have a person at its console.
        ours = machine.token or machine.joined_at or draft.node(name).repairs
        unasked = not ours and not jobs.would_die(snapshot, name)
        if (
            pool.fixed
            and not unasked
            and not outage.under_way(draft, pool)
            and (machine.reason.cause in _UNREACHABLE or not may_keep)
        ):
            repairs = draft.node(name).repairs
            if repairs < len(_REPAIRS):
                draft.set_node(name, repairs=repairs + 1)
                draft.amend(machine, restart=_REPAIRS[repairs])
                continue
        if may_keep or pool.fixed:
            kept[pool.name] += 1
            _hold_failed(draft, pool, name, machine.reason)


def _awaits_judgement(draft: Draft, snapshot: Snapshot, machine: Machine, name: str) -> bool:
    node = snapshot.nodes.get(name)
    if node is None or machine.reason.cause not in _FAILURES or machine.restart or draft.node(name).hold:
        return False
    if trial.of(draft, machine):
        return False  # A test leaves no machine behind. Its evidence is saved all the same.
    finishing = node.up and snapshot.busy(name) and not machine.evict
    return not finishing and node.power is not Power.LEAVING and ending.may_go(draft, snapshot, machine)


def _expiry(draft: Draft, pool: Pool) -> float | None:
    return None if pool.keep_failed_for is None else draft.now + pool.keep_failed_for


def _hold_failed(draft: Draft, pool: Pool, name: str, failure: Reason) -> None:
    until = _expiry(draft, pool)
    draft.set_node(name, hold=Hold(Cause.KEPT.because(failure=failure.text), until, failed=True), want=None)


def _keep(draft: Draft, machine: Machine, hold: Hold, node: NodeView) -> None:
    """One that is still booting first joins or fails, and one that has been told to end is past keeping."""
    if machine.phase in (Phase.READY, Phase.DRAINING) or (machine.phase is Phase.ENDING and not machine.end_sent):
        machine = draft.move(machine, Phase.HELD, hold.reason, restart=None, errands=(), errands_until=None)
        draft.send_on(TaskKind.EVIDENCE, machine)
    if machine.phase is Phase.HELD:
        # Only the jobs that were stranded on it are moved, never one that it is given later.
        stranded = machine.evict and not node.responding and node.service is not Service.DOWN
        draft.amend(machine, reason=hold.reason, deadline=hold.until, evict=stranded)
