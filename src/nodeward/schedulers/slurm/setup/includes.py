"""Checks the line with which a site's slurm.conf or gres.conf includes our file."""

from collections.abc import Iterator
from pathlib import Path

from nodeward.schedulers.scheduler import Edit, Reload, RenderedFile
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import ConfFile
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect

_COMMANDS_GET_INCLUDES = (23, 2)
"""Before this release, a command that fetches slurm.conf by itself does not find the files that it includes."""


def addition(settings: SlurmSettings, conf: ConfFile, name: str) -> Edit:
    return Edit(conf.path, None, None, render.include_line(settings, name))


def defects(settings: SlurmSettings, conf: ConfFile, ours: RenderedFile, needs: Reload) -> Iterator[Defect]:
    wanted = render.include_line(settings, ours.path.name)
    if not conf.ours_at:
        if not conf.errors:
            fix = f"add `{wanted}` to {conf.path}, below your own nodes; other settings may follow it"
            edits = [addition(settings, conf, ours.path.name)]
            yield Defect(f"{conf.path.name} does not include ours", fix, True, edits, needs)
        return
    if extra := [at.replaced_by(None) for _, at in conf.ours_at[:-1]]:
        yield Defect(f"{conf.path.name} includes ours more than once", "keep only the last", True, extra, needs)
    line = conf.ours_at[-1][1]
    written = conf_file.include(line.text)
    if written == conf_file.include(wanted):
        return
    path, edits = conf.path.parent / written, [line.replaced_by(wanted)]
    if settings.table.configless and "/" in written:
        summary = f"Slurm does not send {written} to configless nodes, since {line.place} includes it by its path"
        yield Defect(summary, "include the copy beside it by its bare name", True, edits, needs)
    elif path.resolve() != ours.path.resolve() and _differs(path, ours):
        summary = f"{line.place} includes {written}, which is a copy of our file that is out of date"
        if "/" in written or settings.table.configless:
            yield Defect(summary, "include the file that nodeward keeps", True, edits, needs)
        else:
            yield Defect(summary, _turn_on(settings, conf))


def _differs(copy: Path, ours: RenderedFile) -> bool:
    wanted = conf_file.lines_of(None, ours.text.split("\n"))
    return [line.text for line in conf_file.read(copy).lines] != [line.text for line in wanted]


def _turn_on(settings: SlurmSettings, conf: ConfFile) -> str:
    also = "" if settings.table.conf else f' and scheduler.conf = "{conf.path.with_name("slurm.conf")}"'
    return (
        f"set scheduler.configless = true{also}, and run `nodeward render --write`, which then keeps copies that "
        "Slurm sends. Then check again"
    )


def is_configless(conf: ConfFile) -> bool:
    return "enable_configless" in conf.value("SlurmctldParameters").lower()


def configless(settings: SlurmSettings, conf: ConfFile, version: tuple[int, ...]) -> Iterator[Defect]:
    """Yield advice for a site whose nodes fetch slurm.conf. Slurm sends an included file only under a bare name."""
    if not is_configless(conf):
        return
    sent = bool(conf.ours_at) and "/" not in conf_file.include(conf.ours_at[-1][1].text)
    if not sent and not settings.table.configless:
        summary = (
            "configless nodes are not sent our files, so their slurmd starts only with its own copy, and each change "
            "to a pool needs a new image"
        )
        yield Defect(summary, _turn_on(settings, conf), problem=False)
    if version < _COMMANDS_GET_INCLUDES and (sent or settings.table.configless):
        summary = (
            "on this Slurm, commands fail on a configless host that runs no slurmd, since they lack included files"
        )
        fix = "run slurmd on each login host, or give it a copy of slurm.conf and the files that it includes"
        yield Defect(summary, fix, problem=False)
