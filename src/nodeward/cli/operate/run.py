"""`nodeward run`."""

import signal
from typing import Annotated

import typer

from nodeward.cli.options import ConfigOption
from nodeward.config import file
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.process import log_format
from nodeward.daemon.process.log_format import LogFormat


def run(
    config: ConfigOption = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log details that help to find a fault.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record what would be done, and do none of it.")] = False,
    form: Annotated[LogFormat, typer.Option("--log-format", help="Plain lines, or JSON lines.")] = LogFormat.PLAIN,
) -> None:
    """Run the daemon. SIGHUP reloads the config; SIGTERM stops it and leaves the machines running."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Imported here because aiohttp would double the start-up time of every other command.
    from nodeward.daemon.process.serve import serve
    from nodeward.web import service

    log_format.start(form, verbose=verbose)
    with log_format.last_words(form):
        serve(LoadedConfig.load(file.locate(config)), service.serve, dry=dry_run)
