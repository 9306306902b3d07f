"""Turns bytes into clean text: undoes gzip, and what mail programs, web pages and terminals do to pasted text."""

import email
import gzip
import html
import io
import quopri
import re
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
_HEADERS = re.compile(r"(?:From .*\n)?(?>(?:[\w-]+:.*\n(?>(?:[ \t].*\n)*))+)\n")
_HTML = re.compile(r"<(?:html|body|div|p|br|pre|span|table|blockquote|code|font)\b[^<>]{0,2000}>", re.I)
_TAG = re.compile(r"<(/?)([a-z!?][\w:-]*+)[^<>]{0,2000}+>", re.I)
_BREAKS = frozenset({"br", "div", "p", "pre", "tr", "li", "blockquote", "table", "hr", "h1", "h2", "h3", "h4"})
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#\d{1,6}|#x[0-9a-fA-F]{1,5});")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_QUOTING = re.compile(r"^(?>(?:[ \t]*+>)+) ?", re.M)
_STAMP_INSIDE = re.compile(r"(?<=[^\s:|]) ++(?=\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[.\d]*\] )")
_LOOKALIKES = str.maketrans(
    "\xa0\u2007\u202f\u2018\u2019\u201c\u201d\u2010\u2011\u2013", "   ''\"\"---", "\u200b\u200c\u200d\ufeff\xad"
)


def blocks(stream: IO[bytes], name: str) -> Iterator[str]:
    """Yield a stream's text in blocks of whole lines. All but the last have at least `limits.BLOCK` characters."""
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
    """A stream with its first bytes put back, since a pipe cannot be rewound after a look at its start."""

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


def is_mime(text: str) -> bool:
    headers = _HEADERS.match(text)
    return bool(headers and re.search(r"^content-(type|transfer-encoding):", headers[0], re.I | re.M))


def mail_bodies(text: str) -> list[str]:
    """Return the text of a saved mail and of its attachments. Of two forms of one body, the first is the plainer."""
    found = []
    waiting = [email.message_from_bytes(text.encode())]
    while waiting:
        part = waiting.pop()
        inner = part.get_payload()
        if isinstance(inner, list):
            parts = inner[:1] if part.get_content_subtype() == "alternative" else inner
            waiting += [one for one in reversed(parts) if not isinstance(one, str)]
        elif isinstance(data := part.get_payload(decode=True), bytes) and b"\0" not in data:
            found.append(data.decode(errors="replace").replace("\r\n", "\n"))
    return found


def tidy(text: str) -> str:
    if "=3D" in text or "=20\n" in text or re.search(r"^.{72,75}=$", text, re.M):
        text = quopri.decodestring(text.encode()).decode(errors="replace")
    if _HTML.search(text):
        text = _without_tags(text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _COLOUR.sub("", text if text.isascii() else text.translate(_LOOKALIKES))
    text = _STAMP_INSIDE.sub("\n", _QUOTING.sub("", text))
    lines = [line.rstrip() for line in text.split("\n")]
    # Outlook makes a paragraph of every line.
    double_spaced = len(lines) > 4 and not any(lines[place] and lines[place + 1] for place in range(len(lines) - 1))
    return re.sub(r"\n(\n*)\n", r"\n\1", "\n".join(lines)) if double_spaced else "\n".join(lines)


def _without_tags(page: str) -> str:
    """Return the text of an HTML page. html.parser takes quadratic time on some broken pages, and raises on others."""
    flowed = "<br" in page.lower()
    pieces, end, verbatim, hidden = [], 0, False, False
    for tag in _TAG.finditer(page):
        words, end, name = page[end : tag.start()], tag.end(), tag[2].lower()
        if words and not hidden:
            pieces.append(words.replace("\n", " ") if flowed and not verbatim else words)
        if name == "br" or (name in _BREAKS and pieces and not pieces[-1].endswith("\n")):
            pieces.append("\n")
        elif name in ("td", "th"):
            pieces.append(" ")
        verbatim = not tag[1] if name == "pre" else verbatim
        hidden = not tag[1] if name in ("style", "script") else hidden
    return "".join([*pieces, page[end:]])
