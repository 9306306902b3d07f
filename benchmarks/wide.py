"""200 real slurmds from zero for one job, beside starting the same machines with no daemon."""

import json
import time
from dataclasses import asdict
from statistics import median

from benchmarks import cluster, labs, starts
from benchmarks.figures import Table, spread
from nodeward.core.model.instances import Labels, LaunchRequest
from nodeward.core.problem import Problem
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.lab.lab import Lab
from nodeward.lab.layout import Options

_NODES = 200
_SAMPLES = 5
_TARGET = 1.3
_NO_AGENT = "pools.cpu.agent.enabled = false"


def tables() -> list[Table]:
    pairs = [(_with_nodeward(_NO_AGENT), _directly()) for _ in range(_SAMPLES)]
    ours, direct = map(list, zip(*pairs, strict=True))
    table = Table("200 nodes for one job", ("Machines boot", "nodeward", "Started directly", "Ratio"))
    ratio = median(ours) / median(direct)
    table.add("slurmd alone", spread(ours), spread(direct), f"{ratio:.2f}", target=f"{_TARGET}", met=ratio <= _TARGET)
    return [table]


def _options(config: str, *, daemon: bool) -> Options:
    return Options(nodes=_NODES, boot=starts.BOOT, boot_timeout=300, idle=1, config=config, daemon=daemon)


def _with_nodeward(config: str) -> float:
    with labs.temporary(_options(config, daemon=True)) as lab:
        labs.output(lab, "srun", "true")
        labs.until(lambda: _at_rest(lab), "the machine that proves the recipe to end", every=0.5)
        began = time.time()
        return _finish(lab, launched=_NODES + 1) - began


def _at_rest(lab: Lab) -> bool:
    pools = json.loads(labs.output(lab, "nodeward", "status", "--json"))["pools"]
    off = all("powered_down" in state for state in cluster.states(lab))
    return off and pools[0]["proven"] and not any(pools[0]["machines"].values())


def _directly() -> float:
    """Time the start with no daemon. The job comes once all nodes have registered, so it waits for no Slurm tick."""
    with labs.temporary(_options(_NO_AGENT, daemon=False)) as lab:
        pool = LoadedConfig.load(lab.layout.config).spec.pools["cpu"]
        labels = Labels("direct", pool.name, pool.offerings[0].key, token="", recipe="")
        began = time.time()
        lab.ask("launch", request=asdict(LaunchRequest(pool.offerings[0], labels, pool.nodes, _NODES)))
        # From the log, since a call to sinfo would take processor time from the boots.
        log = lab.layout / "log/slurmctld.log"
        labs.until(lambda: log.read_text().count(" now responding") >= _NODES, "the nodes to register", every=0.05)
        return _finish(lab, launched=_NODES) - began


def _finish(lab: Lab, launched: int) -> float:
    started_at = starts.started_at(lab, starts.submit(lab, f"--nodes={_NODES}"))
    if len(lab.machines()) != launched:
        raise Problem(f"{launched} machines were to be launched, and {len(lab.machines())} were")
    return started_at
