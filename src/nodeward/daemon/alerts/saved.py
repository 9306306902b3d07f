"""The outboxes on disk. They are apart from the state file, so that its loss or its trouble can be reported."""

import logging
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nodeward.config import own_files
from nodeward.daemon.alerts.outbox import Outbox

log = logging.getLogger("nodeward")
FILE = "alerts.json"
_CODEC = TypeAdapter(dict[str, Outbox])


def load(state_dir: Path) -> dict[str, Outbox]:
    try:
        return _CODEC.validate_json((state_dir / FILE).read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        log.warning("%s cannot be read, so the alerts that stand are sent again", state_dir / FILE)
        return {}


def encoded(outboxes: dict[str, Outbox]) -> bytes:
    return _CODEC.dump_json(outboxes)


def write(state_dir: Path, body: bytes) -> None:
    fix = "move it away, or alerts are sent again after each restart"
    own_files.write(state_dir / FILE, body, _is_ours, fix, 0o600)


def _is_ours(path: Path) -> bool:
    try:
        return _CODEC.validate_json(path.read_bytes() or b"{}", extra="forbid").keys() <= {"webhook", "command"}
    except ValidationError:
        return False
