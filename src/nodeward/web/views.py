"""What the page is sent. All of it may be slow, and so is built off the loop, from a `Moment`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nodeward.config import hostlist
from nodeward.core.cluster import Cluster
from nodeward.core.model.reasons import Cause
from nodeward.core.model.state import State
from nodeward.core.ports.snapshot import JobView, Snapshot
from nodeward.core.problem import BadInput
from nodeward.core.queries import waiting, why
from nodeward.core.queries.why import LastPass
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop import event_log
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.reports import cost, status
from nodeward.daemon.reports import why as why_report
from nodeward.daemon.reports.status import Json
from nodeward.daemon.store.protocol import Store
from nodeward.web import census

_JOBS = 50
_EVENTS = 60
_GROUPS = 6
_FOLDED = 500
"""Folding more names than this would take long, and seldom give anything short."""
_OPERATOR = why_report.Asker("the page", operator=True)
_POOL_FACTS = ("name", "nodes", "min", "max", "spare", "machines", "waiting_jobs", "proven", "boot_failures")
_SWITCHES = ("stopped", "launches_paused", "endings_paused")


@dataclass(frozen=True)
class Moment:
    """The daemon's state at one moment. It is taken on the loop, so that its parts agree, and never changes."""

    loaded: LoadedConfig
    state: State
    last_pass: LastPass | None
    troubles: Mapping[str, str]
    dry_run: bool
    now: float

    @staticmethod
    def of(daemon: Daemon) -> "Moment":
        well, words = daemon.progress.verdict()
        troubles = ({} if well else {"health": words}) | daemon.troubles
        return Moment(daemon.loaded, daemon.state, daemon.last_pass, troubles, daemon.dry_run is not None, time.time())

    @property
    def snapshot(self) -> Snapshot | None:
        return self.last_pass.snapshot if self.last_pass else None

    def cluster(self) -> Cluster:
        return Cluster(self.state, self.loaded.spec, self.now, self.snapshot)


def for_anyone(moment: Moment, chart: list[Json]) -> Json:
    """Return only counts, names and causes, since a sentence may quote a job, a user or a sum of money."""
    whole = _common(moment, chart)
    problems = [{key: problem[key] for key in ("cause", "since", "pool")} for problem in whole["problems"]]
    return whole | {"trusted": False, "problems": problems, "pools": [_bare_pool(pool) for pool in whole["pools"]]}


def for_operators(moment: Moment, chart: list[Json], store: Store) -> Json:
    cluster = moment.cluster()
    return _common(moment, chart) | {
        "trusted": True,
        "jobs": _jobs(cluster, moment.last_pass) if moment.last_pass and not cluster.fleet.blind else None,
        "out_of_service": _out_of_service(cluster),
        "spending": cost.spending(cluster),
        "events": [_event(event | {"at": status.stamp(event["at"])}) for event in store.events(limit=_EVENTS)[::-1]],
    }


def node(moment: Moment, store: Store, name: str) -> Json:
    cluster = moment.cluster()
    if not cluster.owns(name) and not store.events(limit=1, about={"node": name}):
        raise BadInput(f"{name[:80]!r} is not a node in any of nodeward's pools")
    story = why_report.answer(cluster, moment.last_pass, store, name, _OPERATOR, dry=moment.dry_run)
    pool = cluster.spec.pool_of.get(name)
    return {
        "name": name,
        "pool": pool and pool.name,
        "look": census.looks(cluster, moment.snapshot).get(name, census.Look.OFF),
        "reasons": [reason["text"] for reason in story["reasons"]],
        "machines": [status.machine_of(machine) for machine in cluster.machines_on(name)],
        "events": [_event(event) for event in story["events"][::-1]],
    }


def _common(moment: Moment, chart: list[Json]) -> Json:
    report = status.status(moment.loaded, moment.state, moment.snapshot, moment.troubles, moment.now)
    looks = census.looks(moment.cluster(), moment.snapshot)
    return {
        **{key: report[key] for key in ("cluster", "read_at", "pools")},
        "problems": _problems(moment, report["problems"]),
        "now": moment.now,
        "dry_run": moment.dry_run,
        "map": [
            {"pool": name, "names": pool.nodes, "looks": "".join(looks.get(n, census.Look.OFF) for n in pool.nodes)}
            for name, pool in moment.loaded.spec.pools.items()
        ],
        "chart": chart,
    }


def _problems(moment: Moment, problems: list[Json]) -> list[Json]:
    """Return each problem with its pool, which its sentence does not always name."""
    cluster = moment.cluster()
    pools: dict[tuple[str, str], list[str | None]] = {}
    for key, alert in cluster.alerts.items():
        pools.setdefault((alert.reason.text, status.stamp(alert.since)), []).append(cluster.pool_of_alert(key))
    return [
        problem | {"pool": (pools.get((problem["text"], problem["since"])) or [None]).pop(0)} for problem in problems
    ]


def _out_of_service(cluster: Cluster) -> list[Json]:
    groups: dict[str, list[str]] = {}
    for name, record in cluster.nodes.items():
        if reason := record.out_of_service:
            groups.setdefault(reason.text, []).append(name)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:_GROUPS]
    return [{"nodes": _folded(names), "text": text} for text, names in largest]


def _folded(names: list[str]) -> str:
    short = hostlist.fold(names) if len(names) <= _FOLDED else ""
    return short if 0 < len(short) <= 60 else f"{names[0]} and {len(names) - 1:,} more" if names[1:] else names[0]


def _bare_pool(pool: Json) -> Json:
    offerings = [
        {"name": offering["name"], "rest_until": offering["rest_until"], "breaker": _bare_breaker(offering["breaker"])}
        for offering in pool["offerings"]
    ]
    return {key: pool[key] for key in (*_POOL_FACTS, *_SWITCHES)} | {
        "breaker": _bare_breaker(pool["breaker"]),
        "blocked": pool["blocked"] and {"cause": pool["blocked"]["cause"]},
        "offerings": offerings,
    }


def _bare_breaker(breaker: Json | None) -> Json | None:
    return breaker and {"reason": {"cause": breaker["reason"]["cause"]}, "probe_at": breaker["probe_at"]}


def _jobs(cluster: Cluster, last_pass: LastPass) -> Json:
    jobs = census.waiting_jobs(last_pass.snapshot)
    return {"total": len(jobs), "first": list(_explained(cluster, last_pass, jobs[:_JOBS]))}


def _explained(cluster: Cluster, last_pass: LastPass, jobs: list[JobView]) -> Iterator[Json]:
    # `why.of_job` would work out every planned job's fate again for each one.
    planned = not last_pass.snapshot.traits.asks_for_nodes
    waits = {wait.job.id: wait for wait in waiting.waits(cluster, last_pass.plan)} if planned else {}
    for job in jobs:
        reasons = [waits[job.id].reason] if job.id in waits else why.of_job(cluster, last_pass, job)
        texts = (reason.text for reason in reasons if reason.cause is not Cause.POOL_SIZE)
        yield {"id": job.label, "user": job.user, "tasks": job.count, "reasons": list(dict.fromkeys(texts))}


def _event(event: Mapping[str, Any]) -> Json:
    nodes = event["nodes"]
    return {key: event[key] for key in ("id", "at", "kind", "text", "machine")} | {
        "about": event_log.subject(nodes, event["job"], event["pool"]),
        "node": nodes[0] if len(nodes) == 1 else None,
    }
