"""The adapter, on commands that print captured output."""

import re
from pathlib import Path

from nodeward.core.ports.snapshot import Focus
from nodeward.daemon.loaded_config import LoadedConfig
from tests.cli.support import CLUSTER_ID, PROVIDER, pool

SAMPLES = Path(__file__).with_name("samples")
RULES = {"smp": "$pe_slots", "mpi": "$fill_up", "rr": "$round_robin", "two": "2"}
QCONF = """
case $1 in
-sc) cat complexes ;;
-ssconf) cat parameters ;;
-sq) cat queues ;;
-shgrpl) echo @allhosts @gpu @nodeward-cpu ;;
-shgrp) cat groups ;;
-sp) cat pes ;;
-srqs) cat quotas ;;
-sul) echo staff ;;
-su) printf 'name staff\\nentries ann,bob\\n' ;;
esac
"""
QSTAT = 'case "$*" in *" -j "*) cat details ;; *" ha") cat timed ;; *) cat listing ;; esac'


def sample(name):
    return (SAMPLES / name).read_text(errors="surrogateescape")


def details(*names):
    """Several jobs' answers, as one."""
    jobs = "".join(re.search(r"<djob_info>(.*)</djob_info>", sample(name), re.DOTALL)[1] for name in names)
    return f"<?xml version='1.0'?>\n<detailed_job_info><djob_info>{jobs}</djob_info></detailed_job_info>\n"


class Replay:
    def __init__(self, folder, nodes="n[1-8]", scheduler="check_shape = false", own=""):
        self.folder = folder
        folder.config.write_text(
            f'cluster = "test"\nid = "{CLUSTER_ID}"\nstate_dir = "{folder.path}/state"\n'
            f'[scheduler]\nkind = "gridengine"\nbin_dir = "{folder.path}/bin"\n{scheduler}\n'
            f"{PROVIDER.replace('{folder}', str(folder.path))}\n{pool(nodes=nodes, extra=own)}"
        )
        pe = sample("qconf-sp.txt")
        self.show(
            complexes=sample("qconf-sc.txt"),
            parameters="maxujobs 0\nschedule_interval 0:0:15\nmax_aj_instances 2000\n",
            queues=sample("qconf-sq.txt"),
            groups="group_name @allhosts\nhostlist @nodeward-cpu\ngroup_name @gpu\nhostlist n2\n"
            "group_name @nodeward-cpu\nhostlist n1 n2 \\\n   n3 n4\n",
            pes="".join(pe.replace("two", name).replace("rule    2", f"rule {rule}") for name, rule in RULES.items()),
            quotas=sample("qconf-srqs.txt"),
            listing=sample("qstat-f-r-ext.xml"),
            timed=sample("qstat-s-ha.xml"),
            details=details("qstat-j-array-tc.xml", "qstat-j-deferred.xml"),
            values=sample("qhost-j-q-F.xml"),
            reservations="<qrstat/>",
            plain="",
            granted=sample("qrstat-ar.xml"),
        )
        qrstat = 'case "$1 $2" in "-ar "*) cat plain ;; *" -ar") cat granted ;; *) cat reservations ;; esac'
        scripts = {"qconf": QCONF, "qstat": QSTAT, "qhost": "cat values", "qrstat": qrstat}
        for name, script in (scripts | dict.fromkeys(("qdel", "qmod"), "")).items():
            self.program(name, script)
        self.scheduler = LoadedConfig.load(folder.config).scheduler

    def program(self, name, script):
        self.folder.program(f"bin/{name}", f'cd {self.folder.path}\necho "{name} $*" >> calls\n{script}')

    def show(self, **texts):
        for name, text in texts.items():
            (self.folder.path / name).write_text(text, errors="surrogateescape")

    def edit(self, name, old, new):
        text = (self.folder.path / name).read_text(errors="surrogateescape")
        assert old in text
        self.show(**{name: text.replace(old, new)})

    def calls(self):
        """Since the last time that this was asked."""
        made = (self.folder.path / "calls").read_text().splitlines()
        (self.folder.path / "calls").unlink()
        return made

    def read(self):
        return self.scheduler.read(Focus())
