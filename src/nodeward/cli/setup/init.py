"""`nodeward init`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nodeward.cli.options import ConfigOption
from nodeward.cli.setup import first_config
from nodeward.config import file
from nodeward.core.model.reasons import one_line
from nodeward.core.problem import BadInput, Problem
from nodeward.schedulers import host_survey, presence
from nodeward.schedulers.slurm.setup import survey as slurm
from nodeward.schedulers.survey import Survey


class Kind(StrEnum):
    SLURM = "slurm"
    GRIDENGINE = "gridengine"
    TORQUE = "torque"
    OPENPBS = "openpbs"


_UNREAD = Survey(warnings=["The cluster was not read, so its name and the pool are examples."])


def init(
    scheduler: Annotated[Kind | None, typer.Option(help="The scheduler. Unset, the one that is set up here.")] = None,
    stdout: Annotated[bool, typer.Option("--stdout", help="Print the config, and write no file.")] = False,
    config: ConfigOption = None,
) -> None:
    """Read the running cluster, and write a commented config for it. Never replaces a file."""
    path = file.locate(config)
    if not stdout and os.path.lexists(path):
        raise _exists(path)
    kind, survey = _survey(scheduler)
    text = first_config.text(kind, survey)
    if stdout:
        print(text, end="")
    else:
        _create(path, text)
        print(f"Wrote {path}. It has no pool yet: choose a provider and a pool there, then run `nodeward check`.")
    for warning in survey.warnings:
        print(f"Note: {one_line(warning)}", file=sys.stderr)


def _survey(kind: Kind | None) -> tuple[str, Survey]:
    if kind is not Kind.SLURM and (found := presence.of(kind) if kind else presence.instead_of_slurm()):
        return found.kind, host_survey.survey(found)
    return (kind.value, _UNREAD) if kind and kind is not Kind.SLURM else (Kind.SLURM.value, slurm.survey())


def _exists(path: Path) -> BadInput:
    return BadInput(f"{path} exists, and is left as it is; name another file with --config, or use --stdout")


def _create(path: Path, text: str) -> None:
    """Everyone's commands read it, to find the daemon."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        with path.open("xb", buffering=0) as made:
            try:
                os.fchmod(made.fileno(), 0o644)
                data = text.encode()
                while data:
                    data = data[made.write(data) :]
            except OSError:
                path.unlink()
                raise
    except OSError as error:
        if isinstance(error, FileExistsError) and os.path.lexists(path):
            raise _exists(path) from None
        raise Problem(f"cannot write {path}: {error.strerror}; name another with --config, or use --stdout") from None
