"""The daemon's Unix socket."""

import asyncio
import contextlib
import errno
import os
import socket
import stat
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import cast

from aiohttp import web

from nodeward.config.own_files import ForeignFile
from nodeward.core.problem import Problem
from nodeward.daemon.api.access import Caller

MOST_CONNECTIONS = 256
"""Of ordinary users together. Root and the daemon's own user, and so the hooks, are not counted."""
_BACKLOG = 1024
_SOCKET_CHECK = 5.0


class Guests:
    """Ordinary users' connections. Whoever holds the most loses the oldest, so nobody can shut another out."""

    def __init__(self) -> None:
        self._open: list[tuple[int, asyncio.Transport]] = []

    def admit(self, uid: int, transport: asyncio.Transport) -> None:
        self._open = [*(entry for entry in self._open if not entry[1].is_closing()), (uid, transport)]
        if len(self._open) > MOST_CONNECTIONS:
            greediest, _ = Counter(user for user, _ in self._open).most_common(1)[0]
            next(oldest for user, oldest in self._open if user == greediest).abort()


class _Arrival(asyncio.Protocol):
    """Stands in until the connection is made, since only then is it known whose it is."""

    def __init__(self, guests: Guests, server: Callable[[], asyncio.Protocol]) -> None:
        self._guests = guests
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        protocol = self._server()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        caller = Caller.of(transport.get_extra_info("socket"))
        if not caller.privileged:
            self._guests.admit(caller.uid, cast(asyncio.Transport, transport))


def _require_free(path: Path) -> None:
    """Refuse a path that holds anything but a socket that nobody has open. Listening there would delete it."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        answer = probe.connect_ex(str(path))
    if answer in (0, errno.EAGAIN):
        raise Problem(f"another nodeward is already listening at {path}; stop it first, or change `socket`")
    if os.path.lexists(path) and not (answer == errno.ECONNREFUSED and stat.S_ISSOCK(path.lstat().st_mode)):
        raise ForeignFile(path, "change `socket` to a path that is free")


class Listener:
    def __init__(self, path: Path, application: web.Application) -> None:
        self._path = path
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1.0)
        self._guests = Guests()
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        await self._runner.setup()
        await self._listen()

    async def run(self) -> None:
        """Whoever empties the state folder takes the socket with it."""
        while True:
            await asyncio.sleep(_SOCKET_CHECK)
            if not self._path.exists():
                with contextlib.suppress(Problem):
                    await self._listen()

    async def close(self) -> None:
        self._stop_listening()
        await self._runner.cleanup()

    def _stop_listening(self) -> None:
        if self._server:
            self._server.close()

    def _arrival(self) -> _Arrival:
        assert self._runner.server is not None
        return _Arrival(self._guests, self._runner.server)

    async def _listen(self) -> None:
        path = self._path
        _require_free(path)
        self._stop_listening()
        try:
            if not path.parent.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                # Whatever the umask. Not readable, because it may be the state folder, which a reader could lock.
                path.parent.chmod(0o711)
            self._server = await asyncio.get_running_loop().create_unix_server(self._arrival, path, backlog=_BACKLOG)
            # Anyone may connect. What they may do depends on who the kernel says they are.
            path.chmod(0o666)
        except OSError as error:
            raise Problem(
                f"cannot listen at {path}: {error.strerror}; give its folder to the daemon's user, or change `socket`"
            ) from None
