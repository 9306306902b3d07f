"""A replay's report in words, and its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from nodeward.core.model.reasons import span
from nodeward.replay.advice import USUAL


@contextmanager
def progress(count: int) -> Iterator[Callable[[float], None]]:
    """On stderr: a bar on a terminal, and else a line for each tenth."""
    words = f"Replaying {count} idle time{'s' * (count > 1)}"
    if sys.stderr.isatty():
        # With no thread of its own, since the workers are forked.
        with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task(words, total=1)
            yield lambda share: bar.update(task, completed=share, refresh=True)
        return
    told: set[int] = set()

    def tell(share: float) -> None:
        if (tenth := int(share * 10)) not in told:
            told.add(tenth)
            print(f"{words}: {tenth * 10}%", file=sys.stderr)

    tell(0)
    yield tell
    tell(1)


def show_setting(report: Any, left_out: list[str]) -> None:
    print(f"{report['jobs']:,} job{'s' * (report['jobs'] > 1)} over {span(report['seconds'])}.")
    print(*left_out, *report["notes"], sep="\n")
    for pool in report["pools"]:
        gpus = f" and {pool['gpus']} GPUs" if pool["gpus"] else ""
        print(f"Pool {pool['name']}: up to {pool['max']:,} nodes of {pool['cpus']} CPUs{gpus}.")
    print(
        f"A boot takes {span(report['boot_seconds'])}. {100 * report['launch_failures']:g}% of launches are refused, "
        f"and {100 * report['boot_failures']:g}% of machines never join (seed {report['seed']})."
    )
    print(report["policy"], end="\n\n", flush=True)


def show_findings(report: Any) -> None:
    console = Console(soft_wrap=True)
    console.width = max(console.width, 200)
    console.print(_table(report))
    print("", *_verdict(report), sep="\n")


def _table(report: Any) -> Table:
    headings = ("idle", f"estimate ({report['currency']})", "machine hours", "mean wait", "95% wait", "idle share")
    table = Table(*headings, "launches", box=None, pad_edge=False)
    for column in table.columns:
        column.justify = "right"
    for row in report["results"]:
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


def _verdict(report: Any) -> Iterator[str]:
    best = report["recommended"]
    if best is None:
        most = max(row["never_started"] for row in report["results"])
        yield f"Jobs that never started: {most:,}. No idle time is recommended; raise the config's budgets or limits."
        return
    yield f'Recommended: idle = "{span(best["idle_seconds"])}". {_gain(best, report["currency"])}'
    yield f"It is {best['rule']}."
    if best["saved_cost"] is None:
        yield "Machine hours stand in for cost, since not every machine has a `price` in a config."
    else:
        yield "Costs are estimates, from the prices in the config."


def _gain(best: Any, currency: str) -> str:
    if best["idle_seconds"] == USUAL:
        return "That is the usual default elsewhere too."
    hours, cost, added = best["saved_machine_hours"], best["saved_cost"], best["added_wait_seconds"]
    amount = f"{abs(hours):,.1f} machine hours" if cost is None else f"{abs(cost):,.2f} {currency}"
    money = f"{'saves' if best['saved_share'] >= 0 else 'costs'} {amount} ({abs(best['saved_share']):.1%})"
    wait = f"adds {_wait(added)} to" if added >= 0 else f"takes {_wait(-added)} off"
    return f"Against {span(USUAL)}, the usual default elsewhere, it {money} and {wait} the mean wait."
