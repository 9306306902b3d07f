"""Breaks nodes of a real Slurm, and mends them with nothing but the commands that doctor prints."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from nodeward.doctor import examine
from nodeward.lab.layout import CONTROLLER, INSIDE, Options
from tests.lab.cluster import Cluster
from tests.waiting import wait_for

pytestmark = pytest.mark.xdist_group("doctor-lab")

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
NODES = ("fine1", "card1", "small1", "keyed1")
SLURM_CONF = "\n".join(
    [
        # Without config_overrides, so that Slurm compares each node with this computer.
        'SlurmdParameters=""',
        "DefMemPerCPU=10",
        "SlurmdTimeout=300",
        *(
            f"NodeName={name} NodeAddr={CONTROLLER} Port={7001 + place} CPUs=1 RealMemory=100"
            + " Gres=gpu:2 State=CLOUD" * (name == "card1")
            for place, name in enumerate(NODES)
        ),
        f"PartitionName=site Nodes={','.join(NODES)} SuspendTime=31536000 ResumeTimeout=900 SuspendTimeout=900",
    ]
)


class Site:
    """A site's own nodes beside the lab's pools. No daemon runs, so nothing but the fix can mend them."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = folder = cluster.folder
        (folder / "stand-ins").mkdir()
        for name in ("ssh", "scp", "systemctl"):
            shutil.copy(Path(__file__).with_name("node.sh"), folder / "stand-ins" / name)
        for name in ("controller", *NODES):
            for part in (f"nodes/{name}/etc", f"nodes/{name}/run", f"spool/{name}"):
                (folder / part).mkdir(parents=True)
            shutil.copy(folder / "etc/munge.key", folder / f"nodes/{name}/etc")
        with (folder / "etc/gres.conf").open("a") as gres:
            gres.write(f"NodeName=card1 Name=gpu File={INSIDE}/dev/gpu[0-1]\n")
        static = [name for name in NODES if name != "card1"]
        self.shell("\n".join(f"ssh {name} systemctl restart munge" for name in NODES))
        self.shell("\n".join(f"ssh {name} systemctl restart slurmd" for name in static))
        self.wait_in_service(*static)

    def boot(self, node):
        """Does a provider's part for a cloud node, whose registration Slurm is going to refuse."""
        self.wait_flag(node, "POWERING_UP")
        # Slurm ignores a boot in the same second as its request.
        asked = int(time.time())
        wait_for(lambda: time.time() >= asked + 2, "the next second")
        self.shell(f"scontrol update nodename={node} nodeaddr={CONTROLLER}; ssh {node} systemctl start slurmd")
        self.wait_flag(node, "INVALID_REG")

    def shell(self, script):
        """On the controller. It stops at the first command that fails."""
        start = f'NODES={INSIDE}/nodes PATH={INSIDE}/stand-ins:$PATH exec {INSIDE}/stand-ins/ssh controller "$1"'
        done = self.cluster.lab.run("sh", "-c", start, "-", script, timeout=600)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"

    def edit(self, name, old, new):
        path = self.folder / "etc" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def doctor(self):
        done = self.cluster.lab.run("nodeward", "doctor", "--json")
        findings = json.loads(done.stdout)["findings"]
        assert (done.returncode, done.stderr) == (1 if findings else 0, "")
        return findings

    def wait_flag(self, node, flag):
        wait_for(lambda: flag in self.cluster.states()[node], f"{node} to be {flag}")

    def wait_in_service(self, *nodes):
        wait_for(lambda: all(self.cluster.states()[node] == {"IDLE"} for node in nodes), f"{nodes} to be idle")

    def mend(self, findings, node, *flags):
        self.shell("\n".join(step for finding in findings for step in finding["fix"]))
        self.cluster.wait_completed(self.cluster.submit("-p", "site", "-w", node, *flags))
        assert self.doctor() == []


@pytest.fixture(scope="module")
def site(real_slurm):
    # Not pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="lab-") as folder:
        cluster = Cluster(Path(folder), Options(nodes=2, daemon=False, slurm_conf=SLURM_CONF))
        try:
            yield Site(cluster)
        finally:
            cluster.close()


def named(findings):
    return {finding["cause"]: finding["nodes"] for finding in findings}


def test_a_healthy_cluster_has_no_findings_and_a_persons_drain_is_none(site):
    site.cluster.drain("fine1", "changing a fan")
    done = site.cluster.lab.run("nodeward", "doctor")
    site.cluster.undrain("fine1")
    site.wait_in_service("fine1")
    assert done.returncode == 0, done.stdout
    assert "No findings" in done.stdout
    assert "changing a fan" in done.stdout


def test_a_healthy_clusters_log_has_no_error_without_a_rule(site):
    findings = examine.files([str(site.folder / "log/slurmctld.log")]).findings
    # The lab's own look at slurmctld's port is logged as a dropped connection.
    assert {finding.cause for finding in findings} <= {"connection-dropped"}


def test_a_boot_without_gpus_and_an_edit_to_the_one_shared_file_give_the_drain_and_the_mismatch(site):
    site.edit("gres.conf", "NodeName=card1", "#NodeName=card1")
    site.shell("scontrol update nodename=card1 state=power_up")
    site.boot("card1")
    assert named(site.doctor()) == {"gres-count-low": ["card1"]}

    site.shell("ssh card1 systemctl stop slurmd; scontrol update nodename=card1 state=power_down_force")
    site.wait_flag("card1", "POWERING_DOWN")
    site.shell("scontrol update nodename=card1 state=resume")
    site.edit("gres.conf", "#NodeName=card1", "NodeName=card1")
    site.edit("slurm.conf", "ClusterName", "# The GPUs are back.\nClusterName")
    site.cluster.submit("-p", "site", "--gres=gpu:1")
    site.boot("card1")
    findings = site.doctor()
    assert named(findings) == {"gres-count-changed": ["card1"], "conf-mismatch": ["card1"]}
    site.mend(findings, "card1", "--gres=gpu:2")


def test_a_node_with_less_memory_than_its_line(site):
    site.edit("slurm.conf", "7003 CPUs=1 RealMemory=100", f"7003 CPUs=1 RealMemory={MEMORY + 300}")
    site.shell("scontrol reconfigure")
    site.wait_flag("small1", "INVALID_REG")
    findings = site.doctor()
    assert named(findings) == {"low-memory": ["small1"]}
    site.mend(findings, "small1")


def test_a_node_with_another_munge_key(site):
    site.shell(
        "ssh keyed1 'head -c 128 /dev/urandom >/etc/munge/munge.key; systemctl restart munge; systemctl restart slurmd'"
    )
    log = site.folder / "log/slurmctld.log"
    wait_for(lambda: "Invalid credential" in log.read_text(), "slurmctld to refuse the node")
    # As Slurm does after SlurmdTimeout, which is long here so that a busy computer loses no other node.
    site.shell("scontrol update nodename=keyed1 state=down reason='Not responding'")
    findings = site.doctor()
    assert named(findings) == {"auth-key": ["keyed1"]}
    site.mend(findings, "keyed1")
