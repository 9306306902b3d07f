"""Reads nodes from what scontrol and sinfo print, and what their states and reasons say is wrong with them."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nodeward.doctor import limits, messages
from nodeward.doctor.evidence import Evidence, ListedNode, Observation, Sure, quoted, time_in
from nodeward.doctor.stated import NOTE, Statement
from nodeward.doctor.statements import slurm_jobs
from nodeward.schedulers.notes import SUFFIXES
from nodeward.schedulers.slurm.parse import reasons, scontrol

_WORDS = {
    "DOWN": "down",
    "DRAIN": "drain drng drained draining",
    "FAIL": "fail failg failing",
    "INVALID_REG": "inval invalid invalid_reg",
    "NOT_RESPONDING": "not_responding no_respond",
    "POWERED_DOWN": "powered_down power power_save",
    "POWERING_DOWN": "powering_down pow_dn",
    "POWERING_UP": "powering_up pow_up power_up",
    "REBOOT": "boot reboot reboot_issued",
    "REBOOT_REQUESTED": "reboot_requested",
    "FUTURE": "futr future",
    "CLOUD": "cloud",
    "DYNAMIC": "dynamic dynamic_norm",
    "UNKNOWN": "unk unknown",
    "UP": "idle alloc allocated mix mixed comp completing resv reserved maint maintenance plnd planned block blocked "
    "npc perfctrs power_down dynamic_future external error",
}
_FLAGS = {word: flag for flag, words in _WORDS.items() for word in words.split()}
_SUFFIXES = {"*": "NOT_RESPONDING", "~": "POWERED_DOWN", "#": "POWERING_UP", "%": "POWERING_DOWN", "^": "REBOOT"}
_SUFFIXES["@"] = "REBOOT_REQUESTED"
_OTHERS = (
    ("quota", re.compile(messages.QUOTA)),
    ("no-capacity", re.compile(messages.CAPACITY)),
    ("health-check-failed", re.compile(r"^NHC: ")),
    # What nodeward's daemon writes. Its agent stops a bad machine before Slurm has seen it.
    ("auth-key", re.compile(r"wrong munge key")),
    ("clock-skew", re.compile(r"clock \d+s (?:ahead|behind)")),
    ("low-memory", re.compile(r"\bmemory (\d{1,18}) < (\d{1,18})")),
    ("low-cpus", re.compile(r"\bCPUs (\d{1,18}) < (\d{1,18})")),
    ("gres-count-low", re.compile(r"\bGPUs (\d{1,18}) < (\d{1,18})")),
    ("quota", re.compile(r"\(quota on ")),
    ("no-capacity", re.compile(r"\(no capacity on ")),
    ("resume-timeout", re.compile(r"never joined within")),
)
_NO_REASON = ("", "none", "(null)", "None")
SHOWN_NODE = re.compile(r"\b(?:CPUAlloc|CPUTot|CPULoad|AllocMem|CfgTRES|SlurmdStartTime|Partitions)=|\bReason=\S")
_NODE_COLUMNS = ("NODELIST", "HOSTNAMES", "NODEHOST", "NODE_ADDR")
_HEADING = re.compile(r"[A-Z][A-Z_:/()]*")
_TIME = r"\d{4}-\d\d-\d\d(?:T[\d:]*)?|Unknown"
_REASON_FIRST = re.compile(rf"(?P<reason>\S.*?) ++\S++ ++(?P<time>{_TIME}) ++(?:(?P<state>\S++) ++)?(?P<nodes>\S++)")
_FROM_THE_TIME = re.compile(rf"(?:{_TIME})(?: ++\S++)?")
_HOST_LIST = re.compile(r"[A-Za-z][\w.-]*+(?>(?:[\w.,-]|\[[\d,-]++\])*)")
_FIGURES = re.compile(r"[\d.:/+-]++[KMGT]?|(?:\d++-)?infinite|[Nn]/[Aa]|no|NO|YES|all|\(null\)|none|\w++:\S++")
_OUT = frozenset({"DOWN", "DRAIN", "FAIL", "INVALID_REG"})
_AVAILABILITY = ("up", "down", "drain", "inact")
_BUSY = re.compile(r"\b(?:alloc(?:ated)?|mix(?:ed)?|drng|draining)\b", re.I)
_REBOOTING = Statement(NOTE, "{nodes}: out of service for a requested reboot, which comes once no job runs there.")
_LONGEST_REASON = 600
_VERBS = ("is", "was", "has", "had", "and", "keeps", "went", "goes", "shows", "says", "never", "does")


def flags(state: str) -> frozenset[str]:
    """Return the flags of a node's state in any of Slurm's spellings, or none if the text is not a state."""
    words = [word for word in re.split(r"[+*~#%!$@^-]", state.lower()) if word]
    if not words or words[0] not in _FLAGS:
        return frozenset()
    marks = (flag for mark, flag in _SUFFIXES.items() if mark in state)
    return frozenset((*(_FLAGS.get(word, "UP") for word in words), *marks))


def causes(reason: str) -> list[tuple[str, Sure, tuple[int, ...]]]:
    """Return each cause in a reason, with its confidence and figures. Clouds', NHC's and our reasons count too."""
    matches = {cause: match for cause, pattern in _OTHERS if (match := pattern.search(reason))}
    found = [(cause, Sure.HIGH, tuple(map(int, match.groups()))) for cause, match in matches.items()]
    known = [(diagnosis.cause, Sure.HIGH, diagnosis.figures) for diagnosis in reasons.diagnose_all(reason)]
    if not known and not found and (maybe := reasons.might_be(reason)):
        return [("gres-count-low" if "gres-count-low" in maybe else maybe[0], Sure.LOW, ())]
    return [*found, *known]


def written_by_person(reason: str) -> bool:
    """Return whether no program that doctor knows wrote this reason, although it may quote Slurm's words."""
    return not reasons.is_slurms(reason) and not any(pattern.search(reason) for _, pattern in _OTHERS)


