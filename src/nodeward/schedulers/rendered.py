"""Tells this cluster's rendered files from any others in `include_dir`, and writes them."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from nodeward.config import own_files
from nodeward.core.problem import Problem
from nodeward.schedulers.scheduler import Finding, PoolChange, RenderedFile

_HEADER = re.compile(
    rb"(?:#!.*\n)?# (?:Written by `nodeward render`\.|The set-up that nodeward needs of ).*\n"
    rb"(?:# Cluster id: (?P<id>\w+))?"
)
"""Early releases wrote no id. Their files count as any cluster's."""
_FIX = "set scheduler.include_dir to a folder that only this cluster's nodeward uses"


def id_line(cluster_id: str) -> str:
    """Return the line that follows each rendered file's header."""
    return f"# Cluster id: {cluster_id}"


def is_current(file: RenderedFile, cluster_id: str) -> bool:
    """Return whether the disk has this text. A file that lacks only the id is not worth a restart."""
    try:
        found = file.path.read_bytes()
    except OSError:
        return False
    return found in (file.text.encode(), file.text.replace(f"{id_line(cluster_id)}\n", "", 1).encode())


def is_stale(file: RenderedFile, cluster_id: str) -> bool:
    return not is_current(file, cluster_id) or (file.program and not os.access(file.path, os.X_OK))


def obstacle(files: Sequence[RenderedFile], cluster_id: str, site_conf: Path | None = None) -> Finding | None:
    """Say why the files may not be written. The scheduler's main file is the site's, whatever its header says."""
    ours = partial(_is_ours, cluster_id)
    main = _target(site_conf) if site_conf else None
    taken = [str(f.path) for f in files if _target(f.path) == main or own_files.is_foreign(_target(f.path), ours)]
    if not taken:
        return None
    summary = f"nodeward did not write {', '.join(taken)} for this cluster, and never replaces such a file"
    in_folder = any(Path(path).parent == files[0].path.parent for path in taken)
    return Finding(summary, _FIX if in_folder else "give that file another name")


def blocked(in_the_way: Finding) -> PoolChange:
    """Return the pool change for files that may not be written."""
    return PoolChange(differences=("nodeward's files cannot be written",), obstacles=(in_the_way,))


def write(files: Sequence[RenderedFile], cluster_id: str) -> None:
    for file in files:
        # Slurm takes any change to its files for one that it must read again, even the line with the id.
        if not file.program and is_current(file, cluster_id):
            continue
        mode = 0o755 if file.program else 0o644
        try:
            if not file.path.parent.exists():
                file.path.parent.mkdir(parents=True)
                file.path.parent.chmod(0o755)
            own_files.write(_target(file.path), file.text.encode(), partial(_is_ours, cluster_id), _FIX, mode)
        except OSError as error:
            raise Problem(
                f"cannot write {file.path}: {error.strerror}; run this as a user who may, on a disk with room, "
                "or change scheduler.include_dir"
            ) from None


def _target(path: Path) -> Path:
    """Follow a link to the file that it names. A link that leads nowhere stays a link, and so is foreign."""
    try:
        return Path(os.path.realpath(path, strict=True))
    except OSError:
        return path


def _is_ours(cluster_id: str, path: Path) -> bool:
    header = _HEADER.match(own_files.head(path))
    return header is not None and header["id"] in (None, cluster_id.encode())
