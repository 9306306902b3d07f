"""The promises' checkers fail on real Grid Engine when the test does what nodeward must never do."""

from tests.lab.cluster import cut_short
from tests.waiting import wait_for


def test_jobs_are_safe_fails_for_each_job_that_is_cut_short_with_no_excuse(lab):
    cluster = lab(nodes=3)
    cluster.keeps_promises = False

    def submit(flags):
        return cluster.submit(flags, until="told", counted=False)

    (deleted,), (requeued, spared) = submit("-l h=cpu-1"), submit("-r y -t 1-2 -l h=cpu-1")
    (hasty,), (crashed,) = submit("-l h=cpu-2"), submit("-l h=cpu-3")
    cluster.wait_running(deleted, requeued, spared, hasty, crashed)
    assert cluster.broken() == {}

    # The requeued task does not start again, and cpu-2 loses its job long before its silent grace is over.
    cluster.run("qhold", requeued)
    cluster.run("qmod", "-f", "-rj", requeued)
    cluster.fault("cut-off", node="cpu-2")
    cluster.run("qdel", "-f", deleted, hasty)
    cluster.fault("crash", node="cpu-3")
    wait_for(lambda: cluster.queued().keys().isdisjoint((deleted, hasty, crashed)), "the jobs to be deleted")
    assert cut_short(cluster) == {deleted, requeued, hasty}
    assert crashed in {cut.job for cut in cluster.record.interruptions}
