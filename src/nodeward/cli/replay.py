"""`nodeward replay`."""

import math
import os
import re
import sys
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from nodeward.cli import replay_output
from nodeward.cli.options import JsonOption, print_json, seconds
from nodeward.config import file
from nodeward.core.model.reasons import one_line
from nodeward.core.problem import BadInput
from nodeward.replay import advice, clusters, plot, report, source, workload
from nodeward.replay.cloud import Conditions
from nodeward.replay.sweep import sweep
from nodeward.replay.trace import Trace
from nodeward.replay.workload import Cluster

_MOST_IDLE_TIMES = 32
_LONGEST_IDLE = 7 * 86400
_LONGEST_BOOT = 86400
_MOST_FAILURES = 0.5


def replay(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="TRACE", help="Standard Workload Format or `sacct -P`, plain or gzipped; - reads stdin."
        ),
    ],
    config: Annotated[
        Path | None,
        typer.Option(help="Use its pools, limits and prices; else $NODEWARD_CONFIG, else assume a cluster."),
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Replay only this partition's jobs.")] = None,
    idle: Annotated[str | None, typer.Option(help="Idle times to compare with 10m, such as 1m,5m.")] = None,
    boot: Annotated[str, typer.Option(help="Time from a launch to the machine's joining.")] = "2m",
    launch_failures: Annotated[str, typer.Option(help="Share of launch calls that are refused.")] = "2%",
    boot_failures: Annotated[str, typer.Option(help="Share of machines that never join.")] = "0.5%",
    seed: Annotated[int, typer.Option(help="Decides which of them fail.")] = 1,
    picture: Annotated[
        Path | None, typer.Option("--plot", help="Draw cost against wait in this .png, .svg or .pdf file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a history of jobs on a simulated cluster, and recommend an idle time."""
    rates = _share("--launch-failures", launch_failures), _share("--boot-failures", boot_failures)
    conditions = Conditions(max(1, _whole_seconds("--boot", boot, _LONGEST_BOOT)), *rates, seed)
    asked = None if idle is None else _idle_times(idle)
    if picture:
        plot.require_possible(picture)
    trace, cluster = _load(path, config, partition, conditions.boot)
    arrivals = workload.arrivals(trace, cluster)
    setting = report.setting(trace, arrivals, cluster, conditions)
    if not as_json:
        replay_output.show_setting(setting, trace.account())
    own = [math.ceil(pool.idle) for pool in cluster.spec.pools.values()]
    idle_times = sorted(map(float, {advice.USUAL, *(asked or (*advice.IDLE_TIMES, *own))}))
    with replay_output.progress(len(idle_times)) as tell:
        outcomes = sweep(cluster.spec, arrivals, conditions, idle_times, tell)
    advised = advice.advise(outcomes, conditions.boot)
    found = setting | report.findings(outcomes, advised)
    (print_json if as_json else replay_output.show_findings)(found)
    if picture:
        title = f"{one_line(path.name)}: {len(arrivals):,} jobs, boots of {conditions.boot} s"
        plot.draw(picture, outcomes, advised, cluster.spec.currency, title)
        print(f"Drew {picture}", file=sys.stderr)
    raise typer.Exit(0 if advised else 1)


def _load(path: Path, config_path: Path | None, partition: str | None, boot: int) -> tuple[Trace, Cluster]:
    cluster = None
    # The config in /etc is never taken unasked: the trace may well be another site's.
    if config_path or os.environ.get("NODEWARD_CONFIG"):
        config_path = file.locate(config_path)
        cluster = clusters.configured(config_path, file.read(config_path), boot)
    with file.blaming(path):
        trace = source.read(path, cluster.spec.zone if cluster else UTC)
        if partition is not None:
            trace.keep_partition(partition)
    return trace, cluster or clusters.derived(trace.rows, boot)


def _whole_seconds(flag: str, text: str, most: int) -> int:
    if (length := seconds(flag, text)) > most:
        raise BadInput(f"{flag}: {text} is over the limit of {most // 3600} hours")
    return math.ceil(length)


def _idle_times(text: str) -> list[int]:
    # A duration may have spaces, so "1m 5m" would be read as one of six minutes.
    if re.search(r"\w\s+\d", text):
        raise BadInput(f"--idle: put commas between the times of {text!r}, like 1m,5m; write one time like 1m30s")
    times = [_whole_seconds("--idle", part, _LONGEST_IDLE) for part in text.strip(", ").split(",")]
    if len(times) > _MOST_IDLE_TIMES:
        raise BadInput(f"--idle: over the limit of {_MOST_IDLE_TIMES} times")
    return times


def _share(flag: str, text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= _MOST_FAILURES:
        raise BadInput(f"{flag}: {text!r} is not a share from 0 to {_MOST_FAILURES:.0%}; write it like 2% or 0.02")
    return share
