"""Lets the other rules treat a scheduler that knows nothing of power like one that does.

Such a scheduler lists a host only while it has a machine, and may keep no reason. What it lacks is taken from
our own records before the rules run, and their orders are fitted to it afterwards.
"""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.machine import COMING, Machine, Phase
from nodeward.core.model.reasons import Cause, span
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import RESTING, DrainedBy, Host, NodeView, Power, ReasonTag, Service, Snapshot, Stage
from nodeward.core.rules import planning, restart, supply

_CYCLE_EVERY = 60.0
"""PBS runs a cycle by itself only every ten minutes. Each one that we ask of Grid Engine grows a log."""
_CYCLE_AGAIN = 3.0
"""A host that has just joined may not have reported all its resources for the first cycle."""
_AWAITED = NodeView(power=Power.STARTING)


def interpret(draft: Draft, snapshot: Snapshot) -> Snapshot:
    if snapshot.hosts is None:
        return snapshot
    # A launch that has failed leaves its want behind, and the name should be free to be planned again.
    planning.withdraw(draft, snapshot)
    nodes = dict.fromkeys(draft.spec.names, RESTING)
    listed = (name for name in snapshot.hosts if name in nodes)
    dropped = () if draft.roster.names is draft.spec.names else (n for n in draft.roster.names if n not in nodes)
    with_machine = (machine.node for machine in draft.machines.values() if machine.node)
    for name in dict.fromkeys([*listed, *draft.nodes, *with_machine, *dropped]):
        host = snapshot.hosts.get(name)
        if host is None and (snapshot.jobs_on(name) or _vanished(draft, name)):
            # A host can be removed from under a job, which then still has to be waited for or evicted.
            host = Host(closed=draft.node(name).closed is not None, busy=True)
        nodes[name] = _listed(draft, name, host, bool(snapshot.jobs_on(name))) if host else _unlisted(draft, name)
    return replace(snapshot, nodes=nodes)


def _vanished(draft: Draft, name: str) -> bool:
    """We did not remove it, so the reading may be hiding it and its jobs. It gets the grace of a silent host."""
    # An old record that neither the provider nor the scheduler knows is of a machine that went long ago.
    current = (m for m in draft.machines_on(name) if not restart.long_gone(draft, m))
    joined = (machine for machine in current if machine.joined_at)
    return any(not (machine.unlisting or machine.evict or _given_up(machine)) for machine in joined)


def _given_up(machine: Machine) -> bool:
    """Whether it is ending, or was held for having failed. Either way its jobs have been dealt with."""
    held = machine.phase is Phase.HELD or machine.reason.cause is Cause.RELEASED
    return machine.phase is Phase.ENDING or (machine.failed and held)


def _listed(draft: Draft, name: str, host: Host, has_jobs: bool) -> NodeView:
    busy = host.busy or has_jobs
    booting = any(machine.phase is Phase.BOOTING for machine in draft.machines_on(name))
    power = Power.STARTING if booting and not host.responding and not busy else Power.UP
    node = NodeView(
        power=power,
        fault=host.fault,
        reason=host.reason if host.closed or host.fault else "",
        busy=busy,
        responding=host.responding,
        needs_resume=host.stale_note,
        last_busy=host.last_busy,
    )
    if not host.closed:
        return (
            replace(node, service=Service.DRAINED, drained_by=host.drained_by)
            if host.drained_by is DrainedBy.SCHEDULER
            else node
        )
    node = replace(node, service=Service.DRAINED, drain_flag=True, drained_by=host.drained_by, mark=host.mark)
    if host.drained_by is DrainedBy.NOBODY and draft.node(name).closed:
        node = _with_our_reason(draft, name, node)
    if node.drained_by is DrainedBy.US:
        return node if busy else replace(node, service=Service.DOWN)
    # A person's drain hides any fault, as it does in a scheduler that has one reason for both.
    return node if node.drained_by in (DrainedBy.CHECKER, DrainedBy.SCHEDULER) else replace(node, fault=None)


def _unlisted(draft: Draft, name: str) -> NodeView:
    record = draft.node(name)
    awaited = record.want or any(machine.phase in COMING for machine in draft.machines_on(name))
    node = _AWAITED if awaited else RESTING
    return (
        _with_our_reason(draft, name, replace(node, service=Service.DOWN, drain_flag=True)) if record.closed else node
    )


def _with_our_reason(draft: Draft, name: str, node: NodeView) -> NodeView:
    closed = draft.node(name).closed
    assert closed is not None
    mark = {Cause.HELD: ReasonTag.HELD, Cause.KEPT: ReasonTag.KEPT}.get(closed.cause, ReasonTag.OURS)
    return replace(node, drained_by=DrainedBy.US, reason=closed.text, mark=mark)


