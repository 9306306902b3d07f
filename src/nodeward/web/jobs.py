"""The page's list of jobs. Jobs that wait for the same thing are one group, and each cause is said once."""

from collections.abc import Iterator, Sequence
from functools import cache

from nodeward.core.cluster import Cluster
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.planner.packing import JobShape
from nodeward.core.ports.requests import Placement
from nodeward.core.ports.snapshot import JobView, Stage
from nodeward.core.queries import waiting, why
from nodeward.core.queries.why import LastPass
from nodeward.daemon.reports.status import Json
from nodeward.web import census

_MOST = 50
_NO_OBSTACLE = (Cause.POOL_SIZE, *census.ROUTINE)


def waiting_jobs(cluster: Cluster, last_pass: LastPass) -> Json:
    """Return the waiting jobs. Those that the pools' cards count come first."""

    @cache
    def suits_a_pool(placements: tuple[Placement, ...]) -> bool:
        return bool(placements and waiting.pools_for(cluster, JobShape(placements)))

    def awaits_pool(job: JobView) -> bool:
        named = any(name in cluster.spec.pool_of for name in job.nodes) if job.nodes else bool(job.pools)
        return job.stage is not Stage.BLOCKED and (named or suits_a_pool(job.placements))

    jobs = sorted(census.waiting_jobs(last_pass.snapshot), key=awaits_pool, reverse=True)
    return _listed(cluster, last_pass, jobs) | {"for_pools": sum(map(awaits_pool, jobs))}


def matching(cluster: Cluster, last_pass: LastPass, text: str) -> Json:
    """Return the queue's jobs whose id starts with the text, or whose user's name holds it. An exact id is first."""
    text = text.lower().removeprefix("job ").strip()
    queue = last_pass.snapshot.jobs.values() if text else ()
    jobs = [job for job in queue if job.label.lower().startswith(text) or text in job.user.lower()]
    return _listed(cluster, last_pass, sorted(jobs, key=lambda job: job.label.lower() != text))


def _listed(cluster: Cluster, last_pass: LastPass, jobs: Sequence[JobView]) -> Json:
    groups: dict[str, list[Json]] = {}
    causes: dict[str, None] = {}
    for job, reasons in _explained(cluster, last_pass, jobs[:_MOST]):
        own, *others = [reason.text for reason in reasons if reason.cause not in _NO_OBSTACLE] or [""]
        words = own.removeprefix(f"job {job.label} ").removeprefix("waits: ")
        groups.setdefault(words, []).append({"id": job.label, "user": job.user, "tasks": job.count})
        causes |= dict.fromkeys(others)
    return {
        "total": len(jobs),
        "groups": [{"text": text, "jobs": its} for text, its in groups.items()],
        "causes": [text for text in causes if text not in groups],
    }


def _explained(
    cluster: Cluster, last_pass: LastPass, jobs: Sequence[JobView]
) -> Iterator[tuple[JobView, list[Reason]]]:
    # `why.of_job` would work out every planned job's fate again for each one.
    planned = jobs and not last_pass.snapshot.traits.asks_for_nodes
    waits = {wait.job.id: wait for wait in waiting.waits(cluster, last_pass.plan)} if planned else {}
    for job in jobs:
        yield job, [waits[job.id].reason] if job.id in waits else list(why.of_job(cluster, last_pass, job))
