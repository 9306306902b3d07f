"""Asks each slurmctld and slurmdbd whether it answers. A quiet cluster logs nothing when one of them has stopped."""

from collections.abc import Mapping
from datetime import datetime

from nodeward.doctor import limits, messages
from nodeward.doctor.evidence import Evidence, Observation, Sure, quoted
from nodeward.doctor.inputs import reading
from nodeward.doctor.inputs.origin import Origin
from nodeward.schedulers.commands import Commands, NoAnswer
from nodeward.schedulers.scheduler import SchedulerError

TIMEOUT = 20.0
"""Seconds for each question, which is twice the stock MessageTimeout."""
_NO_ACCOUNTING = "accounting-unreachable"


def ask(evidence: Evidence, environment: Mapping[str, str], settings: Mapping[str, str]) -> None:
    """Add the daemons' answers to the evidence. `settings` is the output of `scontrol show config`."""
    commands = Commands(None, environment, TIMEOUT, "Slurm's client commands")
    _controllers(evidence, commands)
    if settings.get("accountingstoragetype", "").endswith("slurmdbd"):
        _accounting(evidence, commands)


def _controllers(evidence: Evidence, commands: Commands) -> None:
    try:
        lines = commands.attempt("scontrol", "ping").out.splitlines(keepends=True)
    except SchedulerError as error:
        evidence.note(f"`scontrol ping` failed, so a controller may be down: {error}")
        return
    reading.text(evidence, [line for line in lines if line.startswith("Slurmctld(")], Origin("scontrol"))


def _accounting(evidence: Evidence, commands: Commands) -> None:
    try:
        reply = commands.attempt("sacctmgr", "--noheader", "--parsable2", "show", "cluster", "format=cluster")
    except NoAnswer as error:
        _see(evidence, str(error), Sure.MEDIUM)
    except SchedulerError as error:
        evidence.note(f"slurmdbd was not checked: {error}")
    else:
        if reply.code and (line := next(filter(_shows_no_answer, reply.errors.splitlines()), "")):
            _see(evidence, line, Sure.HIGH)
        elif reply.code:
            evidence.note(f"slurmdbd was not checked: {reply.refusal()}")


def _shows_no_answer(line: str) -> bool:
    found = messages.recognise(messages.shape_of(line[: limits.MATCHED]))
    return bool(found and found[0].cause == _NO_ACCOUNTING)


def _see(evidence: Evidence, line: str, sure: Sure) -> None:
    place = evidence.next_place()
    evidence.see(Observation(_NO_ACCOUNTING, "sacctmgr", quoted(line), sure, place=place, last=datetime.now()))
