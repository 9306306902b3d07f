"""Compares `Gres=` with gres.conf, and gres.conf with the devices."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from nodeward.doctor import conf, limits
from nodeward.doctor.conf import Conf
from nodeward.doctor.evidence import Evidence, Observation, Sure, Variant, quoted
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

_SHARES_OF_A_GPU = ("mps", "shard")


def configured(line: ConfLine) -> dict[str, Counter[str]]:
    """Return the counts of a node line's `Gres=`, by name and then by type. The type may be empty."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for item in re.sub(r"\([^()]*\)", "", line.values.get("gres", "").lower()).split(","):
        name, *rest = (part for part in item.split(":") if part != "no_consume") if item != "no_consume" else [""]
        count = conf.amount(rest[-1]) if rest else None
        kinds = rest if count is None else rest[:-1]
        if re.fullmatch(r"\w{1,40}", name):
            found[name][kinds[0] if kinds else ""] += 1 if count is None else count
    return found


def check(evidence: Evidence) -> None:
    config = evidence.conf
    _types_declared(evidence)
    for line in config.gres:
        _count_fits_files(evidence, line)
    if config.has_gres_file:
        for node_line, lines, names in _alike(config):
            _agree(evidence, node_line, lines, names)


def devices(evidence: Evidence, node: str, exists: Callable[[str], bool]) -> None:
    """Record each device that gres.conf names for this node and that does not exist. Doctor must run on the node."""
    if node not in evidence.conf.nodes or not configured(evidence.conf.nodes[node]):
        return
    for line in evidence.conf.gres:
        if "nodename" not in line.values or node in limits.names(line.values["nodename"]):
            paths = _files(line.values.get("file") or line.values.get("multiplefiles", ""))
            if missing := next((path for path in paths if not exists(path)), None):
                text = quoted(f"{line} ({missing} does not exist)")
                evidence.see(Observation("gres-device-missing", "devices", text, detail=missing), [node])


def _files(text: str) -> list[str]:
    """Return the paths in a `File=` value. Without its folder, `/dev/nvidia[0-3]` has the form of a host list."""
    paths: list[str] = []
    folder = ""
    for item in re.findall(r"(?:\[[^\[\]]*\]|[^,])+", text):
        if "/" in item:
            folder = item[: item.rindex("/") + 1]
        paths += [folder + name for name in limits.names(item.rpartition("/")[2])] or [item]
        if len(paths) > limits.NAMES:
            break
    return paths


def _count(line: ConfLine) -> int:
    if (count := conf.amount(line.values.get("count", ""))) is not None:
        return count
    # The several files of a MIG slice are one GPU.
    return len(_files(line.values["file"])) if "file" in line.values else 1


def _record(
    evidence: Evidence,
    cause: str,
    lines: Sequence[ConfLine],
    names: Sequence[str],
    detail: str,
    sure: Sure,
    figures: tuple[int, ...] = (),
    variant: Variant | None = None,
) -> None:
    for number, line in enumerate(lines[:4]):
        wording, place = f"{detail} {number}", evidence.next_place()
        seen = Observation(cause, wording, quoted(str(line)), sure, figures, detail, place=place, variant=variant)
        evidence.see(seen, names)


def _types_declared(evidence: Evidence) -> None:
    config = evidence.conf
    if "grestypes" not in config.settings and not config.whole:
        return
    for line, names in config.node_lines:
        for name in configured(line):
            if not config.has("grestypes", name):
                lines = [line, *filter(None, [config.settings.get("grestypes")])]
                detail = f"GresTypes lacks {name}, so Slurm ignores it on the node line. Add it to GresTypes."
                _record(evidence, "gres-config", lines, names, detail, Sure.HIGH, variant=Variant.TYPE_UNDECLARED)


def _count_fits_files(evidence: Evidence, line: ConfLine) -> None:
    if "file" in line.values and line.values.get("name", "").lower() not in _SHARES_OF_A_GPU:
        count, files = _count(line), len(_files(line.values["file"]))
        if count != files and (files > 1 or line.values.get("name", "").lower() == "gpu"):
            detail = f"A line of gres.conf has Count={count} but {files} in File, which stops slurmd. Remove Count."
            _record(evidence, "gres-config", [line], limits.names(line.values.get("nodename", "")), detail, Sure.HIGH)


def _alike(config: Conf) -> Iterator[tuple[ConfLine, list[ConfLine], list[str]]]:
    """Yield each group of nodes that share their node line and their lines of gres.conf, to be compared once."""
    for_all = [line for line in config.gres if "nodename" not in line.values]
    own: dict[str, list[int]] = defaultdict(list)
    for place, line in enumerate(config.gres):
        for name in limits.names(line.values.get("nodename", "")):
            own[name].append(place)
    for node_line, names in config.node_lines:
        groups: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in names:
            if config.nodes[name] is node_line:
                groups[tuple(own.get(name, ()))].append(name)
        for places, group in groups.items():
            yield node_line, [*for_all, *(config.gres[place] for place in places)], group


def _agree(evidence: Evidence, node_line: ConfLine, lines: list[ConfLine], names: list[str]) -> None:
    config, wanted = evidence.conf, configured(node_line)
    detects = [line.values["autodetect"].lower() for line in lines if "autodetect" in line.values]
    if config.partial or (detects and detects[-1] != "off"):
        return
    for resource in sorted({"gpu", *wanted}.difference(_SHARES_OF_A_GPU)):
        mine = [line for line in lines if line.values.get("name", "").lower() == resource]
        found: Counter[str] = Counter()
        for line in mine:
            found[line.values.get("type", "").lower()] += _count(line)
        # Anything but a GPU may be just a number in slurm.conf.
        if (mine or resource == "gpu") and (problem := _difference(resource, wanted[resource], found, mine)):
            _record(evidence, problem[0], [node_line, *mine], names, *problem[1:])


def _difference(
    resource: str, wanted: Counter[str], found: Counter[str], lines: list[ConfLine]
) -> tuple[str, str, Sure, tuple[int, ...]] | None:
    has, needs = found.total(), wanted.total()
    says = f"slurm.conf gives {needs} {resource} and gres.conf gives {has}."
    if has < needs:
        # A line that was pasted may have been one of several.
        sure = Sure.HIGH if lines and all(line.path for line in lines) else Sure.MEDIUM
        return "gres-count-low", says, sure, (has, needs)
    if (
        needs
        and resource == "gpu"
        and not any({"file", "multiplefiles", "flags"} & line.values.keys() for line in lines)
    ):
        return "gres-count-low", "gres.conf gives the GPUs no File, so slurmd ignores them.", Sure.MEDIUM, (0, needs)
    for kind, count in wanted.items():
        if kind and found[kind] < count:
            words = f"slurm.conf gives {count} of type {kind[:60]} and gres.conf gives {found[kind]}."
            return "gres-type-mismatch", words, Sure.HIGH, ()
    # One gres.conf with no NodeName is often shared with nodes that have fewer GPUs, or none.
    if has > needs and all("nodename" in line.values for line in lines):
        return "gres-config", f"{says} Slurm ignores the extra ones. Correct Gres= on the node line.", Sure.MEDIUM, ()
    return None
