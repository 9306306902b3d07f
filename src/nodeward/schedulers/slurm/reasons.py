"""Tells who took a node out of service, from the words of its reason."""

import re

from nodeward.core.ports.snapshot import DrainedBy, SchedulerFault
from nodeward.schedulers import notes

_LIST = r"\([^()\s]*\)"
_COUNTS = r"\((reported:)?\d+ (<|!=) ([\d.]+% of configured:)?\d+\)"
_SLURMS_OWN = (
    (SchedulerFault.SILENT, r"Not responding"),
    (SchedulerFault.NEVER_CAME, r"ResumeTimeout reached|reboot timed out|NO NETWORK ADDRESS FOUND"),
    (
        SchedulerFault.MISMATCH,
        rf"Low (RealMemory|CPUs|TmpDisk|socket\*core(\*thread)? count)( ?{_COUNTS})?"
        rf"|gres/\S+ (count (reported lower than configured|too low|changed and jobs are using them)"
        rf"|type changed and jobs are using them|type {_LIST} reported but not configured)( {_COUNTS})?"
        r"|Could not unpack gres data|CoreSpec differ|Bad core count"
        r"|RestrictedCoresPerGPU(=\d+ but|: We can.t restrict) .*"
        rf"|Reported active features {_LIST} are not a superset of currently active changeable features {_LIST}"
        r"|\S+ GRES .*core .* match socket boundaries\..*"
        r"|Failed to (parse dynamic_conf nodeline|set topology( '[^']*')?)",
    ),
    (
        SchedulerFault.OTHER,
        r"Node unexpectedly rebooted|(Prolog|Epilog) error|Prolog/Epilog failure|Job env setup error"
        r"|batch job complete failure|Kill task failed( \((JobId|StepId)=[^()]*\))?|Duplicate jobid"
        r"|SlurmdSpoolDir is full|switch_g_job_postfini failed|Failed to set node feature\(s\): '[^']*'",
    ),
)
_PATTERNS = [(fault, re.compile(pattern)) for fault, pattern in _SLURMS_OWN]
_DOWN_ONLY = (SchedulerFault.SILENT, SchedulerFault.NEVER_CAME)


def classify(
    reason: str, *, down: bool, checkers: tuple[str, ...] = ()
) -> tuple[DrainedBy, SchedulerFault | None, str]:
    """Who closed the node, any fault that Slurm has named, and the words without our mark.

    A person's reason may quote one of Slurm's, so only a reason made wholly of Slurm's is a fault.
    """
    drained_by, words = notes.author(reason, checkers)
    if drained_by is not DrainedBy.PERSON:
        return drained_by, SchedulerFault.OTHER if drained_by is DrainedBy.CHECKER else None, words
    faults = [_fault(part, down) for part in re.split(r" : |, (?![^()]*\))", reason)]
    if all(faults):
        return DrainedBy.SCHEDULER, faults[0], reason
    appended = faults[-1] if " : " in reason and faults[-1] in _DOWN_ONLY else None
    return DrainedBy.PERSON, appended, reason


def _fault(words: str, down: bool) -> SchedulerFault | None:
    found = (fault for fault, pattern in _PATTERNS if pattern.fullmatch(words))
    return next((fault for fault in found if down or fault not in _DOWN_ONLY), None)
