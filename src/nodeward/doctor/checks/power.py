"""Finds the settings that stop power saving from working, or that turn it against the site."""

import math
from functools import partial

from nodeward.doctor.evidence import Evidence, Observation, Sure, quoted
from nodeward.doctor.report import brief
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import ConfLine
from nodeward.schedulers.slurm.setup import needs, timers

_PROGRAMS = ("ResumeProgram", "SuspendProgram")


def check(evidence: Evidence) -> None:
    config = evidence.conf
    cloud = [name for name, line in config.nodes.items() if line.values.get("state", "").upper() == "CLOUD"]
    timed = [
        line for line in (*filter(None, [config.settings.get("suspendtime")]), *config.partitions) if _finite(line)
    ]
    programs = [name for name in _PROGRAMS if config.get(name.lower())]
    if not timed and (programs or cloud):
        _no_timer(evidence, cloud)
    if timed and config.whole and len(programs) < 2 and not config.get("poweraction"):
        lacking = " or ".join(name for name in _PROGRAMS if name not in programs)
        detail = f"SuspendTime is set but there is no {lacking}, so Slurm turns power saving off. Set both programs."
        _record(evidence, "power-saving-off", timed[0], cloud, detail)
    if needs.DRAINS_KEPT.is_unmet(config.get("slurmctldparameters"), evidence.version):
        detail = (
            "idle_on_node_suspend strips DOWN and DRAIN from a node when it is suspended, which puts broken and "
            "drained nodes back in service. Remove it from SlurmctldParameters."
        )
        _record(evidence, "power-saving-trap", config.settings["slurmctldparameters"], [], detail, Sure.MEDIUM)
    if timed and evidence.version:
        _by_version(evidence, cloud)
    if timed:
        _shared_nodes(evidence)
    if "suspendtime" in config.settings and _finite(config.settings["suspendtime"]) and programs and config.whole:
        _cautions(evidence)


def _finite(line: ConfLine) -> bool:
    return line.integer("suspendtime") is not None


def _record(
    evidence: Evidence, cause: str, line: ConfLine, names: list[str], detail: str, sure: Sure = Sure.HIGH
) -> None:
    evidence.see(Observation(cause, detail, quoted(str(line)), sure, detail=detail), names)


def _no_timer(evidence: Evidence, cloud: list[str]) -> None:
    config = evidence.conf
    line = config.settings.get("suspendtime")
    never = line and timers.set_in(line.values).get("SuspendTime") == math.inf
    if not config.partial and cloud and (never or (config.whole and not line)):
        detail = (
            "With no finite SuspendTime, globally or on a partition, Slurm never calls ResumeProgram, and jobs for "
            "cloud nodes hang in CONFIGURING. To keep nodes up, set a large finite value such as SuspendTime=31536000."
        )
        _record(evidence, "power-saving-off", line or config.nodes[cloud[0]], cloud, detail)


def _by_version(evidence: Evidence, cloud: list[str]) -> None:
    config = evidence.conf
    if cloud and config.whole and needs.CLOUD_NODES_SHOWN.is_unmet(config.get("privatedata"), evidence.version):
        detail = "Before 23.02, Slurm hides cloud nodes that are off, even DOWN ones. Add cloud to PrivateData."
        _record(evidence, "power-saving-trap", config.nodes[cloud[0]], cloud, detail, Sure.MEDIUM)


def _shared_nodes(evidence: Evidence) -> None:
    """Note each partition whose SuspendTime does not apply to some of its nodes, since another sets a larger one."""
    config, key = evidence.conf, "SuspendTime"
    timed = sorted(filter(_finite, config.partitions), key=lambda line: -timers.set_in(line.values)[key])[:200]
    if len({line.integer("suspendtime") for line in timed}) < 2:
        return
    features = {name: conf_file.features_of(line.values) for name, line in config.nodes.items()}
    expand = partial(conf_file.members, node_sets=config.node_sets, features=features)
    values = [line.values for line in timed]
    partitions = [timers.Partition(v["partitionname"], expand(v.get("nodes", "")), timers.set_in(v)) for v in values]
    groups = timers.group(features, partitions)
    deciding = {name: other for nodes, its in groups if (other := timers.deciding(its, key)) for name in nodes}
    for own in partitions:
        if shared := sorted(
            name for name in own.nodes & deciding.keys() if deciding[name].timers[key] > own.timers[key]
        ):
            other = deciding[shared[0]]
            evidence.note(
                f"SuspendTime={own.timers[key]:.0f} of partition {own.name[:60]} does not apply to {brief(shared)}: "
                f"a node gets the largest of its partitions', here {other.timers[key]:.0f} of {other.name[:60]}."
            )


def _cautions(evidence: Evidence) -> None:
    """Note stock behaviour that may surprise. The site may have chosen it, so it is not a finding."""
    config = evidence.conf
    if not config.get("resumefailprogram"):
        evidence.note(
            "There is no ResumeFailProgram. Slurm does not run SuspendProgram when a resume times out, "
            "so a half-made machine is left running."
        )
    if (
        not config.has("suspendexcstates", "drain")
        and (config.settings["suspendtime"].integer("suspendtime") or 0) < 86400
    ):
        evidence.note(
            "Drained and DOWN nodes are suspended like any other, which ends a machine that was kept for a look. "
            "From Slurm 23.02, SuspendExcStates=DOWN,DRAIN prevents that."
        )
