"""The cell's configuration, as qconf shows it."""

import grp
import pwd
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.gridengine.names import Names
from nodeward.schedulers.gridengine.values import number, pairs, words
from nodeward.schedulers.scheduler import SchedulerError

Record = Mapping[str, str]
_OVERRIDE = re.compile(r"\[([^=\]]+)=([^\]]*)\]")
_LIMIT = re.compile(r"[sh]_(rt|cpu|fsize|data|stack|core|rss|vmem)")
_TEXT_TYPES = ("STRING", "CSTRING", "RESTRING", "HOST")


@dataclass(frozen=True, slots=True)
class Complex:
    name: str
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str
    default: str

    @property
    def textual(self) -> bool:
        return self.type in _TEXT_TYPES

    @property
    def exclusive(self) -> bool:
        return self.relation == "EXCL"

    @property
    def counted(self) -> bool:
        """Whether jobs use this resource up. Slots are counted apart."""
        return self.consumable != "NO" and not self.textual and not self.exclusive and self.name != "slots"

    @property
    def per_slot(self) -> bool:
        return self.consumable == "YES"


@dataclass(frozen=True, slots=True)
class Access:
    users: tuple[str, ...]
    barred_users: tuple[str, ...]
    projects: tuple[str, ...]
    barred_projects: tuple[str, ...]

    @staticmethod
    def of(record: Record) -> "Access":
        return Access(*(words(record.get(key, "")) for key in ("user_lists", "xuser_lists", "projects", "xprojects")))


@dataclass(frozen=True, eq=False)
class Queue:
    """A queue as it is on one host, with that host's overrides. Equal ones are one object."""

    name: str
    record: Record

    @cached_property
    def slots(self) -> int:
        return int(self.record.get("slots", "0"))

    @cached_property
    def complex_values(self) -> Record:
        return pairs(self.record.get("complex_values", ""))

    @cached_property
    def limits(self) -> Record:
        return {key: value for key, value in self.record.items() if _LIMIT.fullmatch(key)}

    @cached_property
    def access(self) -> Access:
        return Access.of(self.record)

    def has(self, key: str, word: str) -> bool:
        return word in words(self.record.get(key, ""))


def records(text: str, first_key: str) -> dict[str, dict[str, str]]:
    """Return, by name, the objects that qconf printed one after another. Lines before the first are skipped."""
    found: dict[str, dict[str, str]] = {}
    record: dict[str, str] = {}
    for key, value in re.findall(r"^(\w+)[ \t]+(.*?)[ \t]*$", text, re.MULTILINE):
        if key == first_key:
            record = found[value] = {}
        record.setdefault(key, value)
    return found


def read_groups(commands: GridEngineCommands, names: Names) -> dict[str, set[str]]:
    """Return each host group's own members, which may be groups."""
    shown = records(commands.show(*_each("-shgrp", commands.show("-shgrpl").split())), "group_name")
    return {group: members(record, names) for group, record in shown.items()}


def members(record: Record, names: Names) -> set[str]:
    return {word if word.startswith("@") else names.of(word) for word in words(record.get("hostlist", ""))}


def _each(option: str, names: Iterable[str]) -> list[str]:
    return [word for name in sorted(names) for word in (option, name)]


def _named(found: Iterable[Record], *keys: str) -> set[str]:
    """Return every name under these keys, in an override or not."""
    texts = (_OVERRIDE.sub(r" \2 ", record.get(key, "")) for record in found for key in keys)
    return {word for text in texts for word in words(text)}


