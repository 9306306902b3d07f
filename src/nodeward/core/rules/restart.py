"""What the daemon may still believe after a start.

The state file may be an old copy, and nothing in it says so. So whatever would cut a job short is forgotten at every
start and must be found again, and a machine's record counts for little until a listing has shown its instance.
"""

from collections.abc import Iterable
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.clock import Boot
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, span
from nodeward.core.ports.inputs import Input, Restarted


def apply(draft: Draft, news: Iterable[Input], boot: Boot | None, step: float) -> None:
    """`step` is how far the clock was stepped. The stored times have already been moved by it."""
    earlier = draft.fleet.boot
    rebooted = boot is not None and earlier is not None and earlier.id != boot.id
    if boot and (step or rebooted or earlier is None):
        draft.fleet = replace(draft.fleet, boot=boot)
    if step:
        _note_step(draft, step)
    for start in (item for item in news if isinstance(item, Restarted)):
        _forget_evictions(draft, start)
        if start.from_copy:
            discard_intent(draft, "it is a copy", draft.now)
        elif boot and rebooted:
            # A host that is put back from a disk image looks just like one that has only rebooted.
            _distrust(draft, "the host has rebooted", boot.at)


def unconfirmed(draft: Draft, machine: Machine) -> bool:
    """Whether the record is from before this start, and no listing has shown its instance running since."""
    return not (machine.listed or of_this_life(draft, machine))


def long_gone(draft: Draft, machine: Machine) -> bool:
    """Whether the record looks like an old one of a machine that has gone: no listing since the start has had it."""
    return machine.missing_since is not None and unconfirmed(draft, machine)


def may_be_named(draft: Draft, machine: Machine) -> bool:
    """Whether a later state may have given the machine a name, and so a job, that this record knows nothing of."""
    provider = draft.providers[machine.provider]
    return not (machine.named or of_this_life(draft, machine) or (provider.listed and provider.surveyed))


def of_this_life(draft: Draft, machine: Machine) -> bool:
    """Whether the record was made since the daemon last started."""
    return machine.id.startswith(f"{draft.fleet.epoch}-")


def discard_intent(draft: Draft, why: str, since: float) -> None:
    """Distrust a state that is known to be old, and forget what it was doing to each node."""
    _distrust(draft, why, since)
    # The scheduler's own reasons say again which nodes we closed. A node with none may be a person's by now.
    for name, record in list(draft.nodes.items()):
        draft.set_node(name, want=None, closed=record.closed if record.hold else None, restart=None)
    for machine in draft.in_phase(Phase.DRAINING):
        draft.amend(machine, restart=None)


def _distrust(draft: Draft, why: str, since: float) -> None:
    """Treat the state as one that a later daemon may have outrun until `since`, by launching or taking orders."""
    draft.note(EventKind.STATE_DOUBTED, Cause.OLD_STATE.because(why=why))
    fleet = draft.fleet
    # An old order to end busy machines must not reach today's jobs.
    switches = replace(fleet.switches, forced=False)
    draft.fleet = replace(fleet, created_at=max(since, fleet.created_at), inherited=None, switches=switches)
    for name, pool in draft.pools.items():
        draft.set_pool(name, switches=replace(pool.switches, forced=False))
    for name in draft.providers:
        draft.set_provider(name, surveyed=False)


def _forget_evictions(draft: Draft, start: Restarted) -> None:
    surveyed = all(provider.surveyed for provider in draft.providers.values())
    fleet = replace(
        draft.fleet, started_at=draft.now, read=False, inherited=False if surveyed else draft.fleet.inherited
    )
    # With a new epoch, an old copy's serial repeats no id or launch token.
    draft.fleet = replace(fleet, epoch=start.epoch or fleet.epoch)
    for name in draft.providers:
        draft.set_provider(name, asked=False, listed=False)
    for name, record in list(draft.nodes.items()):
        # A want's age decides when its job is given up, and the job that waits now may be a later one.
        draft.set_node(name, dead=None, want=record.want and replace(record.want, since=draft.now))
    for machine in list(draft.machines.values()):
        # A held machine's jobs are moved only while it is silent, which each reading tells afresh.
        draft.amend(machine, listed=False, end_sent=False, evict=machine.evict and machine.phase is Phase.HELD)


def _note_step(draft: Draft, step: float) -> None:
    draft.note(
        EventKind.CLOCK_STEPPED, Cause.CLOCK_STEP.because(by=span(abs(step)), way="forward" if step > 0 else "back")
    )
    for job in [job for job, record in draft.jobs.items() if record.deferred_until > draft.now]:
        draft.set_job(job, start_moved=True)
