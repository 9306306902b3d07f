"""Times the planner, and measures how far its count of machines is from the least possible."""

import math
import time
from collections import Counter
from functools import cache
from random import Random
from statistics import median

from benchmarks import solver
from benchmarks.figures import Table
from nodeward.core.planner.plan import plan
from nodeward.core.planner.supply import Source, Supply
from nodeward.core.ports.requests import CPUS, GPUS, MEMORY, Capacity, Chunk, Placement, amounts
from nodeward.core.ports.snapshot import JobView, Stage

_RESOURCES = (CPUS, MEMORY, GPUS)
_MACHINE = (32, 128, 4)
_RUNS = 5


@cache
def _ways(size):
    return (Placement((Chunk(amounts(dict(zip(_RESOURCES, size, strict=True)))),)),)


def _timed(jobs, limit=100_000):
    room = Capacity(amounts(dict(zip(_RESOURCES, _MACHINE, strict=True))))
    supply = Supply(sources=[Source("cpu", room, 1.0, limit, [f"cpu-{n}" for n in range(limit)])])
    times = []
    for _ in range(_RUNS):
        began = time.process_time()
        made = plan(jobs, supply)
        machines = sum(1 for _ in made.work())
        times.append(time.process_time() - began)
    return median(times), machines


def _queue(sizes):
    return [JobView(str(number), Stage.WAITING, placements=_ways(size)) for number, size in enumerate(sizes)]


def _add(table, case, seconds, machines, least=None, target=None):
    over = machines / least - 1 if least else 0.0
    met = target is None or (seconds <= target and over <= 0.01)
    cells = (f"{1000 * seconds:,.1f} ms", f"{machines:,}", f"{least:,} ({over:.1%} over)" if least else "")
    table.add(case, *cells, target=f"{target:g} s and 1%" if target else "", met=met)


def tables() -> list[Table]:
    random, table = Random(1), Table("The planner", ("Queue", "Time", "Machines", "Bound"))
    for count, target in ((10_000, 0.2), (100_000, 2.0)):
        sizes = [(random.choice((1, 2, 4, 8, 16, 24)), 0, 0) for _ in range(count)]
        least = math.ceil(sum(size[0] for size in sizes) / _MACHINE[0])
        _add(table, f"{count:,} jobs of 1, 2, 4, 8, 16 or 24 CPUs", *_timed(_queue(sizes)), least, target)
    _add(table, "The same, with a limit of 10,000 machines", *_timed(_queue(sizes), 10_000))

    def mixed(memory):
        return random.choice((1, 2, 3, 5, 7, 11, 13, 17, 24)), memory, random.choice((0, 0, 0, 0, 0, 1, 2))

    sizes = [mixed(random.choice((2, 9, 30, 70))) for _ in range(10_000)]
    counts = Counter(sizes)
    least = solver.bound(list(counts), list(counts.values()), _MACHINE)
    case = f"10,000 jobs in {len(counts)} sizes, with memory, GPUs and odd CPU counts"
    _add(table, case, *_timed(_queue(sizes)), least)
    sizes = [mixed(random.uniform(1, 70)) for _ in range(10_000)]
    least = max(math.ceil(sum(size[n] for size in sizes) / _MACHINE[n]) for n in range(3))
    _add(table, "10,000 such jobs, no two alike", *_timed(_queue(sizes)), least)
    for tasks in (4_000, 1_000_000):
        array = [JobView("1", Stage.WAITING, placements=_ways((1, 2, 0)), count=tasks)]
        _add(table, f"An array of {tasks:,} tasks, with a limit of 100 machines", *_timed(array, 100))
    return [table]
