"""Warns of the jobs that ran on the site's own nodes, since a replay runs and prices every job on the pools."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from functools import cache

from nodeward.config import hostlist
from nodeward.core.model.reasons import listed, one_line
from nodeward.replay.trace import Row


def notes(
    rows: Sequence[Row], names: Mapping[str, str], partitions: Collection[str], ours: Container[str]
) -> list[str]:
    """Return the warning, if one is due. `partitions` are those of the pools, and an assumed cluster has none."""
    if not partitions:
        present = _partitions(rows, names)
        warning = (
            f"The jobs of all {len(present):,} partitions ({one_line(listed(present))}) are replayed on machines that "
            "start and end. If some ran on the site's own nodes, replay one --partition."
        )
        return [warning] if present[1:] else []

    @cache
    def outside(hosts: str, partition: str) -> bool:
        try:
            if hosts:
                return not all(name in ours for name in hostlist.expand(hosts))
        except ValueError:
            pass  # The list is cut short, so the partition decides.
        return bool(partition) and names.get(partition, partition) not in partitions

    own = [row for row in rows if outside(row.hosts, row.partition)]
    if not own:
        return []
    share = sum(row.cpus * row.runtime for row in own) / sum(row.cpus * row.runtime for row in rows)
    where = f" (in partition {one_line(listed(found))})" if (found := _partitions(own, names)) else ""
    return [
        f"Jobs that ran outside the config's pools, as on the site's own nodes: {len(own):,}{where}, with {share:.1%} "
        "of the CPU time. They are replayed and priced as if they ran on the pools. To leave a partition's jobs out, "
        "replay another with --partition."
    ]


def _partitions(rows: Sequence[Row], names: Mapping[str, str]) -> list[str]:
    """Return the jobs' partitions by name, the one with the most jobs first."""
    return [names.get(name, name) for name, _ in Counter(row.partition for row in rows).most_common() if name]
