"""Each kind of pool change on real Slurm, made by doing what `nodeward apply` prints."""

import json
import re
from dataclasses import replace

import pytest

from nodeward.config import hostlist
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.lab.guest import IMAGE
from tests.adoption.support import make_edits
from tests.waiting import wait_for

pytestmark = pytest.mark.newer_slurm

# The lab has no systemd. A machine's first process is the one that has the number 1 in its own namespace.
RESTART_SLURMD = f"""
for pid in $(grep -lsaP "guest.py\\x00$1\\x00" /proc/[0-9]*/cmdline | cut -d/ -f3); do
    grep -qP '^NSpid:.*\\t1$' "/proc/$pid/status" || continue
    exec nsenter --target="$pid" --net --pid --mount --uts sh -c '{IMAGE}/stop; {IMAGE}/start' >/dev/null 2>&1
done
"""
EXTRA = """
[pools.extra]
nodes = "extra-1"
cpus = 4
memory = "16GB"
offerings = [{ provider = "lab", zone = "1" }]
"""


class Administrator:
    def __init__(self, cluster):
        self.cluster = cluster
        self.config = cluster.lab.layout.config
        self.include = cluster.folder / "etc/nodeward/slurm.conf"
        self.restarts = 0
        release = re.search(r"\d\d\.\d\d", cluster.run("scontrol", "--version"))[0]
        self.reconfigure_restarts_slurmd = release >= "23.11"

    def edit(self, old, new, after=""):
        head, mark, tail = self.config.read_text().partition(after) if after else ("", "", self.config.read_text())
        assert old in tail
        self.config.write_text(head + mark + tail.replace(old, new, 1))
        # The promises' checkers must know every name that was ever ours.
        record, now = self.cluster.record, LoadedConfig.load(self.config).spec.pools
        grown = {name: pool for name, pool in now.items() if not set(pool.nodes) <= set(record.spec.names)}
        record.spec = replace(record.spec, pools={**record.spec.pools, **grown})

    def job_on(self, node, until=None):
        partition = node.partition("-")[0]
        return self.cluster.submit("-p", partition, "-w", node, "--exclusive", "--no-requeue", until=until)

    def must_wait(self):
        """Runs `apply`, which must leave the files alone. Returns its report."""
        before = self.include.read_text()
        done = self.cluster.lab.run("nodeward", "apply", "--json")
        assert done.returncode == 1 and self.include.read_text() == before, done.stdout + done.stderr
        return json.loads(done.stdout)

    def status_advice(self):
        return [found["text"] for found in self.cluster.status()["problems"] if found["cause"] == "daemon-scheduler"]

    def follow(self, printed):
        """Does each numbered step. The lab's hosts share their files, so there is nothing to copy."""
        steps = re.findall(r"(?m)^  \d+\. (.*)\.$", printed)
        (advice,) = self.status_advice()
        assert steps and all(step in advice for step in steps), printed
        with self.include.parent.with_name("slurm.conf").open("a") as conf:
            conf.writelines(f"\n{line}\n" for line in re.findall(r"`(PartitionName=.*?)`", steps[0]))
        for step in (step for step in steps if not step.startswith(("Add", "Copy"))):
            hosts, command = re.match(r"On (.*), run `(.*?)`", step).groups()
            if (hosts, command) == ("controller", "systemctl restart slurmctld"):
                self.cluster.fault("scheduler-restart")
                self.restarts += 1
            elif command == "systemctl restart slurmd":
                for node in hostlist.expand(re.search(r"now (\S+)\)", hosts)[1]):
                    self.cluster.run("sh", "-c", RESTART_SLURMD, "sh", node)
            else:
                assert hosts == "controller"
                self.cluster.run(*command.split())
                if command == "scontrol reconfigure" and self.reconfigure_restarts_slurmd:
                    self.restarts += 1
        assert "is UP" in self.cluster.run("scontrol", "ping")
        wait_for(lambda: not self.status_advice(), "the advice to go", limit=60)

    def wait_and_follow(self, job, word):
        waiting = self.cluster.start("nodeward", "apply", "--wait")
        assert any(line.startswith(f"Waiting for job {job}.") for line in waiting.stdout)
        self.cluster.finish(word)
        printed = waiting.stdout.read()
        assert waiting.wait() == 0, printed
        self.follow(printed)
        self.cluster.wait_completed(job)
        return printed


def test_every_kind_of_pool_change_made_as_printed_stops_no_controller_and_kills_no_job(lab):
    cluster = lab(nodes=3, slurm_conf="PartitionName=scav Nodes=cpu-[1-3]")
    admin = Administrator(cluster)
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
    make_edits([finding])
    admin.wait_and_follow(jobs["cpu-4"], "cpu-4")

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
    cluster.finish("the end")
    cluster.wait_completed(bystander)
    cluster.wait_completed(both)
    assert "fatal" not in cluster.log("slurmctld.log")
    assert len(re.findall(r"slurmd version \S+ started", cluster.log("slurmd-cpu-1.log"))) == 1 + admin.restarts
