"""The `nodeward web` command."""

from pathlib import Path

from nodeward.cli import locate
from nodeward.cli.client import Client, NotRunning
from nodeward.cli.options import ConfigOption, JsonOption, print_json
from nodeward.config import file
from nodeward.config.web import WebTable
from nodeward.core.problem import BadInput, Problem
from nodeward.web import token


def web(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Print the address of the daemon's page, with the token that shows jobs, events, logs and costs."""
    path = file.locate(config)
    loaded = locate.whereabouts(path)
    client = Client(loaded.socket_path)
    table = _table(path, client)
    if table is None:
        raise Problem(f"the page is off; add a [web] table to {path}, and reload the daemon")
    where = loaded.state_dir / token.FILE
    try:
        secret = token.read(loaded.state_dir)
    except PermissionError:
        raise Problem(f"you may not read {where}; run this as root, or as the daemon's user") from None
    if secret is None:
        raise Problem(f"there is no token in {where} yet; start the daemon, or reload it if [web] is new")
    _require_our_port(client)
    address = token.address(table.listen, table.port, secret)
    if as_json:
        print_json({"address": address, "token": secret})
    else:
        print(address)


def _table(path: Path, client: Client) -> WebTable | None:
    """While the file is broken, the daemon says what its last good config had."""
    try:
        return file.read(path).web
    except BadInput as error:
        try:
            table = client.get("/v1/web")
        except NotRunning:
            raise error from None
        return None if table is None else WebTable.model_validate(table)


def _require_our_port(client: Client) -> None:
    """Another program's page on that port could read the token from the address."""
    try:
        problems = client.get("/v1/status")["problems"]
    except Problem:
        return
    for problem in problems:
        if problem["cause"] == "daemon-web":
            raise Problem(problem["text"])
