"""`nodeward reload`."""

import typer

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, print_json
from nodeward.core.problem import Problem

_TIMEOUT = 280.0
"""A reload waits for the providers and for a reading that is under way. systemd gives up after 300 s."""


def reload(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Have the daemon read its config again, and say whether it was accepted."""
    outcome = Client.of(config, _TIMEOUT).post("/v1/reload")
    if as_json:
        print_json(outcome)
        raise typer.Exit(0 if outcome["accepted"] else 1)
    if not outcome["accepted"]:
        raise Problem(outcome["error"])
    print(f"The daemon accepted {outcome['config']}.", *(f"Note: {note}" for note in outcome["notes"]), sep="\n")
