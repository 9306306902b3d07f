"""Turns what is wrong with a site's files into whole new lines, and says what makes Slurm take them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodeward.schedulers.scheduler import Edit, Finding, Reload
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

RECONFIGURE_RESTARTS = (23, 11)
"""From here on, a reconfigure starts slurmctld afresh. Before, one that finds new nodes kills it."""

Mend = Callable[[str], str | None]
"""From a key's value to a good one. None removes the key."""


@dataclass(frozen=True)
class Change:
    """Of one key. Several may fall on one line, so they become edits only when all are known."""

    where: ConfLine | Path
    """With a path, the file lacks the key."""
    key: str
    mend: Mend
    base: str = ""
    """The value to start from, if the file lacks the key."""


@dataclass(frozen=True)
class Flaw:
    summary: str
    fix: str
    problem: bool = True
    changes: Sequence[Change | Edit] = ()
    needs: Reload | None = None


def reload_for_nodes(version: tuple[int, ...]) -> Reload:
    return Reload.RECONFIGURE if version >= RECONFIGURE_RESTARTS else Reload.RESTART


def findings(flaws: Iterable[Flaw]) -> list[Finding]:
    """A problem's line has only what is needed. An advice's has that too, so it can be used in its place."""
    flaws = list(flaws)
    restart = any(flaw.problem and flaw.needs is Reload.RESTART for flaw in flaws)
    found = []
    for flaw in flaws:
        others = [c for f in flaws if f.problem or not flaw.problem for c in f.changes if isinstance(c, Change)]
        edits = (_edit(change, others) if isinstance(change, Change) else change for change in flaw.changes)
        # While a restart is due, a reconfigure is never offered: it could be the one that kills slurmctld.
        needs = Reload.RESTART if restart and flaw.needs else flaw.needs
        then = {Reload.RESTART: ", then restart slurmctld", Reload.RECONFIGURE: ", then run `scontrol reconfigure`"}
        fix = flaw.fix + (then[needs] if needs else "")
        found.append(Finding(flaw.summary, fix, flaw.problem, tuple(dict.fromkeys(edits)), needs))
    return found


def _edit(change: Change, others: Sequence[Change]) -> Edit:
    where = change.where
    values: dict[str, str | None] = {}
    for other in others:
        if other.where == where:
            key = other.key.lower()
            start = where.values[key] if isinstance(where, ConfLine) else other.base
            values[key] = other.mend(values.get(key, start) or "")
    if isinstance(where, ConfLine):
        return where.rewritten(values)
    return Edit(where, None, None, f"{change.key}={values[change.key.lower()] or ''}")
