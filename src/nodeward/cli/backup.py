"""`nodeward backup`."""

from pathlib import Path
from typing import Annotated

import typer

from nodeward.cli import locate
from nodeward.cli.options import ConfigOption
from nodeward.config import file
from nodeward.daemon.store.files import STATE_FILE, back_up


def backup(target: Annotated[Path, typer.Argument(help="The file to write.")], config: ConfigOption = None) -> None:
    """Copy the state to a file, whether or not the daemon is running."""
    back_up(locate.whereabouts(file.locate(config)).state_dir / STATE_FILE, target)
    print(f"wrote {target}")
