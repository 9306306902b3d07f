"""A config, a scheduler and the adapter between them, with no daemon."""

import contextlib
import os
import socket
import subprocess

from nodeward.core.ports.snapshot import Focus
from nodeward.daemon.loaded_config import LoadedConfig
from tests.pbs.openpbs_stand_in import OpenPbsStandIn
from tests.pbs.relay import Relay
from tests.pbs.torque_stand_in import TorqueStandIn

STAND_INS = {"torque": TorqueStandIn, "openpbs": OpenPbsStandIn}
_OWN = {
    "torque": {"cpu": 'properties = ["fast"]', "gpu": 'properties = ["bigmem", "ssd"]'},
    "openpbs": {
        "cpu": 'resources = { pool = "small" }',
        "gpu": 'resources = { pool = "big", features = ["ssd", "ib"] }',
    },
}
_CONFIG = """
cluster = "test"
id = "7f3c9a52d1e84b06"
state_dir = "{folder}/state"
socket = "{folder}/nodeward.sock"

[scheduler]
kind = "{kind}"
bin_dir = "{folder}/bin"
placeholder = "head"
include_dir = "{folder}"
{scheduler}

[policy]
{policy}

[providers.lab]
kind = "local"
socket = "{folder}/cloud.sock"
listing_lag = 0

[pools.cpu]
nodes = "node[1-8]"
cpus = 4
memory = "16GB"
offerings = [{{ provider = "lab", price = 0.3 }}]
scheduler.{own[cpu]}
{pool}

[pools.gpu]
nodes = "gpu[1-2]"
cpus = 4
memory = "16GB"
gpus = 2
offerings = [{{ provider = "lab", price = 2.0 }}]
scheduler.{own[gpu]}
{pool}
"""


class PbsSite:
    def __init__(self, kind, folder, make_pbs=None):
        self.kind, self.folder, self.config = kind, folder, folder / "nodeward.toml"
        # Torque wants the host of a manager to resolve.
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n10.99.0.1 head\n10.99.0.2 {socket.gethostname()}\n")
        (folder / "sched_priv").mkdir()
        (folder / "sched_priv/sched_config").write_text('resources: "ncpus, mem, arch, host, vnode, aoe, eoe"\n')
        (folder / "pbs.conf").write_text(f"PBS_HOME={folder}\n")
        self.real = make_pbs is not None
        self.pbs = make_pbs() if make_pbs else STAND_INS[kind]()
        self.relay = Relay(folder / "bin", self.pbs)
        self.configure()

    def configure(self, scheduler="", policy="", pool="", **own):
        values = {"scheduler": scheduler, "policy": policy, "pool": pool, "own": _OWN[self.kind] | own}
        self.config.write_text(_CONFIG.format(kind=self.kind, folder=self.folder, **values))
        loaded = LoadedConfig.load(self.config)
        self.spec, self.adapter = loaded.spec, loaded.scheduler

    def set_up(self):
        """Runs what `render` prints."""
        (script,) = self.adapter.render()
        if self.real:
            return self.pbs.shell(script.text)
        with subprocess.Popen(["sleep", "600"]) as scheduler, contextlib.ExitStack() as stack:
            stack.callback(scheduler.kill)
            (self.folder / "sched_priv/sched.lock").write_text(f"{scheduler.pid}\n")
            environment = os.environ | {"PBS_CONF_FILE": str(self.folder / "pbs.conf")}
            # The stand-in counts calls and not seconds.
            subprocess.run(["sh", "-c", "sleep() { :; }\n" + script.text], env=environment, check=True, timeout=240)
        return None

    def close(self):
        self.relay.close()
        self.pbs.close()

    def either(self, torque, openpbs):
        return torque if self.kind == "torque" else openpbs

    def run(self, *argv, user="root"):
        code, out, errors = self.pbs.run(list(argv), user)
        assert not code and not errors, f"{argv}: {code} {errors}"
        return out

    def qmgr(self, request):
        self.run("qmgr", "-c", request)

    def submit(self, *flags, user="alice"):
        return self.run("qsub", "-o", "/dev/null", "-j", "oe", *flags, user=user).strip()

    def submit_cpus(self, cpus, *flags):
        return self.submit("-l", self.either(f"nodes=1:ppn={cpus}", f"select=1:ncpus={cpus}"), *flags)

    def drain(self, name, words):
        self.run("pbsnodes", "-o", self.either("-N", "-C"), words, name)

    def undrain(self, name):
        self.run("pbsnodes", self.either("-c", "-r"), name)

    def read(self, *drained):
        return self.adapter.read(Focus(drained=frozenset(drained)))

    def join(self, *names):
        """For a stand-in only."""
        for name in names:
            self.pbs.boot(name)
            self.adapter.add(self.spec.pool_of[name].name, [name])
            self.pbs.nodes[name].new_for = 0
        self.pbs.cycle()
