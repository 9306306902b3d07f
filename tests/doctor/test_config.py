import subprocess

import pytest

from nodeward.doctor import examine
from nodeward.doctor.checks.gres import devices
from nodeward.doctor.evidence import Evidence
from nodeward.doctor.inputs import reading
from tests.doctor.support import causes, commands, named
from tests.shared import shared

HEAD = "ClusterName=c\nSlurmctldHost=head\nGresTypes=gpu,mps\nPartitionName=p Nodes=ALL\n"
POWER = "ResumeProgram=/r\nSuspendProgram=/s\nNodeName=c[1-2] State=CLOUD\n"
MEASURED = "NodeName=n2 CPUs=8 Boards=1 SocketsPerBoard=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=15800\n"


@pytest.fixture
def check(tmp_path):
    def run(slurm, gres=None, **others):
        files = {"slurm.conf": HEAD + slurm, "gres.conf": gres, **others}
        for name, text in files.items():
            if text is not None:
                (tmp_path / name).write_text(text)
        return examine.files([str(tmp_path / name) for name, text in files.items() if text is not None])

    return run


@pytest.mark.parametrize(
    ("slurm", "gres", "answer"),
    [
        ("NodeName=g[1-2] Gres=gpu:4", "NodeName=g1 Name=gpu File=/dev/nvidia[0-3]", {"gres-count-low": "g2"}),
        ("nodename=default GRES=gpu:4\nNODENAME=g1", "name=gpu file=/dev/nvidia[0-2]", {"gres-count-low": "g1"}),
        ("NodeName=g1 \\\n  Gres=gpu:2 # Gres=gpu:1", "Name=gpu File=/dev/nvidia0", {"gres-count-low": "g1"}),
        ("NodeName=g1 Gres=gpu:2", "# nothing\n", {"gres-count-low": "g1"}),
        ("NodeName=g1 Gres=gpu:2", "Name=gpu Count=2", {"gres-count-low": "g1"}),
        ("NodeName=g1 Gres=gpu:a100:1", "Name=gpu Type=v100 File=/dev/nvidia0", {"gres-type-mismatch": "g1"}),
        ("NodeName=g1 Gres=gpu:2", "NodeName=g1 Name=gpu Count=2 File=/dev/nvidia0", {"gres-config": "g1"}),
        ("NodeName=g1", "NodeName=g1 Name=gpu File=/dev/nvidia0", {"gres-config": "g1"}),
        ("NodeName=g1 Gres=fpga:1", None, {"gres-config": "g1"}),
        ("NodeName=g1 Gres=gpu:2", None, {}),
        ("NodeName=g1 Gres=gpu:a100:2", "AutoDetect=nvml", {}),
        ("NodeName=g1 Gres=gpu:2", "Include absent.conf", {}),
        ("NodeName=g1 Gres=gpu:2,mps:200\nNodeName=c1", "Name=gpu Type=t4 File=/dev/nvidia0,/dev/nvidia1", {}),
        (
            'NodeName = g1 gres="gpu:a100:1(S:0,2),gpu:a100_3g.20gb:2"',
            "AutoDetect=off\nName=gpu Type=A100 File=/dev/nvidia0\n"
            + "Name=gpu Type=a100_3g.20gb MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[1-2]\n" * 2,
            {},
        ),
        ("NodeName=n1\nNodeName=n[1-2]", None, {"conf-error": "n1"}),
        ("NodeName=n1 CPUs=12 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", None, {"conf-error": "n1"}),
        ("NodeName=n1 CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", None, {}),
        (POWER + "SuspendTime=INFINITE", None, {"power-saving-off": "c1,c2"}),
        (POWER, None, {"power-saving-off": "c1,c2"}),
        (POWER + "SuspendTime=INFINITE\nPartitionName=q Nodes=c1 SuspendTime=60", None, {}),
        ("NodeName=c1 State=CLOUD\nSuspendTime=60\nResumeProgram=/r", None, {"power-saving-off": "c1"}),
        (POWER + "SuspendTime=60\nSlurmctldParameters=a,idle_on_node_suspend", None, {"power-saving-trap": ""}),
    ],
)
def test_config_checks(check, slurm, gres, answer):
    assert named(check(slurm + "\n", gres).findings) == answer


def test_what_only_an_old_slurm_minds(check):
    started = "[2025-06-02T10:00:00.000] slurmctld version {} started on cluster c\n"
    slurm = POWER + "SuspendTime=60\nSuspendExcStates=DOWN\n"
    assert list(named(check(slurm, log=started.format("22.05.8")).findings)) == ["conf-error", "power-saving-trap"]
    assert check(slurm, log=started.format("23.02.1")).findings == []


def test_a_running_config_is_read_whole_when_a_value_begins_with_a_pair():
    assert list(causes("SlurmctldParameters     = power_save_interval=1,idle_on_node_suspend\n")) == [
        "power-saving-trap"
    ]


def test_a_node_in_two_partitions_is_told_which_timer_it_gets(check):
    sets = "NodeName=d1 Features=x,big\nNodeSet=bigs Feature=big\n"
    parts = "PartitionName=a Nodes=bigs,c1 SuspendTime=60\nPartitionName=b Nodes=d1 SuspendTime=9000\n"
    (note,) = check(POWER + sets + parts).notes
    assert "does not apply to d1:" in note


