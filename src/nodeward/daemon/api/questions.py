"""Answers `why` for a caller who is already known, on the socket or on the login port."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from nodeward.core.cluster import Cluster
from nodeward.daemon.api.access import Caller
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.process.threads import in_thread
from nodeward.daemon.reports import why
from nodeward.daemon.reports.status import Json

_FRESH_READING = 10.0
"""The longest that a request waits for a new reading. Commands give up after 20 s, so `why` then asks again."""
_AT_ONCE = 2
"""How many answers are worked out at once. Each competes with the pass for the interpreter."""


class Questions:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._turn = asyncio.Semaphore(_AT_ONCE)

    async def ask(self, caller: Caller, subject: str, asked_at: float | None, connected: Callable[[], bool]) -> Json:
        """Answer `why`. An unknown subject may be a job that was just submitted, so it waits for the next reading.

        It does not ask for a reading, or any user could set the pace at which the scheduler is read.
        """
        daemon, now = self._daemon, time.monotonic()
        asked_at = now if asked_at is None else min(asked_at, now)
        asker = await in_thread(partial(_asker, caller, daemon.loaded.config.operators))
        with contextlib.suppress(why.UnknownSubject):
            return await self._answer(asker, subject, connected)
        while daemon.read_from < asked_at:
            if not connected():
                raise ConnectionResetError
            if time.monotonic() > now + _FRESH_READING:
                if asker.operator:
                    daemon.wake()
                return {"asked_at": asked_at}
            await asyncio.sleep(0.05)
        return await self._answer(asker, subject, connected)

    async def _answer(self, asker: why.Asker, subject: str, connected: Callable[[], bool]) -> Json:
        # So that users' questions do not hold up an operator's.
        async with contextlib.nullcontext() if asker.operator else self._turn:
            if not connected():
                raise ConnectionResetError
            daemon = self._daemon
            cluster = Cluster(daemon.state, daemon.loaded.spec, time.time(), daemon.snapshot)
            dry = daemon.dry_run is not None
            return await asyncio.to_thread(why.answer, cluster, daemon.last_pass, daemon.store, subject, asker, dry=dry)


def _asker(caller: Caller, operators: list[str]) -> why.Asker:
    return why.Asker(caller.name(), caller.is_operator(operators))
