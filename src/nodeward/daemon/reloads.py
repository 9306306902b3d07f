"""Reloads the config, and keeps the last good one if the new is refused."""

import asyncio
import contextlib
import logging
from functools import partial

from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.loop import Daemon
from nodeward.daemon.rounds import Rounds
from nodeward.daemon.site import Site
from nodeward.daemon.waiting import in_thread

log = logging.getLogger("nodeward")
_RECHECK = 10.0


class Reloads:
    def __init__(self, daemon: Daemon, rounds: Rounds) -> None:
        self._daemon = daemon
        self._rounds = rounds
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def run(self) -> None:
        await asyncio.gather(self._keep_reloading(), self._await_scheduler_restart())

    async def _await_scheduler_restart(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK)
            if "scheduler" in self._daemon.troubles:
                with contextlib.suppress(Problem):
                    if not any(finding.problem for finding in await in_thread(self._daemon.site.scheduler.check)):
                        self._daemon.set_trouble("scheduler", None)

    async def _keep_reloading(self) -> None:
        """Beside the loop, because loading may wait for a provider. Only the swap falls between two readings."""
        while True:
            await self._asked.wait()
            self._asked.clear()
            await self._reload()
            self._daemon.wake()

    async def _reload(self) -> None:
        try:
            site = await in_thread(partial(Site.load, self._daemon.site.path))
            site.scheduler.require_commands()
            for key in ("id", "state_dir", "socket"):
                if getattr(site.config, key) != getattr(self._daemon.site.config, key):
                    raise BadInput(f"{site.path}: {key} cannot change while the daemon runs; put it back, or restart")
            outdated = await in_thread(partial(_lines_differ, self._daemon.site, site))
            async with self._rounds.under_way:
                await self._daemon.move_to(site)
        except Problem as error:
            self._daemon.set_trouble(
                "config", Problem(f"the reload was refused, and the last good config stays: {error}")
            )
        else:
            self._daemon.set_trouble("config", None)
            log.info("reloaded %s", site.path)
            if outdated:
                self._daemon.set_trouble("scheduler", Problem(await in_thread(partial(_outdated, site))))


def _outdated(site: Site) -> str:
    words = "the reload changed the pools' names, sizes or timers, and the scheduler still has the old ones"
    if obstacle := site.scheduler.render_obstacle():
        return f"{words}. But {obstacle.summary}; {obstacle.fix}"
    return f"{words}: run `nodeward render --write`, then restart the scheduler"


def _lines_differ(old: Site, new: Site) -> bool:
    before, after = ([file for file in site.scheduler.render() if not file.program] for site in (old, new))
    return before != after
