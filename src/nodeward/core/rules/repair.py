"""Ready machines that fall sick: faulty ones finish their jobs, silent ones get a grace period."""

from collections import Counter

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason, span
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Power, SchedulerFault, Snapshot, Stage
from nodeward.core.rules import breaker, jobs

REPAIRS = (Cause.FAULTY, Cause.SILENT)


def apply(draft: Draft, snapshot: Snapshot) -> None:
    present = draft.in_phase(Phase.READY, Phase.DRAINING, Phase.HELD, Phase.ENDING)
    joined = [machine for machine in present if _in_service(machine) or _strands_a_job(snapshot, machine)]
    sick = [pair for machine in joined if (pair := _examine(draft, snapshot, machine))]
    if not sick and not any(pool.mass_failure for pool in draft.pools.values()):
        return
    sizes = Counter(machine.pool for machine in joined)
    counts = Counter(machine.pool for machine, _ in sick)
    for name, pool in list(draft.pools.items()):
        many = counts[name] > draft.policy.many_of(sizes[name])
        if many != pool.mass_failure:
            draft.set_pool(name, mass_failure=many, mass_changed_at=draft.now)
    for machine, node in sick:
        # Nobody else has closed a node that only we know to be faulty. Its ending still waits.
        unguarded = machine.complaint and node.responding
        if unguarded or not (stopped(draft, machine) or draft.switches(machine.pool).endings_paused):
            _treat(draft, machine, node)


def stopped(draft: Draft, machine: Machine) -> bool:
    """Whether too many in its pool look sick for the machines to be the likely cause."""
    return machine.pool in draft.pools and draft.pools[machine.pool].mass_failure


def faulty(node: NodeView) -> bool:
    """A node that was put down for silence and answers again is well."""
    return node.drained_by in (DrainedBy.SCHEDULER, DrainedBy.CHECKER) and node.fault is not SchedulerFault.SILENT


def _in_service(machine: Machine) -> bool:
    return machine.joined_at is not None and machine.phase is not Phase.ENDING


def _strands_a_job(snapshot: Snapshot, machine: Machine) -> bool:
    """Whether a machine that should have no job has one and is silent, or was silent at the last pass."""
    if machine.silent_since:
        return True
    return not snapshot.answers(machine.node) and bool(snapshot.jobs_on(machine.node or "", Stage.RUNNING))


def _examine(draft: Draft, snapshot: Snapshot, machine: Machine) -> tuple[Machine, NodeView] | None:
    name = machine.node or ""
    node = snapshot.nodes.get(name)
    if node is None:
        return None
    excused = node.rebooting or name in snapshot.in_maintenance or draft.node(name).drain or draft.node(name).hold
    # After a start a loss must be reported again. If the listing has dropped the machine, only its silence is left.
    lost = machine.reason.cause is Cause.LOST and (machine.evict or machine.missing_since is None)
    if not node.up or excused or machine.phase is Phase.HELD or lost:
        draft.amend(machine, silent_since=None)
        return None
    if not node.responding:
        if machine.silent_since is None:
            running = tuple(job.id for job in snapshot.jobs_on(name, Stage.RUNNING))
            machine = draft.amend(machine, silent_since=snapshot.at, silent_jobs=running)
        return machine, node
    machine = draft.amend(machine, silent_since=None, silent_jobs=())
    if not _in_service(machine):
        draft.amend(machine, evict=machine.evict and machine.reason.cause is not Cause.SILENT)
        return None
    if faulty(node) or machine.complaint or machine.impaired:
        return machine, node
    if machine.phase is Phase.READY:
        breaker.stayed_well(draft, machine)
    elif _recovered(draft, machine, node):
        reason = Cause.LIFTED.because(was=machine.reason.text)
        draft.move(machine, Phase.READY, reason, evict=False, failed=False, restart=None)
    return None


def _recovered(draft: Draft, machine: Machine, node: NodeView) -> bool:
    """It answers again, or whoever drained it has put it back, before the scheduler was told to let it go."""
    vouched_for = node.open and draft.node(machine.node or "").closed is None
    cause = machine.reason.cause
    return node.power is Power.UP and (cause is Cause.SILENT or (cause is Cause.FAULTY and vouched_for))


def _treat(draft: Draft, machine: Machine, node: NodeView) -> None:
    if machine.silent_since is None:
        if node.stale_gres_count and not (machine.complaint or machine.impaired):
            if machine.phase is Phase.READY:
                draft.move(machine, Phase.DRAINING, Cause.RECOUNT.because())
        elif machine.phase is Phase.READY or machine.reason.cause not in (*REPAIRS, Cause.RECLAIMED):
            reason = Cause.FAULTY.because(words=machine.complaint or machine.impaired or node.diagnosed)
            _condemn(draft, machine, reason, sick_at=draft.now, always=node.fault is SchedulerFault.MISMATCH)
        return
    # After an outage nodes come back one by one, and the last of them are owed a grace of their own.
    mass_changed_at = draft.pools[machine.pool].mass_changed_at if machine.pool in draft.pools else 0.0
    silent_since = max(machine.silent_since, draft.fleet.watching_since, mass_changed_at)
    if not machine.evict and draft.due(silent_since + draft.policy.silent_grace):
        jobs.lost_machine(draft, machine.silent_jobs)
        reason = Cause.SILENT.because(grace=span(draft.policy.silent_grace))
        _condemn(draft, draft.amend(machine, evict=True), reason, sick_at=machine.silent_since, always=False)


def _condemn(draft: Draft, machine: Machine, reason: Reason, *, sick_at: float, always: bool) -> None:
    if machine.phase is Phase.READY:
        breaker.fell_sick(draft, machine, reason, sick_at if not always else machine.joined_at or sick_at)
        draft.fail(draft.move(machine, Phase.DRAINING, reason))
    elif machine.reason.cause is not Cause.FORCED and (machine.evict or not machine.failed):
        draft.fail(draft.amend(machine, reason=reason))
