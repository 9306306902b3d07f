"""Finds the lines of slurm.conf that this release of Slurm refuses, and notes those that a later one will."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from nodeward.doctor import conf_values
from nodeward.doctor.conf import Conf
from nodeward.doctor.conf_keys import KEYS, NEWEST, OLDEST, Release
from nodeward.doctor.conf_values import Refusal, spelled
from nodeward.doctor.evidence import Evidence, Observation, Sure, quoted
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

_OLDEST_IN_USE: Release = (22, 5)
"""Where the release is unknown, a line is a finding only if every release from this one on refuses it."""
_MOST = 200
_MOST_NOTES = 10
_MARKS_SLURM_CONF = {"clustername", "slurmctldhost", "controlmachine", "partitionname", "nodename"}
_OF_SLURMDBD = {"dbdhost", "storagetype"}
_PRINTED = re.compile(r"\w++\s{2,}+=|[A-Z]++_\w++\s*+=|.*\b(?:TotalCPUs|Arch)=")
"""Starts a line that scontrol printed. Its values have units, and Slurm has accepted them."""
_OF_A_FAILED_START = ("conf-error", "daemon-stopped", "controller-unreachable")
_SEVERAL_PAIRS = ("slurmctldhost", "poweraction")


def check(evidence: Evidence) -> None:
    release, notes = evidence.version[:2], 0
    for line, refusal in islice(_refused(evidence.conf), _MOST):
        sentence = f"{_who(refusal)}: {refusal.why}"
        if sure := _confidence(evidence, line, refusal):
            evidence.see(Observation("conf-error", refusal.why, quoted(str(line)), sure, detail=sentence))
        elif refusal.since > (release or OLDEST) and (notes := notes + 1) <= _MOST_NOTES:
            evidence.note(f"{'Mend this before an upgrade. ' * bool(release)}{sentence}")


def _confidence(evidence: Evidence, line: ConfLine, refusal: Refusal) -> Sure | None:
    """Return how sure it is that the site's Slurm refuses the line, or None if it may well accept it."""
    # A pasted line may have been edited by hand.
    most = Sure.HIGH if line.path else Sure.MEDIUM
    if evidence.version:
        return most if refusal.holds_for(evidence.version[:2]) else None
    if not (refusal.holds_for(_OLDEST_IN_USE) and refusal.holds_for(NEWEST)):
        return None
    if refusal.since == OLDEST:
        return most
    # If Slurm lists nodes or logs other faults, it may well be old enough to have started with this line.
    others = [cause for cause in evidence.observations if cause not in _OF_A_FAILED_START and cause[0] != "("]
    return None if evidence.shown or others else Sure.MEDIUM


def _who(refusal: Refusal) -> str:
    if refusal.since > OLDEST:
        return f"From Slurm {spelled(refusal.since)} on, slurmctld does not start with this"
    if refusal.until and refusal.until <= NEWEST:
        return f"Before Slurm {spelled(refusal.until)}, slurmctld does not start with this"
    return "slurmctld does not start with this"


def _refused(config: Conf) -> Iterator[tuple[ConfLine, Refusal]]:
    marked = {line.path for line in config.lines if _MARKS_SLURM_CONF & line.values.keys()}
    named = {line.path for line in config.lines if "clustername" in line.values}
    others = {line.path for line in config.lines if _OF_SLURMDBD & line.values.keys()} - named
    for line in config.lines:
        if line.kind not in ("", "nodename", "partitionname") or (line.path and line.path in others):
            continue
        if not _PRINTED.match(line.text):
            yield from ((line, found) for found in _of_line(line, strict=bool(line.path and line.path in marked)))
    yield from _of_the_whole(config)


def _of_line(line: ConfLine, *, strict: bool) -> Iterator[Refusal]:
    """Yield a line's refusals. Only a `strict` line is known to be from slurm.conf, and to be as Slurm reads it."""
    pairs = list(line.values.items())[:100]
    if not line.kind:
        if strict and pairs[1:] and pairs[0][0] not in _SEVERAL_PAIRS and ("", pairs[1][0]) in KEYS:
            yield Refusal("A line has two settings. Give each a line of its own.")
        pairs = pairs[:1]
    for name, value in pairs[bool(line.kind) :]:
        if not strict:
            value = value.rstrip(".,;:)`'\"")
            if (line.kind, name) not in KEYS or not value or (name == "state" and line.kind == "partitionname"):
                continue
        elif not value and line.text.endswith("="):
            yield Refusal(f"'{name[:60]}' has no value. Give it one, or remove it.")
            continue
        yield from conf_values.refusals(line.kind, name, value)


def _of_the_whole(config: Conf) -> Iterator[tuple[ConfLine, Refusal]]:
    if config.has("selecttype", "select/linear") and config.has("topologyplugin", "topology/tree"):
        why = "select/linear no longer works with topology/tree. Use select/cons_tres."
        yield config.settings["selecttype"], Refusal(why, (24, 5))
    if config.whole:
        times = Counter((line.path, line.values["partitionname"]) for line in config.partitions)
        for line in config.partitions:
            if line.path and times[line.path, line.values["partitionname"]] > 1:
                yield line, Refusal(f"The partition {line.values['partitionname'][:60]} is defined twice.")
