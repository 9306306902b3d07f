"""`nodeward status`."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from nodeward.cli import tables
from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, to_json
from nodeward.core.problem import Problem

_WATCH_EVERY = 2.0


def status(
    nodes: Annotated[bool, typer.Option("--nodes", help="List every machine too.")] = False,
    watching: Annotated[bool, typer.Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the pools now, and anything that needs a person. Exits with 1 if something does."""
    if watching:
        _watch(Client.of(config), nodes=nodes, as_json=as_json)
    now = Client.of(config).get("/v1/status", brief=None if nodes or as_json else "yes")
    if as_json:
        print(to_json(now))
    else:
        tables.print_wide(tables.overview(now), 100)
        if nodes:
            print("", *tables.machines(now), sep="\n")
    raise typer.Exit(1 if now["problems"] else 0)


def _watch(client: Client, *, nodes: bool, as_json: bool) -> NoReturn:
    """Follow the status until Ctrl-C. A terminal is redrawn; elsewhere the status is printed when it changes."""
    console = Console(highlight=False)
    try:
        if as_json:
            for status in _changes(client):
                print(json.dumps(status), flush=True)
        elif console.is_interactive:
            with Live(console=console, screen=True, auto_refresh=False) as live:
                for status in _readings(client):
                    live.update(_picture(status, nodes), refresh=True)
        else:
            console.width = max(console.width, 100)
            for status in _changes(client):
                console.print(_picture(status, nodes), "", soft_wrap=True)
    except KeyboardInterrupt:
        pass
    raise typer.Exit


def _readings(client: Client) -> Iterator[Any]:
    """Yield the status at intervals, or an error while the daemon is away."""
    while True:
        try:
            status = client.get("/v1/status")
        except Problem as error:
            status = {"error": str(error)}
        yield status
        time.sleep(_WATCH_EVERY)


def _changes(client: Client) -> Iterator[Any]:
    last = None
    for status in _readings(client):
        if (gist := status | {"read_at": None}) != last:
            last = gist
            yield status


def _picture(status: Any, nodes: bool) -> RenderableType:
    title = Text.assemble((status.get("cluster", "nodeward"), "bold"), (f"  {time.strftime('%H:%M:%S')}", "dim"))
    if "error" in status:
        return Group(title, Text.assemble(("problem: ", "bold red"), status["error"]))
    machines = [Text("\n".join(["", *tables.machines(status)]))] if nodes else []
    return Group(title, tables.overview(status), *machines)
