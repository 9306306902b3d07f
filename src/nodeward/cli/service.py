"""The files that make the daemon a service: its systemd unit, and Prometheus's rules for it."""

import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template

from nodeward.cli import rights
from nodeward.daemon.loaded_config import LoadedConfig

_SHARE = files("nodeward") / "share"
_NO_SETUID = "# From here on"
_FIRST_FREE_PORT = 1024
_MADE_BY_SYSTEMD = {Path("/var/lib/nodeward"): "State", Path("/run/nodeward"): "Runtime"}


def alert_rules() -> str:
    return (_SHARE / "alert-rules.yml").read_text(encoding="utf-8")


def unit(loaded: LoadedConfig) -> str:
    user = rights.daemons_user(loaded)
    run, reload = (_command(loaded, name) for name in ("run", "reload"))
    template = Template((_SHARE / "nodeward.service").read_text(encoding="utf-8"))
    text = template.substitute(user=user, command=run, reload=reload, site="\n".join(_site_lines(loaded)))
    if loaded.config.scheduler["kind"] == "openpbs" and user != "root":
        rest = text[text.index("[Install]") :]
        return (
            f"{text[: text.index(_NO_SETUID)]}# No more than that: OpenPBS's commands run the setuid pbs_iff.\n\n{rest}"
        )
    return text


def _command(loaded: LoadedConfig, name: str) -> str:
    # -P, so that nothing is imported from the working folder.
    words = (sys.executable, "-P", "-m", "nodeward", name, "--config", str(loaded.path.absolute()))
    return " ".join(_quoted(word).replace("$", "$$") for word in words)


def _site_lines(loaded: LoadedConfig) -> Iterator[str]:
    config, agent = loaded.config, loaded.config.agent
    # A file's folder, since the file is replaced by renaming.
    folders = {path.resolve().parent for path in (*rights.host_files(loaded).values(), config.socket_path)}
    folders |= {path for path in (config.state_dir, config.evidence.dir, agent.keys_dir if agent else None) if path}
    for folder in sorted(folders):
        if kind := _MADE_BY_SYSTEMD.get(folder):
            yield f"{kind}Directory=nodeward\n{kind}DirectoryMode=0711"
        else:
            yield f"ReadWritePaths={_quoted(f'-{folder}')}"
    used = (*folders, loaded.path.absolute(), Path(sys.executable))
    # Torque's commands reach trqauthd at /tmp/trqauthd-unix.
    torque = config.scheduler["kind"] == "torque"
    if not torque and not any(path.is_relative_to(shared) for path in used for shared in ("/tmp", "/var/tmp")):
        yield "PrivateTmp=yes"
    if any(table and table.port < _FIRST_FREE_PORT for table in (agent, config.web)):
        yield "AmbientCapabilities=CAP_NET_BIND_SERVICE"


def _quoted(word: str) -> str:
    escaped = word.replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"' if set(word) & set(" \t'\"\\;") else escaped
