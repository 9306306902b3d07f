"""Jobs for which the plan has room that the scheduler does not use, for a reason that we cannot see.

What is learnt of the first job in a line holds for its user's other jobs that ask for the same.
"""

from nodeward.core.draft import Draft
from nodeward.core.model.state import JobState
from nodeward.core.planner.plan import JobClass, JobGroup, Plan, job_class
from nodeward.core.planner.supply import Tier
from nodeward.core.ports.snapshot import JobView, Snapshot
from nodeward.core.rules import jobs


def deferred(draft: Draft, snapshot: Snapshot) -> dict[JobClass, JobState]:
    return {job_class(job): record for job, record in _recorded(draft, snapshot) if record.deferred_until > draft.now}


def choosy(draft: Draft, snapshot: Snapshot) -> set[JobClass]:
    return {job_class(job) for job, record in _recorded(draft, snapshot) if record.choosy}


def _recorded(draft: Draft, snapshot: Snapshot) -> list[tuple[JobView, JobState]]:
    found = ((snapshot.jobs.get(job_id), record) for job_id, record in draft.jobs.items())
    return [(job, record) for job, record in found if job and job.pending and job.ways]


def apply(draft: Draft, snapshot: Snapshot, made: Plan) -> None:
    if snapshot.hosts is None:
        return
    room: dict[str, str | None] = {}
    for batch, name, work in made.work([Tier.READY]):
        idle = batch.pool if batch.pool and not snapshot.busy(name) else None
        room |= {job.id: idle or room.get(job.id) for job in work}
    for _, _, work in made.work([Tier.BOOTING, Tier.NEW]) if room else ():
        for job in (job for job in work if any(way.pieces > 1 for way in job.ways)):
            room.pop(job.id, None)
    heads = {line.jobs[0].id: line for line in made.lines if line.jobs[0].id in room}
    for job_id in [job_id for job_id, record in draft.jobs.items() if record.room_since and job_id not in heads]:
        draft.set_job(job_id, room_since=None, waiting=0)
    for job_id, line in heads.items():
        _watch(draft, line, room[job_id])


def _watch(draft: Draft, line: JobGroup, idle_in: str | None) -> None:
    """`idle_in` is the pool of an idle machine that the job leaves unused, if there is one."""
    job = line.jobs[0]
    record = draft.job(job.id)
    draft.set_job(job.id, waiting=line.copies, room_since=record.room_since or draft.now)
    if line.copies < record.waiting:
        draft.set_job(job.id, room_since=draft.now, unused=0)
    elif draft.due((record.room_since or draft.now) + draft.policy.start_limit):
        draft.set_job(job.id, room_since=draft.now, choosy=True)
        if idle_in:
            jobs.left_unused(draft, job, idle_in)
