"""The reasons that Slurm puts on a node: who took the node out of service, and for what cause.

The daemon must never take a person's drain for Slurm's, so `classify` accepts only a whole wording, exactly as Slurm
writes it. `diagnose` only gives a name to the cause, so it also accepts a wording that is quoted or cut off.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from nodeward.core.ports.snapshot import DrainedBy, SchedulerFault
from nodeward.schedulers import notes


class Wording(NamedTuple):
    cause: str
    start: str
    """Slurm's words, with * for a part that varies and \\* for a star."""
    fault: SchedulerFault | None
    """None if no supported Slurm writes this reason. The daemon then takes it for a person's."""
    rest: str = ""
    """A pattern for all that Slurm writes after the start."""


class Diagnosis(NamedTuple):
    cause: str
    figures: tuple[int, ...]
    """The numbers of "(0 != 2)" or "(a < b)", in order. Empty where the reason has none, or was cut before them."""


_LIST = r"\([^()\s]*\)"
_COUNTS = r"\((reported:)?\d+ (<|!=) ([\d.]+% of configured:)?\d+\)"
_GRES, _SIZE, _SOCKETS = f"( {_COUNTS})?", f"( ?{_COUNTS})?", r" .* match socket boundaries\..*"
_STEP = r"( \((JobId|StepId)=[^()]*\))?"
_FEATURES = f" {_LIST} are not a superset of currently active changeable features {_LIST}"
_MISMATCH, _OTHER, _NEVER_CAME = SchedulerFault.MISMATCH, SchedulerFault.OTHER, SchedulerFault.NEVER_CAME
# A reason that holds several wordings is named for the first row, so what a node reported stands before the silence or
# the timeout that followed.
WORDINGS = (
    Wording("gres-count-changed", "gres/* count changed and jobs are using them", _MISMATCH, _GRES),
    Wording("gres-count-changed", "gres/* count changed from", None),  # A looser form of the next.
    Wording("gres-count-changed", "gres/* count changed for", None),  # Only in the log, up to 18.08.
    Wording("gres-count-low", "gres/* count reported lower than configured", _MISMATCH, _GRES),
    Wording("gres-count-low", "gres/* count too low", _MISMATCH, _GRES),
    Wording("gres-type-mismatch", "gres/* type changed and jobs are using them", _MISMATCH, _GRES),
    Wording("gres-type-mismatch", "gres/* type (*) reported but not configured", _MISMATCH, _GRES),
    Wording("gres-cores", "* GRES core specification", _MISMATCH, _SOCKETS),
    Wording("gres-cores", "* GRES autodetected core affinity", _MISMATCH, _SOCKETS),
    Wording("gres-cores", "RestrictedCoresPerGPU", _MISMATCH, r"(=\d+ but|: We can.t restrict) .*"),
    Wording("gres-cores", "invalid GRES cpu", None),  # Only in the log of Slurms before 22.05.
    Wording("gres-unreadable", "Could not unpack gres data", _MISMATCH),
    Wording("low-memory", "Low RealMemory", _MISMATCH, _SIZE),
    Wording("low-cpus", "Low CPUs", _MISMATCH, _SIZE),
    Wording("low-cpus", r"Low socket\*core\*thread count", _MISMATCH, _SIZE),
    Wording("low-cpus", r"Low socket\*core count", _MISMATCH, _SIZE),  # Up to 19.05; it can outlive an upgrade.
    Wording("low-cpus", "Bad core count", _MISMATCH),
    Wording("low-tmp-disk", "Low TmpDisk", _MISMATCH, _SIZE),
    Wording("node-description", "CoreSpec differ", _MISMATCH),
    Wording("node-description", "Reported active features", _MISMATCH, _FEATURES),
    Wording("node-description", "Failed to parse dynamic_conf nodeline", _MISMATCH),
    Wording("node-description", "Failed to set topology", _MISMATCH, "( '[^']*')?"),
    Wording("node-description", "Failed to set node feature", _OTHER, r"\(s\): '[^']*'"),
    Wording("node-description", "Invalid KNL modes", _OTHER),
    Wording("node-description", "Node not found by capmc", _OTHER),
    Wording("energy-unreadable", "Cannot collect energy data", _OTHER, r"\."),
    Wording("spool-full", "SlurmdSpoolDir is full", _OTHER),
    Wording("unkillable-step", "Kill task failed", _OTHER, _STEP),
    Wording("prolog-failed", "Prolog error", _OTHER),
    Wording("prolog-failed", "Prolog/Epilog failure", _OTHER),
    Wording("prolog-failed", "Prolog failure", None),  # Only in Slurm's messages. Sites' prologs drain with it.
    Wording("epilog-failed", "Epilog error", _OTHER),
    Wording("job-setup-failed", "Job env setup error", _OTHER),
    Wording("job-setup-failed", "batch job complete failure", _OTHER),
    Wording("job-setup-failed", "Job step not running", _OTHER, _STEP),
    Wording("duplicate-job", "Duplicate jobid", _OTHER),
    Wording("switch-cleanup-failed", "switch_g_job_postfini failed", _OTHER),
    Wording("name-resolution", "NO NETWORK ADDRESS FOUND", _NEVER_CAME),
    Wording("unexpected-reboot", "Node unexpectedly rebooted", _OTHER),
    Wording("unexpected-reboot", "Node silently failed", None),  # Only Slurms before 2.6.
    Wording("reboot-timeout", "reboot timed out", _NEVER_CAME),
    Wording("resume-timeout", "ResumeTimeout reached", _NEVER_CAME),
    Wording("not-responding", "Not responding", SchedulerFault.SILENT),
)
_DOWN_ONLY = (SchedulerFault.SILENT, _NEVER_CAME)
"""Slurm sets a node down for these faults, and never drains it."""
_SAID_BY_PEOPLE = ("not-responding", "low-memory", "low-cpus", "unkillable-step", "prolog-failed", "epilog-failed")
"""Slurm writes no further words after these causes, so any that follow are a person's."""
_REBOOT_STAGES = ("reboot requested", "Reboot ASAP", "reboot issued")
"""What Slurm writes while it carries out `scontrol reboot`. They name no fault, and it appends one that follows."""
_BETWEEN_PARTS = re.compile(r" : |, (?![^()]*\))|(?<=\S)(?=gres/\S{1,80} count too low)")
"""Slurm appends the complaint about a GRES type's count with no separator."""
_SHORTEST_CUT = 12
"""A reason cut off sooner than this could be anybody's words."""
_LONGEST = 2000
_FIGURES = re.compile(
    r"[^(,:]{0,40}?(?:\((?:reported:)?(\d{1,18}) ?(?:<|!=) ?(?:[\d.]+% of configured:)?(\d{1,18})\)"
    r"|(\d{1,18}) to (\d{1,18}))"
)


