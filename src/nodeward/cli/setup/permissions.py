"""Who the daemon runs as, and whether that user can keep the config's host files current."""

import contextlib
import os
import pwd
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers.scheduler import Finding


def daemon_user(loaded: LoadedConfig) -> str:
    """Return the daemon's user: the one that the config names, as it may for PBS, or else the state folder's owner."""
    if named := loaded.config.scheduler.get("user"):
        return str(named)
    try:
        return pwd.getpwuid(loaded.config.state_dir.stat().st_uid).pw_name
    except (OSError, KeyError):
        return "slurm" if loaded.config.scheduler["kind"] == "slurm" else "nodeward"


def host_files(loaded: LoadedConfig) -> dict[str, Path]:
    """Return the host files that the daemon keeps, by their keys in the config."""
    agent = loaded.config.agent
    paths = {
        "scheduler.hosts_file": getattr(loaded.scheduler.settings, "hosts_file", None),
        "agent.hosts_file": agent and agent.hosts_file,
        "agent.known_hosts_file": agent and agent.known_hosts_file,
    }
    return {key: path for key, path in paths.items() if path}


def findings(loaded: LoadedConfig) -> Iterator[Finding]:
    user = daemon_user(loaded)
    made_at_start = {loaded.config.state_dir, loaded.config.socket_path.parent}
    for key, path in host_files(loaded).items():
        if path.parent in made_at_start and not _passes_test(None, "-e", path):
            continue
        try:
            # Only root can try another user's rights.
            kept = may_keep(path, pwd.getpwnam(user) if os.geteuid() == 0 else None)
        except KeyError:
            summary = f"{path}, which is {key}, was not tried, since there is no user {user}"
            yield Finding(summary, "create the daemon's user, and give it the state folder", problem=False)
            continue
        if not kept:
            fix = f"let {user} read and write that file, and run this as root or as {user}"
            yield Finding(f"{path}, which is {key}, cannot be written", fix)


def may_keep(path: Path, user: pwd.struct_passwd | None) -> bool:
    """Return whether the user, or else the caller, can make the file, replace it by renaming, or write it in place."""
    path, passes = Path(os.path.realpath(path)), partial(_passes_test, user)
    open_folder = all(passes(test, path.parent) for test in ("-d", "-w", "-x"))
    if not passes("-e", path):
        return open_folder
    return passes("-f", path) and passes("-r", path) and (passes("-w", path) or (open_folder and passes("-O", path)))


def _passes_test(user: pwd.struct_passwd | None, test: str, path: Path) -> bool:
    """Run `test` on the path as that user, so that groups, ACLs and read-only mounts all count."""
    run = partial(subprocess.call, ["test", test, path], env={"PATH": os.defpath})
    if user:
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        # The root of a user namespace may be its only user, and then runs the daemon too.
        with contextlib.suppress(OSError):
            return run(user=user.pw_uid, group=user.pw_gid, extra_groups=groups) == 0
    return run() == 0
