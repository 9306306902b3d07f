"""Renders the files that Slurm needs from us: two include files and four hooks."""

import math
import os
import shlex
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from nodeward.core.model.spec import Pool, Spec
from nodeward.hooks.slurm import fold
from nodeward.schedulers import rendered
from nodeward.schedulers.scheduler import Finding, RenderedFile
from nodeward.schedulers.slurm.settings import SlurmSettings

HOOKS = {
    "ResumeProgram": ("resume", "site_resume"),
    "SuspendProgram": ("suspend", "site_suspend"),
    "ResumeFailProgram": ("resume-fail", "site_resume_fail"),
    "PrologSlurmctld": ("prolog", "site_prolog"),
}
"""For each key of slurm.conf: our program's file name, and the setting that names the site's own."""

SUSPEND_TIME = 365 * 86400
"""A year, since nodeward decides what is idle. INFINITE would turn power saving off, and with it ResumeProgram."""
CONFIGLESS_NAMES = {"slurm.conf": "nodeward.conf", "gres.conf": "nodeward-gres.conf"}
"""The names of the include files' copies beside the site's slurm.conf."""
_LONGEST_TIMER = 65533
_HEADER = "# Written by `nodeward render`. Change nodeward's config and render again; edits here are lost."


def files(settings: SlurmSettings, spec: Spec) -> list[RenderedFile]:
    table, folder = settings.table, settings.table.include_dir
    texts = {"slurm.conf": _slurm_conf(settings, spec), "gres.conf": _gres_conf(settings, spec)}
    found = [RenderedFile(folder / name, text) for name, text in texts.items()]
    found += [RenderedFile(folder / name, _hook(settings, spec, site), program=True) for name, site in HOOKS.values()]
    if table.configless and table.conf:
        found += [RenderedFile(table.conf.with_name(CONFIGLESS_NAMES[name]), text) for name, text in texts.items()]
    return found


def include_line(settings: SlurmSettings, name: str) -> str:
    """Return the line with which the site's slurm.conf or gres.conf includes our file of that name."""
    return f"Include {CONFIGLESS_NAMES[name] if settings.table.configless else settings.table.include_dir / name}"


def python(settings: SlurmSettings) -> Path:
    return settings.table.python or Path(sys.executable).resolve()


def is_earlier_hook(hook: RenderedFile) -> bool:
    """Return whether the disk has this hook in its first form, which Python ran directly, with the same settings."""
    try:
        first, *_, call = hook.path.read_text().splitlines()
    except (OSError, ValueError):
        return False
    interpreter = first.removeprefix("#!").removesuffix(" -IS")
    return first.endswith(" -IS") and os.access(interpreter, os.X_OK) and hook.text.endswith(f"\n{call}\n")


def partitions(settings: SlurmSettings, spec: Spec) -> dict[str, list[Pool]]:
    found: dict[str, list[Pool]] = {}
    for pool in spec.pools.values():
        found.setdefault(settings.partition(pool.name), []).append(pool)
    return found


def resume_timeout(spec: Spec, pools: list[Pool]) -> int:
    """Return a ResumeTimeout that outlasts all that the daemon may try. It only matters while the daemon is down."""
    return min(max(_wanted_timeout(spec, pool) for pool in pools), _LONGEST_TIMER)


def _wanted_timeout(spec: Spec, pool: Pool) -> int:
    return math.ceil(pool.patience + (spec.policy.breaker_after + 1) * pool.boot_timeout) + 60


def caveats(spec: Spec) -> Iterator[Finding]:
    """Name each pool whose ResumeTimeout is cut. It is a problem if even one boot, or the patience, does not fit."""
    for pool in spec.pools.values():
        if (wanted := _wanted_timeout(spec, pool)) > _LONGEST_TIMER:
            summary = (
                f"pool {pool.name} needs a ResumeTimeout of {wanted} s for its boot_timeout and patience, but Slurm "
                f"allows {_LONGEST_TIMER} s, so Slurm gives up on a starting node and its job after about 18 hours"
            )
            fix = f"lower pools.{pool.name}.boot_timeout, pools.{pool.name}.patience or policy.breaker_after"
            yield Finding(summary, fix, problem=max(pool.boot_timeout, pool.patience) > _LONGEST_TIMER)


