"""What `check` says of a site's controllers, topology, limits and other settings."""

import socket
from dataclasses import asdict

import pytest

from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers import rendered
from nodeward.schedulers.scheduler import SchedulerError
from tests.adoption.support import POWER, about, check, make_edits, mended, node, timers
from tests.cli.support import CLUSTER_ID, pool

CONFIGLESS = "SlurmctldParameters=enable_configless\n"
TREE = "TopologyPlugin=topology/tree\n"


def render(cluster):
    rendered.write(LoadedConfig.load(cluster.folder.config).scheduler.render(), CLUSTER_ID)


def test_a_backup_controller_is_named_with_the_files_and_programs_that_it_needs(cluster):
    cluster.folder.write(scheduler='site_prolog = "/bin/true"\npython = "/opt/py"')
    cluster.runs(**{"SlurmctldHost[0]": "ctl1(10.0.0.1)", "SlurmctldHost[1]": "ctl2(10.0.0.2)"})
    (finding,) = about(check(cluster), "the controller ctl2 needs")
    files = " ".join(f"{cluster.ours}/{name}" for name in ("resume", "suspend", "resume-fail", "prolog"))
    assert f"`ssh ctl2 ls -lL {cluster.ours}/slurm.conf {cluster.ours}/gres.conf {files} /bin/true`" in finding.fix
    assert "/opt/py" in finding.fix


def test_the_backups_files_come_before_the_include_and_then_are_only_advice(cluster):
    findings = check(cluster, "SlurmctldHost=ctl1\nSlurmctldHost=ctl2\n")
    (backup,), (include,) = about(findings, "the controller ctl2"), about(findings, "does not include ours")
    assert backup.problem and findings.index(backup) < findings.index(include)
    mended(cluster, findings)
    assert not about(check(cluster), "the controller ctl2")[0].problem


@pytest.mark.parametrize(
    ("conf", "others"),
    [
        ("SlurmctldHost=a\n", None),
        ("SlurmctldHost=a(10.0.0.1),b(10.0.0.2),c\n", "b, c"),
        ("ControlMachine=a\nBackupController=b\n", "b"),
        (f"SlurmctldHost=a\nSlurmctldHost={socket.gethostname()}\n", "a"),
    ],
)
def test_the_other_controllers_are_found_in_each_spelling(cluster, conf, others):
    found = [finding.summary.partition(" needs")[0] for finding in about(check(cluster, conf), "our four hooks")]
    assert found == ([f"the controller {others}"] if others else [])


def test_a_configless_site_is_led_to_the_layout_that_slurm_sends(cluster):
    gpus, gres = pool(extra="gpus = 1"), cluster.folder.path / "gres.conf"
    cluster.folder.write(pools=gpus)
    render(cluster)
    gres.write_text(f"Include {cluster.ours}/gres.conf\n")
    (advice,) = about(check(cluster, f"{CONFIGLESS}Include {cluster.ours}/slurm.conf\n"), "needs a new image")
    assert f'scheduler.configless = true and scheduler.conf = "{cluster.conf}"' in advice.fix
    cluster.folder.write(scheduler=f'configless = true\nconf = "{cluster.conf}"', pools=gpus)
    assert "nodeward-gres.conf" in about(check(cluster), "missing or out of date")[0].summary
    render(cluster)
    assert mended(cluster, check(cluster))[1] == "Include nodeward.conf"
    assert gres.read_text() == "Include nodeward-gres.conf\n"
    findings = check(cluster)
    assert not any(about(findings, words) for words in ("does not include", "out of date", "not send", "so do we"))
    assert about(findings, "configless host that runs no slurmd")
    cluster.runs(SLURM_VERSION="23.02.7")
    assert not about(check(cluster), "configless")


