"""Writes the tables of docs/configuration.md from the schema. Run it with the project's Python after changing a key."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from nodeward.config import policy, pools, schema
from nodeward.config.pools import ShiftTable
from nodeward.core.model.reasons import span
from nodeward.providers.local import LocalTable
from nodeward.schedulers.slurm.settings import SlurmPoolTable, SlurmTable

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
SECTIONS = {
    "Top level": schema.Config,
    "`[scheduler]`": SlurmTable,
    "`[pools.NAME]`": pools.PoolTable,
    "`[pools.NAME.scheduler]`": SlurmPoolTable,
    "Offerings": pools.OfferingTable,
    "Schedules": ShiftTable,
    "Budgets": pools.BudgetTable,
    "`[history]`": schema.HistoryTable,
    "`[evidence]`": schema.EvidenceTable,
    "`[policy]`": policy.PolicyTable,
    "The `local` provider": LocalTable,
}


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or isinstance(value, BaseModel) or value in ([], {}):
        return "unset"
    readers = {getattr(getattr(part, "func", None), "__name__", "") for part in field.metadata}
    if "duration" in readers:
        value = span(value) if value == round(value) else f"{value * 1000:g}ms"
    elif "megabytes" in readers:
        value = f"{value}MB"
    return f"`{json.dumps(value, default=str)}`"


def _table(model):
    fields = model.model_fields.items()
    rows = (f"| `{key}` | {_default(field)} | {' '.join(field.description.split())} |\n" for key, field in fields)
    return "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def written(page):
    """The page, with the first table under each heading made afresh."""
    for heading, model in SECTIONS.items():
        table = re.compile(r"(?:^\|.*\n)+", re.MULTILINE).search(page, page.index(f"\n## {heading}\n"))
        page = page[: table.start()] + _table(model) + page[table.end() :]
    return page


if __name__ == "__main__":
    PAGE.write_text(written(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
