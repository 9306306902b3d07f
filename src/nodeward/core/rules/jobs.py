"""Jobs: early release after a requeue, and the ones that waste or kill machines."""

from collections.abc import Iterable

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Machine
from nodeward.core.model.reasons import Cause, span
from nodeward.core.model.spec import Pool
from nodeward.core.ports.snapshot import JobView, Snapshot, Stage

_CLOCK_SLACK = 2.0
"""Schedulers keep whole seconds."""
_NOT_THE_JOBS_FAULT = (
    *(Cause.STOPPED, Cause.FORCED, Cause.REPLACED, Cause.RELEASED),
    *(Cause.RECLAIMED, Cause.TESTED, Cause.RECOUNT, Cause.MONTHLY_BUDGET),
)


def apply(draft: Draft, snapshot: Snapshot) -> None:
    for job_id, record in list(draft.jobs.items()):
        job = snapshot.jobs.get(job_id)
        if job is None:
            del draft.jobs[job_id]
        elif not draft.due(record.deferred_until):
            if job.pending and (record.start_moved or job.not_before < record.deferred_until - _CLOCK_SLACK):
                draft.job_starts[job_id] = record.deferred_until - draft.now
                draft.set_job(job_id, start_moved=False)
        elif record.requeued_from is not None and job.restarts > record.requeued_from:
            _release(draft, job)
        elif job.stage is Stage.RUNNING and all(_serving(draft, name) for name in job.nodes):
            draft.set_job(job_id, requeued_from=None)


def _serving(draft: Draft, name: str) -> bool:
    return not draft.node(name).dead and not any(m.evict or m.end_sent for m in draft.machines_on(name))


def _release(draft: Draft, job: JobView) -> None:
    """Only for requeues that we caused: elsewhere a later start may be the user's own wish."""
    # Whatever its reason for waiting: just after a requeue, the scheduler has yet to work that out.
    if job.pending and job.not_before > draft.now + _CLOCK_SLACK:
        draft.job_starts[job.id] = 0.0
    elif job.stage is not Stage.FINISHING:
        draft.set_job(job.id, requeued_from=None)
        draft.note(EventKind.JOB_RELEASED, Cause.REQUEUED.because(), job=job.id)


def expect_requeue(draft: Draft, jobs: Iterable[JobView]) -> None:
    for job in jobs:
        if job.requeueable:
            on_nodes = job.stage in (Stage.STARTING, Stage.RUNNING)
            draft.set_job(job.id, requeued_from=job.restarts if on_nodes else max(job.restarts - 1, 0))


def would_die(snapshot: Snapshot, name: str) -> bool:
    return any(not job.requeueable for job in snapshot.jobs_on(name, Stage.STARTING))


def waiting_for(draft: Draft, snapshot: Snapshot, pool: Pool) -> bool:
    return pool.name in draft.sought or any(
        job.stage is Stage.WAITING
        and pool.name in job.pools
        and job.width <= _widest(draft, job)
        and draft.job(job.id).deferred_until <= draft.now
        for job in snapshot.jobs.values()
    )


def _widest(draft: Draft, job: JobView) -> int:
    in_pools = sum(draft.limit(draft.spec.pools[name]) for name in job.pools if name in draft.spec.pools)
    return in_pools if draft.spec.max is None else min(in_pools, draft.spec.max)


def count_unused(draft: Draft, snapshot: Snapshot, machine: Machine) -> None:
    """A machine is going, and the job that it was launched for is still waiting."""
    job = snapshot.jobs.get(machine.for_job or "")
    if job is None or machine.used or machine.failed or machine.reason.cause in _NOT_THE_JOBS_FAULT:
        return
    record = draft.job(job.id)
    # Machines that were all under way at the last count are one attempt.
    if job.stage is Stage.RUNNING or machine.requested_at <= record.unused_at:
        return
    left_unused(draft, job, machine.pool)


def left_unused(draft: Draft, job: JobView, pool: str) -> None:
    record = draft.job(job.id)
    count = record.unused + 1
    draft.set_job(job.id, unused=count, unused_at=draft.now)
    if count >= draft.policy.unused_limit:
        doubled = draft.policy.job_wait * 2 ** min(count - draft.policy.unused_limit, 20)
        wait = min(doubled, draft.policy.max_job_wait)
        draft.set_job(job.id, deferred_until=draft.now + wait)
        reason = Cause.WASTEFUL_JOB.because(job=job.id, count=count, wait=span(wait))
        draft.note(EventKind.JOB_DEFERRED, reason, pool=pool, job=job.id)


def lost_machine(draft: Draft, job_ids: Iterable[str]) -> None:
    for job_id in dict.fromkeys(job_ids):
        draft.set_job(job_id, lost=draft.job(job_id).lost + 1)
