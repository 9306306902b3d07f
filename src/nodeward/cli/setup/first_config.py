"""The text of a first config. It loads as it is, and under it nodeward manages no node."""

import json
import re
import secrets
import textwrap
from collections.abc import Iterator

from nodeward.config import hostlist
from nodeward.config.schema import WEB_PORT
from nodeward.config.values import is_name
from nodeward.core.model.reasons import one_line
from nodeward.core.model.spec import Shape
from nodeward.schedulers.survey import Group, Survey

_MOST_GROUPS = 20
_MOST_LINES = 8
_NAMES = 10
_FIRST_MAX = 2
"""Small, so that a mistake in a first config costs little."""
_LEAST_MEMORY = 2
"""Slurm gives 1 MB to a node whose line names no memory."""
_EXAMPLE = Group((), Shape(16, 30720))


def text(kind: str, survey: Survey) -> str:
    parts = [_top(survey), _scheduler(kind, survey), _web(), _provider(), _pools(kind, survey)]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"


def _prose(words: str) -> list[str]:
    """Whatever is in `words` stays inside comments."""
    return [f"# {line}" for line in textwrap.wrap(one_line(words), 110, break_on_hyphens=False, break_long_words=False)]


def _quoted(value: str) -> str:
    """For printable text, a JSON string is a TOML string."""
    return json.dumps(value, ensure_ascii=False)


def _name(words: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", words)[:40].strip("-_")


def _top(survey: Survey) -> Iterator[str]:
    yield from _prose(
        "Written by `nodeward init`. As it stands it has no pool, so nodeward launches nothing and touches no node. "
        "A line with no space after its # is a setting: take the # away to use it. Then run `nodeward check`."
    )
    for warning in survey.warnings:
        yield from ["#", *_prose(f"Note: {warning}")]
    yield f"\ncluster = {_quoted(_name(survey.cluster) or 'cluster')}"
    yield from _prose("Machines tagged with this id are this cluster's to end. Keep it, and give it to no other.")
    yield f'id = "{secrets.token_hex(8)}"'
    yield from _prose("The daemon's user must own this folder, on a local disk.")
    yield '#state_dir = "/var/lib/nodeward"'
    yield from _prose("Who may make changes, besides root and the daemon's user.")
    yield '#operators = ["@hpc-admins"]'


def _scheduler(kind: str, survey: Survey) -> Iterator[str]:
    yield f"[scheduler]\nkind = {_quoted(kind)}"
    for setting in survey.settings:
        yield from [*_prose(setting.why), f"{setting.key} = {_quoted(setting.value)}"]


def _web() -> Iterator[str]:
    yield from _prose("The page, /metrics and /healthz, on loopback. `nodeward web` prints the page's address.")
    yield f"[web]\nport = {WEB_PORT}"


def _provider() -> Iterator[str]:
    yield from _prose("Where machines come from. Other kinds are ec2, asg, openstack, redfish and ipmi.")
    yield '#[providers.cloud]\n#kind = "command"'
    yield from (f'#{verb} = "/usr/local/libexec/cloud {verb}"' for verb in ("launch", "list", "end"))


def _pools(kind: str, survey: Survey) -> Iterator[str]:
    groups = sorted(survey.groups, key=lambda group: -len(group.nodes))
    if groups and kind != "slurm":
        yield from _prose("Pools of new nodes, each shaped like a group of yours. Your own nodes stay yours.")
    elif groups:
        yield from _prose(
            "Pools of new nodes, each shaped like a group of yours. Your own nodes stay yours. To hand some over, put "
            "their names in `nodes`: nodeward then starts and ends them, and their present definitions must go. "
            "`nodeward check` prints those lines, with any partition's line that must go too."
        )
    else:
        yield from _prose("A pool: names that the scheduler does not have yet, for machines of one shape.")
    taken = {name.lower() for name in survey.taken}
    for group in groups[:_MOST_GROUPS] or [_EXAMPLE]:
        name = _unused(group, taken)
        taken.add(name.lower())
        yield from ["", *_about(group), *(f"#{line}" for line in _pool(name, group.shape))]
    if len(groups) > _MOST_GROUPS:
        yield from ["", *_prose(f"{len(groups) - _MOST_GROUPS} smaller groups are left out.")]


def _unused(group: Group, taken: set[str]) -> str:
    first = stem = f"cloud-{_name(next(iter(group.queues), '')) or ('gpu' if group.shape.gpus else 'cpu')}"
    number = 1
    while not taken.isdisjoint(name.lower() for name in (stem, *hostlist.expand(f"{stem}-[1-{_NAMES}]"))):
        number += 1
        stem = f"{first}{number}"
    return stem


def _about(group: Group) -> Iterator[str]:
    if group.nodes:
        where = f", in {', '.join(group.queues)}" if group.queues else ""
        yield from _prose(f"Like your {hostlist.fold(group.nodes)}{where}.")
    if group.lines:
        more = f" and {len(group.lines) - _MOST_LINES} more" if group.lines[_MOST_LINES:] else ""
        yield from _prose(f"Those are defined at {', '.join(group.lines[:_MOST_LINES])}{more}.")


def _pool(name: str, shape: Shape) -> Iterator[str]:
    yield from (f"[pools.{name}]", f'nodes = "{name}-[1-{_NAMES}]"', f"cpus = {shape.cpus}")
    if shape.memory_mb < _LEAST_MEMORY:
        yield f'memory = "{_EXAMPLE.shape.memory_mb}MB"  # an example: your own nodes do not say what they have'
    else:
        yield f'memory = "{shape.memory_mb}MB"'
    if shape.gpus:
        yield f"gpus = {shape.gpus}"
    if is_name(shape.gpu_type):
        yield f'gpu_type = "{shape.gpu_type}"'
    yield from (f"max = {_FIRST_MAX}", 'idle = "2m"', 'offerings = [{ provider = "cloud" }]')
