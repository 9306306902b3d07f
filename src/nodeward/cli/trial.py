"""`nodeward test`."""

import signal
from typing import Annotated, Any

import typer

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, print_json, seconds
from nodeward.cli.trial_run import TrialRun
from nodeward.config import file
from nodeward.config.explain import choice_error
from nodeward.core.problem import BadInput
from nodeward.daemon.loaded_config import LoadedConfig


def test(
    pool: Annotated[str, typer.Argument(help="The pool.")],
    wait: Annotated[str, typer.Option(help="The longest that each step but the boot may take.")] = "10m",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Launch one machine, verify it, run a job on it, end it, and confirm that it is gone."""
    limit = seconds("--wait", wait)
    if limit <= 0:
        raise BadInput("--wait must be more than 0s")
    loaded = LoadedConfig.load(file.locate(config))
    if pool not in loaded.spec.pools:
        raise choice_error("pool", pool, loaded.spec.pools)
    job = loaded.scheduler.trial_job(pool)
    run = TrialRun(Client(loaded.config.socket_path), loaded.spec.pools[pool], job, limit, _quiet if as_json else _say)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: run.interrupt())
    result = run.carry_out()
    if as_json:
        print_json(result)
    else:
        print(_verdict(result))
    raise typer.Exit(0 if result["ok"] else 1)


def _say(line: str) -> None:
    print(line, flush=True)


def _quiet(line: str) -> None:
    """With --json, nothing else may reach the standard output."""


def _verdict(result: dict[str, Any]) -> str:
    if result["ok"]:
        return f"Pool {result['pool']} works. Its machine booted in {result['boot_seconds']:.1f} s."
    failure = result["failure"]
    lines = [f"The test of pool {result['pool']} failed at step `{failure['step']}`: {failure['text']}"]
    if result["machine"] and failure["step"] in ("verify", "job") and failure["cause"] != "interrupted":
        lines.append(f"See `nodeward logs {result['node']}` and `nodeward events --machine {result['machine']}`.")
    return "\n".join([*lines, *(f"Left behind: {words}" for words in result["left"])])
