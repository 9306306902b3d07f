import os
import tomllib

import pytest

from nodeward.cli.setup.init import Kind, init
from nodeward.config import file
from nodeward.core.model.spec import Shape
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.loaded_config import LoadedConfig
from tests.adoption.support import node, uncommented


@pytest.fixture
def written(cluster, monkeypatch):
    monkeypatch.setenv("PATH", f"{cluster.folder.path}/bin:{os.environ['PATH']}")
    cluster.conf.touch()

    def write(name="new/nodeward.toml", **flags):
        path = cluster.folder.path / name
        init(config=path, **flags)
        return path

    return write


def pools_of(path):
    path.write_text(uncommented(path.read_text()))
    return LoadedConfig.load(path).spec.pools


def test_it_loads_as_it_is_keeps_the_sites_programs_and_manages_no_node(cluster, written):
    programs = {"ResumeProgram": "/s/wake", "SuspendProgram": "/s/sleep", "PrologSlurmctld[0]": "/s/prolog"}
    cluster.runs(node("n1"), ResumeFailProgram="(null)", **programs)
    loaded, here = LoadedConfig.load(written()), cluster.folder.path
    assert (loaded.config.cluster, loaded.spec.names) == ("genomics", ())
    assert loaded.config.scheduler == {
        "kind": "slurm",
        "bin_dir": f"{here}/bin",
        "conf": f"{here}/slurm.conf",
        "include_dir": f"{here}/nodeward",
        "site_resume": "/s/wake",
        "site_suspend": "/s/sleep",
        "site_prolog": "/s/prolog",
    }
    assert LoadedConfig.load(written("second.toml")).config.id != loaded.config.id


def test_pools_are_suggested_in_the_shapes_of_the_sites_groups_under_new_names(cluster, written):
    cluster.conf.write_text("# nodes\nNodeName=n[1-2]\nNodeName=off[1-3] Sockets=2 CoresPerSocket=8 RealMemory=9000\n")
    nodes = node("n1") + node("n2") + node("cloud-main-3", gres="gpu:a100:4(S:0-1),shard:8")
    cluster.runs(nodes, "PartitionName=main Nodes=n[1-2]\nPartitionName=burst Nodes=off[1-3]\n")
    path = written()
    assert f"# Like your n[1-2], in main.\n# Those are defined at {cluster.conf}:2.\n" in path.read_text()
    assert {name: (pool.shape, pool.nodes[0], pool.max) for name, pool in pools_of(path).items()} == {
        "cloud-burst": (Shape(16, 9000), "cloud-burst-1", 2),
        "cloud-main2": (Shape(4, 16384), "cloud-main2-1", 2),
        "cloud-main3": (Shape(4, 16384, 4, "a100"), "cloud-main3-1", 2),
    }


@pytest.mark.parametrize("text", ['"\rmax=0\r[pools.x]', "\\\x1b[2J\x7f", "'''\u2028id=1\x85", '"]#\\u0000'])
def test_hostile_text_stays_text(cluster, written, capsys, text):
    nodes = node("n1", partitions=text, gres=f"gpu:{text}:1", more=f"Comment=CPUTot=9 {text}") + node(f"n{text}")
    cluster.runs(nodes, ClusterName=f"a{text}", ResumeProgram=f"/s/{text}")
    path = written()
    table = tomllib.loads(path.read_text())
    assert set(table) == {"cluster", "id", "scheduler", "web"}
    assert table["scheduler"].get("site_resume") == (f"/s/{text}" if text.isprintable() else None)
    assert (path.read_text() + "".join(capsys.readouterr())).replace("\n", "").isprintable()
    assert [(pool.shape.cpus, pool.shape.gpu_type) for pool in pools_of(path).values()] == [(4, "")]


