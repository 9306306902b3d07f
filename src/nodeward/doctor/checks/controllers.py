"""Checks that each controller has the programs that slurmctld runs. Only this host's files can be seen."""

import os
from collections.abc import Mapping
from pathlib import Path

from nodeward.config import own_files
from nodeward.doctor.evidence import Evidence, Observation, quoted
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.setup import backups, render

CAUSE = "controller-program-missing"


def check(evidence: Evidence, settings: Mapping[str, str]) -> None:
    """Check the programs in the output of `scontrol show config`."""
    running = Running(settings, {}, {})
    hosts = backups.controllers(running, None)
    # Any other value names a PowerAction or is a pattern.
    programs = {
        path: key for key in render.HOOKS for path in running.programs(key) if path.startswith("/") and "*" not in path
    }
    if here := next(filter(backups.is_this_host, hosts), None):
        for path, key in programs.items():
            if lack := _lack(Path(path)):
                detail = f"The controller {here} cannot run its {key}: {lack}."
                evidence.see(Observation(CAUSE, detail, quoted(f"scontrol show config: {key} = {path}"), detail=detail))
    if programs and (others := backups.others(hosts)):
        evidence.note(
            f"The controller {', '.join(others)} was not examined. It needs the same programs, and what they run, or "
            f"power saving and PrologSlurmctld stop at a takeover. Run doctor there too, or look with "
            f"`{backups.listing_command(others, programs)}`."
        )


def _lack(program: Path) -> str:
    """Return why a program cannot be run, or "" if it can, or if this user cannot tell."""
    try:
        if not (program.stat().st_mode & 0o111 and program.is_file()):
            return f"{program} is not an executable file"
        first = os.fsdecode(own_files.head(program)).partition("\n")[0]
    except FileNotFoundError:
        return f"{program} does not exist"
    except OSError:
        return ""
    interpreter = next(iter(first[2:].split()), "") if first.startswith("#!") else ""
    if interpreter and not os.access(interpreter, os.F_OK):
        return f"{interpreter}, which runs {program}, does not exist"
    return ""
