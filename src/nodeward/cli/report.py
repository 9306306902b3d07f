"""Commands that report: status, events and logs."""

import re
import time
from typing import Annotated, Any

import typer
from rich.console import Console

from nodeward.cli import tables, watch
from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, print_json, seconds
from nodeward.daemon.loop.event_log import subject


def status(
    nodes: Annotated[bool, typer.Option("--nodes", help="List every machine too.")] = False,
    watching: Annotated[bool, typer.Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the pools now, and anything that needs a person. Exits with 1 if something does."""
    if watching:
        watch.follow(Client.of(config), nodes=nodes, as_json=as_json)
    now = Client.of(config).get("/v1/status", brief=None if nodes or as_json else "yes")
    if as_json:
        print_json(now)
    else:
        console = Console(soft_wrap=True)
        console.width = max(console.width, 100)
        console.print(tables.overview(now))
        if nodes:
            print("", *tables.machines(now), sep="\n")
    raise typer.Exit(1 if now["problems"] else 0)


def events(
    pool: Annotated[str | None, typer.Option(help="Only this pool's.")] = None,
    node: Annotated[str | None, typer.Option(help="Only this node's.")] = None,
    machine: Annotated[str | None, typer.Option(help="Only this machine's.")] = None,
    job: Annotated[str | None, typer.Option(help="Only this job's.")] = None,
    since: Annotated[str | None, typer.Option(help="Only those of the last while, such as 2h.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The most to show; the newest are kept.")] = 200,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what was decided and why, oldest first."""
    start = time.time() - seconds("--since", since) if since else None
    about = {"pool": pool, "node": node, "machine": machine, "job": job}
    found = Client.of(config).get("/v1/events", limit=limit, since=start, **about)
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(event_line, found)) or "No events.")


def logs(
    node: Annotated[str, typer.Argument(help="The node.")],
    machine: Annotated[str | None, typer.Option(help="One of its earlier machines; without it, the latest.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what was saved of a node's failed or held machine, even after the machine is gone."""
    saved = Client.of(config).get("/v1/logs", node=node, machine=machine)
    if as_json:
        print_json(saved)
        return
    print(f"{saved['node']}, machine {saved['machine']}, saved in {saved['folder']}")
    for name, text in saved["files"].items():
        print(f"\n==> {name} <==\n{_harmless(text)}")
    if saved["others"]:
        print(f"\nOther machines of this node, for --machine: {', '.join(saved['others'])}")


def _harmless(text: str) -> str:
    """A console is full of escape sequences, and none may reach the terminal."""
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text).replace("\r\n", "\n").rstrip()
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in plain)


def event_line(event: Any) -> str:
    about = subject(event["nodes"], event["job"], event["pool"])
    return f"{tables.moment(event['at']):%Y-%m-%d %H:%M:%S}  {about} {event['kind']}: {event['text']}"
