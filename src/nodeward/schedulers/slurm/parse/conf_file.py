"""Reads slurm.conf and gres.conf for `check`, `init` and `doctor`: their grammar, includes and DEFAULT lines."""

import math
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path

from nodeward.config import hostlist, own_files
from nodeward.core.problem import BadInput
from nodeward.schedulers.scheduler import Edit

MAX_BYTES = 32 * 1024 * 1024
MAX_FILES = 2000
MAX_DEPTH = 32
TOPOLOGY = ("boards", "sockets", "socketsperboard", "corespersocket", "threadspercore")
INTEGER = re.compile(r"[0-9]{1,18}")
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
"""A line that begins with one of these describes one thing, and its other keys are not global."""
# In `Gres= Weight=1` the first value is empty, but in `SchedulerParameters= defer=1` it only follows a space.
_PAIR = re.compile(r'(?<![^\s"])([A-Za-z]\w*+)(?:\+?=(?=\s++[A-Z]\w*+=\S)|\s*+\+?=\s*+)("[^"]*+"|\S*+)')
_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r'\s*+include\s++"?([^\s"#]++)"?\s*+(?:#.*)?', re.IGNORECASE)

expand = lru_cache(maxsize=16384)(hostlist.expand)


@dataclass(frozen=True, slots=True)
class ConfLine:
    text: str
    """The line without comments, joined if it is continued."""
    values: Mapping[str, str] = field(compare=False)
    """Its values, by lower-case key. As in Slurm, the last of two wins."""
    path: Path | None = None
    """None for a line that was pasted."""
    number: int = 0
    raw: str = ""
    """The line as written, which is several lines if it is continued."""

    @staticmethod
    def parse(text: str, path: Path | None = None, number: int = 0, raw: str = "") -> "ConfLine":
        text = without_comment(text)
        return ConfLine(text, {key.lower(): value.strip('"') for key, value in _PAIR.findall(text)}, path, number, raw)

    @property
    def kind(self) -> str:
        """The first key, if the line describes a node, a partition or the like. Empty for global settings."""
        first = next(iter(self.values), "")
        return first if first in _RECORDS else ""

    @property
    def is_default(self) -> bool:
        return bool(self.kind) and self.values[self.kind].lower() == "default"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    def integer(self, *keys: str) -> int | None:
        """Return the value of the first of these keys that holds a whole number."""
        return next((int(self.values[key]) for key in keys if INTEGER.fullmatch(self.values.get(key, ""))), None)

    def rewritten(self, new: Mapping[str, str | None]) -> Edit:
        """Return the edit that gives keys new values in place. None removes a key, and the line goes with its last."""

        def swap(pair: re.Match[str]) -> str:
            if pair[1].lower() not in new:
                return pair[0]
            value = new[pair[1].lower()]
            return "" if value is None else f"{pair[1]}={value}"

        text, comment = _PAIR.sub(swap, self.text).strip(), _COMMENT.search(self.raw)
        whole = f"{text} {comment[0]}".rstrip() if comment else text
        return self.replaced_by(whole if text else None)

    def replaced_by(self, new: str | None) -> Edit:
        assert self.path
        return Edit(self.path, self.number, self.raw, new)

    def __str__(self) -> str:
        text = " ".join(self.text.split())
        return f"{self.path.name}: {text}" if self.path else text


class Defaults(dict[str, Mapping[str, str]]):
    """The values of the DEFAULT lines that were read so far, by kind of line."""

    def apply(self, line: ConfLine) -> Mapping[str, str]:
        """Return the line's values on top of its defaults. Those of a DEFAULT line become the new defaults."""
        values = {**self.get(line.kind, {}), **line.values}
        if line.is_default:
            self[line.kind] = values
        return values


def lines_of(path: Path | None, rows: Iterable[str], longest: float = math.inf) -> Iterator[ConfLine]:
    """Join the continued rows of a file, and yield each line that holds more than a comment."""
    raw: list[str] = []
    parts: list[str] = []
    size = 0
    for number, row in enumerate(chain(rows, [""]), start=1):
        raw.append(row.rstrip("\r"))
        bare = _COMMENT.sub("", row).replace("\xa0", " ").rstrip()
        # The rest of a list may be indented.
        parts.append((bare.lstrip() if parts and parts[-1].endswith(",") else bare).removesuffix("\\"))
        if not bare.endswith("\\"):
            if text := "".join(parts).strip():
                yield ConfLine.parse(text, path, number - len(raw) + 1, "\n".join(raw))
            raw, parts, size = [], [], 0
        elif (size := size + len(row)) > longest:
            raise BadInput(f"a continued line is longer than the limit of {longest:,} characters")


def without_comment(text: str) -> str:
    return _COMMENT.sub("", text).strip()


def include(text: str) -> str:
    """Return the path that an Include line names, or "" for any other line."""
    found = _INCLUDE.fullmatch(text)
    return found[1] if found else ""


def included_paths(written: str, cluster: str, folder: Path) -> list[Path]:
    """Return the files that an Include line means. A name with no `*` is returned whether or not it exists."""
    target = folder / written.replace("%c", cluster.lower())
    return sorted(target.parent.glob(re.sub(r"\*+", "*", target.name))) if "*" in target.name else [target]


