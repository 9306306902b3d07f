"""`nodeward why`."""

import sys
from typing import Annotated

import typer

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, print_json
from nodeward.cli.report import event_line
from nodeward.core.model.reasons import one_line


def why(
    subject: Annotated[str, typer.Argument(help="A job's id, a node or a pool.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why a job waits, what a pool is doing, or all that has happened to a node."""
    client = Client.of(config)
    answer = client.get("/v1/why", subject=subject)
    if "asked_at" in answer:
        print("Waiting for the daemon's next reading of the scheduler, since the job may be new.", file=sys.stderr)
    while "asked_at" in answer:
        answer = client.get("/v1/why", subject=subject, asked_at=answer["asked_at"])
    if as_json:
        print_json(answer)
        return
    print(";\n  ".join(one_line(reason["text"]) for reason in answer["reasons"]))
    if answer["events"]:
        print("", *map(event_line, answer["events"]), sep="\n")
