import pytest

from nodeward.core.ports.snapshot import Focus
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers.scheduler import SchedulerError
from tests.cli.support import pool, refusal


def scheduler(folder):
    return LoadedConfig.load(folder.config).scheduler


def lines(folder, start, name="slurm.conf"):
    (text,) = (file.text for file in scheduler(folder).render() if file.path.name == name)
    return [line for line in text.splitlines() if line.startswith(start)]


def test_timers_are_set_on_our_partitions_only(folder):
    assert lines(folder, ("Node", "Partition", "SuspendTime", "ResumeTimeout")) == [
        "NodeName=cpu-[1-4] State=CLOUD CPUs=4 RealMemory=16384",
        "PartitionName=cpu Nodes=cpu-[1-4] SuspendTime=31536000 ResumeTimeout=4260 SuspendTimeout=30",
    ]


def test_an_empty_pool_has_a_partition_and_no_nodes(folder):
    folder.write(pools=pool(nodes="", extra="gpus = 1"))
    assert lines(folder, "NodeName") == lines(folder, "NodeName", "gres.conf") == []
    assert lines(folder, "Partition")[0].startswith('PartitionName=cpu Nodes="" ')


def test_with_no_pools_only_the_hooks_are_named(folder):
    folder.write(providers="", pools="")
    keys = [line.partition("=")[0] for line in lines(folder, "") if not line.startswith("#")]
    assert keys == ["ResumeProgram", "SuspendProgram", "ResumeFailProgram", "PrologSlurmctld"]


def test_pools_that_share_a_partition_get_one_line_with_the_longer_timeout(folder):
    shared = 'scheduler = { partition = "main", partition_options = "Default=YES" }\n'
    folder.write(pools=pool(extra=shared) + pool("big", "big1", shared + 'patience = "1h"'))
    assert lines(folder, "Partition") == [
        "PartitionName=main Nodes=cpu-[1-4],big1 SuspendTime=31536000 ResumeTimeout=6060 SuspendTimeout=30 Default=YES"
    ]


def test_gpus_are_in_both_files_with_their_type(folder):
    folder.write(pools=pool("a", "a[1-2]", 'gpus = 4\ngpu_type = "a100"') + pool("b", "b1", "gpus = 1"))
    assert [line.split()[-1] for line in lines(folder, "NodeName")] == ["Gres=gpu:a100:4", "Gres=gpu:1"]
    assert lines(folder, "NodeName", "gres.conf") == [
        "NodeName=a[1-2] Name=gpu Type=a100 File=/dev/nvidia[0-3]",
        "NodeName=b1 Name=gpu File=/dev/nvidia0",
    ]


def test_a_range_stands_only_at_the_end_of_a_name_as_the_oldest_slurm_needs(folder):
    folder.write(pools=pool(nodes="r[1-2]n1,n[1-2]-ib"))
    assert lines(folder, "NodeName")[0].startswith("NodeName=r1n1,r2n1,n1-ib,n2-ib ")


def test_render_writes_only_when_asked_and_makes_the_hooks_programs(folder):
    assert "PartitionName=cpu" in folder.run("render").stdout
    assert not (folder.path / "etc").exists()
    files = folder.json("render", "--write")["files"]
    written = {str(path): (path.read_text(), path.stat().st_mode & 0o777) for path in (folder.path / "etc").iterdir()}
    assert written == {file["path"]: (file["text"], 0o755 if file["program"] else 0o644) for file in files}


def test_render_names_the_file_that_it_cannot_write(folder):
    (folder.path / "etc").touch()
    assert "change scheduler.include_dir" in refusal(folder.run("render", "--write"), 1)


@pytest.fixture
def fitting(folder):
    """The config of the lab that the samples came from."""
    timers = 'patience = "5m"\nboot_timeout = "15s"\n'
    folder.write(pools=pool(nodes="cpu-[1-8]", extra=timers) + pool("gpu", "gpu-[1-4]", timers + "gpus = 2"))
    folder.install_slurm()
    (folder.path / "etc").mkdir()
    for file in scheduler(folder).render():
        file.path.write_text(file.text)
        file.path.chmod(0o755)
    return folder


def problems(folder):
    return [f"{finding.summary}; {finding.fix}" for finding in scheduler(folder).check() if finding.problem]


def test_a_cluster_that_fits_has_no_problems(fitting):
    assert problems(fitting) == []


@pytest.mark.parametrize(
    ("what", "old", "new", "words"),
    [
        ("config", "= 22.05.8", "= 21.08.5", "too old"),
        ("config", "= cloud", "= none", "add `cloud` to PrivateData"),
        ("config", "cloud_reg_addrs", "idle_on_node_suspend", "remove it from SlurmctldParameters"),
        ("config", "cons_tres", "linear", "GPU jobs need cons_tres"),
        ("config", "/etc/prolog", "/theirs", "set scheduler.site_prolog"),
        ("nodes", "NodeName=gpu-4", "NodeName=other", "does not show gpu-4 of pool gpu"),
        ("nodes", "CPUTot=4", "CPUTot=2", "2 CPUs and 16384 MB, but the config says 4 CPUs"),
        ("partitions", "SuspendTime=31536000", "SuspendTime=300", "of partition cpu gets SuspendTime=300"),
    ],
)
def test_check_names_what_the_running_slurm_lacks(fitting, what, old, new, words):
    fitting.install_slurm(**{what: lambda text: text.replace(old, new)})
    assert words in problems(fitting)[0]


def test_check_notices_a_file_that_is_out_of_date(fitting):
    hook = fitting.path / "etc/resume"
    hook.write_text(hook.read_text() + "# old\n")
    (problem,) = problems(fitting)
    assert problem.endswith(": resume; run `nodeward render --write`")


def test_a_command_that_fails_is_an_error_in_its_own_words_and_not_an_empty_queue(fitting):
    fitting.program("bin/squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(SchedulerError, match="squeue: Unable to contact slurm controller"):
        scheduler(fitting).read(Focus())


def test_a_command_that_hangs_is_given_up(fitting):
    fitting.program("bin/scontrol", "exec sleep 600")
    fitting.edit('kind = "slurm"', 'kind = "slurm"\ntimeout = "100ms"')
    with pytest.raises(SchedulerError, match="scontrol gave no answer"):
        scheduler(fitting).read(Focus())


def test_a_users_squeue_filters_do_not_reach_squeue(fitting, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "ana")
    fitting.program("bin/squeue", f'echo "[$SQUEUE_USERS] $SLURM_TIME_FORMAT" > {fitting.path}/seen')
    scheduler(fitting).read(Focus())
    assert (fitting.path / "seen").read_text() == "[] %s\n"
