"""Checks our hooks against the site's own power programs, prolog and reboot settings."""

import os
from collections.abc import Iterator
from pathlib import Path

from nodeward.schedulers.scheduler import Reload
from nodeward.schedulers.slurm.parse.conf_file import ConfFile
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect, KeyChange

_POWER_ACTIONS = (26, 5)
"""From this release on, a program's key may name a PowerAction, and a job's reboot no longer goes to ResumeProgram."""


def theirs(settings: SlurmSettings, key: str, conf: ConfFile | None, running: Running | None) -> str:
    """Return the site's own value for one of our hooks' keys, or "" if it has none."""
    hook = str(settings.table.include_dir / render.HOOKS[key][0])
    found = [conf.value(key) if conf else "", *(running.programs(key) if running else ())]
    return next((program for program in found if program not in ("", hook)), "")


def path_of(value: str, conf: ConfFile | None) -> str | None:
    """Return the program that a key's value means, or None for a PowerAction that a hook cannot run in its place."""
    if value.startswith("/"):
        return value
    for line in conf.settings("PowerAction") if conf else ():
        if line.values["poweraction"] == value and line.values.get("location", "").lower() == "slurmctld":
            words = line.values.get("program", "").split()
            return words[0] if len(words) == 1 and words[0].startswith("/") else None
    return None


def defects(settings: SlurmSettings, conf: ConfFile | None, running: Running | None) -> Iterator[Defect]:
    for key, (_, site_key) in render.HOOKS.items():
        kept = str(getattr(settings.table, site_key) or "")
        if kept and not (Path(kept).is_file() and os.access(kept, os.X_OK)):
            yield Defect(f"{kept} cannot be run", f"correct scheduler.{site_key}, or make that file executable")
        lines = conf.settings(key) if conf else []
        if running and running.allows_several(key):
            # Slurm runs the site's other prologs beside ours. Only the one that ours runs would run twice.
            lines = [line for line in lines if line.values[key.lower()] == kept]
        elif (own := theirs(settings, key, conf, running)) and (lost := _lost(key, own, path_of(own, conf), kept)):
            yield lost
            continue
        if lines:
            removals = [KeyChange(line, key, lambda _: None) for line in lines]
            fix = f"remove it; our hook runs {kept}" if kept else "remove it"
            yield Defect(f"slurm.conf sets {key}, and so do we", fix, True, removals, Reload.RECONFIGURE)


def _lost(key: str, value: str, path: str | None, kept: str) -> Defect | None:
    """Return a defect if the site's program would no longer run. For an action, any kept program stands in for it."""
    if path == kept or (path is None and kept):
        return None
    site_key = render.HOOKS[key][1]
    if path is None:
        keep = (
            "our hook can only run a program on the controller, with the node names as its first argument. Write a "
            f"script that does what the PowerAction {value} does, name it in scheduler.{site_key}"
        )
    else:
        keep = f'set scheduler.{site_key} = "{path}" to keep it'
    fix = f"{keep}, and run `nodeward render --write`; if no node needs it any more, take {key} out of slurm.conf"
    return Defect(f"{key} is the site's own, {value}, and ours would replace it", fix)


def reboots(settings: SlurmSettings, conf: ConfFile | None, running: Running) -> Iterator[Defect]:
    """Yield a defect if our hooks would leave a site's node waiting for a reboot that a job needs."""
    if running.version >= _POWER_ACTIONS or settings.table.site_resume:
        return
    for key, jobs, problem in (
        ("NodeFeaturesPlugins", "a job that changes a node's features", True),
        ("RebootProgram", "`sbatch --reboot`", False),
    ):
        if running.value(key) or (conf and conf.value(key)):
            summary = (
                f"{key} is set, and with our hooks in place Slurm asks ResumeProgram for the reboot that {jobs} "
                "needs. Nothing then reboots the site's own node, and Slurm sets it DOWN at ResumeTimeout"
            )
            fix = (
                "set scheduler.site_resume to a program that reboots the nodes in its first argument, with the "
                "features in its second, and run `nodeward render --write`. `scontrol reboot` is not affected"
            )
            yield Defect(summary, fix, problem)
            return
