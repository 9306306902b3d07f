"""A production-like site: accounting and limits, preemption, a backup controller and a login host."""

import json

import pytest

from tests.lab.administrator import Administrator
from tests.waiting import wait_for

pytestmark = [pytest.mark.newer_slurm, pytest.mark.parametrize("lab", ["site"], indirect=True)]
ALICE = {"host": "login", "user": "alice"}
BOB = {"host": "login", "user": "bob"}


def test_a_site_that_was_set_up_by_the_manual_scales_and_runs_its_prolog_after_a_takeover(lab):
    admin = Administrator.at_a_new_site(lab, config="pools.gpu.agent.enabled = false")
    cluster = admin.cluster
    # Each of these jobs ends with an srun. One has machines with the agent, and the other without it.
    with_agent = cluster.submit("-N2", "--exclusive", "--no-requeue", until="taken over", **ALICE)
    without = cluster.submit("-p", "gpu", "-N2", "--exclusive", "--no-requeue", until="taken over", **ALICE)
    cluster.wait_running(with_agent, without)

    admin.take_over()
    later = cluster.submit(**BOB)
    cluster.wait_completed(later)
    cluster.finish("taken over")
    cluster.wait_completed(with_agent, without)
    assert (cluster.hosts(with_agent), cluster.hosts(without)) == ({"cpu-1", "cpu-2"}, {"gpu-1", "gpu-2"})
    assert {f"{with_agent} ctl1", f"{later} ctl2"} <= set(cluster.log("site-prolog.log").splitlines())
    assert len(cluster.machines()) == 5
    cluster.wait_at_rest()


def test_a_user_on_the_login_host_learns_why_their_job_waits_and_nothing_of_anothers(lab):
    cluster = lab(config='policy.capacity_rest = "10m"')
    cluster.fault("capacity")
    job = cluster.submit(**ALICE)
    wait_for(lambda: "InsufficientCapacity" in cluster.run("nodeward", "why", job, **ALICE), "the shortage to be named")

    def asked_by_bob(subject):
        done = cluster.lab.run("runuser", "-u", "bob", "--", "nodeward", "why", subject, host="login")
        return done.returncode, done.stdout, done.stderr.splitlines()[-1].replace(repr(subject), "ID")

    on_the_sites_nodes = cluster.submit("-p", "batch", "--array=1-2", "--hold", counted=False, **ALICE)
    assert "it is held" in cluster.run("nodeward", "why", f"{on_the_sites_nodes}_2", **ALICE)
    assert asked_by_bob(job) == asked_by_bob("999") and asked_by_bob(job)[:2] == (2, "")
    cluster.fault("clear")
    cluster.nodeward("retry", "cpu")
    cluster.wait_completed(job)
    cluster.wait_at_rest()
    ended = json.loads(cluster.run("nodeward", "why", job, "--json", **ALICE))
    assert ended["name"] == job and any("InsufficientCapacity" in event["text"] for event in ended["events"])
    assert asked_by_bob(job) == asked_by_bob("999")


def test_jobs_over_a_limit_launch_nothing_and_a_suspended_job_keeps_its_machine(lab):
    cluster = lab(config='policy.first_probe = "3s"')
    limits = {"QOSMaxJobsPerUserLimit": "--qos=one-job", "AssocGrpJobsLimit": "--account=small", "Licenses": "-Lsolver"}
    holder = cluster.submit("-p", "batch", *limits.values(), until="the limits are free", **ALICE)
    cluster.wait_running(holder)
    over = {cluster.submit("--exclusive", flag, **ALICE): reason for reason, flag in limits.items()}
    wait_for(lambda: over == {job: cluster.jobs()[job]["reason"] for job in over}, "each job to be over its limit")

    share = ("-p", "gpu", "-w", "gpu-1", "-c4", "--mem=1G")
    suspended = cluster.submit(*share, until="resumed", **BOB)
    cluster.wait_running(suspended)
    urgent = cluster.submit(*share, "--qos=high", until="preempted", **ALICE)
    wait_for(lambda: cluster.jobs()[suspended]["state"] == "SUSPENDED", "the job to be preempted")
    cluster.finish("preempted")
    cluster.wait_completed(urgent)
    wait_for(lambda: cluster.jobs()[suspended]["state"] == "RUNNING", "the preempted job to go on")
    # Now the suspended job is alone on its node, while another node comes, idles and goes.
    cluster.run("scontrol", "suspend", suspended)
    cluster.wait_completed(cluster.submit("-p", "gpu", "-w", "gpu-2"))
    wait_for(lambda: [machine["node"] for machine in cluster.running()] == ["gpu-1"], "the idle machine to end")
    cluster.run("scontrol", "resume", suspended)
    cluster.finish("resumed")
    assert cluster.wait_completed(suspended)[0]["restarts"] == 0

    assert (cluster.machines("cpu"), cluster.pool()["waiting_jobs"]) == ([], 0)
    assert cluster.lab.run("nodeward", "status").returncode == 0
    cluster.finish("the limits are free")
    cluster.wait_completed(holder, *over)
    cluster.wait_at_rest()
