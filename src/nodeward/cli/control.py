"""Commands that change what the daemon does."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption
from nodeward.config import hostlist
from nodeward.core.ports.inputs import Verb

AnyPool = Annotated[str | None, typer.Argument(help="One pool; without it, the whole fleet.")]
Launches = Annotated[bool, typer.Option("--launches", help="Only launches.")]
Endings = Annotated[bool, typer.Option("--endings", help="Only endings.")]


def start(pool: AnyPool = None, config: ConfigOption = None) -> None:
    """Let a stopped fleet or pool launch machines again."""
    status = _send(config, Verb.START, pool)
    print(f"Started {_scope(pool)}.")
    _mention(status, pool, "launches_paused", "Launches are still paused in {}; `nodeward resume` lifts that.")


def stop(
    pool: AnyPool = None,
    force: Annotated[
        bool, typer.Option("--force", help="End busy machines too; their jobs are requeued or fail.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Launch nothing more, and end each machine when its jobs finish. The scheduler keeps running."""
    status = _send(config, Verb.STOP, pool, force=force)
    machines = [machine for machine in status["machines"] if pool in (None, machine["pool"])]
    when = "now, and their jobs are requeued or fail" if force else "as their jobs finish"
    print(f"Stopped {_scope(pool)}. New jobs wait for `nodeward start`.")
    if machines:
        print(f"Machines still running: {len(machines)}. They end {when}.")
    drained = {node["node"] for node in status["out_of_service"] if node["reason"]["cause"] == "person"}
    if kept := [machine["node"] for machine in machines if machine["node"] in drained]:
        print(f"Not {hostlist.fold(kept)}, which a person drained; resume or power down in the scheduler to let go.")
    held = {hold["node"] for hold in status["holds"]}
    if kept := [machine["node"] for machine in machines if machine["node"] in held]:
        print(f"Not {hostlist.fold(kept)}, which is held; `nodeward release` lets go.")
    _mention(status, pool, "endings_paused", "Nothing ends in {} until `nodeward resume` lifts the pause on endings.")


def pause(
    pool: AnyPool = None, launches: Launches = False, endings: Endings = False, config: ConfigOption = None
) -> None:
    """Pause launches, endings or both. Machines and jobs that are running go on."""
    print(f"Paused {_switch(config, Verb.PAUSE, pool, launches, endings)} in {_scope(pool)}.")


def resume(
    pool: AnyPool = None, launches: Launches = False, endings: Endings = False, config: ConfigOption = None
) -> None:
    """Lift a pause."""
    print(f"Resumed {_switch(config, Verb.RESUME, pool, launches, endings)} in {_scope(pool)}.")


def retry(pool: Annotated[str, typer.Argument(help="The pool.")], config: ConfigOption = None) -> None:
    """Close a pool's breakers and end its offerings' rests, without waiting for a probe."""
    status = _send(config, Verb.RETRY, pool)
    print(f"Pool {pool} will try again as soon as there is work for it.")
    _mention(status, pool, "stopped", "But {} is stopped; `nodeward start` lifts that.")
    _mention(status, pool, "launches_paused", "But launches are paused in {}; `nodeward resume` lifts that.")


def _send(config: Path | None, verb: Verb, pool: str | None, **flags: bool) -> Any:
    return Client.of(config).post("/v1/command", verb=verb, user="", pool=pool, **flags)


def _switch(config: Path | None, verb: Verb, pool: str | None, launches: bool, endings: bool) -> str:
    which = {"launches": launches or not endings, "endings": endings or not launches}
    _send(config, verb, pool, **which)
    return " and ".join(name for name, chosen in which.items() if chosen)


def _scope(pool: str | None) -> str:
    return f"pool {pool}" if pool else "the fleet"


def _mention(status: Any, pool: str | None, switch: str, sentence: str) -> None:
    if names := [row["name"] for row in status["pools"] if row[switch] and pool in (None, row["name"])]:
        print(sentence.format(", ".join(names)))
