"""What is known of slurm.conf and gres.conf, from files or from pasted lines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from nodeward.core.problem import BadInput
from nodeward.doctor import limits
from nodeward.schedulers.slurm.parse.conf_file import ConfLine, Defaults

SETTING = re.compile(
    r"(?:Slurm(?:ctld|d|User|Sched)|Accounting|AcctGather|Auth(?:Type|Info|Alt)|Backup(?:Addr|Controller)|ClusterName"
    r"|Control(?:Machine|Addr)|DebugFlags|(?:Def|Max)MemPer|Epilog|Prolog|FastSchedule|GresTypes|HealthCheck|JobComp"
    r"|JobAcctGather|MaxNodeCount|MpiDefault|Preempt(?:Type|Mode)|Priority(?:Type|Weight)|PrivateData|ProctrackType"
    r"|Reconfig|Resume(?:Program|Fail|Rate|Timeout)|ReturnToService|Scheduler(?:Type|Param)|SelectType|StateSave"
    r"|Suspend(?:Time|Program|Rate|Exc)|SwitchType|TaskPlugin|TreeWidth|UnkillableStep|HASH_VAL|SLURM_(?:CONF|VERSION)"
    r"|PowerAction|AutoDetect|CacheGroups|CheckpointType|CryptoType|DefaultStorage|JobCheckpointDir|MemLimitEnforce"
    r"|SallocDefaultCommand|SchedulerPort|SchedulerRootFilter|TopologyPlugin)\w*+(?:\[\d+\])?(?<!StartTime)\s*+=",
    re.I,
)
"""Starts a line that only Slurm's files, or `scontrol show config`, would have."""
RECORD = re.compile(r"(?:NodeName|PartitionName|NodeSet|DownNodes|Name)\s*+=", re.I)
_SIZES = {"k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}


@dataclass
class Conf:
    lines: list[ConfLine] = field(default_factory=list)
    """The lines of slurm.conf as they were written, without the values of DEFAULT lines."""
    settings: dict[str, ConfLine] = field(default_factory=dict)
    nodes: dict[str, ConfLine] = field(default_factory=dict)
    node_lines: list[tuple[ConfLine, tuple[str, ...]]] = field(default_factory=list)
    partitions: list[ConfLine] = field(default_factory=list)
    node_sets: dict[str, Mapping[str, str]] = field(default_factory=dict)
    gres: list[ConfLine] = field(default_factory=list)
    has_gres_file: bool = False
    """gres.conf was read, though it may be empty."""
    partial: bool = False
    """An include could not be read, so nothing follows from what is absent."""
    files: set[Path] = field(default_factory=set)
    rendered: set[Path] = field(default_factory=set)
    """Files that `nodeward render` writes."""
    _defaults: Defaults = field(default_factory=Defaults)
    _lines: int = 0
    _names: int = 0

    def add(self, line: ConfLine) -> None:
        self._lines += 1
        if self._lines > limits.CONF_LINES:
            raise BadInput(f"the config has more lines than the limit of {limits.CONF_LINES:,}")
        first = next(iter(line.values), "")
        if first in ("name", "autodetect") or (first == "nodename" and {"name", "autodetect"} & line.values.keys()):
            self._expand(line, "nodename")
            self.gres.append(line)
            self.has_gres_file = True
            return
        if not (line.path and line.path.name == "gres.conf"):
            self.lines.append(line)
        if first in ("nodename", "partitionname"):
            self._add_record(first, line)
        elif first == "nodeset":
            self.node_sets[line.values[first]] = line.values
        elif first != "downnodes":
            self.settings.update(dict.fromkeys(line.values, line))

    def _add_record(self, kind: str, line: ConfLine) -> None:
        line = replace(line, values=self._defaults.apply(line))
        if line.is_default:
            return
        if kind == "partitionname":
            self._expand(line, "nodes")
            self.partitions.append(line)
        else:
            names = self._expand(line, kind)
            self.node_lines.append((line, names))
            self.nodes.update(dict.fromkeys(names, line))
            if len(self.nodes) > limits.NAMES:
                raise limits.too_many_nodes()

    def _expand(self, line: ConfLine, key: str) -> tuple[str, ...]:
        names = limits.names(line.values.get(key, ""), line.path.name if line.path else "")
        self._names += len(names)
        if self._names > 10 * limits.NAMES:
            raise BadInput(f"the config's host lists together have more than the limit of {10 * limits.NAMES:,} names")
        return names

    def get(self, key: str) -> str:
        value = self.settings[key].values[key] if key in self.settings else ""
        return "" if value == "(null)" else value

    def has(self, key: str, word: str) -> bool:
        return any(part.strip().lower().partition("=")[0] == word for part in self.get(key).split(","))

    @property
    def whole(self) -> bool:
        """Whether a full slurm.conf was read from a file. A pasted one may have been trimmed."""
        name = self.settings.get("clustername")
        controller = self.get("slurmctldhost") or self.get("controlmachine")
        return bool(name and name.path and controller and self.partitions and not self.partial)

    @property
    def trusts_nodes(self) -> bool:
        """Whether Slurm believes the config, and not the node, about what a node has."""
        return self.has("slurmdparameters", "config_overrides") or self.get("fastschedule") == "2"

    def addresses(self, line: ConfLine, names: tuple[str, ...]) -> dict[str, str]:
        """Return the node behind each address and host name on a node line."""
        lists = (self._expand(line, key) for key in ("nodeaddr", "nodehostname"))
        return {
            host: name for hosts in lists if len(hosts) == len(names) for host, name in zip(hosts, names, strict=True)
        }


def amount(text: str) -> int | None:
    """Return the number in a count that may end in K, M, G or T, or None for other text."""
    found = re.fullmatch(r"([0-9]{1,18})([kmgt]?)", text.lower())
    return int(found[1]) * _SIZES.get(found[2], 1) if found else None
