"""What `check` makes of a site's own files."""

import json
import os

import pytest

from nodeward.daemon.loaded_config import LoadedConfig
from tests.adoption.support import POWER, about, check, mended, node, timers
from tests.cli.support import pool


def test_new_lines_keep_the_sites_values_spelling_and_comments(cluster):
    (cluster.folder.path / "genomics.conf").write_text("privatedata = jobs,\\\nusage  MaxJobCount=9 # secret\n")
    conf = "ClusterName=Genomics\ninclude %c.conf\nSlurmctldParameters=enable_configless,Idle_On_Node_Suspend\n"
    assert mended(cluster, check(cluster, conf))[2:] == ["SlurmctldParameters=enable_configless", "OURS"]
    assert (
        cluster.folder.path / "genomics.conf"
    ).read_text() == "privatedata=jobs,usage,cloud  MaxJobCount=9 # secret\n"


def test_advice_on_one_line_adds_up_and_includes_what_is_needed(cluster):
    conf = "SlurmctldParameters=idle_on_node_suspend,a\nSchedulerParameters=sched_interval=9 ResumeRate=5\n"
    assert mended(cluster, check(cluster, conf), advice=True) == [
        "SlurmctldParameters=a,power_save_interval=1,cloud_reg_addrs",
        "SchedulerParameters=sched_interval=9,batch_sched_delay=0 ResumeRate=0",
        "SuspendRate=0",
        "TreeWidth=65533",
    ]


def test_without_the_file_new_lines_start_from_the_running_values(cluster):
    cluster.runs(PrivateData="jobs,usage")
    (finding,) = about(check(cluster), "hides nodes")
    assert [edit.new for edit in finding.edits] == ["PrivateData=jobs,usage,cloud"]


@pytest.mark.parametrize(
    ("version", "needs"), [("22.05.8", "restart"), ("23.02.7", "restart"), ("24.11.5", "reconfigure")]
)
def test_new_nodes_need_a_restart_only_on_older_versions_and_then_no_reconfigure_is_offered(cluster, version, needs):
    cluster.runs(SLURM_VERSION=version)
    assert {finding.needs for finding in check(cluster, "")} - {None} == {needs}


def test_a_parameter_alone_needs_only_a_reconfigure_even_on_the_oldest(cluster):
    cluster.folder.write(pools="")
    cluster.ours.mkdir()
    for file in LoadedConfig.load(cluster.folder.config).scheduler.render():
        file.path.write_text(file.text)
        file.path.chmod(0o755)
    names = {"ResumeProgram": "resume", "SuspendProgram": "suspend", "ResumeFailProgram": "resume-fail"}
    cluster.runs(PrologSlurmctld=cluster.ours / "prolog", **{key: cluster.ours / name for key, name in names.items()})
    (finding,) = (f for f in check(cluster, "PrivateData=cloud\nInclude etc/slurm.conf\n") if f.problem)
    assert (finding.needs, finding.edits) == ("reconfigure", ())


def test_a_sites_program_is_to_be_removed_only_once_the_config_keeps_it(cluster):
    conf = "PrivateData=cloud\nResumeProgram=/bin/true SuspendTime=60\nSuspendProgram=/bin/true\n"
    findings = check(cluster, conf)
    assert 'scheduler.site_resume = "/bin/true"' in about(findings, "ResumeProgram")[0].fix
    assert mended(cluster, findings) == [*conf.splitlines(), "OURS"]
    cluster.folder.write(scheduler=POWER)
    assert mended(cluster, check(cluster)) == ["PrivateData=cloud", "SuspendTime=60", "OURS"]


def test_where_slurm_runs_several_prologs_only_the_one_that_ours_runs_is_removed(cluster):
    cluster.folder.write(scheduler='site_prolog = "/bin/true"')
    cluster.runs(SLURM_VERSION="24.11.5", **{"PrologSlurmctld[0]": "/bin/true", "PrologSlurmctld[1]": "/b"})
    findings = check(cluster, "PrologSlurmctld=/bin/true\nPrologSlurmctld=/b\n")
    assert mended(cluster, findings) == ["PrologSlurmctld=/b", "OURS"]


