"""Options and output that several commands share."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nodeward.config.values import duration
from nodeward.core.problem import BadInput

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The config file; else $NODEWARD_CONFIG, else /etc/nodeward/nodeward.toml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def to_json(value: object) -> str:
    return json.dumps(value, indent=2)


def seconds(flag: str, text: str) -> float:
    try:
        return duration(text)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}") from None
