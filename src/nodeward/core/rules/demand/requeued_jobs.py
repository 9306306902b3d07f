"""Finds the jobs that nodeward requeued, and that cannot start again without a person's help."""

from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Trouble
from nodeward.core.queries import waiting
from nodeward.core.transaction import Transaction


def find_blocked(tx: Transaction) -> None:
    requeued = {job_id: record for job_id, record in tx.jobs.items() if record.requeued}
    if not requeued:
        return
    unfit: dict[str, Reason] = {}
    for group in tx.plan.groups:
        ids = [job.id for job in group.jobs if job.id in requeued] if not group.placed else []
        if ids and not waiting.pools_for(tx, group.shape):
            unfit |= dict.fromkeys(ids, waiting.never(tx, group.shape))
    for job_id, record in requeued.items():
        job = tx.snapshot.jobs.get(job_id)
        if job and (why := job.reason if job.cannot_start else unfit.get(job_id)):
            reason = Cause.REQUEUED_BLOCKED.because(job=job.label, why=why.text)
            tx.set_job(job_id, blocked=Trouble(record.blocked.since if record.blocked else tx.now, reason))
        else:
            tx.set_job(job_id, blocked=None)