def suspend_timeout(spec: Spec) -> int:
    """Return a SuspendTimeout that ends before the first probe, as a closed node cannot leave POWERING_DOWN early."""
    return max(1, min(30, int(spec.policy.first_probe) - 2))


def _header(spec: Spec) -> str:
    return f"{_HEADER}\n{rendered.id_line(spec.cluster_id)}"


def _names(pool: Pool) -> str:
    """Return a pool's host list, folded as the hooks do. Slurm 22.05 takes a range only at the end of a name."""
    return fold(list(pool.nodes))


def _slurm_conf(settings: SlurmSettings, spec: Spec) -> str:
    folder = settings.table.include_dir
    lines = [_header(spec), f"# Add this as the last line of slurm.conf:  {include_line(settings, 'slurm.conf')}"]
    lines += [f"{key}={folder / name}" for key, (name, _) in HOOKS.items()]
    lines += [_node_line(settings, pool) for pool in spec.pools.values() if pool.nodes]
    for name, pools in partitions(settings, spec).items():
        nodes = ",".join(_names(pool) for pool in pools if pool.nodes) or '""'
        timers = f"SuspendTime={SUSPEND_TIME} ResumeTimeout={resume_timeout(spec, pools)}"
        options = dict.fromkeys(settings.pools[pool.name].partition_options for pool in pools)
        words = [f"PartitionName={name} Nodes={nodes} {timers} SuspendTimeout={suspend_timeout(spec)}", *options]
        lines.append(" ".join(filter(None, words)))
    return "\n".join(lines) + "\n"


def _node_line(settings: SlurmSettings, pool: Pool) -> str:
    shape = pool.shape
    words = [f"NodeName={_names(pool)} State=CLOUD CPUs={shape.cpus} RealMemory={shape.memory_mb}"]
    if shape.gpus:
        words.append("Gres=" + ":".join(filter(None, ("gpu", shape.gpu_type, str(shape.gpus)))))
    return " ".join(filter(None, [*words, settings.pools[pool.name].node_options]))


def _gres_conf(settings: SlurmSettings, spec: Spec) -> str:
    lines = [_header(spec), f"# Add this line to gres.conf:  {include_line(settings, 'gres.conf')}"]
    for pool in spec.pools.values():
        count = pool.shape.gpus
        if pool.nodes and count:
            devices = settings.pools[pool.name].gpu_files or f"/dev/nvidia{f'[0-{count - 1}]' if count > 1 else 0}"
            kind = f" Type={pool.shape.gpu_type}" if pool.shape.gpu_type else ""
            lines.append(f"NodeName={_names(pool)} Name=gpu{kind} File={devices}")
    return "\n".join(lines) + "\n"


def _hook(settings: SlurmSettings, spec: Spec, site_key: str) -> str:
    """Return a hook as a whole copy with its settings inside, so that it outlives a broken config or an upgrade."""
    starter = resources.files("nodeward").joinpath("share/hook.sh").read_text()
    source = resources.files("nodeward.hooks").joinpath("slurm.py").read_text()
    site_program = str(getattr(settings.table, site_key) or "")
    if site_key == "site_prolog":
        ours = ""
        call = f"gate({str(settings.socket)!a}, {site_program!a})"
    else:
        ours = ",".join(_names(pool) for pool in spec.pools.values() if pool.nodes and site_program)
        call = f"power({str(settings.socket)!a}, {ours!a}, {site_program!a})"
    variables = {"python": str(python(settings)), "site_program": site_program, "ours": ours}
    assigned = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    return f"#!/bin/sh\n{_header(spec)}\n{assigned}\n{starter}\n# The Python part.\n{source}\n\n{call}\n"
