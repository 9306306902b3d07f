"""Keeps a fix from stopping slurmctld or killing jobs when it has slurmctld read files that were changed before."""

import re
from collections.abc import Iterator, Mapping, Sequence

from nodeward.doctor.advice import steps
from nodeward.doctor.advice.steps import RECONFIGURE, RESTART, say
from nodeward.doctor.cases import Case
from nodeward.doctor.evidence import Evidence, Variant
from nodeward.hooks.slurm import fold

_IN_USE = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})
_REREADS = re.compile(r"scontrol reconfigure|\b(?:re)?start slurm(?:ctl)?d\b")
_TELLS_TO_REREAD = re.compile(r"(?i)\b(?:restart|reconfigure|nodeward apply)\b")


def is_refused(cases: Mapping[str, Case]) -> bool:
    """Return whether the config has a fault that stops a daemon which reads it."""
    errors = cases["conf-error"].observations if "conf-error" in cases else []
    return any(seen.variant is not Variant.TOLERATED for seen in errors)


def held_back(step: str) -> str:
    """Return the step, or a comment in its place if it would have a daemon read a config that it refuses."""
    rereads = _TELLS_TO_REREAD if step.startswith("#") else _REREADS
    return say(f"Only once the conf-error is corrected: {step.removeprefix('# ')}") if rereads.search(step) else step


def made_safe(fix: Sequence[str], evidence: Evidence) -> Iterator[str]:
    """Yield the steps of a fix, with what must come before each restart or reconfigure, or in its place."""
    for step in fix:
        if step not in (RECONFIGURE, RESTART):
            yield step
        elif evidence.endangered and evidence.conf.rendered:
            yield say(f"{_warning(evidence.endangered)} Run `nodeward apply --wait`, and then what it prints.")
        elif evidence.needs_restart and evidence.conf.rendered:
            yield say("The files add nodes. Run `nodeward apply`, which says what to restart and in which order.")
        else:
            if evidence.needs_restart:
                yield say("If there is a backup slurmctld, stop it first, give it the same files, and start it last.")
            shown = evidence.shown
            if busy := [name for name in evidence.endangered if name in shown and shown[name].flags & _IN_USE]:
                yield say(f"{_warning(busy)} Keep new jobs off those nodes, and wait for the ones that run there.")
                yield from steps.wait_for_jobs(busy)
            yield f"{RESTART} && {step}" if step == RECONFIGURE and evidence.needs_restart else step


def _warning(nodes: Sequence[str]) -> str:
    return f"The files change or remove {fold(list(nodes))}, so a restart or a reconfigure may kill the jobs there."
