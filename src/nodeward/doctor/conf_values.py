"""Says which releases of Slurm refuse a key or a value of slurm.conf, and what to write in its place."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from nodeward.doctor.conf_keys import KEYS, NEWEST, OLDEST, Key, Release, Takes


@dataclass(frozen=True)
class Refusal:
    why: str
    since: Release = OLDEST
    until: Release | None = None
    """The first release that accepts the line."""

    def holds_for(self, release: Release) -> bool:
        return self.since <= release and (self.until is None or release < self.until)


REMOVED_VALUES: tuple[tuple[str, str, Release, str], ...] = (
    ("FastSchedule", "0", (20, 2), "Remove it, and give each node line the true CPUs and RealMemory."),
    ("FastSchedule", "2", (20, 2), "Use SlurmdParameters=config_overrides."),
    ("MemLimitEnforce", "yes", (20, 2), "Use JobAcctGatherParams=OverMemoryKill."),
    ("SallocDefaultCommand", "*", (20, 11), "Use LaunchParameters=use_interactive_step."),
    ("AccountingStorageLoc", "*", (20, 11), "Remove it."),
    ("AccountingStoreJobComment", "*", (21, 8), "Use AccountingStoreFlags=job_comment."),
    ("TaskPluginParam", "cpusets", (20, 11), "Remove that word."),
    ("TaskPluginParam", "sched", (21, 8), "Remove that word."),
)
"""The key, its value or * for any, the first release that refuses it, and the advice."""
REMOVED_PLUGINS: tuple[tuple[str, str, Release, str], ...] = (
    ("AccountingStorageType", "accounting_storage/filetxt", (20, 11), "Use slurmdbd, or JobCompType=jobcomp/filetxt."),
    ("AcctGatherEnergyType", "acct_gather_energy/rsmi", (22, 5), "Use acct_gather_energy/gpu."),
    ("BurstBufferType", "burst_buffer/generic", (21, 8), "Use burst_buffer/lua."),
    ("CryptoType", "crypto/openssl", (19, 5), "Use CredType=cred/munge."),
    ("NodeFeaturesPlugins", "node_features/knl_cray", (24, 5), "Use node_features/helpers."),
    ("NodeFeaturesPlugins", "node_features/knl_generic", (25, 11), "Use node_features/helpers."),
    ("PreemptType", "preempt/job_prio", (18, 8), "Use preempt/qos or preempt/partition_prio."),
    ("ProctrackType", "proctrack/cray_aries", (24, 5), "Use proctrack/cgroup."),
    ("SchedulerType", "sched/hold", (21, 8), "Use sched/backfill."),
    ("SchedulerType", "sched/wiki", OLDEST, "Use sched/backfill."),
    ("SchedulerType", "sched/wiki2", OLDEST, "Use sched/backfill."),
    ("SelectType", "select/cons_res", (23, 11), "Use select/cons_tres."),
    ("SelectType", "select/cray_aries", (24, 5), "Use select/cons_tres."),
    ("SelectType", "select/serial", (19, 5), "Use select/cons_tres."),
    ("SwitchType", "switch/cray_aries", (24, 5), "Remove it."),
    ("SwitchType", "switch/generic", (20, 11), "Remove it."),
    ("TopologyPlugin", "topology/3d_torus", (25, 5), "Use another topology plugin."),
    ("TopologyPlugin", "topology/hypercube", (23, 11), "Use another topology plugin."),
    ("TopologyPlugin", "topology/node_rank", (20, 11), "Use another topology plugin."),
)
ADDED_PLUGINS: tuple[tuple[str, str, Release], ...] = (
    ("AuthType", "auth/slurm", (23, 11)),
    ("SelectType", "select/cons_tres", (19, 5)),
    ("TopologyPlugin", "topology/block", (23, 11)),
)
_REMOVED = {
    (key.lower(), value): Refusal(f"{key}{'' if value == '*' else f'={value}'} was removed. {advice}", since)
    for key, value, since, advice in (*REMOVED_VALUES, *REMOVED_PLUGINS)
} | {
    (key.lower(), value): Refusal(f"The plugin {value} is newer. Choose another, or upgrade.", until=added)
    for key, value, added in ADDED_PLUGINS
}
_NUMBER = re.compile(r"\+?(?:0x[0-9a-f]+|([0-9]+))(k?)|unlimited|infinite", re.I)
_YES_OR_NO = ("yes", "no", "up", "down", "true", "false", "1", "0")
_TIME = re.compile(r"[0-9:-]+|infinite|unlimited|none", re.I)
_LARGEST_SHORT = 65535
_PARTITION_STATES = ("up", "down", "drain", "inactive")
_OF_OTHER_FILES = {
    "cgroup.conf": re.compile(r"cgroup(?:automount|mountpoint|plugin|releaseagentdir)|constrain\w+|ignoresystemd"),
    "slurmdbd.conf": re.compile(r"dbd(?:host|addr|port)|storage(?:type|host|user|pass|loc)"),
}


def refusals(kind: str, name: str, value: str) -> Iterator[Refusal]:
    """Yield each reason for which some release refuses a key with this value. The key's name is in lower case."""
    key = KEYS.get((kind, name))
    if key is None:
        yield _unknown(kind, name)
        return
    words = ("*", *value.lower().split(",")[:50]) if not kind else ()
    if known := [_REMOVED[name, word] for word in words if (name, word) in _REMOVED]:
        yield from known
    elif key.removed:
        yield Refusal(f"{key.name} was removed. Delete it.", key.removed)
    if key.added > OLDEST:
        yield Refusal(f"{key.name} needs Slurm {spelled(key.added)}. Remove it, or upgrade.", until=key.added)
    if fault := _bad_value(kind, key, value):
        yield Refusal(fault)


