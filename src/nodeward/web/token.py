"""The token that shows jobs, events, logs and costs. Whoever can read its file may see them."""

import re
import secrets
from pathlib import Path

from nodeward.config import own_files
from nodeward.core.problem import Problem

FILE = "web.token"
_FORM = re.compile(r"[A-Za-z0-9_-]{32,200}")


def read(state_dir: Path) -> str | None:
    """Return the saved token, or None if there is none or it is too weak."""
    try:
        text = (state_dir / FILE).read_text(errors="replace").strip()
    except FileNotFoundError:
        return None
    return text if _FORM.fullmatch(text) else None


def keep(state_dir: Path) -> str:
    """Return the token. A new one is made if it is missing, or if others could have read it."""
    path = state_dir / FILE
    try:
        if (token := read(state_dir)) and not path.stat().st_mode & 0o077:
            return token
        token = secrets.token_urlsafe(24)
        fix = "delete it to have a token made, or put a token in it that only its owner can read"
        own_files.write(path, f"{token}\n".encode(), _is_ours, fix, 0o600)
    except OSError as error:
        raise Problem(f"cannot keep the page's token in {path}: {error.strerror}; correct that") from None
    return token


def _is_ours(path: Path) -> bool:
    return bool(re.fullmatch(rb"([A-Za-z0-9_-]{32})?\n?", own_files.head(path)))


def address(host: str, port: int, token: str | None) -> str:
    """Return the page's URL. The token is in the fragment, which a browser sends to no server and so to no log."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{f'#token={token}' if token else ''}"
