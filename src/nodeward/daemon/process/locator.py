"""Tells the commands where the daemon's socket and state are, when the config file can no longer say."""

import asyncio
import logging

from nodeward.config import file
from nodeward.config.schema import DaemonPaths
from nodeward.daemon.loaded_config import LoadedConfig

log = logging.getLogger("nodeward")


async def listen(loaded: LoadedConfig) -> asyncio.Server | None:
    """Send the two paths to whoever connects. It reads nothing, so it opens no way past the socket's permissions."""
    answer = loaded.config.model_dump_json(include=set(DaemonPaths.model_fields)).encode()

    def tell(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(answer)
        writer.close()

    try:
        return await asyncio.start_unix_server(tell, file.locator_address(loaded.path))
    except OSError as error:
        log.warning("commands can find this daemon only by `socket` and `state_dir` in %s: %s", loaded.path, error)
        return None