def test_a_configless_site_whose_backup_does_not_send_included_files_gets_the_gpu_lines_themselves(cluster):
    gres, table = cluster.folder.path / "gres.conf", f'configless = true\nconf = "{cluster.conf}"'
    theirs = "NodeName=s1 Name=gpu File=/dev/nvidia0\n"
    gres.write_text(f"{theirs}Include nodeward-gres.conf\n")
    cluster.conf.write_text(f"{CONFIGLESS}SlurmctldHost=ctl1\nSlurmctldHost=ctl2\nInclude nodeward.conf\n")

    def after_mending(pools):
        cluster.folder.write(scheduler=table, pools=pools)
        render(cluster)
        mended(cluster, about(check(cluster), "gres.conf"))
        assert not about(check(cluster), "gres.conf")
        return gres.read_text().removeprefix(theirs)

    assert after_mending(pool()) == ""
    assert after_mending(pool(extra="gpus = 1")) == "NodeName=cpu-[1-4] Name=gpu File=/dev/nvidia0\n"
    two = "NodeName=cpu-[1-4] Name=gpu File=/dev/nvidia[0-1]\n"
    assert after_mending(pool(extra="gpus = 2")) == two
    # Neither fewer nodes nor a newer Slurm calls for another edit.
    assert after_mending(pool(nodes="cpu-[1-2]", extra="gpus = 2")) == two
    cluster.runs(SLURM_VERSION="24.11.5")
    assert after_mending(pool(extra="gpus = 2")) == two
    assert after_mending(pool(extra="gpus = 1")) == "Include nodeward-gres.conf\n"


@pytest.mark.parametrize("how", ["link", "copy"])
def test_a_sites_own_link_or_copy_is_accepted_until_it_is_out_of_date(cluster, how):
    render(cluster)
    ours, beside = cluster.ours / "slurm.conf", cluster.conf.with_name("cloud.conf")
    beside.symlink_to(ours) if how == "link" else beside.write_text(ours.read_text())
    findings = check(cluster, f"{CONFIGLESS}Include cloud.conf\n")
    assert not any(about(findings, words) for words in ("does not include", "out of date", "new image", "so do we"))
    cluster.folder.write(pools=pool(nodes="cpu-[1-5]"))
    render(cluster)
    assert [finding.problem for finding in about(check(cluster), "out of date")] == [True] * (how == "copy")


def test_a_sites_file_with_the_name_of_our_copy_is_not_replaced(cluster):
    cluster.folder.write(scheduler=f'configless = true\nconf = "{cluster.conf}"')
    cluster.conf.with_name("nodeward.conf").write_text("MaxJobCount=9\n")
    assert [finding.fix for finding in check(cluster, "")] == ["give that file another name"]


def test_nothing_says_that_the_include_must_stay_the_last_line(cluster):
    findings = check(cluster, "")
    assert "other settings may follow it" in about(findings, "does not include ours")[0].fix
    assert not [finding for finding in findings if "last line" in finding.fix]


def test_a_tree_gets_a_switch_for_our_nodes_which_grows_with_the_pool(cluster):
    tree = cluster.conf.with_name("topology.conf")
    tree.write_text("SwitchName=s1 Nodes=n[1-2],cpu-1\n")
    for nodes, line in (("cpu-[1-4]", "cpu-[2-4]"), ("cpu-[1-6]", "cpu-[2-6]")):
        cluster.folder.write(pools=pool(nodes=nodes))
        (finding,) = about(check(cluster, TREE), "under no switch")
        assert finding.problem
        make_edits([asdict(finding)])
        assert tree.read_text().splitlines()[1:] == [f"SwitchName=nodeward Nodes={line}"]
        assert not about(check(cluster), "under no switch")


@pytest.mark.parametrize("conf", ["", f"{TREE}TopologyParam=TopoOptional\n", "TopologyPlugin=topology/block\n"])
def test_other_topologies_need_no_switch(cluster, conf):
    cluster.conf.with_name("topology.conf").write_text("SwitchName=s1 Nodes=n1\n")
    assert not about(check(cluster, conf), "under no switch")


@pytest.mark.parametrize(
    ("options", "missing"),
    [("", True), ('partition_options = "Topology=plain"', False), ('node_options = "Topology=fabric:s1"', False)],
)
def test_topology_yaml_counts_for_the_topology_that_the_pools_partition_uses(cluster, options, missing):
    cluster.runs(SLURM_VERSION="25.05.3")
    cluster.folder.write(pools=pool(extra=options and f"scheduler.{options}"))
    cluster.conf.with_name("topology.yaml").write_text(
        "---\n- topology: plain\n  cluster_default: false\n  flat: true\n"
        "- topology: fabric\n  cluster_default: true\n  tree:\n    switches:\n"
        "      - switch: s1\n        nodes: n[1-2],cpu-[1,4]\n"
    )
    found = about(check(cluster, ""), "under no switch")
    assert ['{switch: nodeward, nodes: "cpu-[2-3]"}' in finding.fix for finding in found] == [True] * missing


