"""Says what a Slurm job's reason or a refused submission means, and whether the job can ever start."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from nodeward.doctor.stated import NOTE, Statement


class Outlook(Enum):
    """What it takes for a job to start."""

    NEVER = auto()
    BLOCKED = auto()
    ORDINARY = auto()


@dataclass(frozen=True)
class _Reason:
    pattern: str
    outlook: Outlook
    why: str
    fix: tuple[str, ...] = ()


_SHOW = "scontrol show job {job}"
_LIMITS = (_SHOW, "sacctmgr show assoc", "sacctmgr show qos")
_LOWER = "# Lower the request with `scontrol update job {job}`, or submit the job again, or raise the limit."
_PARTITION = (_SHOW, "scontrol show partition")
_NODES = ("sinfo -R", "scontrol show reservation", "# Give doctor that output, or run it on the controller.")
_RELEASE = "# Once the job may run: scontrol release {job}"
_NEVER, _BLOCKED, _ORDINARY = Outlook
_PER_JOB = r"Max\w*Per(?:Job|Node)(?:Limit)?"
PARTITION_DOWN = "partition-down"
_REASONS = (
    _Reason("DependencyNeverSatisfied", _NEVER, "a job that it depends on did not end as the dependency requires",
        (_SHOW, "# Cancel the job, or let it run anyway with `scontrol update job {job} dependency=`.")),
    _Reason("PartitionTimeLimit", _NEVER, "its time limit is above the MaxTime of {partition}", (*_PARTITION, _LOWER)),
    _Reason("PartitionNodeLimit", _NEVER, "its count of nodes is outside what {partition} has or allows",
        (*_PARTITION, _LOWER)),
    _Reason("PartitionConfig|MaxMemPerLimit", _NEVER,
        "it asks for more CPUs, memory or other resources than {partition} has or allows", (*_PARTITION, _LOWER)),
    _Reason("BadConstraints", _NEVER, "no nodes of {partition} have the features and the shape that it asks for",
        (_SHOW, "sinfo -o '%P %N %c %m %G %f'", "# Submit the job again with a request that some nodes meet.")),
    _Reason("AssocMaxWallDurationPerJobLimit", _NEVER, "its time limit is above its association's", (*_LIMITS, _LOWER)),
    _Reason("QOSMaxWallDurationPerJobLimit", _NEVER, "its time limit is above its QOS's", (*_LIMITS, _LOWER)),
    _Reason(f"Assoc{_PER_JOB}", _NEVER, "it asks for more than its association allows one job", (*_LIMITS, _LOWER)),
    _Reason(f"QOS{_PER_JOB}", _NEVER, "it asks for more than its QOS allows one job", (*_LIMITS, _LOWER)),
    _Reason(r"QOSMin\w+", _NEVER, "it asks for less than the minimum of its QOS",
        (*_LIMITS, "# Submit the job again with at least that minimum, or with another QOS.")),
    _Reason("(?:QOS|Account)NotAllowed|Job's (?:QOS|account) not permitted", _NEVER,
        "{partition} does not allow its QOS or its account",
        (*_PARTITION, "# Give the job a QOS and an account that the partition allows, or another partition.")),
    _Reason("Reservation(?:Deleted|Invalid)", _NEVER, "its reservation is gone or cannot be used",
        (_SHOW, "# Submit the job again without the reservation.")),
    _Reason("Invalid(?:Account|QOS)", _BLOCKED, "slurmctld does not take its account or its QOS for valid",
        (*_LIMITS, "# Add the association, or change the job. With no accounting, some releases show this in error.")),
    _Reason("Partition(?:Down|Inactive)", _BLOCKED, "{partition} is down",
        ("scontrol show partition", "# If it should be open: scontrol update partition=NAME state=up")),
    _Reason("JobHeldUser", _BLOCKED, "its owner holds it", (_RELEASE,)),
    _Reason("JobHeldAdmin", _BLOCKED, "an administrator or Slurm holds it", (_SHOW, _RELEASE)),
    _Reason("JobHoldMaxRequeue|job.requeued.in.held.state|user.env.retrieval.failed", _BLOCKED,
        "it was requeued and held", (_SHOW, "# Read why in slurmd's log on the job's last node.", _RELEASE)),
    _Reason("launch.failed.requeued.held", _BLOCKED, "its launch failed, and Slurm holds it"),
    _Reason("ReqNodeNotAvail,? *(?:May be reserved|Reserved for maint)|Reservation", _ORDINARY,
        "the nodes are reserved, or its time limit reaches into a reservation"),
    _Reason("ReqNodeNotAvail|Nodes.required.for.job|NodeDown", _BLOCKED,
        "nodes that it needs are down, drained or reserved", _NODES),
    _Reason(r"(?:Assoc|QOS)Grp(?!\w*Run)\w*(?:Minutes|Wall)(?:Limit)?", _BLOCKED,
        "its account or QOS has too little of its allotted time left",
        (*_LIMITS, "sshare -l", "# Raise the limit, reset the usage, or shorten the job's time limit.")),
    _Reason(r"(?:Assoc|QOS)(?:Grp|Max)\w+|Max\w+Per(?:Account|User)|(?:Association|QOS)\w+Limit|AccountingPolicy"
        "|QOSUsageThreshold", _ORDINARY,
        "its user, account or QOS is at a limit on what may run at once. A job that alone is above that limit never "
        "starts; `sacctmgr show qos` and `sacctmgr show assoc` give the limits", _LIMITS),
    _Reason("Resources", _ORDINARY, "the resources that it needs are in use"),
    _Reason("Priority", _ORDINARY, "jobs of higher priority come first"),
    _Reason("Dependency", _ORDINARY, "it depends on a job that has not ended"),
    _Reason("BeginTime", _ORDINARY, "its start time has not come, as also just after a requeue"),
    _Reason("Licenses", _ORDINARY, "the licenses that it needs are in use"),
    _Reason("JobArrayTaskLimit", _ORDINARY, "its array already runs as many tasks as it may"),
    _Reason(r"None|Prolog|Cleaning|SchedDefer|BurstBuffer\w+|MaxPoweredUpNodes|MpiPortsBusy|FedJobLock", _ORDINARY,
        "Slurm has yet to look at it, or to prepare its start"),
)  # fmt: skip
_PATTERNS = [(re.compile(rf"(?:{reason.pattern})(?![A-Za-z])"), reason) for reason in _REASONS]
_CUT_OFF_AT = 12
"""squeue cuts a reason to the width of its column. From this length on, its start may be enough."""
_OPENINGS = {
    _NEVER: "{jobs} can never start without a change",
    _BLOCKED: "{jobs} cannot start until somebody acts",
    _ORDINARY: "{jobs} can start later",
}
_ENDINGS = {
    "NODE_FAIL": "a node failed under it. Give doctor slurmctld's log",
    "BOOT_FAIL": "its nodes did not boot. Give doctor slurmctld's log",
    "OUT_OF_MEMORY": "it used more memory than it asked for. Ask for more with --mem",
    "TIMEOUT": "it reached its time limit. Ask for more with --time",
    "DEADLINE": "it could not end before its deadline",
    "FAILED": "its script failed, or could not be started. Read its output; if there is none, check that the node "
    "can write to the output's folder, and read slurmd's log there",
}
COMPLETING = Statement(
    "job-blocked",
    "{jobs}: still completing. If that lasts, an epilog hangs, a process cannot be killed, or the node and slurmctld "
    "cannot reach each other.",
    (_SHOW, "# Give doctor slurmd's log from the job's nodes."),
    "low",
    symptom=True,
)
_IDLE = Statement(
    "job-blocked",
    "{jobs} cannot start for want of resources, although no job or node that was shown is busy. The request may not "
    "fit the nodes as Slurm knows them, as when a node line has no RealMemory.",
    (_SHOW, "scontrol show nodes", "# Compare the job's CPUs, memory and GRES with what the nodes have free."),
    "low",
    symptom=True,
    needs_idle_nodes=True,
)


@lru_cache(maxsize=1024)
def _known(reason: str) -> _Reason | None:
    whole = next((known for pattern, known in _PATTERNS if pattern.match(reason)), None)
    if len(reason) >= _CUT_OFF_AT and (not whole or "MaxWall" in reason):
        return next((known for known in _REASONS if known.pattern.startswith(reason)), whole)
    return whole


def is_reason(text: str) -> bool:
    return _known(text[:200]) is not None


def of_reason(reason: str, partition: str, *, live: bool) -> Statement:
    """Explain a waiting job. On a live cluster, only a job that can never start is a finding."""
    known = _known(reason[:200])
    word = re.split(r",? *Unavailable", reason)[0][:100]
    if known is None:
        summary = f"{{jobs}} cannot start now, for a reason that doctor has no rule for: {word}."
        return Statement(NOTE if live else "job-blocked", summary, (_SHOW,), "low")
    why = known.why.replace("{partition}", f"partition {partition[:60]}" if partition else "its partition")
    first, dot, rest = why.partition(". ")
    summary = f"{_OPENINGS[known.outlook]}: {first} ({word}){dot}{rest}."
    if known.outlook is _NEVER:
        return Statement("job-never-starts", summary, known.fix)
    if known.outlook is _ORDINARY or live:
        return Statement(NOTE, summary)
    if known.fix == _NODES:
        return Statement("job-blocked", summary, known.fix, "medium", symptom=True)
    return Statement(PARTITION_DOWN if reason.startswith("Partition") else "job-blocked", summary, known.fix)


def if_nothing_runs(reason: str) -> Statement | None:
    """Return the fault that an ordinary reason points to, if no job is seen to run."""
    known = _known(reason[:200])
    if known and known.outlook is _ORDINARY and known.fix == _LIMITS:
        summary = (
            f"{{jobs}} cannot start because of a limit on a user, an account or a QOS ({reason[:80]}). If other jobs "
            "use up that limit, it starts when they end. If it alone is above the limit, it never starts."
        )
        return Statement("job-blocked", summary, (*_LIMITS, _LOWER), "medium", symptom=True)
    return _IDLE if reason == "Resources" else None


def of_state(state: str) -> Statement | None:
    """Explain a job that neither waits nor runs."""
    if state == "CONFIGURING":
        return Statement(NOTE, "{jobs}: waiting for nodes to boot, for at most ResumeTimeout.")
    if why := _ENDINGS.get(state):
        summary = f"{{jobs}} ended as {state}: {why}."
        return Statement("job-failed", summary, ("sacct -j {job} -o jobid,state,exitcode,nodelist",), "medium", True)
    return None


def of_partition(name: str, state: str) -> Statement:
    effect = "it takes no new job" if state == "drain" else "no job starts in it"
    fix = ("scontrol show partition", "# If it should be open: scontrol update partition=NAME state=up")
    return Statement(PARTITION_DOWN, f"The partition {name[:60]} is in state {state}, so {effect}.", fix, symptom=True)


def _refused(why: str, *fix: str) -> Statement:
    return Statement("request-refused", f"Slurm refused the job: {why}.", fix)


_SHAPES = "sinfo -N -o '%N %P %c %m %G %f'"
SUBMISSIONS = {
    "Requested node configuration is not|Memory specification can ?not be|CPU count per node can ?not be": _refused(
        "no node of the partition has the CPUs, memory, GPUs or features that it asks for, so it could never start. "
        "A node whose line has no RealMemory has 1 MB",
        _SHAPES, "# Ask for less, or correct the node lines in slurm.conf."),
    "More processors requested than|Node count specification invalid": _refused(
        "it asks for more CPUs or nodes than the partition has or allows", _SHAPES, "scontrol show partition"),
    r"Invalid generic resource|Invalid Trackable RESource": _refused(
        "it asks for a GRES that slurmctld does not know, or in a form that it does not take",
        _SHAPES, "# Check the spelling, and GresTypes, Gres= and SelectType=select/cons_tres in slurm.conf."),
    "Invalid feature specification": _refused("no node has the feature that it asks for", _SHAPES),
    "Invalid account or account/partition": _refused(
        "its user has no association for this account and partition",
        "sacctmgr show assoc format=cluster,account,user,partition",
        "# Name another account, or add one with `sacctmgr add user USER account=ACCOUNT`."),
    "Invalid qos specification": _refused(
        "its QOS does not exist, or the user or the partition may not use it",
        "sacctmgr show assoc format=account,user,qos", "scontrol show partition"),
    "[Ii]nvalid partition (?:name )?specified|No partition specified or system default": _refused(
        "it names no partition that exists", "sinfo -s", "# Name one with -p, or give a partition Default=YES."),
    "Job violates accounting/QOS policy": _refused(
        "it is beyond a limit of its QOS or association on size, time or the count of jobs", *_LIMITS[1:]),
    "Requested time limit is invalid": _refused(
        "its time limit is missing or above the partition's", "sinfo -o '%P %l'"),
    "Requested partition configuration not available|Required partition not available": _refused(
        "the partition is not up, or the job is beyond its limits", "scontrol show partition"),
    "group not permitted to use this partition": _refused(
        "its user is in none of the partition's AllowGroups", "scontrol show partition"),
    "Job dependency problem": _refused(
        "it depends on a job that slurmctld does not know, or that has already failed", "# Check the ids of its -d."),
}  # fmt: skip
