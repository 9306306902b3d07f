"""Has Slurm's own parser read our include file before it is written. One bad option there stops every command."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from nodeward.core.model.reasons import one_line
from nodeward.schedulers.commands import NoAnswer, Reply
from nodeward.schedulers.scheduler import Finding, RenderedFile, SchedulerError
from nodeward.schedulers.slurm.commands import SlurmCommands
from nodeward.schedulers.slurm.parse.conf_file import ConfFile
from nodeward.schedulers.slurm.settings import SlurmSettings

_TO_START = ("PluginDir", "AuthType", "CredType")
"""The site's settings that a command may need to load its plugins."""


def obstacle(
    settings: SlurmSettings, ours: RenderedFile, conf: ConfFile | None, commands: SlurmCommands
) -> Finding | None:
    """Return Slurm's complaint about the pools' options, or None if it has none or cannot be asked on this host.

    The live files are left out, so that a broken one can still be replaced.
    """
    keys = [
        f"pools.{name}.scheduler.{key}"
        for name, pool in settings.pools.items()
        for key, text in (("node_options", pool.node_options), ("partition_options", pool.partition_options))
        if text
    ]
    if not keys:
        return None
    base = "ClusterName=trial\nSlurmctldHost=localhost\n"
    base += "".join(f"{key}={conf.value(key)}\n" for key in _TO_START if conf and conf.value(key))
    try:
        reply = _parse(base + ours.text, commands)
        # A command that also fails without our lines says nothing about them.
        if not reply.code or _parse(base, commands).code:
            return None
    except NoAnswer as error:
        return Finding(f"it is not known whether Slurm can read the pools' options: {error}", "run this again")
    except (SchedulerError, OSError):
        return None
    said = "; ".join(row.removeprefix("scontrol: ") for row in reply.errors.splitlines())
    return Finding(f"Slurm cannot read the pools' options: {one_line(said)}", f"correct {' or '.join(keys)}")


def _parse(text: str, commands: SlurmCommands) -> Reply:
    """Run a command that reads this text as its slurm.conf, and contacts no daemon."""
    with tempfile.TemporaryDirectory(prefix="nodeward-") as folder:
        path = Path(folder, "slurm.conf")
        path.write_text(text, encoding="utf-8")
        reply = commands.attempt("scontrol", "show", "hostnames", "node", variables={"SLURM_CONF": str(path)})
    # The line's number and the file's name mean nothing outside this trial.
    return replace(reply, errors=re.sub(rf" in file {re.escape(str(path))} line \d+", "", reply.errors))
