"""Reads the logs, errors and listings of Grid Engine, Torque and OpenPBS, line by line."""

import re
from functools import lru_cache

from nodeward.doctor import limits
from nodeward.doctor.evidence import Evidence, quoted
from nodeward.doctor.stated import Statement
from nodeward.doctor.statements import gridengine, pbs
from nodeward.doctor.statements.rule import Rule

_SCHEDULERS = (("Grid Engine", gridengine), ("PBS", pbs))
_NAME = re.compile(r"[A-Za-z][\w.-]{0,200}+", re.ASCII)
_JOB = re.compile(r"(?:job_number: ++|Job Id: )(\d{1,12})", re.ASCII)
_OF_SLURM = re.compile(r"\b(?:slurm(?:ctld|d|dbd|stepd)|munged|srun|sbatch|salloc)(?:\[\d++\])?: |^\[\d{4}-\d\d-\d\dT")
_BEFORE_THE_MESSAGE = re.compile(r"^.{0,80}?\|[EC]\||^(?:[^;]{0,80}+;){5}|^\w{3} ++\d++ [\d:]++ \S++ ")
_SHOUTED = re.compile(r"\b(?:ERROR|FATAL|CRITICAL)\b")
"""Among a scheduler's lines, one with such a word is an error of it, even if wrapping has cut off its start."""
_UNKNOWN_KEPT = 10
_ZEROS = str.maketrans("123456789", "0" * 9)


@lru_cache(maxsize=2048)
def _rule_for(shape: str) -> tuple[str, Rule | None]:
    """Return the scheduler and the rule for the lines that differ from this one only in their digits."""
    rules = ((name, rule) for name, scheduler in _SCHEDULERS for rule in scheduler.RULES)
    return next((pair for pair in rules if pair[1].pattern.search(shape)), ("", None))


class OtherReader:
    def __init__(self, evidence: Evidence) -> None:
        self.found = False
        self._stated = evidence.stated
        self._node = self._job = self._scheduler = ""
        self._unknown: dict[str, Statement] = {}

    def take(self, text: str, command: str) -> str:
        """Read a line that `command` may have printed. Return the name of the scheduler that it is from, or ""."""
        if _OF_SLURM.search(text):
            return ""
        if _NAME.fullmatch(text):
            self._node = text
            return ""
        if job := _JOB.match(text):
            self._job = job[1]
        if text.startswith("state = ") and self._node:
            text = f"{self._node}: {text}"
        elif re.match(r"(?:sudo )?(?:pbsnodes|qnodes) -\w*l", command) and len(cells := text.split()) > 1:
            text = f"{cells[0]}: state = {' '.join(cells[1:])}"
        name = self._by_rule(text) or self._without_rule(text)
        if not name and self._scheduler and _SHOUTED.search(text):
            name = self._scheduler
            self._stated.add(self._unknown_error(name, text), quoted(text))
        self._scheduler = name or self._scheduler
        self.found |= bool(name)
        return name

    def _by_rule(self, text: str) -> str:
        name, rule = _rule_for(text.translate(_ZEROS))
        if rule and (found := rule.pattern.search(text)):
            fields = {key: value for key, value in found.groupdict().items() if value}
            hosts = [host for key in fields if key.startswith("host") for host in limits.names(fields[key])]
            self._stated.add(rule.statement, quoted(text), hosts, fields.get("job", self._job))
            return name
        return ""

    def _without_rule(self, text: str) -> str:
        for name, scheduler in _SCHEDULERS:
            if scheduler.ERROR.search(text):
                self._stated.add(self._unknown_error(name, text), quoted(text))
            elif scheduler.RUNNING.search(text):
                self._stated.runs_jobs = True
            elif waiting := scheduler.WAITING.search(text):
                self._stated.if_idle(scheduler.UNEXPLAINED, quoted(text), waiting["job"] or self._job)
            elif not (scheduler.LINE.search(text) or scheduler.HEADING.match(text)):
                continue
            return name
        return ""

    def _unknown_error(self, scheduler: str, text: str) -> Statement:
        """Return one statement for each different error. Errors that differ only in their numbers are the same."""
        message = _BEFORE_THE_MESSAGE.sub("", text, count=1).strip()[:200]
        shape = re.sub(r"\d++", "0", message)
        if shape not in self._unknown and len(self._unknown) >= _UNKNOWN_KEPT:
            shape, message = "", f"there are more than {_UNKNOWN_KEPT} kinds, and the evidence has some of the rest"
        summary = f"{scheduler} reports an error that doctor has no rule for: {message}"
        fix = ("# Read the lines around it in the log of the daemon that it names.",)
        return self._unknown.setdefault(shape, Statement("unknown-error", summary, fix, "low"))
