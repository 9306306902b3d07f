"""Starts the errands that machines wait for, and stops waiting when their time is up."""

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, one_line
from nodeward.core.model.spec import TaskKind
from nodeward.core.ports.inputs import TaskDone

_SLACK = 2.0
"""Lets a command that was killed at its timeout be reported as that."""


def apply(draft: Draft) -> None:
    _check_again(draft)
    for machine in [machine for machine in draft.machines.values() if machine.errands]:
        if machine.errands_until is None:
            if not (machine.phase is Phase.ENDING and draft.switches(machine.pool).endings_paused):
                _start(draft, machine)
        elif draft.due(machine.errands_until):
            draft.amend(machine, errands=(), errands_until=None)


def before_ending(draft: Draft, machine: Machine) -> dict[str, object]:
    """The fields that a machine takes on as it moves to `ending`."""
    wanted = (TaskKind.EVIDENCE,) if machine.failed else ()
    return {"errands": (*wanted, *commanded(draft, machine, TaskKind.BEFORE_END)), "errands_until": None}


def commanded(draft: Draft, machine: Machine, errand: TaskKind) -> tuple[TaskKind, ...]:
    pool = draft.spec.pools.get(machine.pool)
    return (errand,) if pool and machine.node and errand in pool.commands else ()


def done(draft: Draft, news: TaskDone) -> None:
    for machine in filter(None, map(draft.machines.get, news.machines)):
        if news.errand not in machine.errands or machine.errands_until is None:
            continue
        left = tuple(errand for errand in machine.errands if errand is not news.errand)
        draft.amend(machine, errands=left, errands_until=machine.errands_until if left else None)
        if news.complaint:
            words = one_line(f"{news.errand}: {news.complaint}")
            draft.note_node(EventKind.ERRAND_FAILED, Cause.ERRAND.because(words=words), machine.node or machine.id)
            if news.errand is TaskKind.AFTER_JOIN:
                draft.amend(machine, complaint=words, recheck_at=draft.now + draft.policy.first_probe)
        elif news.errand is TaskKind.AFTER_JOIN and machine.recheck_at is not None:
            drop_complaint(draft, machine)


def drop_complaint(draft: Draft, machine: Machine) -> None:
    """Forget what a check had found, and put its machine back in service. Any other fault drains it again."""
    if machine.complaint and machine.phase is not Phase.HELD:
        machine = draft.amend(machine, complaint=None, recheck_at=None)
        if machine.phase is Phase.DRAINING and machine.reason.cause is Cause.FAULTY and not machine.restart:
            draft.move(machine, Phase.READY, Cause.LIFTED.because(was=machine.reason.text), failed=False)


def _check_again(draft: Draft) -> None:
    """Run `after_join` again where it failed on so many machines that repair has stopped, so that the pool can heal."""
    stopped = {name for name, pool in draft.pools.items() if pool.mass_failure}
    for machine in draft.in_phase(Phase.DRAINING) if stopped else ():
        if machine.pool in stopped and machine.recheck_at and not machine.errands and draft.due(machine.recheck_at):
            draft.amend(machine, errands=(TaskKind.AFTER_JOIN,), recheck_at=draft.now + draft.policy.first_probe)


def _start(draft: Draft, machine: Machine) -> None:
    pool = draft.spec.pools.get(machine.pool)
    command_wait = (pool.command_timeout if pool else 0.0) + _SLACK
    wait = max(draft.policy.evidence_wait if e is TaskKind.EVIDENCE else command_wait for e in machine.errands)
    machine = draft.amend(machine, errands_until=draft.now + wait)
    draft.due(draft.now + wait)
    for errand in machine.errands:
        draft.send_on(errand, machine, awaited=True)