def record(evidence: Evidence, names: Iterable[str], shown: ListedNode, line: str, *, has_reason: bool = True) -> None:
    """Add listed nodes and their faults to the evidence. `has_reason` is false if the listing shows no reasons."""
    names = tuple(names)
    reason = "" if shown.reason in _NO_REASON else shown.reason
    shown = replace(shown, reason=reason)
    for name in names:
        old = evidence.shown.get(name)
        if old is None and len(evidence.shown) >= limits.NAMES:
            raise limits.too_many_nodes()
        evidence.shown[name] = shown if old is None else _joined(old, shown)
    evidence.stated.runs_jobs |= bool(_BUSY.search(line))
    evidence.stated.shows_idle_nodes |= not shown.closed and "idle" in line.lower()
    if not reason and shown.flags & {"REBOOT_REQUESTED", "REBOOT"} and shown.flags & _OUT == {"DRAIN"}:
        evidence.stated.add(_REBOOTING, quoted(line), names)
        has_reason = True
    # A healthy node may carry an old reason, so the flags decide.
    found = causes(reason) if shown.closed else []
    if shown.closed and reason and not found and "INVALID_REG" not in shown.flags:
        evidence.admin_drained.update(names)
        return
    if shown.closed and ((found and written_by_person(reason)) or any(mark in reason for mark in SUFFIXES.values())):
        evidence.admin_drained.update(names)
        # Slurm says this only of a node that it has flagged or set DOWN.
        if shown.flags and not shown.flags & {"NOT_RESPONDING", "DOWN"}:
            found = [one for one in found if one[0] != "not-responding"]
    place = evidence.next_place()
    for cause, sure, figures in found or _from_flags(shown, has_reason):
        seen = Observation(cause, f"listing {sure}", quoted(line), sure, figures, place=place, closed=shown.closed)
        evidence.see(replace(seen, first=shown.since, last=shown.since), names)


def _from_flags(shown: ListedNode, has_reason: bool) -> list[tuple[str, Sure, tuple[int, ...]]]:
    if "INVALID_REG" in shown.flags:
        return [("invalid-registration", Sure.LOW, ())]
    if "NOT_RESPONDING" in shown.flags and not shown.off and not shown.flags & {"POWERING_UP", "REBOOT"}:
        return [("not-responding", Sure.MEDIUM, ())]
    return [("out-of-service", Sure.LOW, ())] if shown.closed and not has_reason else []


def _joined(old: ListedNode, new: ListedNode) -> ListedNode:
    return ListedNode(
        new.flags or old.flags, new.reason or old.reason, new.since or old.since, new.started or old.started
    )


def read_node(evidence: Evidence, text: str, asked_for: str = "") -> None:
    """Read one record of `scontrol show node`. `asked_for` names the nodes if the record's name was cut off."""
    text = " ".join(text.split())
    values, reason = scontrol.fields(text), scontrol.pasted_reason(text)
    names = limits.names(values.get("nodename", asked_for))
    since = time_in(reason[2] or "") if reason else None
    started = time_in(values.get("slurmdstarttime", ""))
    shown = ListedNode(flags(values.get("state", "")), reason[1] if reason else "", since, started)
    quote = " ".join(f"{key}={values[key.lower()]}" for key in ("NodeName", "State") if key.lower() in values)
    record(evidence, names, shown, quote + (reason[0] if reason else ""), has_reason=bool(reason))
    if len(names) == 1:
        evidence.addresses.update({values[key]: names[0] for key in ("nodeaddr", "nodehostname") if key in values})


