"""Draws the daemon's status. Text from outside is always a `Text`, so that none is read as markup."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from nodeward.config import hostlist
from nodeward.core.model.reasons import Cause, span

_COUNTED = ("ready", "booting", "draining", "held", "ending")


def print_wide(drawing: RenderableType, columns: int) -> None:
    """Print in at least this many columns, so that a narrow terminal or a pipe cuts no figure short."""
    console = Console(soft_wrap=True)
    console.width = max(console.width, columns)
    console.print(drawing)


def _from_now(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp() - time.time()


def overview(status: Any) -> RenderableType:
    problems = [Text.assemble(("problem: ", "bold red"), problem["text"]) for problem in status["problems"]]
    notes = [note for pool in status["pools"] for note in _notes(pool)]
    if status["dry_run"]:
        notes.insert(0, Text("This is a dry run. `nodeward events` shows what would be done.", "yellow"))
    return Group(*problems, pools(status), *notes, *_under_way(status), *_out_of_service(status))


def pools(status: Any) -> Table:
    table = Table("pool", "state", *_COUNTED, "min", "max", "jobs waiting", box=None, pad_edge=False)
    for column in table.columns[2:]:
        column.justify = "right"
    for pool in status["pools"]:
        counts = {**pool["machines"], "booting": pool["machines"]["booting"] + pool["machines"]["requested"]}
        numbers = [*(counts[phase] for phase in _COUNTED), pool["min"], pool["max"], pool["waiting_jobs"]]
        table.add_row(Text(pool["name"]), _state(pool), *map(str, numbers))
    return table


def machines(status: Any) -> Iterator[str]:
    """Yield the table of machines as plain lines, since there may be tens of thousands."""
    rows = [("node", "phase", "for", "offering", "instance", "why")]
    for machine in sorted(status["machines"], key=lambda m: (m["pool"], len(m["node"] or ""), m["node"] or "")):
        age = span(max(0.0, -_from_now(machine["since"])))
        where = (machine["offering"], machine["instance"] or "-")
        rows.append((machine["node"] or "-", machine["phase"], age, *where, machine["reason"]["text"]))
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    for row in rows:
        yield "  ".join([*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), row[-1]])


def _state(pool: Any) -> Text:
    if pool["stopped"]:
        return Text("stopped", "yellow")
    if pool["breaker"]:
        return Text("breaker open", "red")
    if pool["launches_paused"] or pool["endings_paused"]:
        return Text("paused", "yellow")
    return Text("blocked", "red") if pool["blocked"] else Text("ok", "green")


def _notes(pool: Any) -> Iterator[Text]:
    name = pool["name"]
    if paused := [what for what in ("launches", "endings") if pool[f"{what}_paused"]]:
        yield Text(f"{name}: {' and '.join(paused)} are paused; `nodeward resume` lifts this")
    if pool["blocked"] and pool["blocked"]["cause"] in (Cause.SURVEYING, Cause.NAMES_HELD):
        yield Text(f"{name}: {pool['blocked']['text']}")
    if pool["breaker"]:
        yield Text(f"{name}: {_next_probe(pool['breaker'])}; `nodeward retry {name}` tries at once")
    for offering in pool["offerings"]:
        if offering["breaker"]:
            yield Text(f"{name}: {offering['last_error']['text']}; {_next_probe(offering['breaker'])}")
        elif offering["rest_until"]:
            left = span(max(0.0, _from_now(offering["rest_until"])))
            yield Text(f"{name}: {offering['last_error']['text']}; resting for {left} more")


def _next_probe(breaker: Any) -> str:
    left = _from_now(breaker["probe_at"])
    return f"next probe in {span(left)}" if left >= 1 else "probing whenever work waits"


def _under_way(status: Any) -> Iterator[Text]:
    if status["replacing"]:
        yield Text(f"still to be replaced: {hostlist.fold(status['replacing'])}")
    holds: dict[str, list[str]] = {}
    for hold in status["holds"]:
        lasts = f"for {span(max(0.0, _from_now(hold['until'])))} more" if hold["until"] else "until released"
        holds.setdefault(lasts, []).append(hold["node"])
    for lasts, names in holds.items():
        yield Text(f"{hostlist.fold(names)} held {lasts}")


def _out_of_service(status: Any) -> Iterator[Text]:
    groups: dict[str, list[str]] = {}
    for node in status["out_of_service"]:
        groups.setdefault(node["reason"]["text"], []).append(node["node"])
    for reason, names in groups.items():
        yield Text(f"{hostlist.fold(names)} out of service: {reason}")
