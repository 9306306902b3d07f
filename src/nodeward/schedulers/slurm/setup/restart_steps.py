"""Lists what an administrator runs, and on which hosts, so that Slurm takes our files."""

from collections.abc import Collection, Iterator, Sequence

from nodeward.config import hostlist
from nodeward.schedulers.scheduler import Instruction, Reload, RenderedFile
from nodeward.schedulers.slurm.parse.conf_file import ConfFile, include
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.setup import backups
from nodeward.schedulers.slurm.setup.differences import Differences

_RESTART = "systemctl restart slurmctld"


def copies(
    files: Sequence[RenderedFile], running: Running, conf: ConfFile | None, *, reread: bool
) -> Iterator[Instruction]:
    """Yield the steps that take our files to the other hosts. `reread` says that Slurm will read its files again."""
    folder = files[0].path.parent
    # A daemon does not start if its copy of the site's files still names a node that ours no longer define.
    own = f". Do the same with each file of your own that you changed, such as {conf.path}" if conf and reread else ""
    if others := backups.others(backups.controllers(running, conf)):
        paths = dict.fromkeys(str(folder if file.path.parent == folder else file.path) for file in files)
        yield Instruction(_copy(", ".join(paths), f"the same place on {', '.join(others)}", own), tuple(others))
    if reread and not _sent_by_slurm(files, running, conf):
        yield Instruction(_copy(f"the .conf files in {folder}", "every node, node image and login host", own))


def _copy(what: str, where: str, own: str) -> str:
    return f"Copy {what} to {where}, unless that is on a shared disk{own}"


def to_stop(running: Running, conf: ConfFile | None, found: Differences, needs: Reload | None) -> list[str]:
    """Return the backups that must be stopped while the files change.

    One that took over half-way would read saved partitions that do not fit its files, and die.
    """
    return backups.controllers(running, conf)[1:] if needs is Reload.RESTART or (needs and found.of_nodes) else []


def stops(standbys: list[str]) -> Iterator[Instruction]:
    if standbys:
        yield _run(standbys, "systemctl stop slurmctld")


def restarts(running: Running, conf: ConfFile | None, found: Differences, needs: Reload) -> Iterator[Instruction]:
    primary, standbys = backups.controllers(running, conf)[:1], to_stop(running, conf, found, needs)
    command = "scontrol reconfigure" if needs is Reload.RECONFIGURE else _RESTART
    on_primary = [_run(primary, command)]
    if standbys and found.removed:
        # slurmctld saves its partitions when it stops, and otherwise only every five minutes.
        on_primary.append(_run(primary, command, " once more, which saves the new partitions for a takeover"))
    yield from on_primary
    if standbys:
        yield _run(standbys, "systemctl start slurmctld")
    if needs is Reload.RESTART:
        yield _restart_slurmd(running, {*found.removed, *found.redefined})


def _sent_by_slurm(files: Sequence[RenderedFile], running: Running, conf: ConfFile | None) -> bool:
    """Return whether configless nodes get our file. Slurm sends only those that are included by a bare name."""
    bare = conf is not None and any("/" not in include(line.text) for _, line in conf.ours_at)
    if conf and not conf.ours_at:
        bare = any(file.path.parent == conf.path.parent for file in files)
    return bare and "enable_configless" in running.value("SlurmctldParameters").lower()


def _run(hosts: list[str], command: str, more: str = "") -> Instruction:
    return Instruction(f"On {', '.join(hosts) or 'the controller'}, run `{command}`{more}", tuple(hosts), command)


def _restart_slurmd(running: Running, leaving: Collection[str]) -> Instruction:
    states = ((name, node.get("state", "")) for name, node in running.nodes.items() if name not in leaving)
    up = tuple(name for name, state in states if "POWERED_DOWN" not in state and "POWERING_" not in state)
    command = "systemctl restart slurmd"
    text = (
        f"On each node that is up (now {hostlist.fold(up) or 'none'}), run `{command}`. "
        "Jobs go on running, unless that starts slurmd with -b"
    )
    return Instruction(text, up, command)
