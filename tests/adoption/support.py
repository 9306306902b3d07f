"""What an administrator does with the output of `init` and `check`."""

import re
from dataclasses import asdict
from pathlib import Path

from nodeward.daemon.loaded_config import LoadedConfig

POWER = 'site_resume = "/bin/true"\nsite_suspend = "/bin/true"'


def uncommented(text):
    return re.sub(r"(?m)^#(?=\S)", "", text)


def make_edits(findings):
    """From the bottom of each file up, so that line numbers stay true."""
    edits = {tuple(edit.values()): edit for finding in findings for edit in finding["edits"]}
    for edit in sorted(edits.values(), key=lambda edit: -(edit["line"] or 10**9)):
        path = Path(edit["path"])
        rows = path.read_text().splitlines() if path.exists() else []
        start = edit["line"] - 1 if edit["line"] else len(rows)
        old = edit["old"].split("\n") if edit["old"] else []
        assert rows[start : start + len(old)] == old
        rows[start : start + len(old)] = [edit["new"]] if edit["new"] else []
        path.write_text("\n".join(rows) + "\n")


def check(cluster, conf=None):
    if conf is not None:
        cluster.conf.write_text(conf)
    return LoadedConfig.load(cluster.folder.config).scheduler.check()


def about(findings, words):
    return [finding for finding in findings if words in finding.summary]


def mended(cluster, findings, *, advice=False):
    make_edits(asdict(finding) for finding in findings if finding.problem != advice)
    return cluster.conf.read_text().replace(f"Include {cluster.ours}/slurm.conf", "OURS").splitlines()


def timers(cluster):
    rows = LoadedConfig.load(cluster.folder.config).scheduler.timers()
    return {row.nodes: tuple(row.seconds.values()) for row in rows}


class Cluster:
    """A site's slurm.conf, and a stand-in for scontrol that shows what a test says is running."""

    def __init__(self, folder):
        self.folder = folder
        self.conf = folder.path / "slurm.conf"
        self.ours = folder.path / "etc"
        folder.install_slurm()
        self.runs()

    def runs(self, nodes="", partitions="", **config):
        shown = {"SLURM_VERSION": "22.05.8", "SLURM_CONF": self.conf, "ClusterName": "genomics", **config}
        texts = {"config": "".join(f"{key:<23} = {value}\n" for key, value in shown.items())}
        for what, text in {**texts, "nodes": nodes, "partitions": partitions}.items():
            (self.folder.path / f"shown-{what}").write_text(text)


def node(name, partitions="main", cpus=4, memory=16384, gres="(null)", more=""):
    return f"NodeName={name} CPUTot={cpus} Gres={gres} RealMemory={memory} Partitions={partitions} {more}\n"