def read_json(evidence: Evidence, text: str) -> bool:
    """Read the JSON of scontrol or sinfo, and return whether it was a list of nodes."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return False
    rows = document.get("nodes", document.get("sinfo")) if isinstance(document, dict) else None
    if not isinstance(rows, list):
        return False
    return sum(_json_row(evidence, row) for row in rows if isinstance(row, dict)) > 0


def _json_row(evidence: Evidence, row: dict[str, Any]) -> bool:
    names = _strings(row.get("name")) or _strings(_inner(row.get("nodes"), "nodes"))
    words = [*_strings(row.get("state") or _inner(row.get("node"), "state")), *_strings(row.get("state_flags"))]
    state = "+".join(words).upper()
    reason = " ".join(_strings(_inner(row.get("reason"), "description")))
    listed = limits.names(",".join(names))
    if not listed or not flags(state):
        return False
    record(evidence, listed, ListedNode(flags(state), reason), f"{names[0]}: State={state} Reason={reason}")
    evidence.addresses.update(dict.fromkeys(_strings(row.get("address")), listed[0]))
    return True


def _inner(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else value


def _strings(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def is_heading(line: str) -> bool:
    cells = _cells(line)
    return bool(cells) and all(_HEADING.fullmatch(cell) for cell in cells)


def starts_table(line: str) -> bool:
    cells = _cells(line) if line.isupper() else []
    return is_heading(line) and "JOBID" not in cells and bool({"REASON", "STATE", *_NODE_COLUMNS} & set(cells))


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip(" |").split("|")] if "|" in line else line.split()


class SinfoTable:
    """Reads a table of sinfo's, with any columns in any order, even if it is wrapped or cut off."""

    def __init__(self, evidence: Evidence, header: str) -> None:
        self.rows = 0
        self._evidence = evidence
        self._columns = _cells(header)
        self._last: tuple[str, dict[str, str]] | None = None
        """The last row, which is held back because the next line may be the rest of its reason."""
        self._start = ""
        """A line that may be the first half of a row."""

    @property
    def lists_reasons(self) -> bool:
        """Whether the header is that of `sinfo -R`, which has no rows while every node is in service."""
        return self._columns[0] == "REASON" and self._columns[-1] in _NODE_COLUMNS

    def take(self, line: str) -> bool:
        """Read the next line, and return whether it is part of the table."""
        if not self.rows and is_heading(line) and not self._row(line):
            self._columns += _cells(line)
            return True
        start, self._start = self._start, ""
        for text in (line, f"{start} {line.strip()}", start + line.strip()) if start else (line,):
            if row := self._row(text):
                self.close()
                self._last, self.rows = (text, row), self.rows + 1
                return True
        if self._last and self._columns[-1] == "REASON" and self._continues(line):
            return True
        if start and _FROM_THE_TIME.fullmatch(line.strip()):
            self._start = f"{start} {line.strip()}"
            return True
        self._start = start or line
        return not start

    def fits(self, line: str) -> bool:
        """Return whether a line that starts with a time, as a log's lines do, is a row or the second half of one."""
        return "TIMESTAMP" in self._columns and bool(
            self._row(f"{self._start} {line}") or (self._start and _FROM_THE_TIME.fullmatch(line))
        )

    def _continues(self, line: str) -> bool:
        assert self._last
        text, row = self._last
        longer = f"{row['REASON']} {line.strip()}".strip()
        better = len(longer) < _LONGEST_REASON and causes(longer) not in ([], causes(row["REASON"]))
        if better and (not row["REASON"] or not causes(line.strip())):
            self._last = f"{text} {line.strip()}", row | {"REASON": longer}
            return True
        return False

    def close(self) -> str:
        """Record the last row. Return any line that was taken and turned out to be no row."""
        if self._last:
            (text, row), self._last = self._last, None
            shown = ListedNode(flags(row.get("STATE", "")), row.get("REASON", ""), time_in(row.get("TIMESTAMP", "")))
            record(self._evidence, limits.names(_nodes(row)), shown, text, has_reason="REASON" in row)
            _partition(self._evidence, row.get("PARTITION", ""), row.get("AVAIL", ""), text)
        start, self._start = self._start, ""
        return start

    def _row(self, line: str) -> dict[str, str] | None:
        columns, cells = self._columns, _cells(line)
        if "REASON" in columns and "|" not in line and len(cells) >= len(columns) - (columns[-1] == "REASON"):
            start = columns.index("REASON")
            end = len(cells) - (len(columns) - start - 1)
            cells = [*cells[:start], " ".join(cells[start:end]), *cells[end:]]
        if len(cells) != len(columns):
            return None
        row = dict(zip(columns, cells, strict=True))
        fits = (
            _HOST_LIST.fullmatch(_nodes(row))
            and ("STATE" not in row or flags(row["STATE"]))
            and ("TIMESTAMP" not in row or re.fullmatch(rf"{_TIME}|[\d:/-]+", row["TIMESTAMP"]))
            # With only names and reasons to go by, any sentence would fit.
            and ("STATE" in row or "TIMESTAMP" in row or re.search(r"\d", _nodes(row)) or causes(row.get("REASON", "")))
        )
        return row if fits else None


