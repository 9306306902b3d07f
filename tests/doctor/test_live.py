"""Doctor on a cluster whose commands are stand-ins that print what Slurm 22.05 prints."""

import shlex
from datetime import datetime

import pytest

from nodeward.doctor import examine
from tests.doctor.support import commands, named

CONF = "ClusterName=c\nSlurmctldHost=ctl1\nSlurmctldHost=ctl2\nNodeName=s[1-2]\nPartitionName=p Nodes=ALL\n"
NODES = "NodeName=s1 CPUTot=1 State=IDLE\n\nNodeName=s2 CPUTot=1 State=IDLE\n"
PING = "Slurmctld(primary) at ctl1 is {}\nSlurmctld(backup) at ctl2 is {}\n"
DRIFTED = "HASH_VAL = Different Ours=0x1 Slurmctld=0x2\n"


def prints(text):
    return f"printf %s {shlex.quote(text)}"


def fails(*lines):
    return prints("".join(f"{line}\n" for line in lines)) + " >&2; exit 1"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    def examined(conf="", running="", logged=(), ping=("UP", "UP"), scontrol="", sacctmgr="exit 9", nodes=NODES):
        log = tmp_path / "slurmctld.log"
        log.write_text("".join(f"[{datetime.now():%Y-%m-%dT%H:%M:%S}.000] {line}\n" for line in logged))
        (tmp_path / "slurm.conf").write_text(f"{CONF}SlurmctldLogFile={log}\n{conf}")
        config = prints(f"SLURM_VERSION = 22.05.8\n{running}")
        answers = f"*config) {config};; *nodes) {prints(nodes)};; ping) {prints(PING.format(*ping))};;"
        scripts = {"scontrol": scontrol or f'case "$*" in {answers} esac', "squeue": "", "sacctmgr": sacctmgr}
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        return examine.cluster().findings

    return examined


def test_a_partition_with_an_undefined_node_comes_first_and_holds_back_the_reconfigure_of_other_fixes(cluster):
    error, mismatch = cluster("PartitionName=x Nodes=s[1-3]\n", DRIFTED)
    assert (error.cause, error.confidence, mismatch.cause) == ("conf-error", "high", "conf-mismatch")
    assert "The partition x names s3" in error.summary
    assert commands(mismatch) == [] and "conf-error" in mismatch.fix[-1]
    assert commands(cluster("PartitionName=x Nodes=s[1-2]\n", DRIFTED)[0]) == ["scontrol reconfigure"]


def test_the_lines_of_a_controller_that_an_undefined_node_stopped_are_one_finding(cluster):
    lines = ('error: _find_node_record: lookup failure for node "s3"', "fatal: Invalid node names in partition x")
    gone = fails("slurm_load_ctl_conf error: Unable to contact slurm controller (connect failure)")
    (finding,) = cluster("PartitionName=x Nodes=s[1-3]\n", logged=lines, scontrol=gone)
    assert any("lookup failure" in line for line in finding.evidence)
    assert 'The log says: "Invalid node names' in finding.summary
    assert commands(finding) == ["systemctl restart slurmctld"]


@pytest.mark.parametrize(("state", "answer"), [("IDLE+DYNAMIC_NORM", {}), ("IDLE", {"conf-error": ""})])
def test_a_partition_may_name_a_dynamic_node_that_exists(cluster, state, answer):
    listed = f"{NODES}\nNodeName=s3 CPUTot=1 State={state}\n"
    assert named(cluster("MaxNodeCount=9\nPartitionName=x Nodes=s[1-3]\n", nodes=listed)) == answer
