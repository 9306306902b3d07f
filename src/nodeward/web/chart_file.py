"""Keeps the chart's past in the state folder. Nothing depends on it, so a damaged file is only a shorter chart."""

import logging
from pathlib import Path

from pydantic import ValidationError

from nodeward.config import own_files
from nodeward.core.problem import Problem
from nodeward.web.samples import Saved

log = logging.getLogger("nodeward")
FILE = "chart.json"
_START = b'{"sampled_at":'
_LARGEST = 1024**2


def read(state_dir: Path) -> Saved:
    path = state_dir / FILE
    try:
        if not own_files.is_foreign(path, _is_ours):
            return Saved.model_validate_json(own_files.head(path, _LARGEST))
    except FileNotFoundError:
        pass
    except (OSError, ValidationError):
        log.warning("cannot read the chart's past from %s, so the chart starts anew", path)
    return Saved()


def write(state_dir: Path, saved: Saved) -> None:
    path = state_dir / FILE
    own_files.require_own(path, _is_ours, "move it away, so that the chart's past can be kept there")
    try:
        with own_files.atomic_write(path, 0o600, sync=False) as file:
            file.write(saved.model_dump_json().encode())
    except OSError as error:
        raise Problem(f"cannot keep the chart's past in {path}: {error.strerror}") from None


def _is_ours(path: Path) -> bool:
    # After a power cut, a file that was not synced may be cut short or hold zeros.
    return _START.startswith(own_files.head(path, len(_START)).rstrip(b"\0"))
