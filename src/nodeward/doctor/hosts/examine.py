"""Examines the server, its hosts, and then the set-up."""

import shlex
from pathlib import Path

from nodeward.core.problem import BadInput
from nodeward.doctor.hosts import gridengine, pbs
from nodeward.doctor.hosts.examination import Examination
from nodeward.doctor.report import Report
from nodeward.schedulers.gridengine.adapter import GridEngine
from nodeward.schedulers.gridengine.commands import variables
from nodeward.schedulers.pbs.adapter import Pbs
from nodeward.schedulers.scheduler import SchedulerError


def cluster(adapter: GridEngine | Pbs, config: Path | None) -> Report:
    """Examine the adapter's cluster. `config` is the file that the adapter was made from, if any."""
    try:
        adapter.require_commands()
    except SchedulerError as error:
        raise BadInput(str(error)) from None
    exam = Examination(adapter.commands, variables(adapter.settings) if isinstance(adapter, GridEngine) else {}, config)
    try:
        if isinstance(adapter, GridEngine):
            gridengine.examine(adapter, exam)
        else:
            pbs.examine(adapter, exam)
    except SchedulerError as error:
        _unreachable(adapter, exam, error)
        return exam.report
    if config:
        _check(adapter, exam, config)
    if exam.missing_setup:
        summary = f"The scheduler lacks set-up that {'nodeward or its jobs need' if config else 'jobs need'}."
        steps = (step for _, fix in exam.missing_setup for step in fix)
        exam.find("setup-missing", (), summary, [text for text, _ in exam.missing_setup], steps)
    return exam.report


def _unreachable(adapter: GridEngine | Pbs, exam: Examination, error: SchedulerError) -> None:
    if isinstance(adapter, GridEngine):
        server, fix = "Grid Engine's qmaster", [gridengine.START, exam.command("qstat", "-g", "c")]
    else:
        server, fix = f"{adapter.product}'s server", [pbs.START, exam.command("qstat", "-B")]
    exam.report.read[:] = [f"the answer of {server}"]
    summary = f"{server} gives no usable answer, so no host was examined. It is down or cut off, or refuses this host."
    exam.find("controller-unreachable", (), summary, [str(error)], fix, "medium")


def _check(adapter: GridEngine | Pbs, exam: Examination, config: Path) -> None:
    exam.report.read.append(str(config))
    script = [
        shlex.join(["nodeward", "render", "--write", "--config", str(config)]),
        *(shlex.join(["sh", str(file.path)]) for file in adapter.render()),
    ]
    for found in adapter.check():
        if found.problem and not found.of_a_host:
            exam.missing_setup.append((found.summary, script if found.scripted else [f"# To mend it, {found.fix}."]))
