"""The promises' checkers fail on PBS when the test, as the daemon's user, does what nodeward must never do."""

import subprocess
from contextlib import closing

import pytest

from tests.lab.cluster import cut_short
from tests.pbs.cluster import Cluster

pytestmark = pytest.mark.slow


@pytest.fixture
def unchecked(kind, folder):
    """A running daemon on a stand-in, with no check of the promises at the end."""
    with closing(Cluster(kind, folder)) as cluster:
        cluster.start()
        yield cluster


def as_the_daemon(cluster, program, *arguments):
    subprocess.run([cluster.folder / "bin" / program, *arguments], check=True, timeout=60)


def test_jobs_are_safe_fails_for_each_job_that_is_cut_short_with_no_excuse(unchecked):
    cluster = unchecked
    deleted, requeued, unplugged, hasty, crashed, finished = jobs = [cluster.submit_cpus(4) for _ in range(6)]
    node_of = {job: view.nodes[0] for job, view in cluster.wait_running(*jobs).items()}
    assert cluster.broken() == {}

    cluster.finish(finished)
    as_the_daemon(cluster, "qdel", deleted)
    as_the_daemon(cluster, "qrerun", requeued)
    cluster.cloud.end([machine.id for machine in cluster.cloud.running() if machine.node == node_of[unplugged]])
    # This job is deleted long before its node's silent grace is over.
    cluster.cloud.crash(node_of[hasty], noticed=False)
    as_the_daemon(cluster, "qdel", *cluster.either(["-p"], ["-W", "force"]), hasty)
    cluster.cloud.crash(node_of[crashed], noticed=True)
    as_the_daemon(cluster, "qdel", *cluster.either(["-p"], ["-W", "force"]), crashed)
    assert cut_short(cluster) == {deleted, requeued, unplugged, hasty}


def test_a_foreign_node_that_is_changed_a_job_left_waiting_and_an_ending_in_an_outage_are_breaches(unchecked):
    cluster = unchecked
    cluster.wait_running(cluster.submit_cpus(4))
    with (cluster.folder / "hosts").open("a") as hosts:
        hosts.write("10.99.0.3 login\n")
    cluster.qmgr("create node login")
    as_the_daemon(cluster, "pbsnodes", "-o", "login")
    cluster.stop_server()
    cluster.cloud.end(["m-1"])
    cluster.start_server()
    cluster.qmgr("set server scheduling=false")
    waiting = cluster.submit_cpus(4)

    broken = cluster.broken()
    assert broken["Only its own"] == ["login was not ours to change"]
    assert f"job {waiting} never ran" in broken["Failure is bounded and heals"]
    assert [breach.partition(" at ")[0] for breach in broken["Blind means still"]] == ["m-1 was ended"]
