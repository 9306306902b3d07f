"""Doctor on a cluster whose commands are stand-ins that print what Slurm 22.05 prints."""

import shlex
from datetime import datetime

import pytest

from nodeward.doctor import examine
from tests.doctor.support import causes, commands, diagnose, named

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


ACCOUNTING = "AccountingStorageType = accounting_storage/slurmdbd\n"
NO_DBD = fails("sacctmgr: error: Sending PersistInit msg: Connection refused")
WRONG_KEY = "error: Munge decode failed: Invalid credential"


def test_a_quiet_cluster_is_asked_whether_slurmdbd_answers(cluster):
    (finding,) = cluster(running=ACCOUNTING, sacctmgr=NO_DBD)
    assert finding.cause == "accounting-unreachable" and "Connection refused" in finding.summary
    assert named(cluster(running=ACCOUNTING, sacctmgr=NO_DBD, logged=[WRONG_KEY])).keys() == {"auth-key", finding.cause}
    assert cluster(running=ACCOUNTING, sacctmgr="echo c") == []
    assert cluster(running=ACCOUNTING, sacctmgr=fails("sacctmgr: error: Access/permission denied")) == []
    assert cluster(sacctmgr=NO_DBD) == []


def test_a_slurmdbd_that_hangs_is_not_waited_for(cluster, monkeypatch):
    monkeypatch.setattr("nodeward.doctor.inputs.daemons.TIMEOUT", 0.5)
    assert named(cluster(running=ACCOUNTING, sacctmgr="exec /bin/sleep 60")) == {"accounting-unreachable": ""}


@pytest.mark.parametrize(("states", "down"), [(("UP", "DOWN"), "ctl2"), (("DOWN", "UP"), "ctl1")])
def test_a_controller_that_is_down_while_the_other_answers_is_named(cluster, states, down):
    for (finding,) in (cluster(ping=states), diagnose(PING.format(*states))):
        assert finding.cause == "controller-unreachable" and f"slurmctld on {down} does not answer" in finding.summary
        assert f"ssh {down} systemctl status slurmctld --no-pager" in finding.fix
    assert named(cluster(ping=states, logged=[WRONG_KEY])).keys() == {"auth-key", "controller-unreachable"}


def test_a_pasted_ping_is_read_when_all_answer_and_when_none_does():
    assert causes(PING.format("UP", "UP")) == {}
    (finding,) = diagnose(PING.format("DOWN", "DOWN"))
    assert "could not be reached" in finding.summary


def test_a_typo_that_stops_scontrol_is_not_taken_for_a_stopped_controller(cluster):
    refusal = fails(
        "scontrol: error: _parse_next_key: Parsing error at unrecognized key: SlurmdTimeot",
        'scontrol: error: Parse error in file /etc/slurm/slurm.conf line 7: "SlurmdTimeot=30"',
        "scontrol: fatal: Unable to process configuration file",
    )
    (finding,) = cluster("SlurmdTimeot=30\n", scontrol=refusal, logged=["error: something else"])
    assert (finding.cause, commands(finding)) == ("conf-error", ["scontrol ping"])
    assert "Start the daemon" not in " ".join(finding.fix) and "exited" not in finding.summary
