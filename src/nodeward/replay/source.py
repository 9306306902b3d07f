"""Opens a trace, and tells its format by its content."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from datetime import tzinfo
from itertools import islice
from pathlib import Path

from nodeward.config import encoding
from nodeward.core.problem import BadInput
from nodeward.replay import sacct, swf
from nodeward.replay.trace import Flaw, Trace

MAX_BYTES = 512 * 1024**2
"""The largest trace, once it is unpacked."""
MAX_LINE = 1024**2
_SWF_NEEDS = "a row needs a submit time, a run time and processors, in fields 2, 4 and 5"
_GZIP = b"\x1f\x8b"
_OPENING_LINES = 10_000
"""The header of an SWF file may list every partition and queue."""


def read(path: Path, zone: tzinfo) -> Trace:
    """Return the trace, with its rows in order of submission. `zone` applies to times that name no zone."""
    data, whole = _unpacked(_bytes(path))
    trace = _parse(data, zone)
    if not whole and Flaw.CUT_OFF not in trace.left_out:
        trace.leave_out(Flaw.CUT_OFF, data.count(b"\n") + 1)
    if not whole:
        trace.notes.append("The gzip file is cut off. What it holds up to there is replayed.")
    if trace.format == "swf":
        trace.notes.append("The Standard Workload Format has no GPU data, so every job is replayed as one with no GPU.")
    if not trace.rows:
        raise trace.no_jobs(_fix(trace))
    trace.rows.sort()
    return trace


def _fix(trace: Trace) -> str:
    if trace.format == "swf":
        return _SWF_NEEDS
    # Many a profile sets this, and the same command would then give the same times again.
    setting = "SLURM_TIME_FORMAT=standard " if Flaw.NOT_A_TIME in trace.left_out else ""
    return f"make the trace with `{setting}{sacct.COMMAND}`"


def _bytes(path: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data: bytes = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None
    _require_small(len(data))
    return data


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise BadInput(f"over the limit of {MAX_BYTES // 1024**2} MB, unpacked; replay a shorter period")


def _unpacked(data: bytes) -> tuple[bytes, bool]:
    """Return the data without gzip, and whether it is whole. A gzip file that is cut off gives its whole lines."""
    if not data.startswith(_GZIP):
        return data, True
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while piece := file.read1(1024**2):
                unpacked.write(piece)
                _require_small(unpacked.tell())
    except EOFError:
        return b"".join(unpacked.getvalue().rpartition(b"\n")[:2]), False
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"the gzip file is damaged ({error}); fetch it again") from None
    return unpacked.getvalue(), True


def _lines(data: bytes) -> Iterator[tuple[int, str]]:
    text = io.TextIOWrapper(io.BytesIO(data), encoding.of_log(data), errors="replace")
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), start=1):
        if len(line) > MAX_LINE:
            raise BadInput(f"line {number} is over the limit of {MAX_LINE // 1024**2} MB; is this a trace?")
        yield number, line


def _parse(data: bytes, zone: tzinfo) -> Trace:
    lines = _lines(data)
    for _, line in islice(lines, _OPENING_LINES):
        if "\0" in line:
            raise BadInput("not a text file; unpack it, or pack it with gzip")
        if swf.is_row(line):
            return swf.read(_lines(data))
        if not line.startswith((";", "#")) and "sacct" not in line and (delimiter := sacct.delimiter_of(line)):
            return sacct.read(line, delimiter, lines, zone)
    what = (
        "it has no row in the Standard Workload Format, and no header of `sacct -P`" if data.strip() else "it is empty"
    )
    raise BadInput(f"{what}; on Slurm, make a trace with:\n  {sacct.COMMAND}")
