"""Runs Grid Engine's own commands, and parses their XML, which holds users' bytes as they were typed."""

import os
import pwd
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nodeward.schedulers.commands import Commands
from nodeward.schedulers.gridengine.settings import GridEngineTable
from nodeward.schedulers.scheduler import Finding, SchedulerError

_NONE_DEFINED = re.compile(r"no [\w ]+ defined|No resource quota set found|No cluster queue or queue instance .*")
DEBIAN_ROOT = "/var/lib/gridengine"
"""Debian's commands use it when SGE_ROOT is not set."""
_FILTERS = {"-q", "-l", "-pe", "-U", "-qs"}
"""The options with which qstat leaves out hosts and their running jobs, and does not say so."""
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_JOB = re.compile(r"(<job_list\b[^>]*>)(.*?)</job_list>", re.DOTALL)
_ESSENTIAL = ("JB_job_number", "JB_owner", "state", "slots", "tasks")
GARBLED = "garbled"
"""The element that marks a job of which only the essentials could be saved."""


def variables(table: GridEngineTable) -> dict[str, str]:
    return {key: str(value) for key, value in (("SGE_ROOT", table.root), ("SGE_CELL", table.cell)) if value}


class GridEngineCommands(Commands):
    def __init__(self, table: GridEngineTable) -> None:
        # Times are printed in the client's zone, with no offset.
        plain = {"TZ": "UTC", "LC_ALL": "C", "SGE_SINGLE_LINE": "1", "SGE_LONG_QNAMES": "-1"}
        package = "Grid Engine's client commands (the gridengine-client package)"
        super().__init__(table.bin_dir, {**os.environ, **variables(table), **plain}, table.timeout, package)

    def document(self, program: str, *arguments: str, roots: tuple[str, ...]) -> Element:
        text = self.run(program, "-xml", *arguments)
        if program == "qstat" and (found := next(self.filters(), None)):
            raise SchedulerError(f"{found.summary}; {found.fix}")
        return parse_xml(text, program, *roots)

    def filters(self) -> Iterator[Finding]:
        """Yield a finding for each file of default options that makes qstat hide hosts or jobs."""
        cell = Path(self.environment.get("SGE_ROOT", DEBIAN_ROOT), self.environment.get("SGE_CELL", "default"))
        for path in (cell / "common/sge_qstat", Path(_home(), ".sge_qstat")):
            try:
                text = path.read_text(errors="replace")
            except OSError:
                continue
            if found := _FILTERS.intersection(re.sub(r"#.*", "", text).split()):
                summary = f"{path} gives qstat {min(found)}, which hides hosts or jobs"
                yield Finding(summary, "take that option out of it")

    def show(self, *arguments: str) -> str:
        """Return qconf's output, with long lines joined. It exits 1 both for an empty list and for a dead qmaster."""
        if not arguments:
            return ""
        reply = self.attempt("qconf", *arguments)
        if _NONE_DEFINED.fullmatch((reply.out + reply.errors).strip()):
            return ""
        if reply.code:
            raise reply.refusal()
        return re.sub(r"\\\n\s*", "", reply.out)


def _home() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return "/"


def parse_xml(text: str, program: str, *roots: str) -> Element:
    """Return the document's root. A document that is cut off is an error, whatever it holds."""
    text = _FORBIDDEN.sub("\ufffd", text)
    root = _parsed(text)
    if root is None:
        root = _parsed(_JOB.sub(_mended, text))
    if root is None or root.tag not in roots:
        raise SchedulerError(f"{program}'s answer is cut off, or is not the XML that was asked for")
    return root


def _parsed(text: str) -> Element | None:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return None


def _mended(job: re.Match[str]) -> str:
    if _parsed(job[0]) is not None:
        return job[0]
    found = (re.search(rf"<{tag}>[^<>&]*</{tag}>", job[2]) for tag in _ESSENTIAL)
    return f"{job[1]}{''.join(field[0] for field in found if field)}<{GARBLED}/></job_list>"
