"""Reads `squeue`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from nodeward.core.model.reasons import Cause, Reason, one_line
from nodeward.core.ports.snapshot import JobView, Stage
from nodeward.schedulers.slurm.parse.conf_file import expand, names

FIELDS = (
    "JobID",
    "UserName",
    "State",
    "Partition",
    "NodeList",
    "JobArrayID",
    "NumCPUs",
    "BatchFlag",
    "Requeue",
    "RestartCnt",
    "NumNodes",
    "EligibleTime",
    "Account",
    "Reason",
    "MCSLabel",
)

_WANTS_NODES = ("Resources", "Priority", "NodeDown", "ReqNodeNotAvail", "Nodes required for job are DOWN")
_BLOCKS = {"JobHeld": Cause.JOB_HELD, "Dependency": Cause.DEPENDENT, "BeginTime": Cause.DEFERRED}
_REQUEUE_DELAY = 600.0
"""Slurm delays a requeued job by about two minutes. A start further off than this is someone's wish."""
_STAGES = {
    "CONFIGURING": Stage.STARTING,
    "POWER_UP_NODE": Stage.STARTING,
    "COMPLETING": Stage.FINISHING,
    "REQUEUED": Stage.FINISHING,
    "REQUEUE_HOLD": Stage.BLOCKED,
    "REQUEUE_FED": Stage.BLOCKED,
    "RESV_DEL_HOLD": Stage.BLOCKED,
    "SPECIAL_EXIT": Stage.BLOCKED,
}


@dataclass(frozen=True)
class JobList:
    jobs: dict[str, JobView] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    doubtful_pools: set[str] = field(default_factory=set)
    """The pools in which a job that cannot be read may be running, on nodes that are not known."""


def parse(rows: Iterable[Sequence[str]], pools_in: Mapping[str, frozenset[str]], now: float) -> JobList:
    """Turn rows of FIELDS into jobs. `pools_in` gives our pools for each partition."""
    queue = JobList()
    for row in rows:
        try:
            job = _job(row, pools_in, now)
        except ValueError:
            _set_aside(queue, row, pools_in)
        else:
            if job.pools or job.nodes or not job.pending:
                queue.jobs[job.id] = job
    return queue


def labels(rows: Iterable[Sequence[str]]) -> dict[str, set[str]]:
    """Return, by node, the MCS labels of its jobs that could pass for more than one word of the node's record."""
    found: dict[str, set[str]] = {}
    for row in rows:
        if len(row) == len(FIELDS) and (" " in row[-1] or "\n" in row[-1]):
            for name in names(row[FIELDS.index("NodeList")]):
                found.setdefault(name, set()).add(row[-1])
    return found


def _set_aside(queue: JobList, row: Sequence[str], pools_in: Mapping[str, frozenset[str]]) -> None:
    """Keep what can be trusted of a bad row. With a field too many or too few, only its first two are believed."""
    whole = len(row) == len(FIELDS)
    job_id, user, state, partitions, listed = [*(text.strip() for text in row[: 5 if whole else 2]), *[""] * 4][:5]
    pools = _pools(partitions, pools_in) if partitions else frozenset[str]().union(*pools_in.values())
    message = f"squeue's record of job {job_id[:40]!r} of user {user[:40]!r} cannot be read"
    nodes, numbered = names(listed), job_id.isdecimal()
    if state == "PENDING" or _STAGES.get(state) is Stage.BLOCKED:
        if numbered and pools:
            reason = Cause.UNREADABLE.because(message=message)
            queue.jobs[job_id] = JobView(job_id, Stage.BLOCKED, pools=pools, user=user, reason=reason)
    elif numbered and nodes:
        queue.jobs[job_id] = JobView(job_id, Stage.RUNNING, nodes, pools, len(nodes), requeueable=False, user=user)
        queue.set_aside.append(f"{message}, so it counts as running on {listed[:80]}")
    elif pools:
        queue.doubtful_pools.update(pools)
        queue.set_aside.append(f"{message}, so every node that is up in {', '.join(sorted(pools))} counts as busy")


def _pools(partitions: str, pools_in: Mapping[str, frozenset[str]]) -> frozenset[str]:
    return frozenset(pool for name in partitions.split(",") for pool in pools_in.get(name, ()))


def _job(row: Sequence[str], pools_in: Mapping[str, frozenset[str]], now: float) -> JobView:
    job_id, user, state, partitions, nodes, spelled, *rest = map(str.strip, row)
    cpus, batch, requeue, restarts, width, eligible, account, reason, _ = rest
    not_before = float(eligible) if eligible.isdigit() else 0.0
    if state == "PENDING":
        requeued = reason.startswith("BeginTime") and int(restarts) > 0 and not_before < now + _REQUEUE_DELAY
        stage = Stage.WAITING if requeued or reason.startswith(_WANTS_NODES) else Stage.BLOCKED
    else:
        # A state that we do not know keeps its nodes.
        stage = _STAGES.get(state, Stage.RUNNING)
    pending = stage in (Stage.WAITING, Stage.BLOCKED)
    return JobView(
        id=str(int(job_id)),
        stage=stage,
        nodes=() if pending or not nodes or nodes.startswith("(") else expand(nodes),
        pools=_pools(partitions, pools_in),
        width=_width(width),
        requeueable=batch != "0" and requeue == "1",
        restarts=int(restarts),
        not_before=not_before,
        user=user,
        account="" if account == "(null)" else one_line(account),
        cpus=_width(cpus),
        reason=_reason(reason, stage) if pending else None,
        known_as=spelled if spelled != job_id else "",
    )


@lru_cache(maxsize=1024)
def _reason(words: str, stage: Stage) -> Reason:
    known = (cause for start, cause in _BLOCKS.items() if words.startswith(start) and stage is Stage.BLOCKED)
    return next(known, Cause.SCHEDULER).because(message=words)


def _width(text: str) -> int:
    """Return a count, or the lower end of a range of counts."""
    least = text.partition("-")[0]
    return int(least) if least.isdigit() else 1
