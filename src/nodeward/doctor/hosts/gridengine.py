"""What is wrong with a Grid Engine cell's hosts."""

from collections.abc import Mapping, Sequence

from nodeward.doctor.hosts.chart import Chart
from nodeward.doctor.report import brief, counted
from nodeward.schedulers.gridengine import cell
from nodeward.schedulers.gridengine.adapter import GridEngine
from nodeward.schedulers.gridengine.listing import Instance, Listing, as_host

_OURS = "nodeward-"
"""How placeholders and pools' groups are named, unless a config says otherwise."""
_IDLE = {
    "aA": "over a load threshold, so taking no job for now.",
    "s": "a queue there was suspended by a person.",
    "CD": "a queue there is stopped by its calendar.",
}
START = "# On the host named in $SGE_ROOT/$SGE_CELL/common/act_qmaster, read sge_qmaster's messages file, and start it."


def examine(adapter: GridEngine, chart: Chart) -> None:
    names, shown = adapter.reader.names, adapter.reader.listing("-s", "rs")
    heard = adapter.reader.arches().keys()
    spare = {name for name in shown.hosts.keys() - heard if name in names.placeholders or name.startswith(_OURS)}
    real = {name: instances for name, instances in shown.hosts.items() if name not in spare}
    chart.report.read.append(f"Grid Engine with {counted(len(real), 'host')}")
    unheard = {name for name in real if name not in heard}
    _silence(chart, shown, real, unheard & _managed(adapter, chart, spare) if unheard else set())
    _errors(chart, shown)
    _ambiguities(chart, shown)
    _remarks(chart, real)
    if not shown.hosts and not chart.config:
        fix = ["# Add a host to a queue: qconf -aattr queue hostlist HOST QUEUE", "# Or see `nodeward init`."]
        chart.lacks.append(("no queue has a host, so no job can run", fix))


def _managed(adapter: GridEngine, chart: Chart, placeholders: set[str]) -> set[str]:
    """With no config, a pool's group is known by its name or by its placeholder."""
    if chart.config:
        return set(adapter.spec.names)
    groups = cell.read_groups(adapter.commands, adapter.reader.names).items()
    return {name for group, held in groups if group.startswith(f"@{_OURS}") or held & placeholders for name in held}


def _silence(chart: Chart, shown: Listing, real: Mapping[str, Sequence[Instance]], new: set[str]) -> None:
    """A host that was disabled, emptied and then turned off is somebody's plan."""
    lines, booting = {}, []
    for name, instances in real.items():
        host = as_host(instances, ours=False, reserved=False)
        if host.responding or (host.closed and not host.busy):
            continue
        if name in new:
            booting.append(name)
            continue
        jobs = ", ".join(dict.fromkeys(row.id for instance in instances for row in instance.rows))
        first = next(instance for instance in instances if "u" in instance.state)
        lines[name] = f"{first.queue}@{name} is in state {first.state}" + (f", with jobs {jobs}" if jobs else "")
    chart.booting(booting)
    if lines:
        patterns = ",".join(f"*@{shown.spellings[name]}" for name in list(lines)[:500])
        again = "# It returns to service by itself. Then this shows no state u:"
        chart.silent(lines, "sge_execd", [again, chart.command("qstat", "-f", "-q", patterns)])


def _in_state(shown: Listing, letter: str) -> list[tuple[str, Instance]]:
    return [(name, one) for name, instances in shown.hosts.items() for one in instances if letter in one.state]


def _explained(found: Sequence[tuple[str, Instance]]) -> list[str]:
    return [f"{one.queue}@{name} is in state {one.state}: {one.message or 'no reason given'}" for name, one in found]


def _errors(chart: Chart, shown: Listing) -> None:
    if found := _in_state(shown, "E"):
        nodes = list(dict.fromkeys(name for name, _ in found))
        summary = (
            f"A job could not be started on {brief(nodes)} for a fault of the host, such as a missing prolog or a full "
            "spool disk. The queue takes no job there until its error is cleared, even once the fault is mended."
        )
        clear = chart.on_each((f"{one.queue}@{shown.spellings[name]}" for name, one in found), "qmod", "-cq")
        first = "# Look the job up in the messages files of the qmaster and the host's execd, and mend what they name."
        chart.find("queue-error", nodes, summary, _explained(found), [first, *clear])


def _ambiguities(chart: Chart, shown: Listing) -> None:
    if found := _in_state(shown, "c"):
        nodes = list(dict.fromkeys(name for name, _ in found))
        summary = (
            f"Two host groups give one queue setting different values on {brief(nodes)}, so it takes no job there."
        )
        fix = [chart.command("qconf", "-sq", one.queue) for _, one in found]
        fix.append("# With `qconf -mq QUEUE`, keep one of those groups' values, or give the host a value of its own.")
        chart.find("queue-ambiguous", nodes, summary, _explained(found), fix)


def _remarks(chart: Chart, real: Mapping[str, Sequence[Instance]]) -> None:
    def having(letters: str, unless: str = "") -> list[str]:
        return [
            name
            for name, instances in real.items()
            if any(set(letters) & set(one.state) and not set(unless) & set(one.state) for one in instances)
        ]

    whose = "by a person, or by nodeward if it is in a pool; Grid Engine does not say who or why."
    chart.note(having("d", unless="u"), f"a queue there is disabled, {whose}")
    off = [name for name, instances in real.items() if any({"d", "u"} <= set(one.state) for one in instances)]
    chart.note(off, f"silent, and disabled {whose}")
    for letters, words in _IDLE.items():
        # A silent host is in alarm only for want of a load report.
        chart.note(having(letters, unless="u"), words)
