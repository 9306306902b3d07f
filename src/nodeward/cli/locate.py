"""Finds a config's daemon and its state, even while the config file is broken."""

import contextlib
import os
import socket
from pathlib import Path

from nodeward.config import file
from nodeward.config.schema import Whereabouts
from nodeward.core.problem import BadInput
from nodeward.daemon.api.access import Caller

_TIMEOUT = 2.0
_LONGEST_ANSWER = 65536


def socket_path(config: Path) -> Path:
    """Return the daemon's socket. Usually the file names it, and then nothing else in the file is checked."""
    with contextlib.suppress(BadInput):
        written = file.whereabouts(config)
        if written.model_fields_set and os.access(written.socket_path, os.F_OK):
            return written.socket_path
    return whereabouts(config).socket_path


def whereabouts(config: Path) -> Whereabouts:
    """Return what the running daemon says, or else what the file says, or else what can be read of the file."""
    if told := _ask_daemon(config):
        return told
    with contextlib.suppress(BadInput):
        return file.read(config)
    salvaged = file.salvage(config)
    if salvaged and any(map(os.path.exists, (salvaged.socket_path, salvaged.state_dir / "state.db"))):
        return salvaged
    return file.whereabouts(config)


def _ask_daemon(config: Path) -> Whereabouts | None:
    """Any user could take the locator's name, so only root, the caller and the config's owner are believed."""
    trusted = {0, os.geteuid()}
    with contextlib.suppress(OSError):
        trusted.add(config.stat().st_uid)
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT)
        connection.connect(file.locator_address(config))
        if Caller.of(connection).uid in trusted:
            return Whereabouts.model_validate_json(connection.recv(_LONGEST_ANSWER))
    return None
