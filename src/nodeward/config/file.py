"""Finds and reads the config file, however an editor saved it."""

import difflib
import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nodeward.config import encoding
from nodeward.config.explain import checked
from nodeward.config.schema import Config, DaemonPaths
from nodeward.core.problem import BadInput

DEFAULT_PATH = Path("/etc/nodeward/nodeward.toml")
MAX_BYTES = 4 * 1024 * 1024
_TOO_DEEP = "nested far too deeply; no key needs more than 4 levels"
_MOST_DOTS = 32
_STRINGS_AND_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#.*""")
_LONGEST_LINE = 5000
_ALIKE = 0.8
"""Lets a key have one slip of the finger, and keeps `bin_dir` from passing for `state_dir`."""
_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_TABLE = re.compile(rf"\s*\[+\s*[{_QUOTES}]?\w")
_SETTING = re.compile(rf"[^\w#]*(?P<key>[\w-]{{5,12}})[\s=:{_QUOTES}]+(?P<path>/[^#{_QUOTES}]*)?")
"""A key and its path, whatever is wrong with the signs around them."""
_ODD_SPACES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def locate(given: Path | None) -> Path:
    return (given or Path(os.environ.get("NODEWARD_CONFIG") or DEFAULT_PATH)).absolute()


@contextmanager
def errors_in(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def read(path: Path) -> Config:
    with errors_in(path):
        return parse(_text(_bytes(path)))


def daemon_paths(path: Path) -> DaemonPaths:
    """Read only the keys that locate the daemon, so that it can be reached while the rest of the file is wrong."""
    with errors_in(path):
        table = _table(_text(_bytes(path)))
        return checked(DaemonPaths, {key: table[key] for key in DaemonPaths.model_fields if key in table})


def salvage(path: Path) -> DaemonPaths | None:
    """Read the keys that locate the daemon line by line, from a file that may not be TOML.

    Returns None if the defaults would be a guess, since another cluster's daemon may be there.
    """
    try:
        text = _text(_bytes(path))
    except BadInput:
        text = ""
    found: dict[str, Path] = {}
    in_table = unreadable = False
    for line in text.split("\n"):
        in_table |= bool(_TABLE.match(line))
        match = _SETTING.match(line[:_LONGEST_LINE])
        if match is None:
            continue
        # Providers have a `socket` of their own.
        keys = ["state_dir"] if in_table else ["state_dir", "socket"]
        for key in difflib.get_close_matches(match["key"].lower(), keys, n=1, cutoff=_ALIKE):
            if match["path"] and match["path"].rstrip().isprintable():
                found.setdefault(key, Path(match["path"].rstrip()))
            else:
                unreadable = True
    if found or path == DEFAULT_PATH or (not unreadable and re.search(r"(?m)^[ \t]*cluster[ \t]*=", text)):
        return DaemonPaths.model_validate(found)
    return None


def locator_address(path: Path) -> str:
    """Return the name, in Linux's abstract namespace, at which this config's daemon says where it is."""
    place = Path(os.path.realpath(path.parent), path.name)
    return f"\0nodeward/{hashlib.sha256(os.fsencode(place)).hexdigest()}"


def parse(text: str) -> Config:
    return checked(Config, _table(text))


def _table(text: str) -> dict[str, Any]:
    # tomllib's time and memory grow with the square of a dotted key's length.
    if any(piece.count(".") > _MOST_DOTS for piece in re.split(r"[=,\n]", _STRINGS_AND_COMMENTS.sub("", text))):
        raise BadInput(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"not valid TOML: {error}{_hint(text, str(error))}") from None
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except ValueError as error:
        raise BadInput(f"not valid TOML: {error}") from None


def _bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        first = ", or write one with `nodeward init`" if isinstance(error, FileNotFoundError) else ""
        raise BadInput(f"{error.strerror}; name the config file with --config or $NODEWARD_CONFIG{first}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"over the limit of {MAX_BYTES // 1024**2} MB; is this the config file?")
    return data


def _text(data: bytes) -> str:
    text = data.decode(encoding.detect(data, otherwise="cp1252"), errors="replace")
    if "\0" in text:
        raise BadInput("not a text file; save it as UTF-8")
    return re.sub(r"\r+\n?", "\n", text).translate(_ODD_SPACES)


def _hint(text: str, error: str) -> str:
    place = re.search(r"line (\d+)", error)
    lines = text.rstrip("\n").split("\n")
    line = lines[min(int(place[1]) if place else len(lines), len(lines)) - 1].strip()
    if line.startswith("```"):
        return "; remove the lines of ``` that were copied with it"
    if error.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "; it is given twice, so remove one"
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return '; it has curly quotes, so retype them as "'
    bare = re.fullmatch(r"([\w.-]+)\s*=\s*([^\"'\[{#\s][^#]*?)\s*(#.*)?", line[:200])
    return f'; text needs quotes, as in {bare[1]} = "{bare[2]}"' if bare and line.isprintable() else ""