def _pieces(wording: Wording) -> list[str]:
    """Return a pattern for each character of a wording's start."""
    letters = re.findall(r"\\?.", wording.start)
    return [r"\S{1,80}" if letter == "*" else re.escape(letter[-1]) for letter in letters]


_STARTS = [(wording, "".join(_pieces(wording))) for wording in WORDINGS]
_EXACT = [(w.fault, re.compile(start.replace(r"\(\S{1,80}\)", _LIST) + w.rest)) for w, start in _STARTS if w.fault]
_BY_CAUSE = {w.cause: re.compile("|".join(s for other, s in _STARTS if other.cause == w.cause)) for w in WORDINGS}


@cache
def _any_beginning(wording: Wording) -> re.Pattern[str]:
    pieces = _pieces(wording)
    return re.compile("".join(f"(?:{piece}" for piece in pieces) + ")?" * len(pieces))


def classify(
    reason: str, *, down: bool, checkers: tuple[str, ...] = ()
) -> tuple[DrainedBy, SchedulerFault | None, str]:
    """Return who closed the node, any fault that Slurm has named, and the reason without our mark.

    A person's reason may quote one of Slurm's, so only a reason made wholly of Slurm's is a fault.
    """
    drained_by, text = notes.author(reason, checkers)
    if drained_by is not DrainedBy.PERSON:
        return drained_by, SchedulerFault.OTHER if drained_by is DrainedBy.CHECKER else None, text
    faults = [_fault(part, down) for part in _BETWEEN_PARTS.split(reason) if part not in _REBOOT_STAGES]
    if faults and all(faults):
        return DrainedBy.SCHEDULER, faults[0], reason
    appended = faults[-1] if faults and " : " in reason and faults[-1] in _DOWN_ONLY else None
    return DrainedBy.PERSON, appended, reason


def _fault(part: str, down: bool) -> SchedulerFault | None:
    found = (fault for fault, pattern in _EXACT if pattern.fullmatch(part))
    return next((fault for fault in found if down or fault not in _DOWN_ONLY), None)


@lru_cache(maxsize=1024)
def diagnose(reason: str) -> Diagnosis | None:
    """Return the root cause in a reason, or None for words that are not Slurm's or that name no fault."""
    return next(iter(diagnose_all(reason)), None)


def diagnose_all(reason: str) -> list[Diagnosis]:
    """Return every cause in a reason, the root first. The reason may be cut off, as `sinfo -R` does."""
    reason = " ".join(reason[:_LONGEST].split())
    matches = ((cause, pattern.search(reason)) for cause, pattern in _BY_CAUSE.items())
    found = [Diagnosis(cause, _figures(reason, match.end())) for cause, match in matches if match]
    if not found and len(causes := might_be(reason)) == 1:
        return [Diagnosis(causes[0], ())]
    return found


def is_slurms(reason: str) -> bool:
    """Return whether a reason starts with Slurm's words, and is not somebody's note that quotes them."""
    reason = reason[:_LONGEST]
    for cause, pattern in _BY_CAUSE.items():
        if match := pattern.match(reason):
            return not (cause in _SAID_BY_PEOPLE and re.match(r",? [a-z]", reason[match.end() :]))
    return bool(might_be(reason))


def might_be(cut: str) -> list[str]:
    """Return the causes that have a wording which begins with these words."""
    cut = cut.rstrip(" .+…")
    wordings = (wording for wording in WORDINGS if len(cut) >= _SHORTEST_CUT and wording.start[0] != "*")
    return list(dict.fromkeys(wording.cause for wording in wordings if _any_beginning(wording).fullmatch(cut)))


def _figures(reason: str, after: int) -> tuple[int, ...]:
    match = _FIGURES.match(reason, after)
    return tuple(int(number) for number in match.groups() if number) if match else ()