@pytest.mark.parametrize(
    ("version", "key", "scheduler", "problem"),
    [
        ("22.05.8", "NodeFeaturesPlugins", "", [True]),
        ("25.11.1", "RebootProgram", "", [False]),
        ("25.11.1", "NodeFeaturesPlugins", POWER, []),
        ("26.05.1", "NodeFeaturesPlugins", "", []),
    ],
)
def test_a_reboot_that_a_job_needs_would_reach_only_our_hook(cluster, version, key, scheduler, problem):
    cluster.folder.write(scheduler=scheduler)
    cluster.runs(node("n1"), SLURM_VERSION=version, **{key: "x"})
    assert [finding.problem for finding in about(check(cluster, ""), "asks ResumeProgram for the reboot")] == problem


def test_a_suspend_time_on_a_node_line_beats_every_partitions(cluster):
    cluster.runs(SLURM_VERSION="26.05.1")
    conf = "NodeName=DEFAULT SuspendTime=300\nNodeName=n1\nPartitionName=main Nodes=n1 SuspendTime=INFINITE\n"
    findings = check(cluster, conf)
    assert {nodes: row[0] for nodes, row in timers(cluster).items()} == {"n1": 300, "cpu-[1-4]": 300}
    assert about(findings, "powers down the site's idle n1")
    assert mended(cluster, findings)[0] == "NodeName=DEFAULT SuspendTime=INFINITE"
    (finding,) = about(check(cluster), "cpu-[1-4] gets SuspendTime=INFINITE from a NodeName line")
    assert about(findings, "cpu-[1-4] gets SuspendTime=300 from a NodeName line")[0].fix == finding.fix
    cluster.folder.write(pools=pool(extra=f'scheduler.node_options = "{finding.fix.split("`")[1]}"'))
    assert not about(check(cluster), "SuspendTime") + about(check(cluster), "powers down")


def test_the_suspend_time_that_slurmctld_shows_for_a_node_counts(cluster):
    nodes = node("cpu-1", more="SuspendTime=300") + node("cpu-2", more="SuspendTime=31536000")
    partition = "PartitionName=cpu Nodes=cpu-[1-2] ResumeTimeout=4260 SuspendTime=31536000\n"
    cluster.runs(nodes, partition, SLURM_VERSION="26.05.1", ResumeProgram=cluster.ours / "resume")
    assert [f.summary.split()[0] for f in about(check(cluster), "from a NodeName line")] == ["cpu-1"]


@pytest.mark.parametrize(
    ("action", "fix"),
    [
        ("Location=slurmctld Program=/bin/true", 'set scheduler.site_suspend = "/bin/true"'),
        ('Location=slurmctld Program="/bin/true --soft"', "Write a script that does what the PowerAction off does"),
        ("Location=slurmd Program=/bin/true", "Write a script that does what the PowerAction off does"),
    ],
)
def test_a_power_action_is_resolved_or_said_to_need_a_script(cluster, action, fix):
    cluster.runs(SLURM_VERSION="26.05.1", SuspendProgram="off")
    conf = f"PowerAction=off {action}\nSuspendProgram=off\n"
    assert fix in about(check(cluster, conf), "SuspendProgram is the site's own")[0].fix
    cluster.folder.write(scheduler='site_suspend = "/bin/true"')
    assert mended(cluster, check(cluster)) == [f"PowerAction=off {action}", "OURS"]


@pytest.mark.parametrize(
    ("layout", "fits"),
    [
        ("Sockets=1 CoresPerSocket=2 ThreadsPerCore=2", True),
        ("Boards=2 SocketsPerBoard=1 CoresPerSocket=2 ThreadsPerCore=2", True),
        ("ThreadsPerCore=2", True),
        ("Sockets=2 CoresPerSocket=8", False),
    ],
)
def test_a_pools_layout_must_make_its_cpus(cluster, layout, fits):
    cluster.folder.write(pools=pool(extra=f'scheduler.node_options = "{layout}"'))
    assert bool(about(check(cluster, ""), "do not make 4 CPUs")) != fits


