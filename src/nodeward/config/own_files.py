"""Writes files under one rule: nodeward never replaces a file that it did not write."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeward.core.problem import Problem

Recogniser = Callable[[Path], bool]
"""Says from a regular file's contents whether nodeward wrote it."""


class ForeignFile(Problem):
    def __init__(self, path: Path, fix: str) -> None:
        super().__init__(f"{path} is not a file that nodeward wrote for this purpose, so it is left as it is; {fix}")


def head(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def is_foreign(path: Path, ours: Recogniser) -> bool:
    """Return whether something is at the path that must not be replaced.

    nodeward makes no links, so a link is foreign: a caller that means to follow one resolves it first.
    """
    if not os.path.lexists(path):
        return False
    try:
        return not (stat.S_ISREG(path.lstat().st_mode) and ours(path))
    except FileNotFoundError:
        return False
    except OSError:
        return True


def require_own(path: Path, ours: Recogniser, fix: str) -> None:
    if is_foreign(path, ours):
        raise ForeignFile(path, fix)


@contextmanager
def replacing(path: Path, ours: Recogniser, fix: str, mode: int | None = None) -> Iterator[Path]:
    """Yield a new, empty file to fill, and rename it to `path`, so that no reader sees half a file.

    Without a mode, the file keeps the one that it has, and a new file gets the umask's.
    """
    require_own(path, ours, fix)
    if mode is None and path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
    # A fixed name, such as slurm.conf.new, could be the site's own file.
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(8)}")
    draft.touch(mode=0o666 if mode is None else 0o600, exist_ok=False)
    try:
        yield draft
        with draft.open("rb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        # Filling it may have taken minutes.
        require_own(path, ours, fix)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, data: bytes, ours: Recogniser, fix: str, mode: int | None = None) -> None:
    with replacing(path, ours, fix, mode) as draft:
        draft.write_bytes(data)