def free_stranded_jobs(draft: Draft, snapshot: Snapshot) -> None:
    """Such a scheduler shows a dead host's jobs as running for ever, also where the other rules leave it alone."""
    if snapshot.hosts is None:
        return
    _give_up_silent(draft, snapshot)
    for name, record in draft.nodes.items():
        lost = record.dead or any(m.evict and m.reason.cause is Cause.LOST for m in draft.machines_on(name))
        if record.drain and lost and snapshot.jobs_on(name):
            draft.order(NodeAction.DOWN, name, record.drain.words, ReasonTag.PERSONS)


def _give_up_silent(draft: Draft, snapshot: Snapshot) -> None:
    """A machine may die while our state is lost, and leave only its host and jobs behind."""
    silent: dict[str, list[str]] = {}
    for name in dict.fromkeys([*snapshot.active, *draft.nodes]):
        pool, record, node = draft.spec.pool_of.get(name), draft.node(name), snapshot.nodes.get(name, RESTING)
        stray = node.up and not (node.responding or draft.machines_on(name) or record.dead or record.unreachable)
        if pool and stray and supply.surveyed(draft, pool):
            silent.setdefault(pool.name, []).append(name)
            draft.set_node(name, silent_since=record.silent_since or snapshot.at)
        else:
            draft.set_node(name, silent_since=None, reported_gone=False)
    grace = draft.policy.silent_grace
    for pool_name, names in silent.items():
        listed = sum(name in (snapshot.hosts or ()) for name in draft.spec.pools[pool_name].nodes)
        # Many losses at once that nobody has confirmed point to the network. Their alert stays.
        doubtful = {name for name in names if snapshot.busy(name) and not draft.node(name).reported_gone}
        many = len(doubtful) > draft.policy.many_of(listed)
        for name in names if not draft.switches(pool_name).endings_paused else ():
            since = max(draft.node(name).silent_since or draft.now, draft.fleet.watching_since)
            if draft.due(since + grace) and not (many and name in doubtful):
                draft.set_node(
                    name, dead=Cause.SILENT.because(grace=span(grace)), silent_since=None, reported_gone=False
                )


def fit_orders(draft: Draft, snapshot: Snapshot) -> None:
    hosts = snapshot.hosts
    if hosts is None:
        return
    removed = draft.ordered(NodeAction.POWER_OFF)
    for machine in [m for m in draft.machines.values() if m.node in hosts and m.unlisting != (m.node in removed)]:
        draft.amend(machine, unlisting=not machine.unlisting)
    opened = False
    for step, name in draft.withdraw_orders(lambda name: name not in hosts and not snapshot.jobs_on(name)):
        if step is NodeAction.OPEN:
            draft.note_open(name)
        if step in (NodeAction.OPEN, NodeAction.EXPECT):
            # The rules wait to see these take effect, which they do in the next reading.
            draft.wake = draft.now
    draft.addresses.clear()
    for machine in draft.in_phase(Phase.BOOTING, Phase.READY):
        name = machine.node or ""
        if machine.phase is Phase.READY:
            opened = opened or machine.since == draft.now
        elif name in draft.spec.pool_of and name not in hosts and not _may_be_ending(draft, machine):
            draft.order(NodeAction.ADD, name)
            if machine.address:
                draft.addresses[name] = machine.address
    _leave_jobs_alone(draft)
    _ask_for_cycle(draft, snapshot, opened)


def _may_be_ending(draft: Draft, machine: Machine) -> bool:
    """Whether a state that was lost or replaced may have removed its host and sent a call to end it."""
    if machine.reason.cause is not Cause.ADOPTED and restart.of_this_life(draft, machine):
        return False
    half_a_boot = draft.spec.pool_of[machine.node or ""].boot_timeout / 2
    return not draft.due(draft.fleet.created_at + min(draft.spec.traits[machine.provider].listing_lag, half_a_boot))


def _leave_jobs_alone(draft: Draft) -> None:
    """A requeued job may start again at once, and one that is made to wait is only left out of the plan."""
    draft.job_starts.clear()
    for job in [job for job, record in draft.jobs.items() if record.requeued_from is not None]:
        draft.set_job(job, requeued_from=None)


def _ask_for_cycle(draft: Draft, snapshot: Snapshot, opened: bool) -> None:
    waiting = any(job.stage is Stage.WAITING for job in snapshot.jobs.values())
    if waiting and (opened or draft.due(draft.fleet.cycle_at)):
        draft.cycle = True
        draft.fleet = replace(draft.fleet, cycle_at=draft.now + (_CYCLE_AGAIN if opened else _CYCLE_EVERY))
