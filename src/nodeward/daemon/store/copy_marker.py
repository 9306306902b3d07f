"""Tells the state file that the last daemon wrote from a copy of it, by a small file that lies beside it.

The stamp holds the number of the last event, and the time at which it was written. If only the state file is put back,
the stamp is ahead of it. If the whole folder is, the stamp's inode changed at another time than the stamp says, and no
program that copies files can set that time.
"""

import contextlib
import os
from pathlib import Path

_SLACK = 2.0
"""Some file systems keep whole seconds."""


def write(state_file: Path, last_event: int) -> None:
    """Write the stamp in place, after the commit. One that is lost or behind shows no copy, so an error is ignored."""
    with contextlib.suppress(OSError):
        descriptor = os.open(_path(state_file), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            # The file system's own time, since a server's clock may differ from ours.
            os.utime(descriptor)
            os.pwrite(descriptor, f"{last_event:20} {os.fstat(descriptor).st_ctime:20.3f}\n".encode(), 0)
        finally:
            os.close(descriptor)


def shows_copy(state_file: Path, last_event: int) -> bool:
    path = _path(state_file)
    try:
        event, written = path.read_text().split()
        return int(event) > last_event or abs(path.stat().st_ctime - float(written)) > _SLACK
    except (OSError, ValueError):
        return False


def _path(state_file: Path) -> Path:
    return state_file.with_suffix(".stamp")
