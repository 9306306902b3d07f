"""The `error:` lines that a healthy cluster logs. Each gets a note, and is no finding."""

from collections.abc import Iterable

from nodeward.doctor.evidence import Observation
from nodeward.doctor.rules.message import LogMessage

CAUSE = "(harmless)"
_NOT_OF_A_JOB = r"^(?!.{0,200}(?:\bsrun: |slurmstepd[\w.-]*: |\[0+\.\w+\] ))"

_MEANINGS = {
    rf"{_NOT_OF_A_JOB}.*?(?:can not load PMIx library|(?:context|plugin name) for mpi/pmix)": (
        "A daemon could not load the PMIx library. Only jobs that use --mpi=pmix fail for that; they need PMIx "
        "installed on every node."
    ),
    r"Could not open \w+ state file \S+ No such file|NOTE: Trying backup state save"
    r"|No \w+ (?:state )?file \S+ to recover": (
        "slurmctld found no saved state. That is usual at its first start; at a later one, check StateSaveLocation."
    ),
    r"Database settings not recommended|innodb_snapshot_isolation is enabled": (
        "slurmdbd advises other database settings, and runs without them. Its log names them."
    ),
    r"Domain socket directory \S+ No such file|xcpuinfo_hwloc_topo_load: failed": (
        "slurmd found no SlurmdSpoolDir. That is usual at its first start, when it creates the folder."
    ),
    r"default partition not set": "No partition has Default=YES, so every job must name one.",
    r"error: chdir\(": "A daemon could not enter its log folder, so a core dump would be written elsewhere.",
    r"Configured MailProg is invalid": "MailProg does not exist, so Slurm sends no mail about jobs.",
    r"while in standby mode|_shutdown_bu_thread:|Backup\w* \S+ taking over": (
        "The log shows a backup controller that stood by, took over or did not answer. `scontrol ping` shows both now."
    ),
    r"^(?!slurmstepd).*? CANCELLED AT \S+ DUE TO (?:TIME LIMIT|PREEMPTION|JOB REQUEUE)"
    r"|CANCELLED AT \S+ (?:\*|DUE to SIGNAL)": (
        "The log shows jobs that were cancelled, preempted or ended at their time limit."
    ),
    r"Security violation, (?:REQUEST_KILL_JOB|JOB_CANCEL)": "A user was not allowed to cancel another user's job.",
    r"track_script_remove: thread|agent_init: thread already|gang: resuming \S+ Job is not suspended"
    r"|High latency for 0+ calls": "Some `error:` lines are about Slurm's own bookkeeping, and need nothing done.",
}

MESSAGES = tuple(LogMessage("error", CAUSE, pattern) for pattern in _MEANINGS)


def notes(observations: Iterable[Observation]) -> list[str]:
    """Return what each harmless error means, with one line of it."""
    return [f'{_MEANINGS[seen.wording]} For example: "{seen.words[:200]}".' for seen in observations]
