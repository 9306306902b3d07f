"""The messages of slurmstepd, slurmd and srun about a job that could not start or was ended, by family."""

from functools import partial

from nodeward.doctor.evidence import Sure, Variant
from nodeward.doctor.rules.message import ERROR, HANDSHAKE, NODES, About, LogMessage

CAUSES = (
    *("prolog-failed", "controller-prolog-failed", "spank-failed", "task-plugin-failed", "task-prolog-failed"),
    *("user-unknown", "mpi-failed", "job-files", "cgroup-failed", "spool-full", "job-setup-failed", "launch-timeout"),
    *(*HANDSHAKE, "name-resolution", "authentication-failed"),
)
"""The causes for which a launch fails."""

_LEVELS = "error fatal"
_MEDIUM, _LOW = Sure.MEDIUM, Sure.LOW
_row = partial(LogMessage, about=About.WRITER, varies=True)
_sequel = partial(_row, sure=_LOW, explained_by=(*CAUSES, "plugin-missing", "plugin-failed", "connection-dropped"))

MESSAGES = (
    _row(
        _LEVELS,
        "spank-failed",
        rf"spank-\w+: error: |{ERROR}(?:spank|SPANK|pyxis: |Plug-?in stack init|Plug-in initialization|plugstack)",
    ),
    _row(
        _LEVELS, "task-prolog-failed", r"(?:Task(?:Pro|Epi)log|task-(?:pro|epi)log) failed|not run (?:slurm|user) task_"
    ),
    _row(
        _LEVELS,
        "task-plugin-failed",
        rf"{ERROR}(?:Failed to invoke task plugins|task_[gp]_\w+|sched_setaffinity|CPU binding outside of job step"
        r"|Unable to satisfy cpu bind|Unable to layout tasks|failed to distribute tasks|task/affinity)",
        explained_by=("cgroup-failed",),
    ),
    LogMessage("found", "user-unknown", rf"failed on node {NODES}: User not found on host"),
    _row(
        _LEVELS,
        "user-unknown",
        rf"{ERROR}(?:User not found on host|[Uu]id 0+ not found|getpwuid\w*\(.{{0,60}}(?:fail|not found)"
        r"|(?:look ?up|find|resolve) (?:the )?(?:user|uid))",
    ),
    _row(
        _LEVELS, "mpi-failed", rf"{ERROR}(?:\bmpi/\w|PMIx|pmixp_|Invalid MPI type|mpi_(?:g|hook)_|MPI plugin)", _MEDIUM
    ),
    _row(
        _LEVELS,
        "job-files",
        rf"{ERROR}(?:Could not open (?:std\w+|output|error) file|couldn.t chdir to|execve\(|Unable to create TMPDIR"
        r"|TMPDIR \[|Unable to open file)",
    ),
    _sequel("setup TMPDIR", "job-files", r"IO setup failed|error: Setting TMPDIR to"),
    LogMessage("timed", "launch-timeout", rf"Task launch for \S+ failed on node {NODES}: Socket timed out", _MEDIUM),
    LogMessage(
        "timed",
        "launch-timeout",
        r"srun: error: slurm_receive_msgs: \[\[(?P<host>[\w.-]++)\]:0+\] failed: Socket timed out",
        _LOW,
    ),
    LogMessage("launch", "launch-failed", rf"Task launch for \S+ failed on node {NODES}", _LOW, varies=True),
    LogMessage("held launch_failed_requeued_held", "launch-failed", r"launch.failed.requeued.held", _LOW),
    _sequel(
        "error",
        "launch-failed",
        r"Application launch failed|Timed out waiting for job step|job_manager:? exiting abnormally"
        r"|slurmstepd (?:failed to send return code|return code)|batch script setup failed|task 0+ launch failed"
        r"|Unable to create step for job \S+ (?:Job/step already|Unspecified)",
    ),
    LogMessage(
        "error failure",
        "request-refused",
        r"(?:Batch job submission failed|Unable to allocate resources|Job submit/allocate failed|allocation failure"
        r"|Unable to create (?:job )?step(?: for job 0+)?): \w|(?:sbatch|srun|salloc): error: (?:invalid partition"
        r"|Memory specification|CPU count per node|QOS[A-Z]|Assoc[A-Z]|Invalid generic resource"
        r"|Batch script|This does not look)",
        varies=True,
    ),
    _row(
        _LEVELS,
        "job-ended",
        r"oom.kill event|Exceeded (?:job|step) memory limit|exceeded memory limit",
        variant=Variant.OUT_OF_MEMORY,
    ),
    LogMessage("Memory", "job-ended", rf"error: {NODES}: tasks? \S+ Out Of Memory", variant=Variant.OUT_OF_MEMORY),
    LogMessage("disabled", "request-refused", r"srun: .{0,40}step creation (?:temporarily|still) disabled", _MEDIUM),
    LogMessage("Required", "out-of-service", r"(?:srun|salloc): Required node not available", _LOW),
    _row("CANCELLED", "job-ended", r"CANCELLED AT(?: \S+ DUE TO|$)"),
    _sequel("srun", "job-ended", rf"srun: error: {NODES}: tasks? [0,-]+: "),
)
