"""Which healthy machines should go, and which draining ones are needed after all."""

from collections import Counter

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason, span
from nodeward.core.model.state import PersonalDrain
from nodeward.core.ports.snapshot import NodeView, Power, Snapshot, Stage
from nodeward.core.rules import breaker, budgets, jobs, renew, repair, standing, trial

_REVOCABLE = (
    *(Cause.IDLE, Cause.POOL_LIMIT, Cause.CLUSTER_LIMIT, Cause.GIVEN_BACK),
    *(Cause.STOPPED, Cause.REMOVED, Cause.REPLACED, Cause.MONTHLY_BUDGET),
)


def apply(draft: Draft, snapshot: Snapshot, needed: frozenset[str]) -> None:
    """`needed` are the nodes that have room for a waiting job."""
    _force(draft)
    _take_back(draft, snapshot)
    machines = [
        _track_use(draft, snapshot, machine)
        for machine in draft.in_phase(Phase.BOOTING, Phase.READY, Phase.DRAINING)
        if _open_question(draft, snapshot, machine)
    ]
    if not machines:
        return
    # Those that are cheapest to lose come first, and a choice once made is kept.
    machines.sort(key=lambda machine: _cost_of_losing(snapshot, machine))
    stops = {pool: _stop(draft, pool) for pool in draft.spec.pools}
    verdicts = {m.id: reason for m in machines if (reason := _own_reason(draft, snapshot, m, stops.get(m.pool)))}
    _over_limits(draft, [machine for machine in machines if machine.id not in verdicts], verdicts)
    _idle(draft, snapshot, [machine for machine in machines if machine.id not in verdicts], needed, verdicts)
    for machine in machines:
        _carry_out(draft, snapshot, machine, verdicts.get(machine.id))


def _cost_of_losing(snapshot: Snapshot, machine: Machine) -> tuple[bool, bool, bool, float]:
    """A job that has yet to start loses no work, so a booting machine goes before one that runs a job."""
    busy = snapshot.busy(machine.node or "")
    return machine.phase is not Phase.DRAINING, busy, busy and machine.joined_at is not None, machine.idle_since or 0


def _force(draft: Draft) -> None:
    for machine in draft.in_phase(Phase.BOOTING, Phase.READY, Phase.DRAINING, Phase.HELD):
        record = draft.node(machine.node or "")
        if draft.switches(machine.pool).forced and not (record.drain or record.hold):
            if not draft.providers[machine.provider].asked:
                continue  # The first listing after a start may yet show that the order is from an old state file.
            if machine.phase is Phase.DRAINING:
                draft.amend(machine, reason=Cause.FORCED.because(), evict=True, restart=None)
            else:
                draft.move(machine, Phase.DRAINING, Cause.FORCED.because(), evict=True)
        elif machine.phase is Phase.DRAINING and machine.reason.cause is Cause.FORCED:
            # The force was withdrawn before it took effect. It must not strike later, on another job.
            draft.amend(machine, reason=Cause.STOPPED.because(), evict=False)


def _take_back(draft: Draft, snapshot: Snapshot) -> None:
    """A job that would die got a sound machine's node before we could close it. Nothing now keeps the two apart."""
    for machine in draft.in_phase(Phase.DRAINING):
        sound = machine.joined_at is None and not machine.failed and machine.reason.cause in (*_REVOCABLE, Cause.TESTED)
        if sound and _awaited_by_fragile_job(snapshot, machine.node or ""):
            draft.move(machine, Phase.BOOTING, Cause.NEEDED.because())


def _awaited_by_fragile_job(snapshot: Snapshot, name: str) -> bool:
    return name in snapshot.nodes and snapshot.nodes[name].awaited and jobs.would_die(snapshot, name)


def _powered_down_by_its_person(machine: Machine, node: NodeView, drain: PersonalDrain) -> bool:
    """A power-down by request drops a drain and keeps DOWN. One by the scheduler's own timer keeps both."""
    off = node.power is Power.STOPPING or (node.power is Power.OFF and not drain.restored)
    return machine.joined_at is not None and off and drain.down


def _open_question(draft: Draft, snapshot: Snapshot, machine: Machine) -> bool:
    name = machine.node or ""
    node = snapshot.nodes.get(name)
    if node is None:
        if name not in draft.spec.pool_of and machine.phase is not Phase.DRAINING:
            draft.move(machine, Phase.DRAINING, Cause.REMOVED.because())
        return False
    if drain := draft.node(name).drain:
        return _powered_down_by_its_person(machine, node, drain)
    if machine.phase is Phase.DRAINING:
        return machine.reason.cause in _REVOCABLE and node.power is Power.UP and machine.joined_at is not None
    return not node.rebooting


def _track_use(draft: Draft, snapshot: Snapshot, machine: Machine) -> Machine:
    name = machine.node or ""
    if machine.joined_at is None:
        return machine
    if snapshot.busy(name) or machine.silent_since:
        used = machine.used or bool(snapshot.jobs_on(name, Stage.RUNNING))
        return draft.amend(machine, idle_since=None, used=used)
    # A short job may come and go between two readings.
    last_busy = snapshot.nodes[name].last_busy
    since = machine.idle_since if last_busy == machine.last_busy else None
    return draft.amend(machine, idle_since=since or snapshot.at, last_busy=last_busy)


