import random

from nodeward.config import file
from nodeward.replay import workload
from nodeward.replay.workload import Arrival, Need

START = 1_767_225_600
"""Midnight on Thursday 1 January 2026."""


def config_text(pool="", *, nodes=4, offerings='{ provider = "cloud", price = 3.6 }'):
    return f"""\
cluster = "test"
id = "0123456789abcdef"
[scheduler]
kind = "slurm"
[providers.cloud]
kind = "ec2"
[pools.cpu]
nodes = "cpu-[1-{nodes}]"
cpus = 4
memory = "16GB"
offerings = [{offerings}]
{pool}
"""


def cluster_of(text):
    return workload.configured("test.toml", file.parse(text), boot=1)


def arrival(at, runtime, width=1, cpus=4, memory_mb=0):
    return Arrival(START + at, runtime, Need("cpu", width, cpus, memory_mb))


def random_arrivals(seed, count):
    chance, at, found = random.Random(seed), 0, []
    for _ in range(count):
        at += chance.choice((0, 1, 2, 5, 11, 24, 60))
        found.append(arrival(at, chance.randint(1, 40), chance.choice((1, 1, 1, 2, 3)), chance.choice((1, 2, 4))))
    return found


def swf_row(submit, runtime, cpus, *, requested=-1, kb=-1, status=1, partition=-1):
    return f"1 {submit} -1 {runtime} {cpus} -1 -1 {requested} -1 {kb} {status} 1 1 -1 -1 {partition} -1 -1\n"