def test_names_that_are_handed_over_are_taken_out_of_exactly_their_lines(cluster):
    conf = """PrivateData=cloud
NodeName=cpu-[1-2] CPUs=4
NodeName=cpu-[3-6] NodeAddr=10.0.0.[3-6] NodeHostname=h,h,h,h Port=[7003-7006] CPUs=4
PartitionName=cpu Nodes=cpu-[1-4] Default=YES SuspendTime=60 MaxTime=1-0
PartitionName=both Nodes=cpu-[1-6]
"""
    findings = check(cluster, conf)
    assert "partition_options = 'Default=YES MaxTime=1-0'" in about(findings, "defines partition cpu")[0].fix
    assert mended(cluster, findings)[1:] == [
        "NodeName=cpu-[5-6] NodeAddr=10.0.0.5,10.0.0.6 NodeHostname=h,h Port=[7005,7006] CPUs=4",
        "PartitionName=both Nodes=cpu-[1-6]",
        "OURS",
    ]
    assert not about(check(cluster), "defines")


def test_the_files_are_judged_while_slurmctld_is_down(cluster):
    cluster.folder.write(scheduler=f'conf = "{cluster.conf}"')
    cluster.folder.program("bin/scontrol", "exit 1")
    assert about(check(cluster, "NodeName=cpu-1\n"), f"{cluster.conf}:1 defines cpu-1")


def test_gres_conf_gets_our_include_and_loses_our_names(cluster):
    cluster.folder.write(pools=pool(extra="gpus = 1"))
    gres = cluster.folder.path / "gres.conf"
    gres.write_text("NodeName=cpu-[4-5] Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia1\n")
    findings = check(cluster, "GresTypes=mps\nSelectType=select/cons_tres\n")
    assert "GresTypes=mps,gpu" in mended(cluster, findings)
    assert about(findings, f"{gres}:2 names no nodes")
    lines = gres.read_text().splitlines()
    assert (lines[0], lines[2]) == ("NodeName=cpu-5 Name=gpu File=/dev/nvidia0", f"Include {cluster.ours}/gres.conf")


def test_a_node_gets_the_largest_timer_of_its_partitions_and_only_else_the_global(cluster):
    cluster.folder.write(scheduler=POWER)
    conf = """SuspendTime=600
SuspendExcParts=login
NodeName=a,b,c,e
NodeName=d Feature=big,x
NodeSet=bigs Feature=big
PartitionName=all Nodes=ALL
PartitionName=login Nodes=e
PartitionName=DEFAULT SuspendTime=30
PartitionName=short Nodes=b,c,bigs
PartitionName=long Nodes=c SuspendTime=90 ResumeTimeout=10
PartitionName=never Nodes=bigs SuspendTime=INFINITE SuspendTimeout=5
"""
    findings = check(cluster, conf)
    assert timers(cluster) == {
        "a": (600, 60, 30),
        "b": (30, 60, 30),
        "c": (90, 10, 30),
        "d": (None, 60, 5),
        "e": (None, 60, 30),
        "cpu-[1-4]": (31536000, 4260, 30),
    }
    assert not about(findings, "timers")
    (swept,) = about(findings, "its jobs will launch machines")
    assert (swept.problem, swept.fix) == (False, "if they should not, give it Nodes=a,b,c,e,d")


