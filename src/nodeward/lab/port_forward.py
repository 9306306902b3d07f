"""Forwards a port from the user's browser to the page, which listens inside the lab's private network.

A socket stays in the network where it was made. So one is made outside, on loopback, and handed to the lab's host,
which passes each connection on. It takes no process of its own, and closes when the lab ends.
"""

import asyncio
import contextlib
import os
import socket
import tomllib
from functools import partial

from nodeward.config.monitoring import WebTable
from nodeward.lab.layout import Layout

VARIABLE = "NODEWARD_LAB_DOORWAY"
"""The environment variable that holds the socket's descriptor."""
LOOPBACK = "127.0.0.1"


def make(layout: Layout) -> socket.socket:
    listener = socket.create_server((LOOPBACK, 0))
    (layout / "run/web.port").write_text(str(listener.getsockname()[1]))
    return listener


def port(layout: Layout) -> int:
    return int((layout / "run/web.port").read_text())


async def serve(layout: Layout) -> asyncio.Server:
    listener = socket.socket(fileno=int(os.environ.pop(VARIABLE)))
    listener.set_inheritable(False)
    table = WebTable(**tomllib.loads(layout.config.read_text()).get("web", {}))
    return await asyncio.start_server(partial(_pass_on, table.port), sock=listener)


async def _pass_on(inside: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        replies, requests = await asyncio.open_connection(LOOPBACK, inside)
        with contextlib.closing(requests):
            asking = asyncio.create_task(_copy(reader, requests))
            await _copy(replies, writer)
            asking.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError):
        writer.write_eof()
