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
    files: Sequence[RenderedFile], running: Running, conf: ConfFile | None, *, to_nodes: bool
) -> Iterator[Instruction]:
    """Yield the steps that take our files to the other hosts."""
    folder = files[0].path.parent
    if others := backups.others(backups.controllers(running, conf)):
        paths = dict.fromkeys(str(folder if file.path.parent == folder else file.path) for file in files)
        text = f"Copy {', '.join(paths)} to the same place on {', '.join(others)}, unless that is on a shared disk"
        yield Instruction(text, tuple(others))
    if to_nodes and not _sent_by_slurm(running, conf):
        where = "every node, node image and login host"
        yield Instruction(f"Copy the .conf files in {folder} to {where}, unless that is on a shared disk")


def restarts(running: Running, conf: ConfFile | None, found: Differences, needs: Reload) -> Iterator[Instruction]:
    hosts = backups.controllers(running, conf)
    primary, standbys = hosts[:1], hosts[1:]
    command = "scontrol reconfigure" if needs is Reload.RECONFIGURE else _RESTART
    on_primary = [_run(primary, command)]
    if standbys and found.removed:
        # slurmctld saves its partitions when it stops, and otherwise only every five minutes.
        on_primary.append(_run(primary, command, " once more, which saves the new partitions for a takeover"))
    if needs is Reload.RECONFIGURE:
        yield from on_primary
        if standbys and found.of_nodes:
            yield _run(standbys, _RESTART)
        return
    # A backup that took over half-way would read saved partitions that do not fit its files, and die.
    if standbys:
        yield _run(standbys, "systemctl stop slurmctld")
    yield from on_primary
    if standbys:
        yield _run(standbys, "systemctl start slurmctld")
    yield _restart_slurmd(running, {*found.removed, *found.redefined})


def _sent_by_slurm(running: Running, conf: ConfFile | None) -> bool:
    """Return whether configless nodes get our file. Slurm sends only those that are included by a bare name."""
    bare = conf is not None and any("/" not in include(line.text) for _, line in conf.ours_at)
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