def _unknown(kind: str, name: str) -> Refusal:
    where = {"": "slurm.conf", "nodename": "a node line", "partitionname": "a partition line"}[kind]
    near = difflib.get_close_matches(name[:60], [other for its, other in KEYS if its == kind], 1, 0.8)
    hint = f" The nearest key is {KEYS[kind, near[0]].name}." if near else ""
    if home := next((file for file, keys in _OF_OTHER_FILES.items() if keys.fullmatch(name)), ""):
        hint = f" It belongs in {home}."
    return Refusal(f"'{name[:60]}' is not a key of {where}.{hint}", until=(NEWEST[0], NEWEST[1] + 1))


def _bad_value(kind: str, key: Key, value: str) -> str:
    shown = f"{key.name}={value[:60]}"
    if key.takes in (Takes.SHORT, Takes.NUMBER):
        number = _NUMBER.fullmatch(value)
        if not number or (key.takes is Takes.SHORT and number[2]):
            unit = " of megabytes, with no unit" if "Mem" in key.name or key.name == "TmpDisk" else ""
            return f"{shown} is not a number. Give a whole number{unit}."
        if key.takes is Takes.SHORT and number[1] and int(number[1][:18]) > _LARGEST_SHORT:
            return f"{shown} is above the largest value, which is {_LARGEST_SHORT}."
    if key.takes is Takes.YES_OR_NO and value.lower() not in _YES_OR_NO:
        return f"{shown} must be YES or NO."
    if kind == "partitionname" and key.name in ("MaxTime", "DefaultTime") and not _TIME.fullmatch(value):
        return f"{shown} is not a time. Write minutes, HH:MM:SS, DAYS-HH:MM:SS or INFINITE."
    if kind == "partitionname" and key.name == "State" and not value.lower().startswith(_PARTITION_STATES):
        return f"{shown} is not a partition's state. Use UP, DOWN, DRAIN or INACTIVE."
    if kind == "nodename" and key.name == "State" and value.lower() == "up":
        return f"{shown} is not a node's state. Use UNKNOWN, or leave it out."
    return ""


def spelled(release: Release) -> str:
    return f"{release[0]}.{release[1]:02}"
