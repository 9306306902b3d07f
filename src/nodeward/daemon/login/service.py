"""Keeps the login port in step with the config. Nothing that goes wrong here stops the daemon."""

import asyncio
import logging
import os

from nodeward.config.login import LoginTable
from nodeward.core.problem import Problem
from nodeward.daemon.api.questions import Questions
from nodeward.daemon.login import munge, wire
from nodeward.daemon.login.requests import LoginRequests
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.process.ports import bind_failure
from nodeward.daemon.process.threads import in_thread

log = logging.getLogger("nodeward")
_TICK = 1.0


class LoginPort:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._requests = LoginRequests(Questions(daemon))
        self._listener: asyncio.Server | None = None
        self._bound: LoginTable | None = None

    async def run(self) -> None:
        try:
            while True:
                with self._daemon.troubles.catching("login"):
                    await self._listen(self._daemon.loaded.config.login)
                with self._daemon.troubles.catching("login-munge"):
                    await self._try_munge()
                await asyncio.sleep(_TICK)
        finally:
            self._close()

    async def _listen(self, table: LoginTable | None) -> None:
        if table == self._bound:
            return
        self._close()
        if table is None:
            return
        address = f"port {table.port} of {table.listen}"
        try:
            self._listener = await asyncio.start_server(
                self._requests.serve, table.listen, table.port, limit=wire.LARGEST_REQUEST
            )
        except OSError as error:
            raise Problem(
                f"cannot answer login hosts on {address}: {bind_failure(error)}; "
                "free the port, or change login.listen or login.port and reload"
            ) from None
        self._bound = table
        log.info("login hosts may ask `nodeward why` on %s", address)

    async def _try_munge(self) -> None:
        """Try munge when the port opens and after it has failed, so that an administrator hears of it before users."""
        if not self._bound or self._requests.munge_works:
            return
        try:
            await in_thread(lambda: munge.decode(munge.encode(b"nodeward", os.geteuid())))
        except Problem as error:
            raise Problem(
                f"cannot answer login hosts, since munge does not work here ({error}); "
                "install and start munge, or remove the [login] table and reload"
            ) from None
        self._requests.munge_works = True

    def _close(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener = self._bound = None
