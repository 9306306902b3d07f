"""Runs Slurm's own commands."""

import os
import secrets
from collections.abc import Sequence

from nodeward.schedulers.commands import Commands
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.settings import SlurmTable

_USERS_DEFAULTS = ("SQUEUE_", "SCONTROL_", "SINFO_", "SCANCEL_", "SBATCH_", "SLURM_CLUSTERS")
"""Variables that filter or reshape the output. A filtered job list would make busy nodes look idle."""
_KEPT = ("SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_WCKEY")
"""A site may refuse a job that lacks these."""


class SlurmCommands(Commands):
    def __init__(self, table: SlurmTable) -> None:
        environment = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_USERS_DEFAULTS)}
        environment |= {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"}
        if table.conf:
            environment["SLURM_CONF"] = str(table.conf)
        package = "Slurm's client commands (the slurm-client package)"
        super().__init__(table.bin_dir, environment, table.timeout, package)

    def queue(self, fields: Sequence[str]) -> list[list[str]]:
        """Returns these fields of every job.

        squeue prints users' text raw, line breaks and all, so the fields are divided by a secret that is new for
        each call. It travels in the environment, since any user can read a command's arguments with `ps`.
        """
        secret = secrets.token_hex(8)
        between, end = f"|{secret}|", f"|{secret}."
        layout = f":{between},".join(fields) + f":{end}"
        text = self.run("squeue", "--all", "--noheader", variables={"SQUEUE_FORMAT2": layout})
        *records, rest = text.split(end + "\n")
        if rest.strip():
            raise SchedulerError(f"squeue's list of jobs is cut short or unreadable: {rest[:120]!r}")
        return [record.split(between) for record in records]

    def configuration(self) -> dict[str, str]:
        """What the running slurmctld was given, by lower-case key."""
        text = self.run("scontrol", "show", "config")
        pairs = (line.partition("=") for line in text.split("\n"))
        return {key.strip().lower(): value.strip() for key, found, value in pairs if found}
