"""`test`: one machine with no job behind it, kept until the test is over and not a moment longer."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import SERVING, Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import Trial, Want
from nodeward.core.ports.inputs import Command
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.rules import demand, hardware, standing, supply


def obey(draft: Draft, command: Command) -> None:
    """A pool has one test at a time, and only whoever began it knows the id that calls it off."""
    if command.pool is None or command.pool not in draft.pools:
        return
    trial = draft.pools[command.pool].trial
    if command.cancel:
        if trial and trial.id == command.words:
            draft.set_pool(command.pool, trial=replace(trial, over=True))
    elif trial is None or trial.done:
        draft.set_pool(command.pool, trial=Trial(command.words, command.user, draft.now + (command.duration or 0.0)))


def of(draft: Draft, machine: Machine) -> Trial | None:
    """The test that this machine was launched for, until that is done."""
    trial = draft.pools[machine.pool].trial if machine.pool in draft.pools else None
    mine = trial and not trial.done and trial.node and trial.node == machine.node
    return trial if trial and mine and trial.machine in (None, machine.id) else None


def has_served(draft: Draft, snapshot: Snapshot, machine: Machine) -> bool:
    """Closing a node that is still booting would take it from a job that has landed there."""
    trial = of(draft, machine)
    return trial is not None and trial.over and (machine.joined_at is not None or not snapshot.busy(trial.node or ""))


def apply(draft: Draft, snapshot: Snapshot) -> None:
    """After `demand`, which would take a node that we no longer want for one that a person asked for."""
    for pool in draft.spec.pools.values():
        trial = draft.pools[pool.name].trial
        if trial is None or trial.done:
            continue
        if not trial.over and draft.due(trial.until):
            trial = _fail(draft, pool, trial, Cause.TEST_LAPSED.because())
        if trial.node:
            trial = _follow(draft, pool, trial, trial.node)
        elif not trial.over:
            trial = _begin(draft, snapshot, pool, trial)
        if trial.over:
            trial = replace(trial, done=trial.node is None or _wind_up(draft, snapshot, trial.node))
        draft.set_pool(pool.name, trial=trial)


def _begin(draft: Draft, snapshot: Snapshot, pool: Pool, trial: Trial) -> Trial:
    room = supply.Room(draft, demand.unserved(draft))
    paused = Cause.ENDINGS_PAUSED.because() if draft.switches(pool.name).endings_paused else None
    if obstacle := supply.blocker(draft, pool) or paused or (None if room.left(pool) else room.limit(pool)):
        return _fail(draft, pool, trial, obstacle)
    if not supply.surveyed(draft, pool):
        return trial
    name = next((name for name in standing.free_names(draft, snapshot, pool) if not draft.node(name).recount), None)
    if name is None:
        return _fail(draft, pool, trial, Cause.NO_FREE_NAME.because())
    draft.set_node(name, want=Want(Cause.TEST.because(user=trial.user), draft.now, ask_at=draft.now))
    return replace(trial, node=name)


def _follow(draft: Draft, pool: Pool, trial: Trial, name: str) -> Trial:
    """A launch that makes no machine is tried again, as for a job. The first machine that exists is the one."""
    seen = (*(gone for gone in draft.gone if gone.node == name), *draft.machines_on(name))
    machine = next((m for m in seen if m.instance and trial.machine in (None, m.id)), None)
    if machine:
        boot = None if machine.joined_at is None else machine.joined_at - machine.requested_at
        trial = replace(trial, machine=machine.id, instance=machine.instance, offering=machine.offering, boot=boot)
    failure = None if trial.over else _failure(draft, pool, name, machine)
    return _fail(draft, pool, trial, failure) if failure else trial


def _failure(draft: Draft, pool: Pool, name: str, machine: Machine | None) -> Reason | None:
    record = draft.node(name)
    if taken := record.drain or record.hold:
        return taken.reason
    if machine:
        return None if machine.phase in SERVING else machine.reason
    if draft.machines_on(name):
        return None
    obstacle = hardware.blocker(draft, name) or supply.blocker(draft, pool)
    return obstacle or (None if record.want else record.closed or Cause.POWERED_OFF.because())


def _fail(draft: Draft, pool: Pool, trial: Trial, reason: Reason) -> Trial:
    draft.note(EventKind.TEST_FAILED, reason, pool=pool.name)
    return replace(trial, over=True, failure=reason)


def _wind_up(draft: Draft, snapshot: Snapshot, name: str) -> bool:
    """Whether the other rules will see to the rest."""
    record, node = draft.node(name), snapshot.nodes.get(name)
    if record.want and record.want.reason.cause in (Cause.TEST, Cause.BY_HAND) and not record.drain:
        draft.set_node(name, want=None)
    if node is None or record.drain or record.hold:
        return True
    if machines := [machine for machine in draft.machines_on(name) if of(draft, machine)]:
        # While the node is awaited, its machine may yet be taken back for a job.
        return all(m.phase is Phase.ENDING or (m.reason.cause is Cause.TESTED and not node.awaited) for m in machines)
    return not node.awaited or snapshot.busy(name)
