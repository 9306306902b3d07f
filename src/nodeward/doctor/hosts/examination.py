"""Collects the findings and notes about a Grid Engine or PBS cluster."""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nodeward.doctor.report import Confidence, Report, ReportedCause, brief
from nodeward.schedulers.commands import Commands, chunks

_LINES = 10
_LINE_LENGTH = 400


@dataclass
class Examination:
    commands: Commands
    variables: Mapping[str, str]
    """What the scheduler's commands need in their environment."""
    config: Path | None
    report: Report = field(default_factory=Report)
    missing_setup: list[tuple[str, list[str]]] = field(default_factory=list)
    """Set-up that is missing, with the steps that supply it."""

    def command(self, program: str, *arguments: str) -> str:
        """Return a command as it must be typed in the shell that started doctor."""
        path = self.commands.find(program)
        unset = [f"{key}={value}" for key, value in self.variables.items() if os.environ.get(key) != value]
        name = program if shutil.which(program) == path else path
        return shlex.join([*(["env", *unset] if unset else []), name, *arguments])

    def on_each(self, names: Iterable[str], program: str, *flags: str) -> list[str]:
        return [self.command(program, *flags, *chunk) for chunk in chunks(names)]

    def find(
        self,
        cause: str,
        nodes: Iterable[str],
        summary: str,
        evidence: Sequence[str],
        fix: Iterable[str],
        confidence: Confidence = "high",
    ) -> None:
        lines = [line[:_LINE_LENGTH] for line in evidence[:_LINES]]
        lines += [f"and {len(evidence) - _LINES:,} more"] if evidence[_LINES:] else []
        names, steps = tuple(dict.fromkeys(nodes)), tuple(dict.fromkeys(fix))
        self.report.findings.append(ReportedCause(cause, names, summary, confidence, tuple(lines), steps))

    def note(self, nodes: Sequence[str], text: str) -> None:
        if nodes:
            self.report.notes.append(f"{brief(nodes)}: {text}")

    def silent(self, lines: Mapping[str, str], daemon: str, fix: Iterable[str]) -> None:
        if lines:
            summary = (
                f"The server does not hear from {daemon} on {brief(lines)}, so no job starts there. The host is off "
                f"or cut off, or {daemon} has stopped. For a short while after a server restart, every host looks so."
            )
            first = f"# On each host, see that it is up and can reach the server; read {daemon}'s log, and start it."
            self.find("not-responding", lines, summary, list(lines.values()), [first, *fix], "medium")

    def booting(self, nodes: Sequence[str]) -> None:
        self.note(nodes, "not heard from yet, and taken to be booting. If that lasts, see `nodeward why NODE`.")