@pytest.mark.parametrize(
    ("table", "partition"), [("", "cpu"), ('scheduler.partition_options = "Nodes=ALL"', "main")], ids=["shared", "ALL"]
)
def test_a_sites_node_that_would_inherit_our_timers_is_flagged_before_the_include(cluster, table, partition):
    cluster.folder.write(scheduler=POWER, pools=pool(extra=table))
    conf = f"SuspendTime=600\nNodeName=n[1-2]\nPartitionName={partition} Nodes=n[1-2]\n"
    findings = check(cluster, conf)
    (finding,) = about(findings, "would inherit")
    assert finding.problem
    assert "n[1-2] would inherit our timers from partition cpu: SuspendTime=31536000 in place of 600" in finding.summary
    assert mended(cluster, findings)[:3] == conf.splitlines()


def test_a_sites_node_that_was_put_in_our_partition_by_hand_is_flagged(cluster):
    partition = "PartitionName=cpu Nodes=cpu-1,n1 ResumeTimeout=4260 SuspendTimeout=GLOBAL SuspendTime=31536000\n"
    cluster.runs(node("cpu-1") + node("n1"), partition, ResumeProgram=cluster.ours / "resume", SuspendTime="20 sec")
    assert about(
        check(cluster, "NodeName=n1\n"), "n1 would inherit our timers from partition cpu: SuspendTime=31536000"
    )


def test_our_nodes_that_would_get_a_wrong_timer_are_flagged(cluster):
    cluster.folder.write(pools=pool(extra='scheduler.partition_options = "ResumeTimeout=60"'))
    findings = check(cluster, "NodeName=n1\nPartitionName=all Nodes=ALL SuspendTimeout=900\n")
    assert about(findings, "cpu-[1-4] of partition cpu gets ResumeTimeout=60, and needs 4260")[0].problem
    assert about(findings, "from the site's partition all: SuspendTimeout=900 in place of 30")


def test_an_idle_time_that_our_hooks_would_bring_to_life_is_flagged(cluster):
    findings = check(cluster, "SuspendTime=300\nNodeName=n[1-3]\nSuspendExcNodes=n3\n")
    assert about(findings, "powers down the site's idle n[1-2],")
    assert mended(cluster, findings)[0] == "SuspendTime=INFINITE"
    assert not about(check(cluster), "powers down")


def test_a_default_line_that_would_reshape_our_nodes_is_flagged_until_the_pool_undoes_it(cluster):
    (finding,) = about(check(cluster, "NodeName=Default Sockets=2 CoresPerSocket=8 Gres=gpu:2\n"), "wrong shape")
    words = finding.fix.split("`")[1]
    assert words == 'Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 Gres=""'
    cluster.folder.write(pools=pool(extra=f"scheduler.node_options = '{words}'"))
    assert not about(check(cluster), "wrong shape")


@pytest.mark.parametrize(
    ("included", "words"),
    [("slurm.conf", "includes itself"), ("pipe", "not a plain file"), ("binary", "not a text"), ("absent", "No such")],
)
def test_a_file_that_cannot_be_read_is_named_and_not_taken_for_empty(cluster, included, words):
    os.mkfifo(cluster.folder.path / "pipe")
    (cluster.folder.path / "binary").write_bytes(b"\0\1")
    cluster.runs(PrivateData="cloud")
    findings = check(cluster, f"Include {included}\nNodeName=n[1-999999999]\n")
    assert about(findings, words)
    assert not about(findings, "hides nodes")


def test_the_command_prints_the_lines_with_no_control_character_and_the_same_as_json(cluster):
    cluster.conf.write_text("PrivateData=jobs # \x1b[2J\n")
    done = cluster.folder.run("check")
    assert done.returncode == 1
    assert f"{cluster.conf}, line 1:\n      - PrivateData=jobs #  [2J\n      + PrivateData=jobs,cloud #" in done.stdout
    assert "need a restart" in done.stdout
    report = json.loads(cluster.folder.run("check", "--json").stdout)
    assert (report["ok"], report["needs"], report["timers"][0]["nodes"]) == (False, "restart", "cpu-[1-4]")
    assert set(report["findings"][0]) == {"summary", "fix", "problem", "edits", "needs"}
