"""Finds sacct's delimiter, and the ways in which a line can be divided into its columns.

sacct neither quotes nor escapes, so a job's name or constraints may hold the delimiter. Such a line has too many
pieces. Most columns have a known form, which usually leaves one way to put the pieces together.
"""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from nodeward.replay.trace import Flaw, Unusable

_SPREADSHEET = (",", ";", "\t")
_USUAL = ("|", *_SPREADSHEET)
_LONGEST_DELIMITER = 32
_LONGEST_HEADER = 16_384
_MOST_EXTRA = 1000
"""A line with more delimiters than this inside its fields counts as ambiguous."""
_MOST_PIECES = 64
"""The most delimiters that a field of a known form may hold, such as the commas of a list of nodes."""
_MOST_READINGS = 16
_HEADING = re.compile(r"[A-Z][A-Za-z]*")
_MAY_BE_IN_A_FORM = re.compile(r"[\w :,.=/+\[\]%@?()*-]+")

_NAME = r"[\w.,+@-]+"
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:Z|[+-]\d\d:?\d\d)?|\d{9,11}"
_NUMBER = r"\d+(?:\.\d+)?[KMGTP]?"
_RESOURCE = r"[\w/:.-]+=[\w:.-]+"
_HOSTS = r"(?:[\w.-]|\[[\d,-]+\])+"
_NAMED_BY_THE_SITE = "account|cluster|group|partition|qos|qosreq|reservation|user"
_FORMS = {
    "eligible|submit|start|end": _TIME,
    "elapsed": r"(?:\d+-)?(?:\d+:)?\d+:\d\d(?:\.\d+)?|INVALID",
    "elapsedraw|(?:alloc|req|n)(?:cpus|nodes)": _NUMBER,
    "reqmem": rf"{_NUMBER}[cn?]?",
    "jobid|jobidraw": r"\d+(?:[_+](?:\d+|\[[\d,:%.-]+\]?))?(?:\.[\w+]+)?",
    "state": r"[A-Z_]+\+?(?: by \d+)?",
    "(?:alloc|req)tres|tresusage.*": rf"{_RESOURCE}(?:,{_RESOURCE})*",
    "nodelist": rf"{_HOSTS}(?:,{_HOSTS})*|None assigned",
    _NAMED_BY_THE_SITE: _NAME,
    "(?:ave|max|min|consumedenergy|cputime|planned|resv|reqcpufreq|timelimit).*|(?:derived)?exitcode|(?:system|total|"
    "user)cpu|(?:assoc|block|g|u|reservation|wckey)id|dbindex|failednode|flags|layout|ntasks|priority|qosraw|reserved|"
    "restarts|suspended": r"[\w.,:+-]+",
    "": "",
}
"""The form of each column's values. Any other column, such as JobName or one of a later Slurm, may hold any text."""

Reading = tuple[str, ...]


def delimiter_of(header: str, known: Collection[str]) -> str | None:
    """Return the delimiter that shows the most known columns, or None if the line is not a header."""
    header = header.strip("\r\n")

    def merit(mark: str) -> tuple[int, int, int, int]:
        names = names_of(header, mark)
        exact = sum(name.lower() in known for name in header.split(mark))
        return len(set(names).intersection(known)), exact, -names.count(""), -len(mark)

    best = max((*_USUAL, *_unusual(header, known)), key=merit)
    if merit(best)[0] < 2:
        return None
    return best.strip(" ") if best.strip(" ") in _SPREADSHEET else best


def _unusual(header: str, known: Collection[str]) -> list[str]:
    """Return the texts that follow a known heading, and that divide the whole line into headings."""
    if len(header) > _LONGEST_HEADER:
        return []
    ends = [found.end() for name in known if (found := re.search(name, header, re.IGNORECASE))]
    marks = {header[end : end + size] for end in ends for size in range(1, _LONGEST_DELIMITER + 1)} - {""}
    return sorted(mark for mark in marks if all(map(_HEADING.fullmatch, header.removesuffix(mark).split(mark))))


def names_of(header: str, delimiter: str) -> list[str]:
    return [re.sub(r"[\s_]", "", name).lower() for name in _splits(header, delimiter)[0]]


