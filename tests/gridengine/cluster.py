"""A real Grid Engine lab, driven as a user would drive it."""

import json
import re
import time
from xml.etree import ElementTree

from nodeward.sim.record import DrainFact
from tests.lab import runs
from tests.lab.cluster import Cluster
from tests.waiting import wait_for

# Each run of a task leaves a line when it starts and one when it ends. It lasts until its file is removed.
JOB = """#!/bin/sh
log=$1/$JOB_ID.${SGE_TASK_ID#undefined}
[ -n "$PE_HOSTFILE" ] && hosts=$(cut -d' ' -f1 "$PE_HOSTFILE" | paste -sd,) || hosts=$(uname -n)
echo "start $(date +%s.%N) $hosts" >> "${log%.}"
while [ -e "$2" ]; do sleep 1; done
echo end >> "${log%.}"
"""
DISABLED = "disabled"


class GridCluster(Cluster):
    script = JOB
    server_log = "qmaster.log"

    def shell(self, *lines):
        return self.run("sh", "-ec", "\n".join(lines))

    def submit(self, flags="", *, until=None, copies=1, counted=True):
        """Returns the ids of the jobs, or of their tasks. With `until`, they run until `finish` has that word."""
        flag = self.folder / f"runs/{until or 'nothing'}.running"
        if until:
            flag.touch()
        line = f"qsub -terse -o /dev/null -j y {flags} job.sh {self.folder}/runs {flag}"
        ids = []
        for printed in self.shell(*[line] * copies).split():
            number, _, last = re.fullmatch(r"(\d+)(\.1-(\d+):1)?", printed).groups()
            ids += [f"{number}.{task}" for task in range(1, int(last) + 1)] if last else [number]
        if counted:
            self.submitted += ids
        return ids

    def define(self, option, text):
        """Hands qconf an object, as a file."""
        (self.folder / "object").write_text(text)
        self.run("qconf", option, "object")

    def add_queue(self, name, **settings):
        text = self.run("env", "SGE_SINGLE_LINE=1", "qconf", "-sq", "all.q")
        for key, value in {"qname": name, **settings}.items():
            text = re.sub(rf"(?m)^{key} .*", f"{key} {value}", text)
        self.define("-Aq", text)

    def drain(self, node, queue="*"):
        self.run("qmod", "-d", f"{queue}@{node}")
        self.record.drains.append(DrainFact(node, DISABLED, time.time()))

    def undrain(self, node):
        for drain in self.record.drains:
            if drain.node == node:
                drain.end, drain.reason_at_end = time.time(), self.reasons().get(node)
        self.run("qmod", "-e", f"*@{node}")

    # Readings.

    def _listing(self):
        return ElementTree.fromstring(self.run("qstat", "-xml", "-f", "-u", "*"))

    def states(self):
        """By queue instance, less the placeholders'."""
        found = {one.findtext("name"): one.findtext("state", "") for one in self._listing().iter("Queue-List")}
        return {name: state for name, state in found.items() if "@nodeward-" not in name}

    def reasons(self):
        closed = {row["node"]: row["reason"]["text"] for row in self.status()["out_of_service"]}
        return closed | {name.partition("@")[2]: DISABLED for name, state in self.states().items() if "d" in state}

    def queued(self):
        """The state of each job that Grid Engine lists."""
        return {job.findtext("JB_job_number"): job.findtext("state") for job in self._listing().iter("job_list")}

    def jobs(self):
        def ended(job):
            path = self.folder / f"runs/{job}"
            return path.exists() and path.read_text().endswith("end\n")

        return {job: {"state": "COMPLETED" if ended(job) else "PENDING"} for job in self.submitted}

    def hosts(self, job):
        return set(self.starts(job)[-1][1].split(","))

    def plan(self):
        return json.loads(self.nodeward("plan", "--json"))

    def ends(self):
        return runs.grid_engine_ends(self.log(self.server_log))

    def touched(self, log):
        changed = re.findall(r'changed state of "[^@"]+@([^"]+)"|"([^"]+)" (?:to exechost|from execution host)', log)
        return {name for pair in changed for name in pair} - {"", "global", "template", "nodeward-cpu", "nodeward-gpu"}

    # Waits.

    def wait_passes(self, count=3):
        """For showing that something does not happen. Each reading is followed by a decision."""
        for _ in range(count):
            last = self.status()["read_at"]
            wait_for(lambda last=last: self.status()["read_at"] != last, "another reading")

    def wait_a_whole_cycle(self):
        self.wait_completed(*self.submit("-l gpu=1"))
        wait_for(lambda: not self.running("gpu"), "the gpu machine to end")

    def wait_at_rest(self):
        wait_for(lambda: not self.running() and not self.status()["machines"], "every machine to end")
        wait_for(lambda: not self.states(), "every host to leave its queues")
        assert self.run("qconf", "-sel").split() == ["nodeward-cpu", "nodeward-gpu"]
