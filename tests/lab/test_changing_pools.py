"""Each kind of pool change on real Slurm, made by doing what `nodeward apply` prints."""

import json
import re

import pytest

from tests.lab.administrator import Administrator
from tests.waiting import wait_for

pytestmark = pytest.mark.newer_slurm

EXTRA = """
[pools.extra]
nodes = "extra-1"
cpus = 4
memory = "16GB"
offerings = [{ provider = "lab", zone = "1" }]
"""


@pytest.mark.parametrize("lab", ["site", pytest.param("local", marks=pytest.mark.thorough)], indirect=True)
def test_every_kind_of_pool_change_made_as_printed_stops_no_controller_and_kills_no_job(lab):
    admin = Administrator.at_a_new_site(lab, nodes=3)
    cluster = admin.cluster
    admin.add_line("PartitionName=scav Nodes=cpu-[1-3]")
    admin.do_steps(cluster.run("nodeward", "apply"))
    bystander = admin.job_on("cpu-1", until="the end")
    cluster.wait_running(bystander)

    # A mistyped option is refused, and Slurm's commands go on working.
    typo = EXTRA + 'scheduler.partition_options = "MaxTiem=2-0"\n'
    admin.edit("\n[pools.gpu]", f"{typo}\n[pools.gpu]")
    assert "MaxTiem" in admin.must_wait()["findings"][0]["summary"]
    admin.edit(typo, "")

    # If such a line is already in the live file, writing the files again mends it.
    admin.include.write_text(admin.include.read_text().rstrip() + " MaxTiem=2-0\n")
    assert "render --write" in cluster.lab.run("nodeward", "check").stdout
    cluster.run("nodeward", "render", "--write")

    # Grow a pool, and add one.
    admin.edit("cpu-[1-3]", "cpu-[1-4]")
    admin.edit("\n[pools.gpu]", f"{EXTRA}\n[pools.gpu]")
    admin.follow(cluster.run("nodeward", "apply"))
    jobs = {node: admin.job_on(node, until=node) for node in ("cpu-4", "extra-1", "gpu-1")}
    cluster.wait_running(*jobs.values())

    # Shrink a pool. A partition of the site's names a node that goes.
    admin.edit("cpu-[1-4]", "cpu-[1-2]")
    (finding,) = admin.must_wait()["findings"]
    assert finding["summary"].startswith("partition scav")
    assert (cluster.pool()["nodes"], cluster.reasons()) == (4, {})
    admin.make_edits([finding])
    admin.wait_and_follow(jobs["cpu-4"], "cpu-4")
    admin.fail_over_and_back()

    # Reshape a pool, change back, and reshape it again. The daemon restarts half-way.
    cluster.drain("gpu-2", "bad fan")
    admin.edit("cpus = 4", "cpus = 2", after="[pools.gpu]")
    assert admin.must_wait()["waiting_for"] == [jobs["gpu-1"]]
    admin.edit("cpus = 2", "cpus = 4")
    assert "needs nothing more" in cluster.run("nodeward", "apply")
    wait_for(lambda: [name for name in cluster.reasons() if "gpu" in name] == ["gpu-2"], "the drains to be undone")
    admin.edit("cpus = 4", "cpus = 2", after="[pools.gpu]")
    advice = admin.must_wait()["advice"]
    later = cluster.submit("-p", "gpu", "-w", "gpu-1", "--no-requeue")
    cluster.lab.ask("kill-daemon")
    cluster.lab.ask("start-daemon")
    assert wait_for(admin.status_advice, "the advice after a restart") == [advice]
    checked = json.loads(cluster.nodeward("check", "--json"))["findings"][0]
    assert advice == f"{checked['summary']}. To finish the change, {checked['fix']}"
    admin.wait_and_follow(jobs["gpu-1"], "gpu-1")
    cluster.wait_completed(later)
    assert [machine["node"] for machine in cluster.machines("gpu")] == ["gpu-1", "gpu-1"]
    assert "CPUTot=2" in cluster.run("scontrol", "show", "node", "gpu-1")
    cluster.undrain("gpu-2")

    # Rename a partition that a running job lists. Slurm shows only the partition in which that job runs.
    both = cluster.submit("-p", "cpu,extra,gpu", "-w", "cpu-2", "--no-requeue", until="the end")
    cluster.wait_running(both)
    assert cluster.run("squeue", "-h", "-j", both, "-o", "%P").strip() == "cpu"
    admin.edit("[pools.gpu.scheduler]\n", '[pools.gpu.scheduler]\npartition = "accel"\n')
    admin.follow(cluster.run("nodeward", "apply", "--wait"))

    # Remove a pool, which that job lists too. Its pending job can never run, and is named.
    doomed = cluster.submit("-p", "extra", "--exclusive", counted=False)
    admin.edit(EXTRA, "")
    assert f"will end pending job {doomed} " in admin.wait_and_follow(jobs["extra-1"], "extra-1")
    cluster.run("scancel", doomed)

    assert "the cluster fits it" in cluster.run("nodeward", "check")
    admin.fail_over_and_back()
    cluster.finish("the end")
    cluster.wait_completed(bystander)
    cluster.wait_completed(both)
    assert "fatal" not in cluster.log("slurmctld.log")
    assert (
        len(re.findall(r"slurmd version \S+ started", cluster.log("slurmd-cpu-1.log"))) >= 1 + admin.restarts["cpu-1"]
    )
