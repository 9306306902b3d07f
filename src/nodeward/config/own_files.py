"""Writes files atomically, and under one rule: nodeward never replaces a file that it did not write."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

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
    """Yield the path of an empty draft to fill, and then rename it to `path` unless a foreign file is there.

    Without a mode, the file keeps the one that it has, and a new file gets the umask's.
    """
    require_own(path, ours, fix)
    if mode is None and path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)

    def check_and_rename(draft: Path, target: Path) -> None:
        # Filling the draft may have taken minutes.
        require_own(target, ours, fix)
        draft.replace(target)

    with atomic_write(path, mode, publish=check_and_rename) as file:
        yield Path(file.name)


def write(path: Path, data: bytes, ours: Recogniser, fix: str, mode: int | None = None) -> None:
    with replacing(path, ours, fix, mode) as draft:
        draft.write_bytes(data)


@contextmanager
def atomic_write(
    path: Path,
    mode: int | None = None,
    *,
    owner: os.stat_result | None = None,
    sync: bool = True,
    publish: Callable[[Path, Path], object] = os.replace,
) -> Iterator[BinaryIO]:
    """Yield a new file to fill, and then `publish` it as `path`, so that no reader sees half a file.

    The file gets the user and group of `owner`. The caller answers for what is at `path`; `replacing` checks that.
    """
    # A fixed name, such as slurm.conf.new, could be the site's own file.
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(8)}")
    with open(draft, "xb", opener=partial(os.open, mode=0o666 if mode is None else 0o600)) as file:
        try:
            yield file
            file.flush()
            if owner:
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            if sync:
                os.fsync(file.fileno())
            file.close()
            publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)
