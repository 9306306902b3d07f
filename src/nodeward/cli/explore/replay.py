"""`nodeward replay`."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from nodeward.cli.options import JsonOption, seconds, to_json
from nodeward.cli.tables import print_wide
from nodeward.config import file
from nodeward.core.model.reasons import one_line, span
from nodeward.core.problem import BadInput
from nodeward.replay import plot, report, source, workload
from nodeward.replay.cloud import Conditions
from nodeward.replay.sweep import sweep
from nodeward.replay.trace import Trace
from nodeward.replay.workload import ReplayCluster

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
        _show_setting(setting, trace.account())
    own = [math.ceil(pool.idle) for pool in cluster.spec.pools.values()]
    idle_times = sorted(map(float, {report.USUAL, *(asked or (*report.IDLE_TIMES, *own))}))
    with _progress(len(idle_times)) as tell:
        outcomes = sweep(cluster.spec, arrivals, conditions, idle_times, tell)
    advised = report.advise(outcomes, conditions.boot)
    found = setting | report.findings(outcomes, advised)
    if as_json:
        print(to_json(found))
    else:
        print_wide(_table(found), 200)
        print("", *_verdict(found), sep="\n")
    if picture:
        title = f"{one_line(path.name)}: {len(arrivals):,} jobs, boots of {conditions.boot} s"
        plot.draw(picture, outcomes, advised, cluster.spec.currency, title)
        print(f"Drew {picture}", file=sys.stderr)
    raise typer.Exit(0 if advised else 1)


def _load(path: Path, config_path: Path | None, partition: str | None, boot: int) -> tuple[Trace, ReplayCluster]:
    cluster = None
    # The config in /etc is never taken unasked: the trace may well be another site's.
    if config_path or os.environ.get("NODEWARD_CONFIG"):
        config_path = file.locate(config_path)
        cluster = workload.configured(config_path, file.read(config_path), boot)
    with file.errors_in(path):
        trace = source.read(path, cluster.spec.zone if cluster else UTC)
        if partition is not None:
            trace.keep_partition(partition)
    return trace, cluster or workload.derived(trace.rows, boot)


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


@contextmanager
def _progress(count: int) -> Iterator[Callable[[float], None]]:
    """Show progress on stderr: as a bar on a terminal, and elsewhere as a line for each tenth."""
    label = f"Replaying {count} idle time{'s' * (count > 1)}"
    if sys.stderr.isatty():
        # With no thread of its own, since the workers are forked.
        with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task(label, total=1)
            yield lambda share: bar.update(task, completed=share, refresh=True)
        return
    told: set[int] = set()

    def tell(share: float) -> None:
        if (tenth := int(share * 10)) not in told:
            told.add(tenth)
            print(f"{label}: {tenth * 10}%", file=sys.stderr)

    tell(0)
    yield tell
    tell(1)


def _show_setting(found: Any, left_out: list[str]) -> None:
    print(f"{found['jobs']:,} job{'s' * (found['jobs'] > 1)} over {span(found['seconds'])}.")
    print(*left_out, *found["notes"], sep="\n")
    for pool in found["pools"]:
        gpus = f" and {pool['gpus']} GPUs" if pool["gpus"] else ""
        print(f"Pool {pool['name']}: up to {pool['max']:,} nodes of {pool['cpus']} CPUs{gpus}.")
    print(
        f"A boot takes {span(found['boot_seconds'])}. {100 * found['launch_failures']:g}% of launches are refused, "
        f"and {100 * found['boot_failures']:g}% of machines never join (seed {found['seed']})."
    )
    print(found["policy"], end="\n\n", flush=True)


def _table(found: Any) -> Table:
    headings = ("idle", f"estimate ({found['currency']})", "machine hours", "mean wait", "95% wait", "idle share")
    table = Table(*headings, "launches", box=None, pad_edge=False)
    for column in table.columns:
        column.justify = "right"
    for row in found["results"]:
        table.add_row(
            span(row["idle_seconds"]),
            "no price" if row["cost"] is None else f"{row['cost']:,.2f}",
            f"{row['machine_hours']:,.1f}",
            _wait(row["mean_wait_seconds"]),
            _wait(row["p95_wait_seconds"]),
            f"{row['idle_share']:.1%}",
            f"{row['launches']:,}",
        )
    return table


def _wait(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.1f}s" if seconds < 60 else span(seconds)


def _verdict(found: Any) -> Iterator[str]:
    best = found["recommended"]
    if best is None:
        most = max(row["never_started"] for row in found["results"])
        yield f"Jobs that never started: {most:,}. No idle time is recommended; raise the config's budgets or limits."
        return
    yield f'Recommended: idle = "{span(best["idle_seconds"])}". {_gain(best, found["currency"])}'
    yield f"It is {best['rule']}."
    if best["saved_cost"] is None:
        yield "Machine hours stand in for cost, since not every machine has a `price` in a config."
    else:
        yield "Costs are estimates, from the prices in the config."


def _gain(best: Any, currency: str) -> str:
    if best["idle_seconds"] == report.USUAL:
        return "That is the usual default elsewhere too."
    hours, cost, added = best["saved_machine_hours"], best["saved_cost"], best["added_wait_seconds"]
    amount = f"{abs(hours):,.1f} machine hours" if cost is None else f"{abs(cost):,.2f} {currency}"
    money = f"{'saves' if best['saved_share'] >= 0 else 'costs'} {amount} ({abs(best['saved_share']):.1%})"
    wait = f"adds {_wait(added)} to" if added >= 0 else f"takes {_wait(-added)} off"
    return f"Against {span(report.USUAL)}, the usual default elsewhere, it {money} and {wait} the mean wait."
