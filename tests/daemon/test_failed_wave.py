"""The evidence of many machines that fail together takes a few commands, on every scheduler."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodeward.core.model.machine import Phase
from nodeward.daemon.evidence.folder import EvidenceFolder
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.store.sqlite import SqliteStore
from tests.cli.support import pool
from tests.daemon import wave
from tests.daemon.records import machine
from tests.daemon.test_evidence import config
from tests.gridengine.replay import Replay
from tests.pbs.site import PbsSite
from tests.slurm import squeue

SIZE = 200
NAMES = [f"cpu-{number}" for number in range(1, SIZE + 1)]


def slurm(folder, request):
    folder.write(pools=pool(nodes=f"cpu-[1-{SIZE}]"))
    calls = folder.path / "calls"
    show = 'for name in $(echo "$5" | tr , " "); do echo "NodeName=$name State=DOWN"; done'
    folder.program("bin/scontrol", f"echo >> {calls}; {show}")
    squeue.install(folder, [squeue.job(4242, State="RUNNING", NodeList="cpu-7")], f"; echo >> {calls}")
    return LoadedConfig.load(folder.config), lambda: len(calls.read_text()), "4242"


def gridengine(folder, request):
    cell = Replay(folder, nodes=f"cpu-[1-{SIZE}]")
    shown = "".join(f"{'-' * 80}\nall.q@{name} BIP 0/0/4 u\n" for name in NAMES)
    cell.show(instances="queuename qtype\n" + shown.replace("cpu-7 BIP 0/0/4 u\n", "cpu-7 BIP 0/1/4 u\n  4242 r\n"))
    cell.program("qstat", "cat instances")
    cell.program("qconf", 'for name; do [ "$name" = -se ] || echo "hostname $name"; done')
    return LoadedConfig.load(folder.config), lambda: len(cell.calls()), "4242"


def pbs(folder, request):
    site = PbsSite(request.node.callspec.id, folder.path)
    request.addfinalizer(site.close)
    site.qmgr("set server scheduling=true")
    site.qmgr("create node cpu-7")
    site.pbs.boot("cpu-7")
    site.pbs.nodes["cpu-7"].new_for = 0
    job = site.submit()
    site.pbs.cycle()
    site.qmgr(f"create node {','.join(name for name in NAMES if name != 'cpu-7')}")
    return LoadedConfig.load(site.config), lambda: len(site.relay.calls), job


@pytest.mark.parametrize(
    ("make", "each_time"),
    [(slurm, 2), (gridengine, 2), (pbs, 3), (pbs, 3)],
    ids=["slurm", "gridengine", "torque", "openpbs"],
)
@pytest.mark.slow
def test_a_wave_over_twenty_passes_takes_a_few_commands_and_each_node_gets_its_own_view(
    folder, request, make, each_time
):
    loaded, commands, job = make(folder, request)
    machines, began = [machine(number) for number in range(1, SIZE + 1)], time.monotonic()
    store, consoles = SqliteStore(folder.path / "events.db"), wave.Consoles()
    wave.fail(loaded, store, machines, passes=20, every=0.02, console=consoles)
    took = time.monotonic() - began
    assert commands() <= each_time * (3 + took / 2.5)
    assert 8 <= len(consoles.asked) <= 64 + took
    for name in NAMES:
        files = EvidenceFolder(loaded.config).read(name, None)["files"]
        assert files.keys() == {"timeline.txt", "scheduler.txt", "console.txt"}
        view = files["scheduler.txt"]
        assert name in view and (job in view) == (name == "cpu-7") and ("cpu-199" in view) == (name == "cpu-199")


def test_only_a_held_machines_console_is_still_read_once_the_ending_has_stopped_waiting(tmp_path):
    scheduler = SimpleNamespace(describe=lambda nodes: dict.fromkeys(nodes, "down"))
    loaded = SimpleNamespace(config=config(tmp_path, 'timeout = "0.5s"'), scheduler=scheduler)
    machines = [*map(machine, range(1, 60)), replace(machine(60), phase=Phase.HELD)]
    consoles = wave.Consoles(takes=0.3)
    wave.fail(loaded, SqliteStore(tmp_path / "events.db"), machines, passes=1, every=0, console=consoles)
    assert "i-60" in consoles.asked and len(consoles.asked) < 50
    assert "many machines failed at once" in EvidenceFolder(loaded.config).read("cpu-59", None)["files"]["console.txt"]