def _stop(draft: Draft, pool: str) -> Reason | None:
    """With the month spent, a machine that went on taking jobs would never stop costing."""
    return Cause.STOPPED.because() if draft.switches(pool).stopped else budgets.exhausted(draft, pool)


def _own_reason(draft: Draft, snapshot: Snapshot, machine: Machine, stop: Reason | None) -> Reason | None:
    """A reason that does not depend on the other machines."""
    name = machine.node or ""
    node = snapshot.nodes[name]
    if _turned_off(draft, machine, node):
        return Cause.POWERED_OFF.because()
    if len(draft.machines_on(name)) > 1:
        return Cause.TWIN.because()
    if name not in draft.spec.pool_of or draft.spec.pool_of[name].name != machine.pool:
        return Cause.REMOVED.because()
    if stop:
        return stop
    if renew.is_due(draft, machine):
        return Cause.REPLACED.because()
    if trial.has_served(draft, snapshot, machine):
        return Cause.TESTED.because()
    refused_at = draft.job(machine.for_job or "").refused_at
    if refused_at and refused_at >= machine.requested_at and not machine.used and not snapshot.busy(name):
        return Cause.GIVEN_BACK.because(job=machine.for_job)
    return None


def _turned_off(draft: Draft, machine: Machine, node: NodeView) -> bool:
    if machine.phase is Phase.BOOTING:
        # Fixed hardware that someone turned on by hand gets its time to join.
        unasked = draft.is_fixed(machine) and machine.reason.cause is Cause.ADOPTED
        return node.power in (Power.OFF, Power.STOPPING) and not unasked
    return not node.up


def _over_limits(draft: Draft, machines: list[Machine], verdicts: dict[str, Reason]) -> None:
    """Only a lowered limit, or adoption, can leave too many."""
    total = len(machines)
    limits = {name: draft.limit(pool) for name, pool in draft.spec.pools.items()}
    within = draft.spec.max is None or total <= draft.spec.max
    if within and all(draft.billed[name] <= limit for name, limit in limits.items()):
        return
    counts = Counter(machine.pool for machine in machines)
    for machine in machines:
        pool = draft.spec.pools[machine.pool]
        if counts[pool.name] > limits[pool.name]:
            verdicts[machine.id] = Cause.POOL_LIMIT.because(max=limits[pool.name])
            counts[pool.name] -= 1
            total -= 1
    for machine in machines:
        if draft.spec.max is not None and total > draft.spec.max and machine.id not in verdicts:
            verdicts[machine.id] = Cause.CLUSTER_LIMIT.because(max=draft.spec.max)
            total -= 1


def _idle(
    draft: Draft, snapshot: Snapshot, machines: list[Machine], needed: frozenset[str], verdicts: dict[str, Reason]
) -> None:
    if all(machine.idle_since is None for machine in machines):
        return
    well = [m for m in machines if m.joined_at and not m.silent_since and not _faulty(snapshot, m)]
    counts = Counter(machine.pool for machine in well)
    spare = Counter(m.pool for m in well if m.idle_since is not None and m.node not in needed)
    least = {name: draft.minimum(pool) for name, pool in draft.spec.pools.items()}
    kept = snapshot.in_maintenance.union(standing.reserved(draft, snapshot))
    for machine in well:
        pool = draft.spec.pools[machine.pool]
        if machine.idle_since is None or machine.errands or machine.node in kept or trial.of(draft, machine):
            continue
        if machine.node in needed or counts[pool.name] <= least[pool.name] or spare[pool.name] <= pool.spare:
            draft.amend(machine, needed=True)
        elif machine.needed:
            # Its idle time starts when the need ends, so a node that is kept for days is not written on every pass.
            draft.amend(machine, needed=False, idle_since=draft.now)
        elif draft.due(machine.idle_since + pool.idle):
            verdicts[machine.id] = Cause.IDLE.because(idle=span(pool.idle))
            counts[pool.name] -= 1
            spare[pool.name] -= 1


def _faulty(snapshot: Snapshot, machine: Machine) -> bool:
    return repair.faulty(snapshot.nodes[machine.node or ""])


def _carry_out(draft: Draft, snapshot: Snapshot, machine: Machine, reason: Reason | None) -> None:
    if reason and reason.cause in _REVOCABLE and draft.switches(machine.pool).endings_paused:
        # Nothing will end, so there is no point in keeping jobs off it, unless that is what was asked.
        reason = reason if reason.cause in (Cause.STOPPED, Cause.REMOVED) else None
    if reason and reason.cause in _REVOCABLE and _awaited_by_fragile_job(snapshot, machine.node or ""):
        # Its job would not survive the loss of the node, so it is let start, and then finishes like any other.
        return
    if machine.phase is not Phase.DRAINING:
        if reason:
            breaker.stayed_well(draft, machine, retiring=reason.cause is Cause.IDLE)
            draft.move(machine, Phase.DRAINING, reason)
    elif reason:
        draft.amend(machine, reason=reason)
    else:
        draft.move(machine, Phase.READY, Cause.NEEDED.because())
