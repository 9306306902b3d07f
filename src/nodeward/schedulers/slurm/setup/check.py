"""Compares the running slurmctld, and the files on disk, with what the config needs."""

import os
from collections.abc import Iterator

from nodeward.config import hostlist
from nodeward.core.model.spec import Spec
from nodeward.schedulers import rendered
from nodeward.schedulers.scheduler import Edit, Finding, Reload, SchedulerError, Timers
from nodeward.schedulers.slurm.commands import SlurmCommands
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.scontrol import Running, conf_path
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import changes, needs, overlap, render, timers
from nodeward.schedulers.slurm.setup.changes import Defect, KeyChange

_OLDEST = (22, 5)


class SetupCheck:
    """One look at slurmctld and the files. The files are checked even if slurmctld is down, as they may be why."""

    def __init__(self, settings: SlurmSettings, spec: Spec, commands: SlurmCommands) -> None:
        commands.find("scontrol")
        commands.find("squeue")
        self._settings, self._spec = settings, spec
        self._running: Running | None = None
        self._read_error = ""
        try:
            self._running = commands.running()
        except SchedulerError as error:
            self._read_error = str(error)
        running = self._running
        self._ours = settings.table.include_dir / "slurm.conf"
        self._reload = changes.reload_for_nodes(running.version if running else ())
        path = conf_path(settings.table.conf, running)
        self._obstacle = rendered.obstacle(render.files(settings, spec), spec.cluster_id, path)
        self._conf = conf_file.read(path, self._ours) if path else None
        self._written = timers.as_written(settings, spec, self._conf, running) if self._conf else None
        self._live = timers.as_running(settings, spec, running) if running else None
        whole = self._conf and not self._conf.errors
        self._layout = self._written if whole else self._live or self._written
        self._removed = self._removed_nodes(self._conf, running) if whole and self._conf and running else []

    def _removed_nodes(self, conf: conf_file.ConfFile, running: Running) -> list[str]:
        """Return the nodes that slurmctld has from an earlier include file of ours, and that no file defines now."""
        defined = {name for _, values in conf.records("nodename") for name in conf_file.names(values["nodename"])}
        partitions = render.partitions(self._settings, self._spec).keys()
        found = []
        for name, node in running.nodes.items() if conf.ours_at else ():
            state = node.get("state", "")
            like_ours = "CLOUD" in state or not partitions.isdisjoint(node.get("partitions", "").split(","))
            if like_ours and "DYNAMIC" not in state and name not in defined and name not in self._spec.pool_of:
                found.append(name)
        return found

    def findings(self) -> list[Finding]:
        if self._obstacle:
            # Most other advice would be to write or include the file that is in the way.
            return [self._obstacle]
        defects = [*self._own_files(), *self._site_files(), *self._programs(), *self._timers(), *self._slurmctld()]
        once: dict[str, Defect] = {}
        for defect in defects:
            once.setdefault(defect.summary, defect)
        return [*render.caveats(self._spec), *changes.findings(once.values())]

    def timers(self) -> list[Timers]:
        return timers.table(self._spec, self._layout) if self._layout and not self._obstacle else []

    def _own_files(self) -> Iterator[Defect]:
        table, stale = self._settings.table, []
        for file in render.files(self._settings, self._spec):
            current = rendered.is_current(file, self._spec.cluster_id)
            if not current or (file.program and not os.access(file.path, os.X_OK)):
                stale.append(file.path.name)
        if stale:
            summary = f"missing or out of date in {table.include_dir}: {', '.join(stale)}"
            reload = self._reload if any(name.endswith(".conf") for name in stale) else None
            yield Defect(summary, "run `nodeward render --write`", needs=reload)
        for _, key in render.HOOKS.values():
            program = getattr(table, key)
            if program and not (program.is_file() and os.access(program, os.X_OK)):
                yield Defect(f"{program} cannot be run", f"correct scheduler.{key}, or make that file executable")

    def _site_files(self) -> Iterator[Defect]:
        settings, spec, conf = self._settings, self._spec, self._conf
        if conf is None or self._written is None:
            yield Defect("slurm.conf was not found, so its lines were not checked", "set scheduler.conf", problem=False)
            return
        yield from overlap.unread(conf)
        yield from overlap.include(conf, self._ours, self._reload)
        if not conf.ours_at and "enable_configless" in conf.value("SlurmctldParameters").lower():
            summary = "configless nodes are not sent our files, and their slurmd will not start without them"
            fix = f"copy the .conf files of {self._ours.parent} to every node and login host before you include them"
            yield Defect(summary, fix, problem=False)
        yield from overlap.nodes(spec, conf, self._reload)
        yield from overlap.partitions(settings, spec, self._written, self._reload)
        yield from overlap.defaults(settings, spec, conf)
        yield from overlap.gres(settings, spec, conf.path.with_name("gres.conf"), self._reload)

    def _programs(self) -> Iterator[Defect]:
        for key, (_, site_key) in render.HOOKS.items():
            kept = str(getattr(self._settings.table, site_key) or "")
            lines = self._conf.settings(key) if self._conf else []
            if self._running and self._running.allows_several(key):
                # Slurm runs the site's other prologs beside ours. Only the one that ours runs would run twice.
                lines = [line for line in lines if line.values[key.lower()] == kept]
            elif (theirs := self._theirs(key)) and theirs != kept:
                fix = f'set scheduler.{site_key} = "{theirs}" to keep it, and run `nodeward render --write`'
                fix += f"; if no node needs it any more, take {key} out of slurm.conf"
                yield Defect(f"{key} is the site's own, {theirs}, and ours would replace it", fix)
                continue
            if lines:
                removals = [KeyChange(line, key, lambda _: None) for line in lines]
                fix = f"remove it; our hook runs {kept}" if kept else "remove it"
                yield Defect(f"slurm.conf sets {key}, and so do we", fix, True, removals, Reload.RECONFIGURE)

    def _theirs(self, key: str) -> str:
        hook = str(self._settings.table.include_dir / render.HOOKS[key][0])
        found = [self._conf.value(key) if self._conf else "", *(self._running.programs(key) if self._running else ())]
        return next((program for program in found if program not in ("", hook)), "")

    def _timers(self) -> Iterator[Defect]:
        # Until slurmctld forgets our former nodes, they would pass for the site's.
        for layout in filter(None, (self._written, None if self._removed else self._live)):
            yield from timers.defects(self._settings, self._spec, layout)
        table = self._settings.table
        powered = (table.site_resume or self._theirs("ResumeProgram")) and (
            table.site_suspend or self._theirs("SuspendProgram")
        )
        if self._layout and not powered:
            yield from timers.newly_suspended(self._spec, self._layout, self._conf)

    def _slurmctld(self) -> Iterator[Defect]:
        running = self._running
        if running is None:
            fix = "start slurmctld, or set scheduler.conf to its slurm.conf"
            yield Defect(f"slurmctld cannot be read: {self._read_error}", fix)
            return
        if running.version < _OLDEST:
            yield Defect(f"Slurm {running.value('slurm_version')} is too old", "upgrade to Slurm 22.05 or later")
        if self._removed:
            names = hostlist.fold(self._removed)
            fix = f"wait until `squeue -w {names}` shows no job, since Slurm kills the jobs of a node that it forgets"
            yield Defect(f"slurmctld still has {names}, which have left the pools", fix, needs=self._reload)
        yield from needs.defects(self._spec, running, self._conf)
        if not self._conf or self._conf.errors or self._conf.ours_at:
            yield from self._not_loaded(running, included=bool(self._conf and self._conf.ours_at))

    def _not_loaded(self, running: Running, *, included: bool) -> Iterator[Defect]:
        """Yield what slurmctld has not taken from our include file."""
        folder = self._settings.table.include_dir
        fix = "correct any other problem" if included else f"add `Include {self._ours}` as the last line of slurm.conf"
        if wrong := [key for key, (name, _) in render.HOOKS.items() if str(folder / name) not in running.programs(key)]:
            edits = [] if included or not self._conf else [Edit(self._conf.path, None, None, f"Include {self._ours}")]
            yield Defect(f"slurmctld does not use our {', '.join(wrong)}", fix, True, edits, self._reload)
        for pool in self._spec.pools.values():
            if missing := [name for name in pool.nodes if name not in running.nodes]:
                yield Defect(
                    f"Slurm does not show {hostlist.fold(missing)} of pool {pool.name}", fix, needs=self._reload
                )
            shape = (str(pool.shape.cpus), str(pool.shape.memory_mb))
            shown = ((name, running.nodes[name]) for name in pool.nodes if name in running.nodes)
            sizes = {name: (node.get("cputot"), node.get("realmemory")) for name, node in shown}
            if odd := [name for name, size in sizes.items() if size != shape]:
                has, wanted = ("{} CPUs and {} MB".format(*size) for size in (sizes[odd[0]], shape))
                summary = f"Slurm gives {hostlist.fold(odd)} {has}, but the config says {wanted}"
                yield Defect(summary, fix, needs=self._reload)