class Cell:
    def __init__(self, commands: GridEngineCommands, names: Names) -> None:
        self._names = names
        rows = (line.split() for line in commands.show("-sc").splitlines() if not line.startswith("#"))
        self.complexes = {row[0]: Complex(*row[:7]) for row in rows if len(row) >= 8}
        self.parameters = dict(re.findall(r"^(\w+)[ \t]+(.*?)[ \t]*$", commands.show("-ssconf", "-sconf"), re.M))
        if "slots" not in self.complexes or "maxujobs" not in self.parameters:
            raise SchedulerError("qconf's answer lacks the cell's resources or its scheduler's settings")
        self.queues = records(commands.show("-sq", "*"), "qname")
        self.groups = read_groups(commands, names)
        self.pes = records(commands.show(*_each("-sp", _named(self.queues.values(), "pe_list"))), "pe_name")
        self.quota_text = commands.show("-srqs")
        lists = _named([*self.queues.values(), *self.pes.values()], "user_lists", "xuser_lists")
        scopes = re.findall(r"\busers\s+(.*?)\s+(?:projects|pes|queues|hosts|to)\s", self.quota_text)
        if any("@" in scope for scope in scopes):
            lists.update(commands.show("-sul").split())
        shown = records(commands.show(*_each("-su", lists)), "name")
        self.user_lists = {name: frozenset(words(record.get("entries", ""))) for name, record in shown.items()}
        self._parents: dict[str, list[str]] = {}
        for group, inside in self.groups.items():
            for member in inside:
                self._parents.setdefault(member, []).append(group)
        overrides = (value for record in self.queues.values() for value in record.values())
        self._singled_out = {names.of(where) for value in overrides for where, _ in _OVERRIDE.findall(value)}
        self._resolved: dict[tuple[str, str, frozenset[str]], Queue] = {}
        self._identities: dict[str, set[str]] = {}

    def limit(self, key: str) -> float:
        """Return a parameter of the cell as a limit. A value of 0 means none, and gives infinity."""
        return number(self.parameters.get(key, "0")) or float("inf")

    @cached_property
    def defaults(self) -> Mapping[str, float]:
        """What a job takes of each consumable that it does not ask for."""
        counted = (one for one in self.complexes.values() if one.counted and one.default.upper() != "NONE")
        return {one.name: amount for one in counted if (amount := number(one.default))}

    def full_name(self, name: str) -> str:
        return next((one.name for one in self.complexes.values() if name == one.shortcut), name)

    def groups_over(self, *inside: str) -> frozenset[str]:
        """Return every group that holds one of these hosts or groups, at any depth, and those groups themselves."""
        found = {name for name in inside if name.startswith("@")}
        todo = list(inside)
        while todo:
            new = set(self._parents.get(todo.pop(), ())) - found
            found |= new
            todo += new
        return frozenset(found)

    def queues_over(self, groups: frozenset[str]) -> list[Queue]:
        """Return the queues that a new member of these groups would get."""
        covering = (name for name, record in self.queues.items() if groups & set(words(record.get("hostlist", ""))))
        return [self.queue(name, "", groups) for name in covering]

    def queue(self, name: str, host: str, groups: frozenset[str]) -> Queue:
        key = (name, host if host in self._singled_out else "", groups)
        if key not in self._resolved:
            record = self.queues.get(name, {})
            self._resolved[key] = Queue(name, {k: self._setting(value, host, groups) for k, value in record.items()})
        return self._resolved[key]

    def _setting(self, value: str, host: str, groups: frozenset[str]) -> str:
        overrides = _OVERRIDE.findall(value)
        own = [text for where, text in overrides if self._names.of(where) == host]
        shared = [text for where, text in overrides if where in groups]
        return str([*own, *shared, value.partition("[")[0].rstrip(", ")][0])

    def lists(self, user: str, lists: Iterable[str]) -> bool:
        """Return whether an access list has the user, or the user's primary group as this host knows it."""
        if user not in self._identities:
            try:
                self._identities[user] = {user, f"@{grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name}"}
            except (KeyError, ValueError):
                self._identities[user] = {user}
        return any(not self._identities[user].isdisjoint(self.user_lists.get(name, ())) for name in lists)

    def admits(self, access: Access, user: str, project: str) -> bool:
        return (
            (not access.users or self.lists(user, access.users))
            and not (access.barred_users and self.lists(user, access.barred_users))
            and (not access.projects or project in access.projects)
            and project not in access.barred_projects
        )
