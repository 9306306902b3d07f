import pytest

from nodeward.replay import workload
from nodeward.replay.report import advise
from nodeward.replay.run import Outcome
from nodeward.replay.trace import Flaw, Row, Trace
from nodeward.replay.workload import Need, arrivals
from tests.replay.support import START, cluster_of, config_text

GPU_POOL = """\
[pools.gpu]
nodes = "gpu-[1-2]"
cpus = 8
gpus = 2
offerings = [{ provider = "cloud" }]
scheduler = { partition = "fast" }
"""


def row(cpus, **others):
    return Row(START, 1, 100, cpus, **others)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (row(6), Need("cpu", 2, 3)),
        (row(4, nodes=4), Need("cpu", 4, 1)),
        (row(2, memory_mb=20_000), Need("cpu", 2, 1, 10_000)),
        (row(1, gpus=1), Need("gpu", 1, 1, 0, 1)),
        (row(1, partition="fast"), Need("gpu", 1, 1)),
        (row(8, nodes=1, partition="cpu"), Need("gpu", 1, 8)),
        (row(9, nodes=1), Flaw.TOO_LARGE),
        (row(4, nodes=1, gpus=3), Flaw.TOO_LARGE),
        (row(17), Flaw.TOO_WIDE),
    ],
)
def test_a_job_goes_to_a_pool_that_can_run_it_or_is_counted(job, expected):
    trace = Trace("swf", [row(1), job])
    needs = [arrival.need for arrival in arrivals(trace, cluster_of(config_text(GPU_POOL)))]
    assert [*needs[1:], *trace.left_out] == [expected]


def test_the_share_of_the_work_that_no_pool_can_run_is_told():
    trace = Trace("swf", [row(1), row(99)])
    arrivals(trace, cluster_of(config_text()))
    assert "have 99.0% of the CPU time" in trace.notes[0]


def test_it_is_told_that_pools_of_one_partition_do_not_stand_in_for_each_other():
    notes = cluster_of(config_text(GPU_POOL.replace("fast", "cpu"))).notes
    assert notes[-1].startswith("2 pools share partition cpu")


def test_a_job_with_no_gpu_goes_to_the_assumed_pool_that_was_sized_for_it():
    trace = Trace("sacct", [row(1, gpus=1, partition="gpu"), row(16, partition="gpu")])
    assert [job.need.pool for job in arrivals(trace, workload.derived(trace.rows, boot=1))] == ["gpu", "cpu"]


def test_an_assumed_cluster_can_run_every_job():
    trace = Trace("sacct", [row(96, nodes=2), row(50, nodes=50), row(500), row(2, nodes=1, gpus=4, memory_mb=10**6)])
    cluster = workload.derived(trace.rows, boot=900)
    assert len(arrivals(trace, cluster)) == 4
    shapes = {pool.name: (pool.max, pool.shape.cpus, pool.shape.gpus) for pool in cluster.spec.pools.values()}
    assert shapes == {"cpu": (50, 48, 0), "gpu": (2, 16, 4)}
    assert cluster.spec.pools["cpu"].boot_timeout > 900


@pytest.mark.parametrize(
    ("figures", "best"),
    [
        ({30: (70, 50), 120: (80, 35), 600: (100, 10)}, 120),
        ({30: (70, 50), 120: (80, 36), 600: (100, 10)}, 600),
        ({30: (99.9, 12), 600: (100, 10), 1800: (101, 5)}, 600),
    ],
)
def test_the_cheapest_that_adds_little_wait_is_recommended(figures, best):
    outcomes = [Outcome(idle, cost, 1, 0, wait, wait, 1, 0, 0, 0) for idle, (cost, wait) in figures.items()]
    advice = advise(outcomes, boot=100)
    cost, wait = figures[best]
    assert (advice.best.idle, advice.added_wait) == (best, wait - 10)
    assert advice.saved_share == pytest.approx(1 - cost / 100)
