"""Enters hosts in the cell and takes them out. Nothing here touches any host but those named."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodeward.schedulers.commands import chunks
from nodeward.schedulers.gridengine import cell
from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.gridengine.names import Names

UNSET = ("load_scaling", "user_lists", "xuser_lists", "projects", "xprojects", "usage_scaling", "report_variables")
"""The other keys that the file of an execution host must have."""


class Members:
    def __init__(self, commands: GridEngineCommands, names: Names) -> None:
        self._commands = commands
        self._names = names

    def join(self, hosts: Sequence[str], group: str, values: Mapping[str, str], *, submit: bool) -> None:
        """Add hosts to the cell and the group. Resources come first, or jobs could land with nothing counted."""
        text = ",".join(f"{name}={value}" for name, value in values.items())
        known = self._execution_hosts()
        for chunk in chunks(host for host in hosts if host in known):
            self._commands.run("qconf", "-mattr", "exechost", "complex_values", text, *chunk)
        try:
            self._define([host for host in hosts if host not in known], text)
        finally:
            known = self._execution_hosts()
            # If any of them is a member already, qconf adds none and reports success.
            inside = cell.members(
                cell.records(self._commands.show("-shgrp", group), "group_name").get(group, {}), self._names
            )
            for chunk in chunks(host for host in hosts if host in known and host not in inside):
                if submit:
                    self._commands.attempt("qconf", "-as", ",".join(chunk))
                self._commands.run("qconf", "-aattr", "hostgroup", "hostlist", " ".join(chunk), group)

    def _execution_hosts(self) -> set[str]:
        return {self._names.of(spelling) for spelling in self._commands.show("-sel").split()}

    def _define(self, hosts: Sequence[str], values: str) -> None:
        with tempfile.TemporaryDirectory(prefix="nodeward-") as folder:
            for host in hosts:
                lines = [f"hostname {host}", f"complex_values {values}", *(f"{key} NONE" for key in UNSET), ""]
                Path(folder, host).write_text("\n".join(lines))
            for chunk in chunks(hosts, extra=200):
                options = [word for host in chunk for word in ("-Ae", f"{folder}/{host}")]
                if self._commands.attempt("qconf", *options).code:
                    # qconf stops at the first that it refuses, which must not keep out the rest.
                    known = self._execution_hosts()
                    left = (host for host in chunk if host not in known)
                    replies = [self._commands.attempt("qconf", "-Ae", f"{folder}/{host}") for host in left]
                    if refused := next((reply for reply in replies if reply.code), None):
                        raise refused.refusal()

    def leave_queues(self, spellings: Mapping[str, str]) -> None:
        """Take hosts out of every queue and group, even an unused group: a host that one names cannot be deleted."""
        queues = cell.records(self._commands.show("-sq", "*"), "qname")
        holders = {
            "hostgroup": cell.read_groups(self._commands, self._names),
            "queue": {name: cell.members(record, self._names) for name, record in queues.items()},
        }
        for kind, found in holders.items():
            for holder, inside in found.items():
                for chunk in chunks(spelling for host, spelling in spellings.items() if host in inside):
                    self._commands.run("qconf", "-dattr", kind, "hostlist", " ".join(chunk), holder)

    def delete(self, spellings: Sequence[str], *, submit: Sequence[str]) -> None:
        for chunk in chunks(submit):
            self._commands.attempt("qconf", "-ds", ",".join(chunk))
        for chunk in chunks(spellings):
            # An execd that is cut off instead keeps its name from a new address for two minutes. A dead one refuses.
            self._commands.attempt("qconf", "-ke", ",".join(chunk))
            self._commands.run("qconf", "-de", ",".join(chunk))
