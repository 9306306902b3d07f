"""What `nodeward cost --json` prints. Its keys are public: add to them, never take away."""

from collections.abc import Mapping, Sequence

from nodeward.config.explain import choice_error
from nodeward.core.cluster import WHOLE_CLUSTER, Cluster
from nodeward.core.model.spec import Budget
from nodeward.core.queries import budgets
from nodeward.daemon.meter import Heading, Use

_KEYS = ("pool", "user", "account")
Line = dict[str, object]


def keys(text: str) -> list[str]:
    found = list(dict.fromkeys(text.lower().replace(",", " ").split())) or ["pool"]
    if unknown := [key for key in found if key not in _KEYS]:
        raise choice_error("--by", unknown[0], _KEYS)
    return found


def cost(totals: Mapping[Heading, int], by: Sequence[str]) -> Line:
    groups: dict[tuple[str, ...], dict[Heading, int]] = {}
    for heading, time in totals.items():
        groups.setdefault(tuple(getattr(heading, key) for key in by), {})[heading] = time
    ordered = sorted(groups.items(), key=lambda group: (-_price(group[1]), -sum(group[1].values()), group[0]))
    rows = [{key: name or None for key, name in zip(by, names, strict=True)} | _line(part) for names, part in ordered]
    return {"estimate": True, "by": list(by), "rows": rows, "total": _line(totals)}


def _price(totals: Mapping[Heading, int]) -> float:
    return sum((heading.price or 0.0) * time for heading, time in totals.items()) / 3_600_000


def _line(totals: Mapping[Heading, int]) -> Line:
    """Return one row of the report. Times are whole milliseconds, so that the parts add up exactly."""
    parts = {use: {heading: time for heading, time in totals.items() if heading.use is use} for use in Use}
    return {
        "machine_ms": sum(totals.values()),
        **{f"{use}_ms": sum(part.values()) for use, part in parts.items()},
        "unpriced_ms": sum(time for heading, time in totals.items() if heading.price is None),
        "cost": _cost(totals),
        **{f"{use}_cost": _cost(part) for use, part in parts.items()},
    }


def _cost(totals: Mapping[Heading, int]) -> float | None:
    """Return the cost of this machine time, or None if no machine in it has a price."""
    return None if totals and all(heading.price is None for heading in totals) else round(_price(totals), 6)


def spending(cluster: Cluster) -> list[Line]:
    """Return the present spending and budgets of the cluster, whose `pool` is None, and of each pool."""
    rates, spent = budgets.rates(cluster), cluster.spent
    limits: dict[str, Budget] = {WHOLE_CLUSTER: cluster.spec.budget}
    limits |= {name: pool.budget for name, pool in cluster.spec.pools.items()}
    unpriced = [machine.pool for machine in cluster.machines.values() if machine.price is None]
    return [
        {
            "pool": name or None,
            "currency": cluster.spec.currency,
            "per_hour": round(rates[name], 6),
            "this_month": round(spent.get(name, 0.0), 6),
            "hourly_budget": budget.hourly,
            "monthly_budget": budget.monthly,
            "unpriced_machines": unpriced.count(name) if name else len(unpriced),
        }
        for name, budget in limits.items()
    ]
