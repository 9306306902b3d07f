"""A host's standing, from the states of its queue instances."""

from collections.abc import Sequence

from nodeward.core.model.reasons import one_line
from nodeward.core.ports.snapshot import DrainedBy, Host, SchedulerFault
from nodeward.schedulers.gridengine.listing import Instance

_FAULTS = {"E": "is in an error state", "c": "has settings that contradict each other"}


def standing(instances: Sequence[Instance], *, ours: bool, reserved: bool) -> Host:
    responding = not any("u" in instance.state for instance in instances)
    busy = reserved or any(instance.occupied for instance in instances)
    # An instance whose host has left the queue takes no job, and goes with the last one that it has.
    present = [instance for instance in instances if "o" not in instance.state]
    disabled = sum("d" in instance.state for instance in present)
    broken = next((i for i in present if not _FAULTS.keys().isdisjoint(i.state)), None) if ours else None
    fault = SchedulerFault.OTHER if broken else None
    if disabled == len(present):
        return Host(responding, closed=True, fault=fault, busy=busy)
    if disabled and ours:
        # We disable all of a host's queues or none, so this is a person's doing, whatever our records say.
        return Host(responding, closed=True, drained_by=DrainedBy.PERSON, busy=busy)
    if broken:
        words = next(f"{broken.queue} {words}" for letter, words in _FAULTS.items() if letter in broken.state)
        return Host(
            responding, drained_by=DrainedBy.SCHEDULER, fault=fault, reason=one_line(broken.message or words), busy=busy
        )
    return Host(responding, busy=busy)


def usable(instances: Sequence[Instance]) -> list[Instance]:
    """Those that would take a job if the host were open and responding."""
    present = [instance for instance in instances if "o" not in instance.state]
    enabled = [instance for instance in present if "d" not in instance.state] or present
    # A silent host is in alarm only for want of a load report.
    return [i for i in enabled if set("sSCDEc" if "u" in i.state else "sSCDEcaA").isdisjoint(i.state)]
