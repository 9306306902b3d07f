"""Makes a real slurmctld or slurmd fail to start, and follows the fix that doctor prints until the daemon answers.

The daemons have files and ports of their own inside a lab, which gives them munge and a private network.
"""

import shutil
import tempfile
from pathlib import Path

import pytest

from nodeward.doctor import examine
from nodeward.lab.layout import CONTROLLER, INSIDE, Options
from tests.doctor.support import commands
from tests.lab.cluster import Cluster
from tests.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("doctor-starts"), pytest.mark.newer_slurm]

OWN = f"{INSIDE}/own"
SLURM_CONF = f"""ClusterName=one
SlurmctldHost=controller({CONTROLLER})
SlurmctldPort=7100
SlurmUser=root
StateSaveLocation={OWN}/slurm-state
SlurmdSpoolDir={OWN}/slurm-spool
SlurmctldPidFile={OWN}/ctld.pid
SlurmdPidFile={OWN}/d.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
NodeName=n1 NodeAddr={CONTROLLER} Port=7101 CPUs=1
PartitionName=main Nodes=n1
"""
# Stands in for `systemctl restart` and `stop`. The file NAME.ended appears when the daemon has exited.
SYSTEMCTL = f"""#!/bin/sh
cd {OWN}
if [ -e "$2.pid" ]; then
    [ -e "$2.ended" ] || kill "$(cat "$2.pid")"
    until [ -e "$2.ended" ]; do sleep 0.1; done
    rm "$2.pid" "$2.ended"
fi
[ "$1" = restart ] || exit 0
[ "$2" = slurmd ] && name="-N n1" || name=
setsid sh -c "$2 -D $name & echo \\$! >$2.pid; wait; touch $2.ended" </dev/null >"$2.log" 2>&1 &
until [ -s "$2.pid" ]; do sleep 0.1; done
"""
SSH = '#!/bin/sh\n[ "$1" = n1 ] && shift && exec sh -c "$*"\n'
"""The node n1 is this host."""


class Host:
    def __init__(self, cluster):
        self.lab = cluster.lab
        self.folder = cluster.folder / "own"
        self.folder.mkdir()
        (self.folder / "slurm.conf").write_text(SLURM_CONF)
        shutil.copy(cluster.folder / "etc/cgroup.conf", self.folder)
        for name, script in (("systemctl", SYSTEMCTL), ("ssh", SSH)):
            (self.folder / name).write_text(script)
            (self.folder / name).chmod(0o755)

    def attempt(self, script):
        return self.lab.run("sh", "-ec", f"export SLURM_CONF={OWN}/slurm.conf PATH={OWN}:$PATH\n{script}")

    def shell(self, *lines):
        done = self.attempt("\n".join(lines))
        assert done.returncode == 0, f"{lines}\n{done.stdout}{done.stderr}"
        return done.stdout

    def edit(self, old, new):
        path = self.folder / "slurm.conf"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def examined(self, daemon):
        return examine.files([str(self.folder / name) for name in (f"{daemon}.log", "slurm.conf")]).findings

    def failure(self, daemon, *causes):
        """Start the daemon, wait for it to exit, and return doctor's only finding, which has one of the causes."""
        self.shell(f"systemctl restart {daemon}")
        wait_for((self.folder / f"{daemon}.ended").exists, f"{daemon} to exit", limit=90)
        found = self.examined(daemon)
        assert [finding.cause for finding in found] in [[cause] for cause in causes], (
            self.folder / f"{daemon}.log"
        ).read_text()
        return found[0]

    def wait_up(self, daemon):
        if daemon == "slurmctld":
            wait_for(lambda: "is UP" in self.attempt("scontrol ping").stdout, "slurmctld to answer", limit=90)
        else:
            self.shell("systemctl restart slurmctld")
            wait_for(lambda: self.attempt("sinfo -ho %T").stdout.strip() == "idle", "slurmd to register", limit=90)


@pytest.fixture(scope="module")
def cluster(real_slurm):
    # Not pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="lab-") as folder:
        cluster = Cluster(Path(folder), Options(nodes=1, daemon=False))
        try:
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def host(cluster):
    host = Host(cluster)
    yield host
    host.shell("systemctl stop slurmd", "systemctl stop slurmctld")
    shutil.rmtree(host.folder)


def test_a_state_folder_whose_parent_is_missing(host):
    host.edit("/slurm-state", "/missing/slurm-state")
    host.shell(*host.failure("slurmctld", "folder-unusable").fix)
    host.wait_up("slurmctld")
    assert host.examined("slurmctld") == []


def test_state_that_was_saved_under_another_cluster_name(host):
    host.shell("systemctl restart slurmctld")
    host.wait_up("slurmctld")
    host.shell("systemctl stop slurmctld")
    host.edit("ClusterName=one", "ClusterName=two")
    host.shell(*host.failure("slurmctld", "cluster-name-mismatch").fix)
    host.wait_up("slurmctld")


def test_a_setting_that_slurmctld_refuses(host):
    host.edit("Nodes=n1", "Nodes=n1\nNoSuchKey=1")
    finding = host.failure("slurmctld", "conf-error")
    assert "NoSuchKey" in finding.summary
    host.edit("NoSuchKey=1", "")
    host.shell(*finding.fix)
    host.wait_up("slurmctld")


def test_a_controller_that_is_started_on_another_host(host):
    host.edit("SlurmctldHost=controller", "SlurmctldHost=elsewhere")
    ask, start = commands(host.failure("slurmctld", "wrong-host"))
    host.edit("elsewhere", host.shell(ask).strip())
    host.shell(start)
    host.wait_up("slurmctld")


def test_a_plugin_that_this_build_lacks(host):
    host.edit("proctrack/pgid", "proctrack/pgids")
    # Slurm 26.05 logs only that the plugin could not be used, and not that its file is missing.
    finding = host.failure("slurmd", "plugin-missing", "plugin-failed")
    assert "Check the name proctrack/pgids." in finding.fix[0]
    host.edit("proctrack/pgids", "proctrack/pgid")
    host.shell(*finding.fix)
    host.wait_up("slurmd")


def test_a_port_that_another_process_holds(host):
    host.shell("systemctl restart slurmctld")
    host.wait_up("slurmctld")
    host.edit("Port=7101", "Port=7100")
    look, start = commands(host.failure("slurmd", "port-in-use"))
    assert '"slurmctld"' in host.shell(look)
    host.edit("Port=7100 CPUs", "Port=7101 CPUs")
    host.shell(start)
    host.wait_up("slurmd")