def _nodes(row: dict[str, str]) -> str:
    return next((row[column] for column in _NODE_COLUMNS if column in row), "")


def _partition(evidence: Evidence, name: str, availability: str, line: str) -> None:
    if name and availability in _AVAILABILITY[1:]:
        evidence.stated.add(slurm_jobs.of_partition(name.rstrip("*"), availability), quoted(line))


def is_reason_row(line: str) -> bool:
    """Return whether the line is a whole row of `sinfo -R`."""
    row = _REASON_FIRST.fullmatch(line) if len(line) <= limits.MATCHED else None
    return bool(row and _HOST_LIST.fullmatch(row["nodes"]))


def loose_row(evidence: Evidence, line: str, *, asked: bool = False) -> bool:
    """Read a row that came without its header, and return whether it was one. `asked` says that sinfo was run."""
    line = line.strip()
    if len(line) > limits.MATCHED:
        return False
    if (row := _REASON_FIRST.fullmatch(line)) and _HOST_LIST.fullmatch(row["nodes"]):
        shown = ListedNode(flags(row["state"] or ""), row["reason"], time_in(row["time"]))
        record(evidence, limits.names(row["nodes"]), shown, line)
        return True
    cells = _cells(line)
    if len(cells) == 6 and cells[1] in _AVAILABILITY and cells[3].isdigit() and (state := flags(cells[4])):
        record(evidence, limits.names(cells[5]), ListedNode(state), line, has_reason=False)
        _partition(evidence, cells[0], cells[1], line)
        return True
    if not 1 < len(cells) < 30:
        return False
    return _name_first(evidence, line, cells) or _any_columns(evidence, line, cells, asked)


def _any_columns(evidence: Evidence, line: str, cells: list[str], asked: bool) -> bool:
    """Read a row by what its cells look like: a state, a host list, figures, and too few words to be a sentence."""
    states = [cell for cell in cells if flags(cell) and not re.search(r"-\w", cell)]
    hosts = [cell for cell in cells if _HOST_LIST.fullmatch(cell) and re.search(r"\d", cell) and cell[-1] not in ".,"]
    if not states or not hosts or any(cell in _VERBS for cell in cells):
        return False
    # The partition's availability comes before the nodes' state, and may be spelled like one.
    state = states[-1] if states[0] in _AVAILABILITY else states[0]
    nodes = next((cell for cell in hosts if "[" in cell), cells[0] if cells[0] in hosts else hosts[-1])
    rest = [cell for cell in cells if cell not in (*states, *hosts, "up")]
    words = [cell for cell in rest if not _FIGURES.fullmatch(cell)]
    reason = " ".join(cells[max(cells.index(state), cells.index(nodes)) + 1 :])
    reason = reason if causes(reason) else ""
    in_columns = "|" in line or "  " in line or "\t" in line
    few_words = len(words) <= 1 + 2 * in_columns and (len(words) < len(rest) or in_columns or "[" in nodes)
    if not (few_words or (asked and (reason or len(words) <= 3))):
        return False
    record(evidence, limits.names(nodes), ListedNode(flags(state), reason), line, has_reason=bool(reason))
    return True


def _name_first(evidence: Evidence, line: str, cells: list[str]) -> bool:
    name = cells[0].rstrip(":")
    if not (_HOST_LIST.fullmatch(name) and re.search(r"\d", name)):
        return False
    state = next(filter(None, map(flags, cells[1:4])), frozenset[str]())
    # A sentence may start with a node's name too, and goes on with a verb.
    if "|" not in line and cells[1] in _VERBS:
        return False
    tails = (" ".join(cells[place:]) for place in range(1, len(cells)))
    reason = next(filter(reasons.is_slurms, tails), " ".join(cells[1:]))
    if not causes(reason):
        if not state or ("|" not in line and len(cells) > 4):
            return False
        reason = cells[-1] if "|" in line and not flags(cells[-1]) else ""
    record(evidence, limits.names(name), ListedNode(state, reason), line, has_reason=bool(reason))
    return True