def _splits(line: str, delimiter: str) -> list[list[str]]:
    """Return the ways to cut the line at every delimiter, the likeliest first."""
    line = line.rstrip("\r\n")
    found = [line.split(delimiter)]
    # A field that ends in a bar, before the delimiter "||", is cut rightly only from the right.
    if delimiter[1:] and (from_right := line.rsplit(delimiter)) != found[0]:
        found.append(from_right)
    # A quote is a spreadsheet's, or else part of a name.
    if '"' in line and (delimiter in _SPREADSHEET or (delimiter == "|" and line.startswith('"'))):
        with suppress(csv.Error):
            found.insert(0, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    return found


def _form(name: str) -> re.Pattern[str] | None:
    form = next((form for names, form in _FORMS.items() if re.fullmatch(names, name)), None)
    return None if form is None else re.compile(rf"(?:{form}|(?i:unknown|none|n/a))?")


class Columns:
    """The columns of one file. A reading of a line has a cell for each of `used`."""

    def __init__(self, header: str, delimiter: str, wanted: Collection[str]) -> None:
        self.names = names_of(header, delimiter)
        self._delimiter = delimiter
        self._places = [place for place, name in enumerate(self.names) if name in wanted]
        self.used = [self.names[place] for place in self._places]
        self._forms = [_form(name) for name in self.names]
        self._loose_forms = [None if re.fullmatch(_NAMED_BY_THE_SITE, name) else _form(name) for name in self.names]
        self._pieces = _MOST_PIECES if _MAY_BE_IN_A_FORM.fullmatch(delimiter) else 1

    def readings(self, line: str) -> set[Reading]:
        """Return every reading that the line allows, or raise Unusable if there is none or there are too many."""
        splits, width = _splits(line, self._delimiter), len(self.names)
        for pieces in splits:
            if not self.names[-1] and len(pieces) == width - 1 and line.endswith("\n"):
                pieces.append("")
        if len(splits) == 1 and len(splits[0]) == width:
            return {self._cells(splits[0])}
        # A spreadsheet may add empty cells to a row.
        splits += [pieces[:width] for pieces in splits if pieces[width:] and not "".join(pieces[width:]).strip()]
        # Users choose a job's name and constraints. The site's own names hardly ever hold the delimiter.
        for forms in (self._forms, self._loose_forms):
            if found := {reading for pieces in splits for reading in self._fitted(pieces, forms)}:
                return found
        if whole := {self._cells(pieces) for pieces in splits if len(pieces) == width}:
            return {self._cells(splits[0])} if len(splits[0]) == width and '"' in line else whole
        raise Unusable(Flaw.FIELDS if line.endswith("\n") else Flaw.CUT_OFF)

    def _cells(self, pieces: Sequence[str]) -> Reading:
        return tuple([pieces[place].strip() for place in self._places])

    def _fitted(self, pieces: Sequence[str], forms: Sequence[re.Pattern[str] | None]) -> set[Reading]:
        """Return the readings in which each column takes one piece or more, and has its form."""
        extra = len(pieces) - len(forms)
        if extra > _MOST_EXTRA:
            raise Unusable(Flaw.AMBIGUOUS)
        # The readings of the columns so far, by the number of extra pieces that those have taken.
        so_far: dict[int, set[Reading]] = {0: {()}} if extra >= 0 else {}
        for place, form in enumerate(forms):
            used = place in self._places
            if form is None and not used:
                so_far = _after_any_text(so_far, extra)
                continue
            after: dict[int, set[Reading]] = {}
            for taken, readings in so_far.items():
                for until in range(taken, min(extra + 1, taken + (self._pieces if form else _MOST_PIECES))):
                    cell = self._delimiter.join(pieces[place + taken : place + until + 1]).strip()
                    if form is None or form.fullmatch(cell):
                        longer = {(*reading, cell) for reading in readings} if used else readings
                        after[until] = _few(after.get(until, set()) | longer)
            so_far = after
        if len(found := so_far.get(extra, set())) > _MOST_READINGS:
            raise Unusable(Flaw.AMBIGUOUS)
        return found


def _after_any_text(so_far: dict[int, set[Reading]], extra: int) -> dict[int, set[Reading]]:
    after, readings = {}, set[Reading]()
    for taken in range(min(so_far, default=extra + 1), extra + 1):
        after[taken] = readings = _few(readings | so_far[taken]) if taken in so_far else readings
    return after


def _few(readings: set[Reading]) -> set[Reading]:
    """Return the readings, or just enough of them to show that they are too many."""
    return readings if len(readings) <= _MOST_READINGS else set(list(readings)[: _MOST_READINGS + 1])
