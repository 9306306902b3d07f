"""The commands that fixes are made of. The input reaches them only as checked names, numbers and quoted paths."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from nodeward.doctor.conf import Conf
from nodeward.hooks.slurm import fold
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

RECONFIGURE = "scontrol reconfigure"
RESTART = "systemctl restart slurmctld"
RELEASE_HELD = "squeue -h -t PD -o '%i %r' | awk '/launch.fail.*held/ {print $1}' | xargs -r scontrol release"
UNREGISTERED = "INVALID_REG|UNKNOWN"
"""From 23.11 a reconfigure restarts slurmctld, which shows a node as UNKNOWN until it has registered."""
_ONE_BY_ONE = 2
_ARGUMENT = 1000
"""The most names in one command, which keeps it far below the kernel's limit for an argument."""


def say(text: str) -> str:
    """Return a step that only a person can take. It is a shell comment, so the list of steps can still be run."""
    return "# " + " ".join(text.split())


def lists(nodes: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(nodes), _ARGUMENT):
        yield shlex.quote(fold(list(nodes[start : start + _ARGUMENT])))


def each(nodes: Sequence[str], command: Callable[[str], str]) -> list[str]:
    if len(nodes) <= _ONE_BY_ONE:
        return [command(shlex.quote(node)) for node in nodes]
    body = command('"$node"')
    return [f"for node in $(scontrol show hostnames {names}); do {body}; done" for names in lists(nodes)]


def on(nodes: Sequence[str], command: str) -> list[str]:
    if not nodes:
        return [say(f"On each node concerned: {command}")]
    remote = command if re.fullmatch(r"[\w ./=:,-]+", command) else shlex.quote(command)
    return each(nodes, lambda node: f"ssh {node} {remote}")


def look(nodes: Sequence[str], *commands: str) -> list[str]:
    """Return steps that run the commands on the first node only, since nodes with one cause are alike."""
    return [step for command in commands for step in on(nodes[:1], command)]


def update(nodes: Sequence[str], change: str) -> list[str]:
    return [f"scontrol update nodename={names} {change}" for names in lists(nodes)]


def wait_without(nodes: Sequence[str], flags: str, seconds: int = 300) -> list[str]:
    """Return steps that wait until none of the nodes shows one of these flags, which are joined by `|`."""
    loops = (
        f'while scontrol show node {names} | grep -qE " State=\\S*({flags})"; do sleep 2; done'
        for names in lists(nodes)
    )
    return [f"timeout {seconds} sh -c {_single_quoted(loop)}" for loop in loops]


def _single_quoted(script: str) -> str:
    """Put a script in single quotes. Its own are only around host lists, which are as safe in double ones."""
    return "'" + script.replace("'", '"') + "'"


def wait_for_jobs(nodes: Sequence[str]) -> list[str]:
    return [f"while squeue -h -w {names} | grep -q .; do sleep 5; done" for names in lists(nodes)]


def set_on_node_lines(config: Conf, nodes: Sequence[str], key: str, value: int, *, alone: bool) -> list[str]:
    """Return steps that set a key in slurm.conf. With `alone`, other nodes on the same line keep their value."""
    steps: list[str] = []
    left = set(nodes)
    for line, names in config.node_lines:
        mine = [name for name in names if name in left and config.nodes[name] is line]
        others = [name for name in names if name not in left] if alone else []
        if mine and (command := _edit(line, mine, others, key, value)):
            steps.append(command)
            left -= set(mine)
            if line.path in config.rendered:
                steps.append(say("`nodeward render` writes that file, so change the pool in nodeward's config too."))
    if left or not nodes:
        where = f"the NodeName line of {fold([name for name in nodes if name in left])}" if left else "the node's line"
        steps.append(say(f"In slurm.conf, set {key}={value} on {where}."))
    return steps


def _edit(line: ConfLine, mine: list[str], others: list[str], key: str, value: int) -> str | None:
    listed = line.values["nodename"]
    paired = {"nodeaddr", "nodehostname", "port", "bcastaddr"} & line.values.keys()
    plain = re.fullmatch(r"[\w.,\[\]-]+", listed, re.ASCII) and re.match(
        rf"(?i)nodename={re.escape(listed)}(\s|$)", line.text
    )
    editable = line.path and line.path.suffix != ".gz" and str(line.path).isprintable() and "\n" not in line.raw
    if not (editable and plain) or (others and paired):
        return None
    address = r"/^\s*NodeName=" + re.sub(r"[.\[\]]", r"\\\g<0>", listed) + r"(\s|$)/I"
    if re.search(rf"(?i)\s{key}=\d", line.text):
        change = rf"s/(\s){key}=[0-9]+/\1{key}={value}/I"
    else:
        change = rf"s/NodeName=\S+/& {key}={value}/I"
    if others:
        change = rf"{{h;s/=\S+/={fold(others)}/p;g;s/=\S+/={fold(mine)}/;{change}}}"
    return f"sed -E -i.bak {shlex.quote(f'{address} {change}')} {shlex.quote(str(line.path))}"
