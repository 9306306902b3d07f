"""Turns a stream of bytes, gzipped or not, into blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO

from nodeward.config import encoding
from nodeward.core.problem import BadInput
from nodeward.doctor import limits

_PACKED = {
    b"\xfd7zXZ": "xzcat",
    b"BZh91AY": "bzcat",
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"PK\x03\x04": "unzip -p",
    b"LPKSHHRH": "journalctl --file",
}
_TEXT = bytes(range(32, 256)) + b"\t\n\r\f\b\a\x1b"
_SNIFFED = 8192


def blocks(stream: IO[bytes], name: str) -> Iterator[str]:
    """Each ends with a newline. Only the last is shorter than half of `limits.BLOCK`, unless its lines are huge."""
    try:
        text = _as_text(stream, name)
        while block := text.read(limits.BLOCK):
            rest = "" if block.endswith("\n") else text.readline(limits.LINE + 1)
            if len(block) - block.rfind("\n") - 1 + len(rest) > limits.LINE:
                raise BadInput(f"{name} has a line longer than the limit of {limits.LINE:,} characters")
            block += rest
            yield block if block.endswith("\n") else block + "\n"
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{name} is a damaged gzip file ({error}); try `zcat FILE | nodeward doctor -`") from None
    except UnicodeError:
        raise BadInput(f"{name} is not text") from None


def _as_text(stream: IO[bytes], name: str) -> io.TextIOWrapper:
    head = stream.read(_SNIFFED)
    if head.startswith(b"\x1f\x8b"):
        unpacked = gzip.GzipFile(fileobj=io.BufferedReader(_Rejoined(head, stream)))
        head = unpacked.read(_SNIFFED)
        whole = _Rejoined(head, unpacked)
    else:
        whole = _Rejoined(head, stream)
    if (codec := encoding.of_log(head)) != "utf_16":
        _require_text(head, name)
    return io.TextIOWrapper(io.BufferedReader(whole), codec, errors="replace")


def _require_text(head: bytes, name: str) -> None:
    for magic, program in _PACKED.items():
        if head.startswith(magic):
            raise BadInput(f"{name} is a binary file; try `{program} FILE | nodeward doctor -`")
    # A few are let through, because a job's name can put them in a log.
    if len(head.translate(None, _TEXT)) > max(16, len(head) // 20):
        raise BadInput(f"{name} is a binary file: over 5% of its first {_SNIFFED:,} bytes are not text")


class _Rejoined(io.RawIOBase):
    """A pipe cannot be rewound after a look at its start."""

    def __init__(self, head: bytes, rest: IO[bytes] | gzip.GzipFile) -> None:
        self._head = head
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        data = data or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
