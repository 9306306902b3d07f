"""The promises' checkers fail on real Slurm when the test does what nodeward must never do."""

import time

import pytest

from nodeward.sim.record import Window
from tests.lab.cluster import cut_short
from tests.waiting import wait_for


@pytest.mark.newer_slurm
def test_jobs_are_safe_fails_for_each_job_that_is_cut_short_with_no_excuse(lab):
    cluster = lab(nodes=5, config="pools.cpu.agent.enabled = false\npools.cpu.keep_failed = 0")
    cluster.keeps_promises = False
    killed, requeued, hasty, unplugged, crashed = jobs = [
        cluster.submit("-w", f"cpu-{number}", *["--no-requeue"] * (number != 2), until="told", counted=False)
        for number in range(1, 6)
    ]
    cluster.wait_running(*jobs)
    assert cluster.broken() == {}

    # The requeued job does not start again, and cpu-3 is put down long before its silent grace is over.
    cluster.fault("cut-off", node="cpu-3")
    cluster.run("scontrol", "update", "nodename=cpu-[1-3]", "state=down", "reason=for no good reason")
    cluster.lab.ask("end", ids=[machine["id"] for machine in cluster.running("cpu-4")])
    cluster.fault("crash", node="cpu-5")
    wait_for(lambda: cluster.jobs()[crashed]["state"] in ("COMPLETING", "NODE_FAIL"), "the crashed node's job to fail")
    assert cut_short(cluster) == {killed, requeued, hasty, unplugged}
    assert crashed in {cut.job for cut in cluster.record.interruptions}

    cluster.record.forced.append(Window(0))
    assert cut_short(cluster) == set()


def test_blind_means_still_fails_for_a_machine_that_is_ended_while_slurmctld_is_frozen(lab):
    cluster = lab(nodes=1, config="pools.cpu.agent.enabled = false\npools.cpu.min = 1")
    cluster.keeps_promises = False
    wait_for(lambda: cluster.pool()["machines"]["ready"], "a machine")
    cluster.fault("scheduler-freeze")
    (window,) = cluster.record.blind
    wait_for(lambda: time.time() > window.start, "the calls that were under way to have landed")
    cluster.lab.ask("end", ids=["lab-1"])
    cluster.fault("clear")
    (breach,) = cluster.broken()["Blind means still"]
    assert breach.startswith("lab-1 was ended")
