"""The server's and the queues' attributes, which both schedulers print alike."""

import fnmatch
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from nodeward.schedulers.commands import Commands
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.records import Record
from nodeward.schedulers.pbs.settings import PbsTable, own_user
from nodeward.schedulers.scheduler import SchedulerError


class PbsCommands(Commands):
    def __init__(self, table: PbsTable, product: str) -> None:
        # A user's reservation is a queue on OpenPBS, and only with -w are the line breaks in its values escaped.
        self._wide = ("-w",) if product == "OpenPBS" else ()
        # Torque's PBS_QSTAT_ variables filter the job list.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PBS_QSTAT_")}
        environment |= {"LC_ALL": "C", "TZ": "UTC"}
        super().__init__(table.bin_dir, environment, table.timeout, f"{product}'s client commands")

    def qmgr(self, request: str) -> str:
        """Send qmgr one request, and return its answer. Given a script, qmgr would exit 0 whatever failed."""
        return self.run("qmgr", "-c", request)

    def server(self) -> "Server":
        found = records.parse(self.run("qstat", "-B", "-f"), r"Server: (\S+)", "qstat -B")
        if len(found) != 1:
            raise records.cut_off("qstat -B")
        return Server(*found.popitem())

    def queues(self) -> dict[str, Record]:
        return records.parse(self.run("qstat", "-Q", "-f", *self._wide), r"Queue: (\S+)", "qstat -Q")


@dataclass(frozen=True)
class Server:
    name: str
    attributes: Record

    @property
    def scheduling(self) -> bool:
        return records.is_true(self.attributes.get("scheduling"))

    @property
    def unfinished_jobs(self) -> int:
        counts = re.findall(r"(\w+):(\d+)", self.attributes.get("state_count", ""))
        return sum(int(count) for state, count in counts if state != "Complete")

    def lists(self, user: str, role: str) -> bool:
        """Return whether that user, on this host, is among the `managers` or the `operators`."""
        here = socket.gethostname().lower()
        if user == "root" and _same_host(self.name.partition(":")[0].lower(), here):
            return True
        entries = (entry.strip().partition("@") for entry in self.attributes.get(role, "").split(","))
        return any(name == user and _same_host(host.lower(), here) for name, _, host in entries)

    def require_every_job(self, jobs: Mapping[str, Record]) -> None:
        """Raise if jobs may be hidden. Only managers and operators are sure to see all, and nothing shows a gap."""
        user = own_user()
        if records.is_true(self.attributes.get("query_other_jobs")) or len(jobs) >= self.unfinished_jobs:
            return
        others = any(job.get("Job_Owner", user).partition("@")[0] != user for job in jobs.values())
        if not (others or self.lists(user, "managers") or self.lists(user, "operators")):
            raise SchedulerError(f"{user} is not shown other users' jobs; run the set-up that `nodeward render` prints")


def _same_host(pattern: str, here: str) -> bool:
    if "." in here and "." in pattern:
        return fnmatch.fnmatchcase(here, pattern)
    # A short name cannot be held against a domain.
    return fnmatch.fnmatchcase(here.partition(".")[0], pattern.partition(".")[0])