def names(text: str) -> tuple[str, ...]:
    """Return the names in a host list, or none for other text, such as a template's placeholder."""
    try:
        return expand(text.strip())
    except ValueError:
        return ()


def members(listed: str, node_sets: Mapping[str, Mapping[str, str]], features: Mapping[str, str]) -> frozenset[str]:
    """Return the nodes in a list that may name ALL and node sets. `features` has every node, with its features."""
    found: set[str] = set()
    for word in names(listed):
        if word in node_sets:
            feature = node_sets[word].get("feature")
            found |= members(node_sets[word].get("nodes", ""), {}, features)
            found.update(name for name, has in features.items() if feature and feature in has.split(","))
        else:
            found.update(features if word.upper() == "ALL" else (word,))
    return frozenset(found)


def features_of(values: Mapping[str, str]) -> str:
    return values.get("feature", values.get("features", ""))


class ConfReader(ABC):
    """Follows a file's includes. A subclass opens the files, keeps the lines, and decides what is an error."""

    def read(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        """Read one file. `above` has the real paths of the files that led to it, the outermost first."""
        real = Path(os.path.realpath(path))
        if real in above or len(above) > MAX_DEPTH:
            self._refuse_nesting(path, (*above, real))
            return
        for line in self._lines(path):
            if written := include(line.text):
                self._include(line, written, path, (*above, real))
            else:
                self._keep(line)

    @abstractmethod
    def _lines(self, path: Path) -> Iterable[ConfLine]: ...

    @abstractmethod
    def _keep(self, line: ConfLine) -> None: ...

    @abstractmethod
    def _include(self, line: ConfLine, written: str, parent: Path, above: tuple[Path, ...]) -> None: ...

    @abstractmethod
    def _refuse_nesting(self, path: Path, trail: tuple[Path, ...]) -> None: ...


@dataclass
class ConfFile:
    """A site's slurm.conf or gres.conf, with all that it includes except our own file."""

    path: Path
    lines: list[ConfLine] = field(default_factory=list)
    """The lines, in the order that Slurm reads them."""
    ours_at: list[tuple[int, ConfLine]] = field(default_factory=list)
    """Each line that includes our file, with how many lines come before it."""
    errors: list[str] = field(default_factory=list)
    """What could not be read. With any error, a line that is not here may still exist."""

    def settings(self, key: str) -> list[ConfLine]:
        return [line for line in self.lines if not line.kind and key.lower() in line.values]

    def value(self, key: str) -> str:
        found = self.settings(key)
        return found[-1].values[key.lower()] if found else ""

    def records(self, kind: str) -> Iterator[tuple[ConfLine, Mapping[str, str]]]:
        """Yield each line of one kind, with its own values on top of those of the DEFAULT lines above it."""
        defaults = Defaults()
        applied = ((line, defaults.apply(line)) for line in self.lines if line.kind == kind)
        return ((line, values) for line, values in applied if not line.is_default)


def read(path: Path, ours: Path | None = None) -> ConfFile:
    """Read a site's file as Slurm would, but pass over the file `ours` and its copies. Errors are only listed."""
    reader = _SiteReader(ConfFile(path), ours)
    reader.read(path)
    return reader.found


def _is_rendered(path: Path) -> bool:
    try:
        return path.is_file() and own_files.head(path).startswith(b"# Written by `nodeward render`.")
    except OSError:
        return False


class _SiteReader(ConfReader):
    def __init__(self, found: ConfFile, ours: Path | None) -> None:
        self.found = found
        self._ours = ours and os.path.realpath(ours)
        self._cluster = ""
        self._bytes_left, self._files_left = MAX_BYTES, MAX_FILES

    def _lines(self, path: Path) -> Iterable[ConfLine]:
        try:
            return lines_of(path, self._text(path).split("\n"))
        except (OSError, BadInput) as error:
            self.found.errors.append(f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error))
            return ()

    def _text(self, path: Path) -> str:
        self._files_left -= 1
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadInput(f"{path} is not a plain file")
        with path.open("rb") as file:
            data = file.read(self._bytes_left + 1)
        if len(data) > self._bytes_left or self._files_left < 0:
            self._files_left = -1
            raise BadInput(f"{path} is past the limit of {MAX_BYTES // 1024**2} MB or {MAX_FILES:,} files in all")
        self._bytes_left -= len(data)
        if b"\0" in data:
            raise BadInput(f"{path} is not a text file")
        return data.decode("utf-8-sig", errors="replace")

    def _keep(self, line: ConfLine) -> None:
        self.found.lines.append(line)
        self._cluster = line.values.get("clustername", self._cluster)

    def _include(self, line: ConfLine, written: str, parent: Path, above: tuple[Path, ...]) -> None:
        for path in included_paths(written, self._cluster, self.found.path.parent):
            if self._ours and (os.path.realpath(path) == self._ours or _is_rendered(path)):
                self.found.ours_at.append((len(self.found.lines), line))
            elif self._files_left >= 0:
                self.read(path, above)

    def _refuse_nesting(self, path: Path, trail: tuple[Path, ...]) -> None:
        self.found.errors.append(f"{path} includes itself, or is over {MAX_DEPTH} includes deep")
