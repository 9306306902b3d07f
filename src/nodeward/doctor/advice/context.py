"""What a piece of advice is given, and what it gives back."""

import re
from dataclasses import dataclass

from nodeward.doctor.advice import steps
from nodeward.doctor.cases import Case
from nodeward.doctor.evidence import Evidence, Sure, Variant


@dataclass(frozen=True)
class Advice:
    summary: str
    fix: list[str]
    sure: Sure | None = None
    """In place of the surest sighting's."""


@dataclass(frozen=True)
class Context:
    case: Case
    nodes: list[str]
    closed: list[str]
    """The nodes that this fix should put back in service. A node with two faults is left to the later fix."""
    others: dict[str, Case]
    evidence: Evidence

    def figures(self) -> dict[tuple[int, int], list[str]]:
        """The nodes, by the newest pair of figures that each was seen with."""
        groups: dict[tuple[int, int], list[str]] = {}
        for node in (*self.nodes, ""):
            paired = [seen for seen in self.case.seen.get(node, ()) if len(seen.figures) == 2]
            if paired and (node or not groups):
                first, second = max(paired, key=lambda seen: (seen.sure, seen.place)).figures
                groups.setdefault((first, second), []).extend([node] if node else [])
        return groups

    def figure(self) -> int | None:
        return next((seen.figures[0] for seen in self.case.sightings if seen.figures), None)

    def shows(self, variant: Variant) -> bool:
        return any(seen.variant is variant for seen in self.case.sightings)

    def details(self) -> list[str]:
        return list(dict.fromkeys(seen.detail for seen in self.case.sightings if seen.detail))

    def explained(self) -> str:
        """The sentences that the config checks left."""
        return " ".join(self.details()[:5])

    def setting(self, key: str, stock: str) -> str:
        """A value from slurm.conf that is plain enough to stand in a command."""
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
        """`resume` is refused while INVALID_REG is set, and DRAIN never clears by itself."""
        if not self.nodes:
            return [steps.say("When `scontrol show node` no longer shows INVALID_REG, set the node to state=resume.")]
        return [*steps.wait_without(self.closed, steps.UNREGISTERED), *self.resume()]

    def restart_slurmd(self) -> list[str]:
        shown = self.evidence.shown
        running = [node for node in self.nodes if node not in shown or not shown[node].off]
        return steps.on(running, "systemctl restart slurmd") if running or not self.nodes else []
