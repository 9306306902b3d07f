"""`nodeward cost`."""

import csv
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from nodeward.cli.client import Client
from nodeward.cli.options import ConfigOption, JsonOption, to_json
from nodeward.cli.tables import print_wide
from nodeward.core.model.reasons import one_line, span
from nodeward.core.problem import BadInput
from nodeward.daemon.meter import HOUR_MS, Use
from nodeward.doctor.report import printable

_TIMES = (*Use, "machine")
_CAUSED = ("caused_boot", "caused_idle")
_NOBODY = "(none)"


def cost(
    by: Annotated[
        str, typer.Option(help="pool, user, account, job, partition or qos, or several with commas between.")
    ] = "pool",
    since: Annotated[str | None, typer.Option(help="A date, a time, or a while ago such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. A date means the start of that day.")] = None,
    month: Annotated[str | None, typer.Option(help="A whole month, such as 2026-11.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where machine time and money went. With no period, this month so far."""
    if as_csv and as_json:
        raise BadInput("choose one of --csv and --json")
    report = Client.of(config).get("/v1/cost", by=by, since=since, until=until, month=month)
    if as_json:
        print(to_json(report))
    elif as_csv:
        csv.writer(sys.stdout).writerows(_csv_rows(report))
    else:
        print(f"From {report['since']} to {report['until']}. Times are machine hours.")
        print_wide(_table(report), 200)
        print(*_notes(report), sep="\n")


def _csv_rows(report: Any) -> Iterator[list[object]]:
    times = [*_TIMES, "unpriced"]
    added = [*(f"{time}_seconds" for time in _CAUSED), "full_cost"]
    yield [*report["by"], *(f"{time}_seconds" for time in times), "estimated_cost", "currency", *added]
    for row in report["rows"]:
        seconds = (f"{row[f'{time}_ms'] / 1000:.3f}" for time in times)
        caused = (f"{row[f'{time}_ms'] / 1000:.3f}" for time in _CAUSED)
        money, full = ("" if row[key] is None else f"{row[key]:.6f}" for key in ("cost", "full_cost"))
        yield [
            *(as_text(row[key] or "") for key in report["by"]),
            *seconds,
            money,
            as_text(report["currency"]),
            *caused,
            full,
        ]


def as_text(cell: str) -> str:
    """Return a CSV cell that a spreadsheet will not run as a formula."""
    plain = printable(cell)
    return f"'{plain}" if plain.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else plain


def _table(report: Any) -> Table:
    # By pool alone, these columns would only repeat the others.
    caused = report["by"] != ["pool"]
    added = ("caused boot (h)", "caused idle (h)", f"full ({report['currency']})") if caused else ()
    table = Table(*report["by"], *_TIMES, f"estimate ({report['currency']})", *added, box=None, pad_edge=False)
    for column in table.columns[len(report["by"]) :]:
        column.justify = "right"
    for row in report["rows"]:
        table.add_row(*(Text(one_line(row[key] or _NOBODY)) for key in report["by"]), *_figures(row, caused))
    table.add_row("total", *[""] * (len(report["by"]) - 1), *_figures(report["total"], caused), style="bold")
    return table


def _figures(row: Any, caused: bool) -> list[str]:
    def hours(times: Iterable[str]) -> list[str]:
        return [f"{row[f'{time}_ms'] / HOUR_MS:,.2f}" for time in times]

    own = [*hours(_TIMES), _money(row["cost"], row["unpriced_ms"])]
    return [*own, *hours(_CAUSED), _money(row["full_cost"], row["full_unpriced_ms"])] if caused else own


def _money(cost: float | None, unpriced_ms: int) -> str:
    return "no price" if cost is None else f"{'over ' * bool(unpriced_ms)}{cost:,.2f}"


def _notes(report: Any) -> Iterator[str]:
    yield "Costs are estimates, from the prices in the config."
    for budget in report["spending"]:
        whose, currency = f"Pool {budget['pool']}" if budget["pool"] else "The cluster", report["currency"]
        if (limit := budget["monthly_budget"]) is not None:
            yield f"{whose} has spent {budget['this_month']:,.2f} of {limit:,.2f} {currency} this month."
        if (limit := budget["hourly_budget"]) is not None:
            yield f"{whose} is spending {budget['per_hour']:,.2f} of {limit:,.2f} {currency} an hour."
    if report["by"] != ["pool"]:
        yield "`full` is the cost with the boot and idle time that the row's jobs caused. It adds up to the same total."
    for account in report["accounts"]:
        spent, limit = account["this_month"], account["monthly_budget"]
        yield f"Account {account['account']} has spent {spent:,.2f} of {limit:,.2f} {report['currency']} this month."
    if unpriced := report["total"]["unpriced_ms"]:
        yield f"{span(unpriced / 1000)} of machine time has no price and is in no cost; give each offering a `price`."
