"""Turns what is wrong with a site's files into whole new lines, and says what makes Slurm take them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodeward.schedulers.scheduler import Edit, Finding, Reload
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

RECONFIGURE_RESTARTS = (23, 11)
"""From this release on, a reconfigure starts slurmctld afresh. Before it, one that finds new nodes kills slurmctld."""

_THEN = {Reload.RESTART: ", then restart slurmctld", Reload.RECONFIGURE: ", then run `scontrol reconfigure`"}

Correction = Callable[[str], str | None]
"""Takes a key's value and returns a good one, or None to remove the key."""


@dataclass(frozen=True)
class KeyChange:
    """A change to one key. Several may fall on one line, so they become edits only when all are known."""

    where: ConfLine | Path
    """The line that has the key, or the path of a file that lacks it."""
    key: str
    correct: Correction
    base: str = ""
    """The value to start from, if the file lacks the key."""


@dataclass(frozen=True)
class Defect:
    summary: str
    fix: str
    problem: bool = True
    changes: Sequence[KeyChange | Edit] = ()
    needs: Reload | None = None
    in_pool_change: bool = False


def reload_for_nodes(version: tuple[int, ...]) -> Reload:
    return Reload.RECONFIGURE if version >= RECONFIGURE_RESTARTS else Reload.RESTART


def findings(defects: Iterable[Defect], then: str | None = None) -> list[Finding]:
    """Turn defects into findings. An edit for advice also corrects its line's problems, so it can replace theirs.

    `then` takes the place of the words that ask for a restart or a reconfigure.
    """
    defects = list(defects)
    restart = any(defect.problem and defect.needs is Reload.RESTART for defect in defects)
    found = []
    for defect in defects:
        others = [c for f in defects if f.problem or not defect.problem for c in f.changes if isinstance(c, KeyChange)]
        edits = (_edit(change, others) if isinstance(change, KeyChange) else change for change in defect.changes)
        # While a restart is due, a reconfigure is never offered: it could be the one that kills slurmctld.
        needs = Reload.RESTART if restart and defect.needs else defect.needs
        fix = defect.fix + ("" if needs is None else _THEN[needs] if then is None else then)
        once = tuple(dict.fromkeys(edits))
        found.append(Finding(defect.summary, fix, defect.problem, once, needs, in_pool_change=defect.in_pool_change))
    return found


def _edit(change: KeyChange, others: Sequence[KeyChange]) -> Edit:
    where = change.where
    values: dict[str, str | None] = {}
    for other in others:
        if other.where == where:
            key = other.key.lower()
            start = where.values[key] if isinstance(where, ConfLine) else other.base
            values[key] = other.correct(values.get(key, start) or "")
    if isinstance(where, ConfLine):
        return where.rewritten(values)
    return Edit(where, None, None, f"{change.key}={values[change.key.lower()] or ''}")
