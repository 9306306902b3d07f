"""Checks that the site's gres.conf describes our GPUs once: by including our file, or by lines of its own."""

from collections.abc import Iterable, Iterator, Mapping

from nodeward.config import hostlist
from nodeward.core.model.spec import Spec
from nodeward.schedulers.scheduler import Edit, Reload, RenderedFile
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import ConfFile, ConfLine, names
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import backups, includes, overlap
from nodeward.schedulers.slurm.setup.changes import Defect

BACKUP_SENDS_INCLUDES = (24, 5)
"""Up to 23.11.1, a backup that has taken over sends gres.conf without the files that it includes."""


def defects(
    settings: SlurmSettings, spec: Spec, ours: RenderedFile, site: ConfFile, running: Running | None, needs: Reload
) -> Iterator[Defect]:
    """Yield what is wrong with the gres.conf beside `site`, which is the site's slurm.conf."""
    conf, gpus, wanted = _read(ours, site)
    if conf.ours_at or _by_node(gpus, spec) != _by_node(wanted, spec):
        if _cannot_include(settings, site, running):
            yield _write_out(spec, conf, gpus, wanted, needs)
        elif wanted:
            yield from includes.defects(settings, conf, ours, needs)
            yield from _described_twice(spec, gpus, needs)
    if wanted:
        yield from overlap.unread(conf)
        for line in (line for line in gpus if "nodename" not in line.values):
            summary = f"{line.place} names no nodes, so its GPUs count for ours too, on top of our own line"
            yield Defect(summary, "begin it with NodeName= and the site's nodes that have those GPUs", needs=needs)


def own_lines_differ(settings: SlurmSettings, spec: Spec, ours: RenderedFile, site: ConfFile, running: Running) -> bool:
    """Return whether gres.conf holds our GPUs' lines itself, and they are not those of the config."""
    conf, gpus, wanted = _read(ours, site)
    own = _by_node(gpus, spec)
    return not conf.ours_at and own != _by_node(wanted, spec) and bool(own or _cannot_include(settings, site, running))


def _read(ours: RenderedFile, site: ConfFile) -> tuple[ConfFile, list[ConfLine], list[ConfLine]]:
    """Return the site's gres.conf, its own lines for GPUs, and the lines of our file."""
    path = site.path.with_name("gres.conf")
    conf = conf_file.read(path, ours.path) if path.exists() else ConfFile(path)
    gpus = [line for line in conf.lines if line.values.get("name", "").lower() == "gpu"]
    return conf, gpus, list(conf_file.lines_of(None, ours.text.split("\n")))


def _cannot_include(settings: SlurmSettings, site: ConfFile, running: Running | None) -> bool:
    old = running is not None and running.version < BACKUP_SENDS_INCLUDES
    return old and settings.table.configless and len(backups.controllers(running, site)) > 1


def _by_node(lines: Iterable[ConfLine], spec: Spec) -> dict[str, list[Mapping[str, str]]]:
    """Return what these lines say of each of our nodes."""
    found: dict[str, list[Mapping[str, str]]] = {}
    for line in lines:
        for name in _ours_in(line, spec):
            found.setdefault(name, []).append({key: value for key, value in line.values.items() if key != "nodename"})
    return found


def _ours_in(line: ConfLine, spec: Spec) -> list[str]:
    return [name for name in names(line.values.get("nodename", "")) if name in spec.pool_of]


def _removal(line: ConfLine, spec: Spec) -> Edit:
    return overlap.without_ours(line, names(line.values["nodename"]), spec)


def _write_out(spec: Spec, conf: ConfFile, gpus: list[ConfLine], wanted: list[ConfLine], needs: Reload) -> Defect:
    edits = [line.replaced_by(None) for _, line in conf.ours_at]
    edits += [_removal(line, spec) for line in gpus if _ours_in(line, spec)]
    edits += [Edit(conf.path, None, None, "\n".join(line.text for line in wanted))] if wanted else []
    summary = (
        "gres.conf must hold our GPUs' lines itself, as the config now has them. On this Slurm, a backup controller "
        "may not send the files that gres.conf includes, so no configless slurmd could start after a takeover"
    )
    return Defect(summary, f"put the lines in {conf.path}, in place of any Include of our file", True, edits, needs)


def _described_twice(spec: Spec, gpus: list[ConfLine], needs: Reload) -> Iterator[Defect]:
    for line in gpus:
        if twice := _ours_in(line, spec):
            summary = f"{line.place} describes the GPUs of {hostlist.fold(twice)}, and so does our gres.conf"
            yield Defect(summary, "take them out there", True, [_removal(line, spec)], needs)
