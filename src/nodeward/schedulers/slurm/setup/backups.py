"""Says what a backup slurmctld needs of nodeward's files. nodeward logs in to no other host, so it cannot look."""

import re
import shlex
import socket
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nodeward.schedulers.scheduler import RenderedFile
from nodeward.schedulers.slurm.parse.conf_file import ConfFile
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect

_HOST = re.compile(r"(?:^|,)(\w[\w.-]*)", re.ASCII)


def controllers(running: Running | None, conf: ConfFile | None) -> list[str]:
    """Return the host name of each slurmctld that is running or in the files, the primary first."""
    values = running.programs("SlurmctldHost") if running else []
    for key in ("slurmctldhost", "controlmachine", "backupcontroller"):
        values += [line.values[key] for line in conf.settings(key)] if conf else []
    return list(dict.fromkeys(host for value in values for host in _HOST.findall(value)))


def is_this_host(host: str) -> bool:
    return host.partition(".")[0] == socket.gethostname().partition(".")[0]


def others(hosts: Sequence[str]) -> list[str]:
    """Return the controllers besides this host. If this host is none of them, return the backups."""
    return [host for host in hosts if not is_this_host(host)] if any(map(is_this_host, hosts)) else list(hosts[1:])


def listing_command(hosts: Iterable[str], paths: Iterable[Path | str]) -> str:
    """Return a command that shows which of the files each host lacks."""
    # ssh hands its arguments to a second shell.
    remote = shlex.split(listing := shlex.join(["ls", "-lL", *map(str, paths)]))
    words = listing if " ".join(remote) == listing else shlex.quote(listing)
    return "; ".join(f"ssh {host} {words}" for host in hosts)


def defects(
    settings: SlurmSettings, files: Sequence[RenderedFile], hosts: Sequence[str], *, in_use: bool
) -> Iterator[Defect]:
    """Yield what the other controllers need. It is a problem until the hooks are in use, so that it is done first."""
    if not (rest := others(hosts)):
        return
    table, named = settings.table, ", ".join(rest)
    programs = list(dict.fromkeys(filter(None, (getattr(table, key) for _, key in render.HOOKS.values()))))
    summary = (
        f"the controller {named} needs our include files and our four hooks too. Without the hooks, Slurm 22.05 starts "
        "no machine and runs no PrologSlurmctld after a takeover, and from 23.02 a backup slurmctld does not start"
    )
    folders = dict.fromkeys(f.path if f.path.parent != table.include_dir else table.include_dir for f in files)
    fix = (
        f"unless they are on a shared disk, copy {', '.join(map(str, folders))} to the same place on {named} after "
        f"each change, and before Slurm reads it. The hooks use {render.python(settings)} there, or else python3. "
        f"`{listing_command(rest, [*(file.path for file in files), *programs])}` shows what is missing"
    )
    yield Defect(summary, fix, problem=not in_use)
