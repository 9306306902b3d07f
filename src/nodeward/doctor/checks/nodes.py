"""Compares node lines with each other, and with what `slurmd -C` found."""

import math
import re
from collections import Counter

from nodeward.doctor.checks.gres import configured
from nodeward.doctor.conf import Conf
from nodeward.doctor.evidence import Evidence, Observation, Sure, Variant, quoted
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

_CLOUD_MEMORY_PERCENT = 90


def check(evidence: Evidence) -> None:
    config = evidence.conf
    for line, names in config.node_lines:
        evidence.addresses.update(config.addresses(line, names))
        _layout(evidence, line, names)
        if not names and len(evidence.notes) < 20:
            evidence.note(f"This line names no node that doctor can read, so it was not checked: {quoted(str(line))}")
    if config.whole:
        times = Counter(name for _, names in config.node_lines for name in names)
        for line, names in config.node_lines:
            if twice := [name for name in names if times[name] > 1]:
                detail = "A node is defined twice, and slurmctld will not start with that."
                evidence.see(Observation("conf-error", line.text, quoted(str(line)), detail=detail), twice)
    for host, found in evidence.hardware.items():
        name = host if host in config.nodes else evidence.addresses.get(host, "")
        if name not in config.nodes:
            evidence.note(f"`slurmd -C` of {host[:100]} has no node line to be compared with; give slurm.conf as well.")
        elif not config.trusts_nodes:
            _hardware(evidence, name, config.nodes[name], found)


def _layout(evidence: Evidence, line: ConfLine, names: tuple[str, ...]) -> None:
    cpus, sockets = line.integer("cpus", "procs"), _sockets(line)
    cores, threads = line.integer("corespersocket"), line.integer("threadspercore")
    if cpus and sockets and cores and threads and cpus not in (sockets, sockets * cores, sockets * cores * threads):
        detail = (
            f"CPUs={cpus} does not fit {sockets} sockets of {cores} cores of {threads} threads, so Slurm ignores it."
        )
        seen = Observation(
            "conf-error", "layout", quoted(str(line)), Sure.MEDIUM, detail=detail, variant=Variant.TOLERATED
        )
        evidence.see(seen, names)


def _sockets(line: ConfLine) -> int | None:
    per_board = line.integer("socketsperboard")
    return per_board * (line.integer("boards") or 1) if per_board else line.integer("sockets")


def _cpus(line: ConfLine) -> int:
    parts = (_sockets(line), line.integer("corespersocket"), line.integer("threadspercore"))
    return max(line.integer("cpus", "procs") or 0, math.prod(part or 1 for part in parts))


def _memory_percent(config: Conf, line: ConfLine) -> int:
    if chosen := re.search(r"node_reg_mem_percent=(\d{1,3})", config.get("slurmctldparameters"), re.ASCII):
        return int(chosen[1])
    return _CLOUD_MEMORY_PERCENT if line.values.get("state", "").upper() == "CLOUD" else 100


def _hardware(evidence: Evidence, name: str, line: ConfLine, found: ConfLine) -> None:
    gpus = [sum(configured(side).get("gpu", {}).values()) for side in (found, line)]
    sizes = (
        ("low-memory", found.integer("realmemory"), line.integer("realmemory"), _memory_percent(evidence.conf, line)),
        ("low-cpus", found.integer("cpus", "procs"), _cpus(line), 100),
        ("low-tmp-disk", found.integer("tmpdisk"), line.integer("tmpdisk"), 100),
        # slurmd -C lists GPUs only from 24.11, and only those that it has a library for.
        ("gres-count-low", gpus[0] or None, gpus[1], 100),
    )
    for cause, has, wanted, percent in sizes:
        if has is not None and wanted and has * 100 < wanted * percent:
            for wording, text in (("node line", str(line)), ("slurmd -C", f"slurmd -C: {found}")):
                seen = Observation(cause, wording, quoted(text), figures=(has, wanted), place=evidence.next_place())
                evidence.see(seen, [name])
