"""The users of a site lab. They exist only inside the lab."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import nodeward
from nodeward.lab.layout import INSIDE
from nodeward.lab.processes import run

SLURM = "slurm"
IDS = {SLURM: 64030, "alice": 61001, "bob": 61002}
"""Each user's id, which is also that of the user's own group."""
PASSWD = [f"{name}:*:{number}:{number}::{INSIDE}/home/{name}:/bin/sh" for name, number in IDS.items()]
GROUP = [f"{name}:*:{number}:" for name, number in IDS.items()]


def acting_as(user: str) -> list[str]:
    """Return the words that run a command as this user."""
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]


def give(user: str, paths: Iterable[Path]) -> None:
    """Make the user the owner of each path, and of all that it holds."""
    for path in paths:
        for each in (path, *path.rglob("*")):
            os.chown(each, IDS[user], IDS[user], follow_symlinks=False)


async def let_users_run_python() -> None:
    """Let every user in the lab reach nodeward and its Python, which may lie under a folder such as /root."""
    needed = (Path(sys.prefix), Path(sys.base_prefix), Path(nodeward.__file__))
    for folder in sorted({parent for path in needed for parent in path.resolve().parents}):
        if not folder.stat().st_mode & stat.S_IXOTH:
            await _cover(folder)


async def _cover(folder: Path) -> None:
    """Mount an open folder with the same entries over a closed one. Nothing changes outside the lab."""
    cover = Path(tempfile.mkdtemp(dir="/run"))
    cover.chmod(0o711)
    for entry in folder.iterdir():
        place = cover / entry.name
        if entry.is_symlink():
            place.symlink_to(entry.readlink())
            continue
        place.mkdir() if entry.is_dir() else place.touch()
        await run("mount", "--no-mtab", "--rbind", str(entry), str(place))
    await run("mount", "--no-mtab", "--rbind", str(cover), str(folder))