@pytest.mark.parametrize(
    ("partitions", "options", "lacking"),
    [
        ("a Nodes=n1 MaxTime=1-0 AllowAccounts=x QOS=p", "", "a: AllowAccounts=x QoS=p MaxTime=1-0"),
        ("a Nodes=n1 MaxTime=1-0 AllowAccounts=x", "AllowGroups=y", "a: MaxTime=1-0"),
        ("a Nodes=n1 MaxTime=1-0", "MaxTime=2-0", None),
        ("a Nodes=n1 MaxTime=1-0", "State=INACTIVE", None),
        ("DEFAULT MaxTime=1-0;a Nodes=n1", "", None),
        ("debug Nodes=n1 MaxTime=10;open Nodes=n1", "", None),
        ("a Nodes=n1 MaxTime=10 Default=YES;open Nodes=n1", "", "a: MaxTime=10"),
        ("open Nodes=n1;burst Nodes=n1,cpu-[1-4] MaxNodes=2", "", "burst: MaxNodes=2"),
    ],
)
def test_a_partition_that_is_a_way_round_the_sites_limits_is_named(cluster, partitions, options, lacking):
    cluster.folder.write(pools=pool(extra=f'scheduler.partition_options = "{options}"'))
    conf = "NodeName=n1\n" + "".join(f"PartitionName={line}\n" for line in partitions.split(";"))
    found = [finding.summary.partition("the site's ")[2] for finding in about(check(cluster, conf), "a way round")]
    assert found == ([lacking] if lacking else [])


def test_settings_that_slow_a_start_are_advised_down(cluster):
    conf = "SlurmctldParameters=power_save_min_interval=30,power_save_interval=60\nSchedulerParameters=defer,bf_x=1\n"
    findings = check(cluster, conf)
    assert [finding.problem for finding in about(findings, "slows the start")] == [False] * 3
    assert mended(cluster, findings, advice=True)[:2] == [
        "SlurmctldParameters=power_save_min_interval=0,power_save_interval=10,cloud_reg_addrs",
        "SchedulerParameters=bf_x=1,batch_sched_delay=0,sched_interval=1",
    ]
    assert not about(check(cluster), "slows the start")


@pytest.mark.parametrize(
    ("version", "parameters", "known", "warned"),
    [
        ("22.05.8", "", {}, True),
        ("23.02.7", "", {"cpu-1": "10.0.0.9"}, True),
        ("22.05.8", "", {"cpu-1": "10.0.0.1"}, False),
        ("23.11.4", "", {}, False),
        ("23.11.4", "cloud_dns", {}, True),
    ],
)
def test_the_name_of_a_node_that_is_up_must_resolve_to_it(cluster, monkeypatch, version, parameters, known, warned):
    def look_up(host, _):
        if address := {"10.0.0.1": "10.0.0.1", **known}.get(host):
            return [(0, 0, 0, "", (address, 0))]
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    nodes = node("cpu-1", more="NodeAddr=10.0.0.1 State=IDLE+CLOUD")
    cluster.runs(nodes, SLURM_VERSION=version, SlurmctldParameters=parameters)
    assert [f.summary.split()[0] for f in about(check(cluster, ""), "resolve")] == ["cpu-1"] * warned


def test_with_no_node_up_the_advice_on_names_lasts_until_a_hosts_file_is_kept(cluster):
    (finding,) = about(check(cluster, ""), "resolve")
    assert "scheduler.hosts_file" in finding.fix
    cluster.folder.write(scheduler=f'hosts_file = "{cluster.folder.path}/hosts"')
    assert not about(check(cluster), "resolve")


def test_a_caller_with_no_association_cannot_begin_a_test(cluster):
    refusal = "allocation failure: Invalid account or account/partition combination specified"
    cluster.folder.program("bin/sbatch", f"[ $1 = --test-only ] && echo {refusal} >&2; exit 1")
    cluster.folder.program("bin/scancel", "")
    with pytest.raises(SchedulerError, match=f"no machine was launched .{refusal}"):
        LoadedConfig.load(cluster.folder.config).scheduler.trial_job("cpu")
