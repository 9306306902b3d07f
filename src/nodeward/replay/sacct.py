"""What `sacct -P` or `sacct -p` prints, with its header, in any order of columns and with any delimiter."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo

from nodeward.core.problem import BadInput
from nodeward.replay import columns
from nodeward.replay.trace import Flaw, Row, Trace, Unusable, checked

COMMAND = (
    "sacct -a -X -P -S now-30days -o "
    "JobID,Partition,Submit,Eligible,Start,End,ElapsedRaw,NCPUS,NNodes,AllocTRES,NodeList"
)

_ARRIVALS = ("eligible", "submit", "start")
"""A job that was held, or waited for another, asked for no machine until it was eligible."""
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("allocnodes", "nnodes", "reqnodes")
_TRES = ("alloctres", "reqtres")
_IDS = ("jobid", "jobidraw")
_USED = {*_ARRIVALS, *_CPUS, *_NODES, *_TRES, *_IDS, "end", "elapsed", "elapsedraw"}
_USED |= {"partition", "state", "reqmem", "nodelist"}
_KNOWN = {*_USED, "jobname"}
_BLANK = ("", "unknown", "none", "n/a", "none assigned")
_UNFINISHED = ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING")
_ELAPSED = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d+)?)")
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)([cn?]?)")
_GROUPED = re.compile(r"\d{1,3}\.\d{3}")
"""sacct writes no such number. A spreadsheet may mean four thousand by 4.000, or four."""

_NO_TRES = (
    "The trace has no GPU data, since it has no AllocTRES column. A job that had GPUs is replayed as one with none."
)
_NO_GPUS = (
    "The trace has no GPU data. sacct shows GPUs only if slurm.conf has AccountingStorageTRES=gres/gpu; without that, "
    "a job that had GPUs is replayed as one with none."
)

Cells = Mapping[str, str]


def delimiter_of(line: str) -> str | None:
    """Return the delimiter of a header line, or None if the line is not a header."""
    return columns.delimiter_of(line, _KNOWN)


def read(header: str, delimiter: str, lines: Iterator[tuple[int, str]], zone: tzinfo) -> Trace:
    layout = columns.Columns(header, delimiter, _USED)
    names = set(layout.names)
    _require(names)
    trace = Trace("sacct", notes=list(_notes(names)))
    for number, line in lines:
        if not line.replace(delimiter, "").strip() or line.strip() == header.strip():
            continue
        try:
            trace.add(_agreed([_cells(layout.used, reading) for reading in layout.readings(line)], number, zone))
        except Unusable as error:
            trace.leave_out(error.flaw, number, error.text)
    if Flaw.AMBIGUOUS in trace.left_out:
        trace.notes.append(
            f"A field of each ambiguous row holds the delimiter {delimiter!r}. To have those rows replayed, give "
            "sacct a --delimiter that no field holds, or leave out columns such as JobName and Constraints."
        )
    if not any(row.gpus for row in trace.rows):
        trace.notes.append(_NO_TRES if names.isdisjoint(_TRES) else _NO_GPUS)
    return trace


def _require(names: set[str]) -> None:
    needs = {
        "Submit": names.intersection(_ARRIVALS),
        "Elapsed": names & {"elapsed", "elapsedraw"} or names >= {"start", "end"},
        "NCPUS": names.intersection(_CPUS + _TRES),
    }
    if missing := [name for name, found in needs.items() if not found]:
        raise BadInput(f"it has no column for {' or '.join(missing)}; make it with:\n  {COMMAND}")


def _notes(names: set[str]) -> Iterator[str]:
    if names.isdisjoint(("submit", "eligible")):
        yield "The trace has no Submit column, so each job arrives when it started."
    if names.isdisjoint(_IDS):
        yield "The trace has no JobID column, so steps count as jobs unless sacct was given -X."


def _cells(names: list[str], reading: columns.Reading) -> Cells:
    return {name: "" if cell.lower() in _BLANK else cell for name, cell in zip(names, reading, strict=True)}


def _agreed(readings: list[Cells], line: int, zone: tzinfo) -> Row:
    """Return the job that every reading of a line gives. If they differ, the line is ambiguous."""
    if len(readings) == 1:
        return _row(readings[0], line, zone)
    outcomes: set[Row | Flaw] = set()
    for cells in readings:
        try:
            outcomes.add(_row(cells, line, zone))
        except Unusable as error:
            outcomes.add(error.flaw)
    outcome = outcomes.pop() if len(outcomes) == 1 else Flaw.AMBIGUOUS
    if isinstance(outcome, Flaw):
        raise Unusable(outcome)
    return outcome


def _row(cells: Cells, line: int, zone: tzinfo) -> Row:
    _require_ended(cells)
    arrival = _first(cells, _ARRIVALS)
    if not arrival:
        raise Unusable(Flaw.NO_SUBMIT_TIME)
    tres = dict(part.partition("=")[::2] for part in _first(cells, _TRES).split(","))
    asked = _count(cells, _CPUS) or _amount(tres.get("cpu", ""))
    submitted, runtime, cpus = checked(_moment(arrival, zone), _runtime(cells, zone), asked)
    nodes = min(cpus, _count(cells, _NODES) or _amount(tres.get("node", "")))
    memory = _megabytes(tres.get("mem") or cells.get("reqmem", ""), cpus, nodes)
    typed = sum(_amount(count) for name, count in tres.items() if name.startswith("gres/gpu:"))
    gpus = _amount(tres.get("gres/gpu", "")) or typed
    partition, hosts = sys.intern(cells.get("partition", "")), sys.intern(cells.get("nodelist", ""))
    return Row(submitted, line, runtime, cpus, nodes, memory, gpus, partition, hosts)


def _require_ended(cells: Cells) -> None:
    state = cells.get("state", "").upper()
    if "." in _first(cells, _IDS):
        raise Unusable(Flaw.STEP)
    if cells.get("start") == "" or state == "PENDING":
        raise Unusable(Flaw.NEVER_STARTED)
    if cells.get("end") == "" or state in _UNFINISHED:
        raise Unusable(Flaw.STILL_RUNNING)


def _first(cells: Cells, names: tuple[str, ...]) -> str:
    return next(filter(None, map(cells.get, names)), "")


def _count(cells: Cells, names: tuple[str, ...]) -> int:
    return next(filter(None, (_amount(cells.get(name, "")) for name in names)), 0)


def _runtime(cells: Cells, zone: tzinfo) -> float:
    """Return the run time. Elapsed is preferred: it leaves out suspensions, and is right across a clock change."""
    if raw := cells.get("elapsedraw"):
        return _amount(raw)
    if elapsed := cells.get("elapsed"):
        if not (clock := _ELAPSED.fullmatch(elapsed)):
            raise Unusable(Flaw.NOT_A_TIME, elapsed)
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return _moment(cells["end"], zone) - _moment(cells["start"], zone) if cells.keys() >= {"start", "end"} else 0


def _moment(text: str, zone: tzinfo) -> float:
    """Return the epoch of a time as sacct writes it by default, or with SLURM_TIME_FORMAT=%s."""
    try:
        if text.isdecimal():
            return float(text)
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        raise Unusable(Flaw.NOT_A_TIME, text) from None


def _parts(text: str) -> tuple[float, str, str]:
    if _GROUPED.fullmatch(text) or not (found := _AMOUNT.fullmatch(text or "0")):
        raise Unusable(Flaw.NOT_A_NUMBER, text)
    return float(found[1]), found[2], found[3]


def _amount(text: str) -> int:
    """Return a count. Without --noconvert, sacct writes 2048 nodes as 2K."""
    number, unit, _ = _parts(text)
    return math.ceil(number * (1 << 10 * " KMGTP".index(unit or " ")))


def _megabytes(text: str, cpus: int, nodes: int) -> int:
    """Return a job's memory in MB. Before Slurm 21.08, ReqMem ends in c or n: for each CPU, or for each node."""
    number, unit, each = _parts(text)
    times = {"c": cpus, "n": nodes or 1}.get(each, 1)
    return math.ceil(number * (1 << 10 * "KMGTP".index(unit or "M")) / 1024) * times
