"""The input and the result of each function that gives advice."""

import re
from dataclasses import dataclass

from nodeward.doctor.advice import steps
from nodeward.doctor.cases import Case
from nodeward.doctor.evidence import Evidence, Observation, Sure, Variant

_DAEMONS = ("slurmd", "slurmctld", "slurmdbd")


@dataclass(frozen=True)
class Advice:
    summary: str
    fix: list[str]
    sure: Sure | None = None
    """The confidence to report, in place of that of the surest observation."""


@dataclass(frozen=True)
class Context:
    case: Case
    nodes: list[str]
    closed: list[str]
    """The nodes that this fix should put back in service. A node with two faults is left to the later fix."""
    others: dict[str, Case]
    evidence: Evidence

    def figures(self) -> dict[tuple[int, int], list[str]]:
        """Group the nodes by the newest pair of figures that each was seen with."""
        groups: dict[tuple[int, int], list[str]] = {}
        for node in (*self.nodes, ""):
            paired = [seen for seen in self.case.seen.get(node, ()) if len(seen.figures) == 2]
            if paired and (node or not groups):
                first, second = max(paired, key=lambda seen: (seen.sure, seen.place)).figures
                groups.setdefault((first, second), []).extend([node] if node else [])
        return groups

    def figure(self) -> int | None:
        return next((seen.figures[0] for seen in self.case.observations if seen.figures), None)

    def shows(self, variant: Variant) -> bool:
        return any(seen.variant is variant for seen in self.case.observations)

    def details(self) -> list[str]:
        return list(dict.fromkeys(seen.detail for seen in self.case.observations if seen.detail))

    def explained(self) -> str:
        """Return the sentences that the config checks left."""
        return " ".join(self.details()[:5])

    def _lines(self) -> list[Observation]:
        """Return the case's own observations and those folded under it, in the order of the input."""
        groups = (group for by_node in (self.case.seen, *self.case.folded.values()) for group in by_node.values())
        return sorted((seen for group in groups for seen in group), key=lambda seen: seen.place)

    def daemon(self, usual: str = "") -> str:
        """Return the daemon that the lines are from, or `usual` if they do not show it."""
        return next((seen.program for seen in self._lines() if seen.program in _DAEMONS), usual)

    def only_of_commands(self) -> bool:
        """Return whether all the logged lines are from commands such as scontrol, and so show no daemon stopping."""
        return all(seen.program not in ("", "systemd", *_DAEMONS) for seen in self._lines() if seen.logged)

    def exited(self, usual: str = "") -> str:
        """Return a sentence that says that the daemon exited, if the evidence shows that."""
        stopped = any(seen.cause == "daemon-stopped" or "fatal: " in seen.line for seen in self._lines())
        return f"{self.daemon(usual) or 'A Slurm program'} exited. " if stopped else ""

    def said(self) -> str:
        """Return a sentence that quotes the first of the surest lines."""
        first = min(
            self.case.observations, key=lambda seen: (not seen.logged, -seen.sure, bool(seen.explained_by), seen.place)
        )
        return f'The {"log" if first.logged else "evidence"} says: "{first.words[:200]}".'

    def there(self, *commands: str, usual: str = "") -> list[str]:
        """Return steps that run the commands on the host that wrote the lines."""
        daemon = self.daemon(usual)
        if self.nodes and daemon in ("slurmd", ""):
            return [step for command in commands for step in steps.on(self.nodes, command)]
        return [*([] if daemon == "slurmctld" else [steps.say("On the host that wrote these lines:")]), *commands]

    def start_again(self, usual: str = "") -> list[str]:
        if not (daemon := self.daemon(usual)):
            return [steps.say("Start the daemon again.")]
        start = f"systemctl restart {daemon}"
        return [*steps.on(self.nodes, start), *self.resume()] if self.nodes and daemon == "slurmd" else [start]

    def setting(self, key: str, stock: str) -> str:
        """Return a value from slurm.conf if it is plain enough to stand in a command, or else `stock`."""
        value = self.evidence.conf.get(key)
        return value if re.fullmatch(r"[\w/][\w./-]*", value, re.ASCII) else stock

    def slurmd_log(self, pattern: str = "") -> list[str]:
        path = self.evidence.conf.get("slurmdlogfile")
        path = re.sub("%[nh]", self.nodes[0], path) if self.nodes else path
        known = re.fullmatch(r"/[\w./-]*", path, re.ASCII)
        if pattern:
            command = f'grep -iE "{pattern}" {path}' if known else f'journalctl -u slurmd | grep -iE "{pattern}"'
            command += " | tail"
        else:
            command = f"tail -n 100 {path}" if known else "journalctl -u slurmd -n 100 --no-pager"
        hint = [] if known else [steps.say("If SlurmdLogFile is set, read that file in place of the journal.")]
        return [*steps.look(self.nodes, command), *hint]

    def resume(self, once: str = "") -> list[str]:
        condition = [steps.say(f"Once {once}:")] if once and self.closed else []
        return [*condition, *steps.update(self.closed, "state=resume")]

    def resume_when_valid(self) -> list[str]:
        """Return steps that wait for INVALID_REG to go, since it blocks a resume, and then clear the DRAIN."""
        if not self.nodes:
            return [steps.say("When `scontrol show node` no longer shows INVALID_REG, set the node to state=resume.")]
        return [*steps.wait_without(self.closed, steps.UNREGISTERED), *self.resume()]

    def restart_slurmd(self) -> list[str]:
        shown = self.evidence.shown
        running = [node for node in self.nodes if node not in shown or not shown[node].off]
        return steps.on(running, "systemctl restart slurmd") if running or not self.nodes else []
