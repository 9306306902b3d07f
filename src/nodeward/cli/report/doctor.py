"""`nodeward doctor`."""

import sys
from typing import Annotated

import typer

from nodeward.cli.options import ConfigOption, JsonOption, to_json

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Logs, listings, config files or a mail; - is standard input. With none, the live cluster is examined.",
        show_default=False,
    ),
]


def doctor(files: Files = None, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Say what is wrong with a cluster, why, and how to fix it. Changes nothing."""
    # Its patterns take a while to compile, which no other command should pay for.
    from nodeward.cli.report import live_cluster
    from nodeward.doctor import examine

    report = examine.files(files) if files else live_cluster.cluster(config)
    if as_json:
        print(to_json(report.as_json()))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(report.as_text().encode(encoding, "replace").decode(encoding))
    raise typer.Exit(report.exit_code)
