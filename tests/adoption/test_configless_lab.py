"""A real cluster with configless nodes, a tree of switches and a power program of its own follows `check`."""

import json

from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.sim.record import Record
from tests.adoption.support import make_edits
from tests.waiting import wait_for

SITE = """SlurmctldParameters=enable_configless,power_save_interval=1
NodeName=own1 NodeAddr=127.0.0.1 Port=17001 State=CLOUD
PartitionName=own Nodes=own1 SuspendTime=3600 ResumeTimeout=3600"""
# The machine cannot see the folder of our files, so it has only what slurmctld sends.
START = "mount --no-mtab -t tmpfs tmpfs /run/lab/etc/nodeward\nenv -u SLURM_CONF slurmd --conf-server controller -D"


def test_a_pool_grows_with_no_new_image_and_the_sites_program_hears_only_of_its_own_nodes(lab, program, tmp_path):
    told, hosts = tmp_path / "told", tmp_path / "hosts"
    wake = program("wake", f'echo "$1 $(cat "$SLURM_RESUME_FILE")" > {told}')
    keys = f'site_resume = "{wake}"\nsite_suspend = "/bin/true"\nhosts_file = "{hosts}"'
    cluster = lab(daemon=False, nodes=1, idle=600.0, slurm_conf=SITE, config=f"[scheduler]\n{keys}")
    layout = cluster.lab.layout
    start = layout / "etc/image/start"
    start.write_text(start.read_text().replace("slurmd -D", START))
    (layout / "etc/topology.conf").write_text("SwitchName=rack Nodes=own1\n")
    layout.slurm_conf.write_text(f"TopologyPlugin=topology/tree\n{layout.slurm_conf.read_text()}")
    cluster.fault("scheduler-restart")
    assert cluster.lab.run("sbatch", "--test-only", "--partition=cpu", "--wrap=true").returncode
    assert "scheduler.configless = true" in cluster.nodeward("check")

    text = layout.config.read_text().replace("cpu-[1-1]", "cpu-[1-2]")
    layout.config.write_text(
        text.replace("site_resume", f'configless = true\nconf = "{layout.slurm_conf}"\nsite_resume')
    )
    cluster.record = Record(LoadedConfig.load(layout.config).spec)
    cluster.run("nodeward", "render", "--write")
    make_edits(finding for finding in json.loads(cluster.nodeward("check", "--json"))["findings"] if finding["problem"])
    cluster.fault("scheduler-restart")
    cluster.run("nodeward", "check")
    cluster.lab.ask("start-daemon")

    cluster.run("scontrol", "update", "nodename=own1,gpu-1", "state=power_up")
    wait_for(lambda: told.exists() and told.read_text(), "the site's program")
    names, listed = told.read_text().split(" ", 1)
    assert (names, '"own1"' in listed, "gpu" in listed) == ("own1", True, False)
    # One after the other, since the lab's machines share the folder in which slurmd keeps what it is sent.
    cluster.wait_completed(cluster.submit("-p", "gpu", "-w", "gpu-1", "--gres=gpu:2"))
    cluster.wait_completed(cluster.submit("-w", "cpu-2"))
    assert (layout / "spool/conf-cache/nodeward.conf").exists()
    wait_for(lambda: " cpu-2\n" in hosts.read_text(), "the machine's name")
