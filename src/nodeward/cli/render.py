"""`nodeward render`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from nodeward.cli import service
from nodeward.cli.options import ConfigOption, JsonOption, print_json
from nodeward.config import file
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.agents import boot
from nodeward.daemon.agents.keys import Keys
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers import rendered


class AgentForm(StrEnum):
    USER_DATA = "user-data"
    IMAGE = "image"


def render(
    config: ConfigOption = None,
    write: Annotated[bool, typer.Option("--write", help="Save that instead, with Slurm's hooks.")] = False,
    agent: Annotated[
        AgentForm | None, typer.Option("--agent", help="Print what starts the node agent instead. It holds a secret.")
    ] = None,
    systemd: Annotated[bool, typer.Option("--systemd", help="Print the daemon's systemd unit instead.")] = False,
    rules: Annotated[bool, typer.Option("--alert-rules", help="Print alert rules for Prometheus instead.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print what the scheduler needs: Slurm's include files, or the others' set-up script."""
    if systemd or rules:
        if (systemd and rules) or agent or write or as_json:
            raise BadInput("--systemd and --alert-rules each print one file; give one alone, and save what is printed")
        print(service.alert_rules() if rules else service.unit(LoadedConfig.load(file.locate(config))), end="")
        return
    if agent and write:
        raise BadInput("the agent's files belong on the nodes, not here; leave out --write, and save what is printed")
    loaded = LoadedConfig.load(file.locate(config))
    if agent:
        _render_agent(loaded, agent, as_json)
        return
    files = loaded.scheduler.render()
    if write:
        if obstacle := loaded.scheduler.render_obstacle():
            raise Problem(f"{obstacle.summary}. Nothing was written; {obstacle.fix}")
        rendered.write(files, loaded.config.id)
    for caveat in loaded.scheduler.caveats():
        print(f"Warning: {caveat.summary}; {caveat.fix}.", file=sys.stderr)
    if as_json:
        print_json({"files": [{"path": str(f.path), "text": f.text, "program": f.program} for f in files]})
    elif write:
        print("\n".join(f"wrote {f.path}" for f in files))
        print("`nodeward check` says what the scheduler's own files still need.")
    else:
        print("\n".join(f"# ==> {f.path} <==\n{f.text}" for f in files if not f.program), end="")


def _render_agent(loaded: LoadedConfig, form: AgentForm, as_json: bool) -> None:
    table = loaded.config.agent
    if table is None:
        raise BadInput(
            f"{loaded.path} has no [agent] table; add one, with the `address` at which nodes reach this host"
        )
    keys = Keys.of(loaded.config)
    if form is AgentForm.USER_DATA:
        script = boot.user_data(table, keys, keys.provisioned)
        if as_json:
            print_json({"user_data": script})
        else:
            print(script, end="")
        return
    files = boot.image(table, keys, keys.provisioned)
    if as_json:
        print_json({"files": [{"path": str(f.path), "mode": f"{f.mode:o}", "text": f.text} for f in files]})
    else:
        print("\n".join(f"# ==> {f.path} (mode {f.mode:o}) <==\n{f.text}" for f in files), end="")
