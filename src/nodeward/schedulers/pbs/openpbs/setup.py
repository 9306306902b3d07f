"""What OpenPBS needs once: the pools' resources, and a placeholder node that shows when the server has restarted."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from nodeward.core.model.spec import Spec
from nodeward.schedulers.pbs import records, setup
from nodeward.schedulers.pbs.adapter import Listing
from nodeward.schedulers.pbs.openpbs.resources import Resources
from nodeward.schedulers.pbs.records import Record
from nodeward.schedulers.pbs.settings import OpenPbsPoolTable, OpenPbsTable
from nodeward.schedulers.scheduler import Finding

Pools = Mapping[str, OpenPbsPoolTable]


def definitions(spec: Spec, pools: Pools) -> dict[str, str]:
    """Return how the set-up would define each of the pools' resources. A site's own definition is kept."""
    found = {"ngpus": "type=long,flag=nh"} if any(pool.shape.gpus for pool in spec.pools.values()) else {}
    for pool in pools.values():
        for name, value in pool.resources.items():
            if isinstance(value, bool | list):
                found[name] = f"type={'boolean' if isinstance(value, bool) else 'string_array'},flag=h"
            elif isinstance(value, int):
                found.setdefault(name, "type=long,flag=nh")
            else:
                size = value[-1] in "bB" and records.amount(value) is not None
                found.setdefault(name, "type=size,flag=nh" if size else "type=string,flag=h")
    return found


def mom_test(table: OpenPbsTable) -> str:
    return f"pbsnodes -v {shlex.quote(table.placeholder_name)} | grep -q '^ *resources_available.arch = '"


def steps(table: OpenPbsTable, spec: Spec, pools: Pools) -> list[str]:
    name, wanted = table.placeholder_name, definitions(spec, pools)
    lines = [
        "",
        "# The server forgets offline nodes when it restarts. This node has no mom, and shows when that has happened.",
        setup.ensure("node", name, "resources_available.ncpus=0"),
        f"pbsnodes -o -C {shlex.quote(setup.PLACEHOLDER_NOTE)} {shlex.quote(name)}",
    ]
    if not wanted:
        return lines
    built_in = Resources("")
    return [
        *lines,
        "",
        "# The pools' resources. The scheduler ignores any that is not on the resources line of its own file.",
        *(setup.ensure("resource", key, how) for key, how in wanted.items() if key not in built_in),
        '. "${PBS_CONF_FILE:-/etc/pbs.conf}"',
        'config="$PBS_HOME/sched_priv/sched_config"',
        f"for name in {' '.join(key for key in wanted if key not in table.ignored_resources)}; do",
        r'    grep -Eq "^resources:.*[\", ]$name[\", ]" "$config" ||',
        r'        sed -i "s/^\(resources:.*\)\"/\1, $name\"/" "$config"',
        "done",
        'kill -HUP "$(cat "$PBS_HOME/sched_priv/sched.lock")"',
    ]


def missing(spec: Spec, pool: str, table: OpenPbsPoolTable, resources: Resources) -> list[str]:
    return [name for name in (*["ngpus"][: spec.pools[pool].shape.gpus], *table.resources) if name not in resources]


def findings(
    table: OpenPbsTable, spec: Spec, pools: Pools, listing: Listing, resources: Resources, queues: Mapping[str, Record]
) -> Iterator[Finding]:
    if table.placeholder_name not in listing.nodes:
        summary = (
            f"the placeholder node {table.placeholder_name} is missing, so a server restart undoes people's drains"
        )
        yield setup.not_set_up(summary)
    for name, pool in pools.items():
        if lacking := missing(spec, name, pool, resources):
            yield setup.not_set_up(f"pool {name} cannot be used until {', '.join(lacking)} is defined")
        if pool.queue and pool.queue not in queues:
            fix = f"create the queue, or correct pools.{name}.scheduler.queue"
            yield Finding(f"pool {name} cannot be used, since there is no queue {pool.queue}", fix)
    wanted = definitions(spec, pools)
    if "ngpus" in wanted and "ngpus" in resources and not resources.used_up("ngpus"):
        yield Finding("jobs do not use up ngpus", setup.qmgr("set resource ngpus type=long,flag=nh"))
    if not records.whole(listing.server.attributes.get("node_fail_requeue")):
        summary = "node_fail_requeue is off, so a dead host's jobs would not run again until the server restarts"
        yield Finding(summary, setup.qmgr("set server node_fail_requeue = 310"))
    if cap := listing.server.attributes.get("resources_available.ncpus"):
        fix = "unless that is meant: " + setup.qmgr("unset server resources_available.ncpus")
        yield Finding(f"the server lets jobs use only {cap} CPUs in all", fix, problem=False)
    yield from _sched_config([name for name in wanted if name not in table.ignored_resources])


def _sched_config(wanted: list[str]) -> Iterator[Finding]:
    if not wanted:
        return
    try:
        conf = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text(errors="replace")
        home = os.environ.get("PBS_HOME") or "".join(re.findall(r"(?m)^PBS_HOME=(.*)", conf)[-1:])
        text = Path(home.strip(), "sched_priv/sched_config").read_text(errors="replace")
    except OSError as error:
        summary = f"whether the scheduler heeds {', '.join(wanted)} is not known: {error.filename}: {error.strerror}"
        yield Finding(summary, "run `nodeward check` once as root on the server", problem=False)
        return
    heeded = re.findall(r"[\w-]+", " ".join(re.findall(r"(?m)^\s*resources:(.*)", text)))
    if ignored := [name for name in wanted if name not in heeded]:
        yield setup.not_set_up(f"the scheduler ignores {', '.join(ignored)}, which sched_config does not list")
