"""What lets Torque scale from zero: a placeholder node with many slots, and a large `nodect`.

Without both, qsub rejects a job that is wider than the nodes of the moment, and pbs_sched deletes one that waits.
"""

import shlex
from collections.abc import Iterator, Mapping

from nodeward.core.model.spec import Spec
from nodeward.schedulers.pbs import records, setup
from nodeward.schedulers.pbs.adapter import Listing
from nodeward.schedulers.pbs.records import Record
from nodeward.schedulers.pbs.settings import TorqueTable
from nodeward.schedulers.scheduler import Finding

_NODECT = "resources_available.nodect"
_PLENTY = 1_000_000
"""pbs_sched takes every running job's nodes from nodect, the site's own jobs' too, so it should never run out."""


def mom_test(table: TorqueTable) -> str:
    return f"pbsnodes -x {shlex.quote(table.placeholder_name)} | grep -qF '<status>'"


def steps(table: TorqueTable, spec: Spec) -> list[str]:
    name, slots = table.placeholder_name, _slots(spec)
    offline = f"pbsnodes -o -N {shlex.quote(setup.PLACEHOLDER_NOTE)} {shlex.quote(name)}"
    return [
        "",
        "# Lets jobs wait for nodes that do not exist yet. pbs_sched also counts running jobs against it.",
        setup.qmgr(f"set server {_NODECT} = {max(_PLENTY, 2 * slots)}"),
        "",
        "# A job is refused if it asks for more slots than all nodes have. This node has no mom, and runs nothing.",
        setup.ensure("node", name, f"np={slots}"),
        setup.qmgr(f"set node {name} np={slots}"),
        "# A new node cannot be marked for some seconds, and pbsnodes exits 0 all the same.",
        "tries=0",
        f'while refusal=$({offline} 2>&1); [ -n "$refusal" ]; do',
        '    [ $((tries += 1)) -lt 120 ] || { echo "$refusal" >&2; exit 1; }',
        "    sleep 1",
        "done",
        "",
        "# pbs_server heeds nodect only once a job has been submitted since it started. Until then pbs_sched deletes",
        "# jobs that wait for new nodes. So always start it with `pbs_server -a false`, submit any job, and only then",
        "# run: qmgr -c 'set server scheduling=true'",
    ]


def findings(table: TorqueTable, spec: Spec, listing: Listing, queues: Mapping[str, Record]) -> Iterator[Finding]:
    name, slots = table.placeholder_name, _slots(spec)
    placeholder = listing.nodes.get(name)
    if placeholder is None:
        yield setup.not_set_up(f"the placeholder node {name} is missing, so jobs are refused or deleted")
    elif _np(placeholder) < slots:
        yield setup.not_set_up(f"the placeholder {name} has np={_np(placeholder)}, and the pools have {slots} slots")
    elif "offline" not in placeholder.get("state", ""):
        yield setup.not_set_up(f"the placeholder {name} is not offline")
    slots += sum(_np(node) for other, node in listing.nodes.items() if other != name and other not in spec.pool_of)
    if (nodect := records.whole(listing.server.attributes.get(_NODECT))) is None:
        yield setup.not_set_up(f"the server has no {_NODECT}, so jobs are refused or deleted")
    elif nodect < slots:
        yield setup.not_set_up(f"the server's {_NODECT} lets only {nodect} jobs run on {slots} slots")
    for queue, attributes in queues.items():
        if (nodect := records.whole(attributes.get(_NODECT))) is not None and nodect < slots:
            fix = "unless that is meant: " + setup.qmgr(f"unset queue {queue} {_NODECT}")
            yield Finding(f"queue {queue}'s {_NODECT} lets only {nodect} jobs run on {slots} slots", fix, False)


def gap(table: TorqueTable, listing: Listing) -> str | None:
    """Return why pbs_sched might delete a waiting job if nodes went, or None if it would not."""
    widths = (job.get("Resource_List.nodect") for job in listing.jobs.values() if job.get("job_state") != "C")
    widest = max((records.whole(width) or 1 for width in widths), default=1)
    placeholder = listing.nodes.get(table.placeholder_name)
    if placeholder is None or _np(placeholder) < widest:
        return f"the placeholder node {table.placeholder_name} is missing or too small"
    if (records.whole(listing.server.attributes.get(_NODECT)) or 0) < widest:
        return f"the server's {_NODECT} is unset or too small"
    return None


def _slots(spec: Spec) -> int:
    return max(1, sum(len(pool.nodes) * pool.shape.cpus for pool in spec.pools.values()))


def _np(node: Record) -> int:
    return records.whole(node.get("np")) or 1
