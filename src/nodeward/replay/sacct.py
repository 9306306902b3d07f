"""What `sacct -P` or `sacct -p` prints, with its header, in any order of columns."""

import csv
import math
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo

from nodeward.core.problem import BadInput
from nodeward.replay.trace import Flaw, Row, Trace, Unusable, checked

COMMAND = "sacct -a -X -P -S now-30days -o JobID,Partition,Submit,Eligible,Start,End,ElapsedRaw,NCPUS,NNodes,AllocTRES"

_ARRIVALS = ("eligible", "submit", "start")
"""A job that was held, or waited for another, asked for no machine until it was eligible."""
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("allocnodes", "nnodes", "reqnodes")
_TRES = ("alloctres", "reqtres")
_IDS = ("jobid", "jobidraw")
_KNOWN = {*_ARRIVALS, *_CPUS, *_NODES, *_TRES, *_IDS, "end", "elapsed", "elapsedraw", "partition", "state", "jobname"}
_FREE_TEXT = ("jobname", "submitline", "comment", "constraints", "workdir", "admincomment")
_BLANK = ("", "unknown", "none", "n/a")
_UNFINISHED = ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING")
_DELIMITERS = "|\t;,"
"""sacct has --delimiter, and a spreadsheet has its own."""
_ELAPSED = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d+)?)")
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)([cn?]?)")
_GROUPED = re.compile(r"\d{1,3}\.\d{3}")
"""sacct writes no such number. A spreadsheet may mean four thousand by 4.000, or four."""

Cells = Mapping[str, str]


def delimiter_of(line: str) -> str | None:
    """Return the delimiter of a header line, or None if the line is not a header."""
    return next((mark for mark in _DELIMITERS if len(_KNOWN.intersection(_names(line, mark))) > 1), None)


def read(header: str, delimiter: str, lines: Iterator[tuple[int, str]], zone: tzinfo) -> Trace:
    names = _names(header, delimiter)
    _require(set(names))
    trace = Trace("sacct", notes=list(_notes(set(names))))
    for number, line in lines:
        if not line.strip().strip(delimiter) or line.strip() == header.strip():
            continue
        try:
            trace.add(_row(_cells(line, delimiter, names), number, zone))
        except Unusable as error:
            trace.leave_out(error.flaw, number, error.text)
    if trace.rows and not any(row.gpus for row in trace.rows):
        trace.notes.append(
            "No job in the trace has a GPU. sacct shows GPUs only if slurm.conf has AccountingStorageTRES=gres/gpu."
        )
    return trace


def _split(line: str, delimiter: str) -> list[str]:
    # sacct quotes nothing, so a quote within its lines is part of a name.
    if delimiter == "|" and not line.startswith('"'):
        return line.split("|")
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _names(header: str, delimiter: str) -> list[str]:
    return [re.sub(r"[\s_]", "", name).lower() for name in _split(header, delimiter)]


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


def _cells(line: str, delimiter: str, names: list[str]) -> Cells:
    fields = _split(line, delimiter)
    if not names[-1] and len(fields) == len(names) - 1 and line.endswith("\n"):
        fields.append("")
    extra = len(fields) - len(names)
    if extra > 0 and (text := next((name for name in _FREE_TEXT if name in names), None)):
        del fields[names.index(text) : names.index(text) + extra]
    elif extra > 0 and not "".join(fields[-extra:]).strip():
        del fields[-extra:]
    if len(fields) != len(names):
        raise Unusable(Flaw.FIELDS if line.endswith("\n") else Flaw.CUT_OFF)
    cells = zip(names, map(str.strip, fields), strict=True)
    return {name: "" if cell.lower() in _BLANK else cell for name, cell in cells}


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
    return Row(submitted, line, runtime, cpus, nodes, memory, gpus, sys.intern(cells.get("partition", "")))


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
