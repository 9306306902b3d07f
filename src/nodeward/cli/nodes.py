"""Commands for particular nodes: hold, release and replace."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, seconds
from nodeward.config import hostlist
from nodeward.core.model.reasons import span
from nodeward.core.ports.inputs import Verb
from nodeward.core.problem import BadInput

Nodes = Annotated[list[str], typer.Argument(metavar="NODES", help="Node names or host lists, such as 'cpu-[1-4]'.")]
_LONGEST_REASON = 400


def hold(
    nodes: Nodes,
    reason: Annotated[str, typer.Option(help="Why, as the scheduler will show it.")] = "held for a look",
    duration: Annotated[str | None, typer.Option("--for", help="How long, such as 4h.")] = None,
    config: ConfigOption = None,
) -> None:
    """Take nodes out of service and keep their machines on. Running jobs finish."""
    if not reason.strip() or len(reason) > _LONGEST_REASON:
        raise BadInput(f"--reason must have 1 to {_LONGEST_REASON} characters")
    lasts = None if duration is None else seconds("--for", duration)
    if lasts == 0:
        raise BadInput("--for must be more than 0s; leave it out to hold until `nodeward release`")
    names = _expand(nodes)
    status = _send(config, Verb.HOLD, names, words=reason.encode(errors="replace").decode(), duration=lasts)
    print(f"Holding {hostlist.fold(names)} {f'for {span(lasts)}' if lasts else 'until `nodeward release`'}.")
    if late := {m["node"] for m in status["machines"] if m["phase"] == "ending"}.intersection(names):
        print(f"Too late for the machines of {hostlist.fold(late)}, which were already ending.")


def release(nodes: Nodes, config: ConfigOption = None) -> None:
    """Lift a hold. A healthy machine goes back to work, and one that failed is ended."""
    names = _expand(nodes)
    held = {hold["node"] for hold in Client.of(config).get("/v1/status")["holds"]}
    _send(config, Verb.RELEASE, names)
    _tell([name for name in names if name in held], "Released {}.")
    _tell([name for name in names if name not in held], "Not held: {}.")


def replace(
    nodes: Nodes,
    batch: Annotated[int, typer.Option(min=1, help="How many of each pool at a time.")] = 3,
    cancel: Annotated[bool, typer.Option("--cancel", help="Call off what is left of a replacement.")] = False,
    config: ConfigOption = None,
) -> None:
    """Drain nodes and give them new machines, a few at a time. No job is killed."""
    names = _expand(nodes)
    replacing = set(_send(config, Verb.REPLACE, names, batch=batch, cancel=cancel)["replacing"])
    if cancel:
        _tell(names, "No longer replacing {}.")
        return
    _tell([name for name in names if name in replacing], f"Replacing {{}}, {batch} at a time, as their jobs finish.")
    _tell([name for name in names if name not in replacing], "Nothing to replace in {}: their next machines are new.")


def _expand(words: list[str]) -> list[str]:
    try:
        names = hostlist.expand(",".join(words))
    except ValueError as error:
        raise BadInput(str(error)) from None
    if not names:
        raise BadInput("name at least one node")
    return list(names)


def _send(config: Path | None, verb: Verb, names: list[str], **details: object) -> Any:
    return Client.of(config).post("/v1/command", verb=verb, user="", nodes=names, **details)


def _tell(names: list[str], sentence: str) -> None:
    if names:
        print(sentence.format(hostlist.fold(names)))
