"""What `nodeward why --json` prints. Its keys are public: add to them, never take away."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodeward.core.cluster import Cluster
from nodeward.core.model.reasons import Cause, Reason, one_line
from nodeward.core.ports.snapshot import JobView, Snapshot
from nodeward.core.problem import BadInput, Problem
from nodeward.core.queries import why
from nodeward.core.queries.why import LastPass
from nodeward.daemon.reports.status import Json, reason_of, stamp
from nodeward.daemon.store.protocol import Store

_HISTORY = {"node": 200, "job": 50, "pool": 10}
_SERVER = re.compile(r"(?<=[\d\]])\.[A-Za-z].*")
"""PBS ends an id with its server's name, which qstat cuts short and qsub may print in full."""
_TASK = re.compile(r"\d+_(\d{1,10})")
_TASKS = re.compile(r"\d+_\[([\d,:-]+)(?:%\d+)?\]")
"""How Slurm lists an array's waiting tasks, unless it has cut the list short."""
_DRY = Reason(Cause.DRY_RUN, "this daemon is a dry run, so nothing is really launched, closed or ended")


class UnknownSubject(BadInput):
    pass


@dataclass(frozen=True)
class Asker:
    user: str
    operator: bool


def answer(
    cluster: Cluster, last_pass: LastPass | None, store: Store, subject: str, asker: Asker, *, dry: bool
) -> Json:
    kind = _kind(cluster, store, subject, asker)
    if kind == "node" and not asker.operator:
        raise Problem(f"{asker.user} is not an operator, and may ask only about pools and their own jobs")
    job = _job(last_pass.snapshot, subject, asker) if last_pass and kind == "job" else None
    name = job.id if job else subject
    # Events are stored by the scheduler's own id for each job or component.
    ids = [part.id for part in last_pass.snapshot.parts(job)] if job and last_pass else [name]
    found = (store.events(limit=_HISTORY[kind], about={kind: one}) for one in ids if asker.operator or job)
    events = sorted((event for some in found for event in some), key=lambda event: event["id"])[-_HISTORY[kind] :]
    blind = cluster.fleet.blind
    if blind or last_pass is None:
        reasons: Iterable[Reason] = [blind.reason if blind else Cause.BLIND.because(message="it has not been read yet")]
    elif last_pass.spec is not cluster.spec:
        reasons = [Cause.RELOADED.because()]
    elif kind == "pool":
        reasons = why.of_pool(cluster, last_pass, cluster.spec.pools[name])
    elif kind == "node":
        reasons = why.of_node(cluster, last_pass, name)
    elif job or events:
        reasons = why.of_job(cluster, last_pass, job) if job else [Cause.JOB_GONE.because(job=name)]
    else:
        # The same words whether it is another's or nobody's.
        whose = "job" if asker.operator else "job of yours"
        raise UnknownSubject(
            f"{one_line(subject)!r} is no pool, node or {whose} that waits or runs in nodeward's pools"
        )
    reasons = [*dict.fromkeys(reasons), *([_DRY] if dry else [])]
    return {
        "kind": kind,
        "name": subject if job and job.known_as else name,
        "summary": "; ".join(reason.text for reason in reasons),
        "reasons": [reason_of(reason) for reason in reasons],
        "events": [{**event, "at": stamp(event["at"])} for event in events],
    }


def _kind(cluster: Cluster, store: Store, subject: str, asker: Asker) -> str:
    if subject in cluster.spec.pools:
        return "pool"
    former = asker.operator and store.events(limit=1, about={"node": subject})
    return "node" if cluster.owns(subject) or former else "job"


def _job(snapshot: Snapshot, subject: str, asker: Asker) -> JobView | None:
    """Find a job by the id that its user knows, which may be an array task's, or lack the server's name."""
    visible = [job for job in snapshot.jobs.values() if asker.operator or job.user == asker.user]
    bare = _SERVER.sub("", subject)
    exact = (job for job in visible if subject == job.known_as or bare == _SERVER.sub("", job.id))
    array = _number(subject)
    # A task that is not listed by itself is one of those that still wait.
    of_array = (job for job in visible if _number(job.label) == array)
    of_array = (job for job in of_array if subject == array or _may_be_among(subject, job))
    job = next(exact, None) or min(of_array, key=lambda job: not job.pending, default=None)
    # An array's waiting tasks share one entry, which answers under the id that was asked for.
    shared = job and "[" in job.known_as and (subject == array or _TASK.fullmatch(subject))
    return replace(job, known_as=subject) if job and shared else job


def _may_be_among(subject: str, job: JobView) -> bool:
    """Whether the task may be one of those that wait in this entry of an array."""
    task, tasks = _TASK.fullmatch(subject), _TASKS.fullmatch(job.known_as)
    if not (task and tasks):
        return job.pending and not _TASK.fullmatch(job.known_as)
    ranges = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", tasks[1])
    return any(
        int(task[1]) in range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges
    )


def _number(job_id: str) -> str:
    return re.split(r"[_.\[]", job_id)[0]
