"""`nodeward plan`."""

from collections.abc import Iterator, Sequence
from typing import Any

from nodeward.cli.client import Client, NotRunning
from nodeward.cli.options import ConfigOption, JsonOption, to_json
from nodeward.config import file, hostlist
from nodeward.core.model.reasons import one_line
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.reports.plan import without_daemon

_NAMED = 8


def plan(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what would be launched now, for which jobs, and why the others wait. Changes nothing."""
    try:
        made = {**Client.of(config).get("/v1/plan"), "daemon": True}
    except NotRunning:
        made = {**without_daemon(LoadedConfig.load(file.locate(config))), "daemon": False}
    print(to_json(made) if as_json else "\n".join(_lines(made)))


def _lines(made: Any) -> Iterator[str]:
    if not made["daemon"]:
        yield "The daemon is not running. This goes by the scheduler alone, and knows of no breaker or booting machine."
    pools: dict[str, list[Any]] = {}
    for launch in made["launches"]:
        pools.setdefault(launch["pool"], []).append(launch)
    for pool, launches in pools.items():
        names = hostlist.fold([launch["node"] for launch in launches])
        jobs = list(dict.fromkeys(job for launch in launches for job in launch["jobs"]))
        yield f"launch {len(launches)} in {pool} ({names}) for {_jobs(jobs)}"
    if not pools:
        yield "Nothing to launch." if made["jobs"] else "Nothing to launch: no job waits."
    for pool in made["switched_off"]:
        yield f"{pool['pool']}: {pool['reason']['text']}"
    groups: dict[str, list[Any]] = {}
    for job in made["jobs"]:
        if job["reason"]["cause"] != "awaits-launch":
            groups.setdefault(job["reason"]["text"], []).append(job)
    for reason, jobs in groups.items():
        yield f"{_jobs([job['id'] for job in jobs])}: {reason}{_details(jobs)}"


def _details(jobs: list[Any]) -> str:
    placed, tasks = (sum(job[key] for job in jobs) for key in ("tasks_with_room", "tasks"))
    if 0 < placed < tasks:
        return f" ({placed:,} of {tasks:,} tasks have room)"
    names = {name for job in jobs for names in job["nodes"].values() for name in names}
    return f" ({one_line(hostlist.fold(sorted(names)))})" if names else ""


def _jobs(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else ""
    return one_line(f"{'jobs' if ids[1:] else 'job'} {', '.join(ids[:_NAMED])}{more}")