def test_includes_are_followed_once_by_cluster_name_and_by_pattern(check, tmp_path):
    (tmp_path / "c.d").mkdir()
    (tmp_path / "c.d/1.conf").write_text("NodeName=g1\n")
    report = check("NodeName=DEFAULT Gres=gpu:1\ninclude %c.d/*.conf\nInclude more\n", "", more="NodeName=g2\n")
    assert named(report.findings) == {"gres-count-low": "g1,g2"}


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("RealMemory=16000 CPUs=8", {"low-memory": "n2"}),
        ("RealMemory=16000 State=CLOUD\nSuspendTime=9\nResumeProgram=/r\nSuspendProgram=/s", {}),
        ("RealMemory=16000\nSlurmdParameters=config_overrides", {}),
        ("RealMemory=15800 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", {"low-cpus": "n2"}),
    ],
)
def test_node_lines_against_slurmd_c_in_files_and_in_a_mail(check, line, answer):
    slurm = f"NodeName=n[1-3] {line}\n"
    assert named(check(slurm, found=MEASURED + "UpTime=1-00:00:00\n").findings) == answer
    assert named(check(slurm, found=MEASURED).findings) == answer
    assert (
        causes(f"My config:\n{slurm}\nand there:\n$ slurmd -C\n{MEASURED.replace(' Cores', chr(10) + 'Cores')}")
        == answer
    )
    assert causes(f"{MEASURED}UpTime=1-00:00:00\n\n{slurm}") == answer


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("nodename=n[1-3] realmemory=16000 # x", "nodename=n[1-3] RealMemory=15400 # x"),
        (
            "NodeName=DEFAULT RealMemory=16000\nNodeName=n2",
            "NodeName=DEFAULT RealMemory=16000\nNodeName=n2 RealMemory=15400",
        ),
        ("NodeName=n[1-3] RealMemory=32000", "NodeName=n1,n3 RealMemory=32000\nNodeName=n2 RealMemory=15400"),
    ],
)
def test_the_printed_edit_lowers_a_whole_line_unless_one_node_has_lost_hardware(check, tmp_path, before, after):
    (finding,) = check(f"{before}\nNodeName=n20 RealMemory=16000\n", found=MEASURED).findings
    subprocess.run(["sh", "-ec", commands(finding)[0]], check=True, timeout=60)
    assert (tmp_path / "slurm.conf").read_text() == f"{HEAD}{after}\nNodeName=n20 RealMemory=16000\n"


def test_a_device_that_gres_conf_names_for_this_node_must_exist():
    evidence = Evidence()
    lines = "NodeName=g[1-2] Gres=gpu:2\nNodeName=g1 Name=gpu File=/dev/a[0-1]\nNodeName=g2 Name=gpu File=/dev/b0\n"
    reading.text(evidence, [lines], reading.Origin())
    devices(evidence, "g1", {"/dev/a0"}.__contains__)
    assert [seen.detail for seen in evidence.of("gres-device-missing", "g1")] == ["/dev/a1"]


def test_real_configs_that_slurm_accepts_have_no_findings_alone_or_together():
    # This one is a template, whose node line still has a placeholder in place of the partition's node.
    template = shared("real-configs/13-stanford-power9/slurm.conf")
    (finding,) = examine.files([str(template)]).findings
    assert "The partition main names power9-compute-1," in finding.summary
    folders = [site for site in shared("real-configs").iterdir() if site.is_dir() and site != template.parent]
    sites = [sorted(map(str, site.rglob("*.conf"))) for site in folders]
    assert sites
    for files in [*sites, *([file] for site in sites for file in site)]:
        report = examine.files(files)
        assert (report.findings, report.unrecognised) == ([], []), files


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("PartitionName=x Nodes=s[1-3]", "The partition x names s3,"),
        ("PartitionName=DEFAULT Nodes=s[1-4]\nPartitionName=x", "The partition x names s[3-4],"),
        ("NodeSet=a Nodes=s[2-3]\nPartitionName=x Nodes=a", "names s3, which no NodeName line defines. slurmctld"),
        ("NodeSet=a Nodes=s[2-3]", "once a partition uses it"),
        ("NodeSet=a Feature=f\nNodeSet=b Nodes=ALL\nPartitionName=x Nodes=a,b,s1", ""),
        ('PartitionName=x Nodes=""\nPartitionName=y Nodes=all\nPartitionName=z', ""),
        ("PartitionName=x Nodes=feature{big}", ""),
        ("Include absent.conf\nPartitionName=x Nodes=s3", ""),
        ("MaxNodeCount=9\nPartitionName=x Nodes=s3", ""),
    ],
)
def test_a_partition_or_a_node_set_may_name_only_nodes_that_are_defined(check, lines, words):
    found = check(f"NodeName=s[1-2]\n{lines}\n").findings
    assert [(one.cause, words in one.summary) for one in found] == [("conf-error", True)] * bool(words)


def test_a_paste_may_have_left_out_the_line_that_defines_a_node():
    assert causes(HEAD + "NodeName=s1\nPartitionName=x Nodes=s[1-3]\n") == {}
