"""Reads Slurm's jobs from what squeue, `scontrol show job`, sbatch and srun print."""

import re

from nodeward.doctor.evidence import Evidence, quoted
from nodeward.doctor.statements import slurm_jobs
from nodeward.schedulers.commands import Commands
from nodeward.schedulers.scheduler import SchedulerError

_ID = re.compile(r"[0-9]{1,12}(?:[_+](?:[0-9]{1,12}|\[[0-9,%:.-]*+\]?))?")
_STATES = {"PD": "PENDING", "R": "RUNNING", "CG": "COMPLETING", "CF": "CONFIGURING", "NF": "NODE_FAIL"}
_STATES |= {state: state for state in _STATES.values()} | {"PEND": "PENDING", "RUNN": "RUNNING"}
_ELAPSED = re.compile(r"(?:\d++-)?\d++(?::\d\d){1,2}")
_IN_BRACKETS = re.compile(r"(?<!\S)\((?!null\))([A-Za-z][^()]*+)(?:\)|$)")
_FIELD = re.compile(r"(?<!\S)(JobId|JobState|Partition|Reason|Dependency|TimeLimit|NumNodes|ExitCode)=(\S++)")
_REASON = re.compile(r"(?<!\S)Reason=(\S++(?: Unavail\S++)?)")
_SUBMISSIONS = [(re.compile(pattern), statement) for pattern, statement in slurm_jobs.SUBMISSIONS.items()]
_SUBMITTED = re.compile(r"\b(?:sbatch|srun|salloc): |[Bb]atch job submission failed|Unable to allocate resources")
_HELD_AFTER_LAUNCH = re.compile("launch.failed.requeued.held")
"""The log's rules explain this reason, together with the node's fault."""
_SELF_EVIDENT = re.compile(
    r"(?<![\w/])(?:(?:Assoc|QOS)(?:Max|Grp|Min)[A-Z]\w++|Partition(?:TimeLimit|NodeLimit|Down|Inactive|Config)\b"
    r"|DependencyNeverSatisfied|BadConstraints|JobHeld(?:Admin|User)|ReqNodeNotAvail[^()]{0,40}+"
    r"|Nodes required for job are DOWN)"
)
"""Reasons that mean the same in a sentence as in a table."""


class JobReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._columns: list[str] = []
        self._unexplained: tuple[str, str, str] | None = None
        """The id, partition and line of a waiting job whose reason may have been wrapped to the next line."""

    def take(self, text: str) -> bool:
        """Read a line, and return whether it was part of squeue's table, or a refused submission."""
        cells = [cell.strip() for cell in text.split("|")] if "|" in text else text.split()
        before, self._unexplained = self._unexplained, None
        if _HELD_AFTER_LAUNCH.search(text):
            return False
        if "JOBID" in cells and text.isupper():
            self._columns = cells
            return True
        if before and (wrapped := _IN_BRACKETS.search(text)) and len(text[: wrapped.start()].split()) < 4:
            waits(self._evidence, before[0], before[1], wrapped[1], f"{before[2]} {text}")
            return True
        return self._row(text, cells) or self._submission(text)

    def _row(self, text: str, cells: list[str]) -> bool:
        place = next((place for place, cell in enumerate(cells) if cell in _STATES), None)
        named = dict(zip(self._columns, cells, strict=False))
        job = named["JOBID"] if _ID.fullmatch(named.get("JOBID", "")) else next(iter(cells), "")
        if not _ID.fullmatch(job):
            return False
        state = "" if place is None else _STATES[cells[place]]
        bracketed = _IN_BRACKETS.findall(text.replace("|", " "))
        rest = [" ".join(cells[start:]) for start in range(1, min(len(cells), 30))]
        reason = bracketed[-1] if bracketed else next(filter(slurm_jobs.is_reason, reversed(rest)), "")
        timed = any(map(_ELAPSED.fullmatch, cells))
        if not ((state and (timed or self._columns or reason)) or (self._columns and slurm_jobs.is_reason(reason))):
            return False
        partition = named.get("PARTITION", cells[1] if place == 4 else "")
        if state not in ("", "PENDING"):
            _other_state(self._evidence, job, state, text)
        elif reason:
            waits(self._evidence, job, partition, reason, text)
        else:
            self._unexplained = job, partition, text
        return True

    def _submission(self, text: str) -> bool:
        if _SUBMITTED.search(text):
            for pattern, statement in _SUBMISSIONS:
                if pattern.search(text):
                    self._evidence.stated.add(statement, quoted(text))
                    return True
        return False


def mentioned(evidence: Evidence, text: str) -> bool:
    """Read a job's reason that stands in a sentence or alone, and return whether there was one."""
    if found := _SELF_EVIDENT.search(text):
        reason = found[0] if slurm_jobs.is_reason(found[0]) else ""
        reason = re.sub(r"^ReqNodeNotAvail(?!,? *(?:May be|Reserved)).*", "ReqNodeNotAvail", reason)
        if reason:
            waits(evidence, "", "", reason, text)
        return bool(reason)
    return False


def read_record(evidence: Evidence, text: str) -> None:
    """Read one record of `scontrol show job`, or a part of one."""
    fields = dict(reversed(_FIELD.findall(text)))
    job = fields.get("JobId", "") if _ID.fullmatch(fields.get("JobId", "")) else ""
    line = " ".join(f"{key}={value}" for key, value in reversed(fields.items()))
    state, reason = fields.get("JobState", "PENDING"), _REASON.search(text)
    if reason and _HELD_AFTER_LAUNCH.match(reason[1]):
        return
    if state not in ("PENDING", "REQUEUE_HOLD"):
        _other_state(evidence, job, state, line)
    elif reason:
        waits(evidence, job, fields.get("Partition", ""), reason[1].replace("_", " "), line)


def read_live(evidence: Evidence, commands: Commands) -> None:
    """Read the waiting jobs of the live cluster."""
    try:
        listing = commands.run("squeue", "--all", "--noheader", "--states=PENDING", "--format=%i|%P|%r")
    except SchedulerError as error:
        evidence.note(f"The waiting jobs were not checked: {error}")
        return
    for line in listing.split("\n"):
        cells = line.split("|", 2)
        if len(cells) == 3 and _ID.match(cells[0]):
            job, partition, reason = cells
            statement = slurm_jobs.of_reason(reason, partition, live=True)
            evidence.stated.add(statement, quoted(f"squeue: job {job} in {partition} waits for {reason}"), job=job)


def waits(evidence: Evidence, job: str, partition: str, reason: str, line: str) -> None:
    line = quoted(" ".join(line.split()))
    evidence.stated.add(slurm_jobs.of_reason(reason.strip(), partition, live=False), line, job=job)
    if doubt := slurm_jobs.if_nothing_runs(reason.strip()):
        evidence.stated.if_idle(doubt, line, job)


def _other_state(evidence: Evidence, job: str, state: str, line: str) -> None:
    evidence.stated.runs_jobs |= state in ("RUNNING", "CONFIGURING")
    if state == "COMPLETING":
        evidence.stated.if_idle(slurm_jobs.COMPLETING, quoted(line), job)
    elif statement := slurm_jobs.of_state(state):
        evidence.stated.add(statement, quoted(line), job=job)
