"""Keeps the listener, the host files and the agents' logs in step with the config and the machines."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from nodeward.core.problem import Problem
from nodeward.daemon.agents import hostfiles
from nodeward.daemon.agents.keys import Keys
from nodeward.daemon.agents.requests import AgentRequests, DaemonView
from nodeward.daemon.agents.wire import Listener
from nodeward.daemon.process.threads import in_thread
from nodeward.schedulers import blocks

log = logging.getLogger("nodeward")
_TICK = 0.5
_TIDY = 60.0


class Agents:
    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._agent_requests = AgentRequests(daemon)
        self._listener: Listener | None = None
        self._bound: object = None
        self._published: dict[str, object] = {}

    async def listen(self) -> None:
        """Raises a Problem if it cannot."""
        config = self._daemon.loaded.config
        wanted = (config.agent.listen, config.agent.port, Keys.of(config).tls) if config.agent else None
        if wanted != self._bound:
            await self._close()
            self._listener = Listener(*wanted, self._agent_requests.answer) if wanted else None
            self._bound = wanted

    async def run(self) -> None:
        tidy_at = time.monotonic() + _TIDY
        try:
            while True:
                await self._try("agent", self.listen)
                await self._try("agent-keys", self._keep_keys)
                await self._try("hosts", self._publish_hosts)
                await self._try("known-hosts", self._publish_keys)
                if self._listener:
                    self._agent_requests.addresses.follow(self._daemon.state.machines, self._daemon.loaded.spec)
                    self._agent_requests.addresses.refresh()
                if time.monotonic() >= tidy_at:
                    tidy_at = time.monotonic() + _TIDY
                    await self._try("agent-logs", self._tidy)
                await asyncio.sleep(_TICK)
        finally:
            await self._close()

    async def _close(self) -> None:
        listener, self._listener, self._bound = self._listener, None, None
        if listener:
            await listener.close()

    async def _try(self, kind: str, work: Callable[[], Awaitable[None]]) -> None:
        troubles = self._daemon.troubles
        try:
            await work()
        except (Problem, OSError) as error:
            if troubles.get(kind) != str(error):
                troubles[kind] = str(error)
                log.error("%s", error)
        else:
            troubles.pop(kind, None)

    async def _keep_keys(self) -> None:
        if self._listener:
            await in_thread(Keys.of(self._daemon.loaded.config).keep)

    async def _tidy(self) -> None:
        self._agent_requests.tidy()
        # Forgotten now and then, so that a block that someone else removed comes back.
        self._published.clear()
        await in_thread(partial(self._agent_requests.logs.prune, self._daemon.state.machines, time.monotonic()))

    async def _publish_hosts(self) -> None:
        await self._publish("hosts_file", hostfiles.hosts, blocks.name_in_hosts)

    async def _publish_keys(self) -> None:
        lines_of = partial(hostfiles.known_hosts, newer=self._agent_requests.host_keys)
        await self._publish("known_hosts_file", lines_of, hostfiles.name_in_known_hosts)

    async def _publish(self, key: str, lines_of: Callable[..., blocks.Lines], name_in: Callable[[str], str]) -> None:
        loaded, state = self._daemon.loaded, self._daemon.state
        if path := getattr(loaded.config.agent, key, None):
            lines = lines_of(state.machines.values())
            complete = all(name in state.providers and state.providers[name].surveyed for name in loaded.providers)
            if self._published.get(key) != (path, lines, complete):
                await in_thread(partial(blocks.update, path, loaded.config.id, lines, name_in, complete=complete))
                self._published[key] = (path, lines, complete)
