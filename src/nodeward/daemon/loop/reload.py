"""Reloads the config, and keeps the last good one if the new is refused."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from functools import partial

from nodeward.core.model.reasons import one_line
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.loop.scheduler_loop import SchedulerLoop
from nodeward.daemon.process.threads import in_thread

log = logging.getLogger("nodeward")
_RECHECK = 10.0


@dataclass(frozen=True)
class ReloadResult:
    """What `nodeward reload --json` prints. Its keys are public."""

    accepted: bool
    config: str
    error: str | None = None
    notes: tuple[str, ...] = ()


class Reloader:
    def __init__(self, daemon: Daemon, scheduler_loop: SchedulerLoop) -> None:
        self._daemon = daemon
        self._scheduler_loop = scheduler_loop
        self._asked = asyncio.Event()
        self._next: asyncio.Future[ReloadResult] | None = None

    def ask(self) -> asyncio.Future[ReloadResult]:
        """Ask for a reload, and return its outcome. One that is under way may have read the file too soon."""
        self._next = self._next or asyncio.get_running_loop().create_future()
        self._asked.set()
        # A caller who leaves must not take the outcome from the others.
        return asyncio.shield(self._next)

    async def run(self) -> None:
        await asyncio.gather(self._keep_reloading(), self._await_scheduler_restart())

    async def _await_scheduler_restart(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK)
            if "scheduler" in self._daemon.troubles:
                scheduler = self._daemon.loaded.scheduler
                # A check that fails in any way leaves the trouble standing, and is tried again.
                with contextlib.suppress(Exception):
                    findings = set(await in_thread(scheduler.check)).difference(scheduler.caveats())
                    if not any(finding.problem for finding in findings):
                        self._daemon.troubles.pop("scheduler", None)

    async def _keep_reloading(self) -> None:
        """Reload when asked. Loading may wait for a provider, so only the swap holds up the readings."""
        while True:
            await self._asked.wait()
            self._asked.clear()
            answer, self._next = self._next, None
            assert answer is not None
            answer.set_result(await self._reload())
            self._daemon.wake()

    async def _reload(self) -> ReloadResult:
        daemon, path = self._daemon, self._daemon.loaded.path
        try:
            loaded, outdated = await in_thread(partial(_load, daemon.loaded))
            caveats = [f"{caveat.summary}; {caveat.fix}" for caveat in loaded.scheduler.caveats()]
            async with self._scheduler_loop.under_way:
                await daemon.switch_config(loaded)
        except (Exception, SystemExit) as error:
            # A plugin can fail in any way, and so can we. The last good config still works.
            if not isinstance(error, Problem):
                log.exception("reloading %s failed unexpectedly", path)
            cause = str(error) if isinstance(error, Problem) else f"{path}: {one_line(repr(error))}"
            refusal = Problem(f"the reload was refused, and the last good config stays: {cause}")
            daemon.troubles.report("config", refusal)
            return ReloadResult(False, str(path), str(refusal))
        daemon.troubles.pop("config", None)
        log.info("reloaded %s", path)
        for caveat in caveats:
            log.warning("%s", caveat)
        if outdated:
            daemon.troubles.report("scheduler", Problem(outdated))
        return ReloadResult(True, str(path), notes=tuple(filter(None, (*caveats, daemon.troubles.get("scheduler")))))


def _load(old: LoadedConfig) -> tuple[LoadedConfig, str | None]:
    """Return the new config, and what to say if the scheduler's files no longer fit it."""
    loaded = LoadedConfig.load(old.path)
    loaded.scheduler.require_commands()
    for key in ("id", "state_dir", "socket"):
        if getattr(loaded.config, key) != getattr(old.config, key):
            raise BadInput(f"{loaded.path}: {key} cannot change while the daemon runs; put it back, or restart")
    return loaded, _outdated(old, loaded) if _lines_differ(old, loaded) else None


def _outdated(old: LoadedConfig, loaded: LoadedConfig) -> str:
    message = "the reload changed the pools' names, sizes or timers, and the scheduler still has the old ones"
    if obstacle := loaded.scheduler.render_obstacle():
        return f"{message}. But {obstacle.summary}; {obstacle.fix}"
    if any(name not in loaded.spec.pool_of for name in old.spec.names):
        message += (
            ". A node's jobs may be lost when the scheduler forgets it, so wait until the removed nodes have none"
        )
    return f"{message}. Run `nodeward render --write`, then restart the scheduler"


def _lines_differ(old: LoadedConfig, new: LoadedConfig) -> bool:
    before, after = ([file for file in loaded.scheduler.render() if not file.program] for loaded in (old, new))
    return before != after