def test_on_an_adopted_cluster_it_looks_behind_the_hooks_and_warns_about_the_id(cluster, written, capsys):
    cluster.folder.write(scheduler='site_resume = "/s/wake"')
    cluster.ours.mkdir()
    for rendered in LoadedConfig.load(cluster.folder.config).scheduler.render():
        rendered.path.write_text(rendered.text)
    cluster.runs(ResumeProgram=cluster.ours / "resume", PrologSlurmctld=cluster.ours / "prolog")
    table = file.read(written()).scheduler
    assert {key: value for key, value in table.items() if key.startswith("site_")} == {"site_resume": "/s/wake"}
    assert "keep that id" in capsys.readouterr().err


def test_it_replaces_no_file_and_follows_no_link_but_can_print(cluster, written, capsys):
    before = cluster.folder.config.read_text()
    (cluster.folder.path / "link").symlink_to("elsewhere")
    for name in ("nodeward.toml", "link"):
        with pytest.raises(BadInput, match="exists, and is left as it is"):
            written(name)
    assert written("nodeward.toml", stdout=True).read_text() == before
    assert file.parse(capsys.readouterr().out).cluster == "genomics"
    assert not (cluster.folder.path / "elsewhere").exists()


def test_with_no_cluster_it_says_so_and_writes_nothing(cluster, written):
    cluster.folder.program("bin/scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(Problem, match=r"found no Slurm cluster to read \(scontrol: Unable to contact"):
        written()
    assert not (cluster.folder.path / "new").exists()


@pytest.mark.parametrize("kind", [Kind.GRIDENGINE, Kind.TORQUE, Kind.OPENPBS])
def test_another_scheduler_gets_a_starter_with_no_reading(cluster, written, kind):
    cluster.folder.program("bin/scontrol", "exit 1")
    text = written(scheduler=kind).read_text()
    assert (file.parse(text).scheduler, file.parse(text).pools) == ({"kind": kind}, {})
    assert list(file.parse(uncommented(text)).pools) == ["cloud-cpu"]


def test_a_suggested_pool_keeps_the_layout_the_features_and_the_partitions_options(cluster, written):
    cluster.conf.write_text("PartitionName=main Nodes=n[1-2] Default=YES MaxTime=1-0 SuspendTime=9 DefMemPerCPU=99\n")
    layout = "Sockets=2 Boards=1 CoresPerSocket=4 ThreadsPerCore=2 AvailableFeatures=avx512,ib"
    nodes = node("n1", cpus=16, more=layout) + node(
        "n2", "small", 16, more="Sockets=16 CoresPerSocket=1 ThreadsPerCore=1"
    )
    cluster.runs(nodes, "PartitionName=main AllowAccounts=bio AllowQos=ALL MaxTime=1-00:00:00 Nodes=n1\n")
    path = written()
    pools_of(path)
    lines = LoadedConfig.load(path).scheduler.render()[0].text.splitlines()[-4:]
    assert lines[0].endswith(" RealMemory=16384 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Feature=avx512,ib")
    assert lines[1].endswith(" CPUs=16 RealMemory=16384")
    assert lines[2].endswith(" SuspendTimeout=30 MaxTime=1-0 DefMemPerCPU=99 AllowAccounts=bio")


def test_it_notices_a_backup_controller_configless_nodes_and_a_power_action(cluster, written, capsys):
    cluster.conf.write_text(
        "SlurmctldParameters=enable_configless\nPowerAction=on Location=slurmctld Program=/s/wake\n"
    )
    cluster.runs(ResumeProgram="on", **{"SlurmctldHost[0]": "ctl1", "SlurmctldHost[1]": "ctl2(10.0.0.2)"})
    table = LoadedConfig.load(written()).config.scheduler
    assert (table["configless"], table["site_resume"]) == (True, "/s/wake")
    assert "The controller ctl2 needs the hooks" in capsys.readouterr().err


def test_a_node_in_no_partition_gets_no_pool_unless_no_node_is_in_one(cluster, written):
    login = node("login", partitions="", cpus=1)
    cluster.runs(node("n1") + login, "PartitionName=main Nodes=n1\n")
    assert [pool.shape.cpus for pool in pools_of(written()).values()] == [4]
    cluster.runs(login)
    assert [pool.shape.cpus for pool in pools_of(written("second.toml")).values()] == [1]
