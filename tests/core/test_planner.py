import math
from collections import Counter
from random import Random

import pytest

from benchmarks import solver
from nodeward.core.planner.plan import job_class, plan
from nodeward.core.planner.supply import Place, Source, Supply, Tier
from nodeward.core.ports.requests import Capacity, Chunk, Placement, amounts
from nodeward.core.ports.snapshot import JobView, Stage


def room(*tags, empty=True, **free):
    return Capacity(amounts({"cpus": 4, "memory": 16, **free}), frozenset(tags), empty)


def source(name="cpu", left=8, price=1.0, tags=(), **free):
    return Source(name, room(*tags, **free), price, left, [f"{name}-{n}" for n in range(1, 21)])


def part(pieces=1, tags=(), hosts=None, **needs):
    return Chunk(amounts({"cpus": 1, **needs}), pieces, frozenset(map(frozenset, tags)), hosts and frozenset(hosts))


def job(*parts, count=1, draws=None, id="1", **placing):
    way = Placement(parts or (part(),), draws=amounts(draws or {}), **placing)
    return JobView(id, Stage.WAITING, placements=(way,), count=count)


def launches(jobs, *sources, places=(), needs_empty_host=(), **more):
    made = plan(jobs, Supply(places, sources or [source()], **more), needs_empty_host)
    return {name: [job.id for job in work] for _, name, work in made.work([Tier.NEW])}


@pytest.mark.parametrize(
    ("waiting", "machines"),
    [
        (job(count=3), 1),
        (job(part(cpus=3), count=4), 4),
        (job(part(4, cpus=2), scatter=True), 4),
        (job(part(4, cpus=2)), 2),
        (job(part(memory=9), count=6), 6),
        (job(count=4, exclusive=True), 4),
        (job(part(6), count=2, exclusive=True), 4),
        (job(part(6), count=2), 3),
        (job(part(2, cpus=3), part(3), scatter=True), 5),
        (job(part(2, cpus=3), part(2)), 2),
        (job(part(cpus=16)), 0),
        (job(part(gpus=1)), 0),
        (job(part(tags=[["another arch"]])), 0),
        (job(part(33)), 0),
        (job(part(9), scatter=True), 0),
        (job(part(3, cpus=4), count=5, scatter=True), 6),
        (job(part(12), count=5), 6),
        (job(count=1_000_000), 8),
        (job(part(10**12)), 0),
        (JobView("1", Stage.WAITING), 0),
    ],
)
def test_a_job_gets_the_machines_that_it_needs_or_none(waiting, machines):
    assert len(launches([waiting])) == machines


def test_ready_room_is_taken_before_booting_room_and_that_before_new():
    places = [Place("b", room(), Tier.BOOTING, "cpu"), Place("r", room(cpus=2, empty=False), Tier.READY, "cpu")]
    made = plan([job(id=str(n)) for n in range(7)], Supply(places, [source()]))
    assert [(name, [job.id for job in work]) for _, name, work in made.work()] == [
        ("r", ["0", "1"]),
        ("b", ["2", "3", "4", "5"]),
        ("cpu-1", ["6"]),
    ]


def test_an_exclusive_job_shares_no_host():
    places = [Place("r", room(cpus=3, empty=False), Tier.READY, "cpu")]
    assert launches([job(exclusive=True), job(id="2", count=4)], places=places) == {"cpu-1": ["1"], "cpu-2": ["2"]}


def test_the_pool_that_is_cheapest_for_the_work_is_chosen():
    small, big = source("small"), source("big", price=3.0, cpus=16)
    assert list(launches([job()], big, small)) == ["small-1"]
    assert sorted(launches([job(count=32)], big, small)) == ["big-1", "big-2"]
    assert list(launches([job(part(cpus=5))], small, big)) == ["big-1"]


def test_a_dearer_pool_takes_what_a_full_one_cannot():
    assert sorted(launches([job(count=8)], source(left=1), source("dear", price=2.0))) == ["cpu-1", "dear-1"]


def test_plain_jobs_leave_booting_gpu_machines_to_the_jobs_that_need_them():
    places = [Place("g", room(gpus=1), Tier.BOOTING, "gpu")]
    jobs = [job(part(cpus=4)), job(part(cpus=2, gpus=1), id="2")]
    assert launches(jobs, source(), source("gpu", price=5.0, gpus=1), places=places) == {"cpu-1": ["1"]}


def test_under_a_cap_priority_decides_and_a_job_that_fits_is_let_past_one_that_does_not():
    jobs = [job(id="1"), job(part(2, cpus=4), id="2"), job(part(cpus=4), id="3"), job(part(cpus=4), id="4")]
    assert sorted(launches(jobs, source(left=2)).values()) == [["1"], ["3"]]
    assert sorted(launches(jobs, left=3).values()) == [["1"], ["2"], ["2"]]


def test_a_quota_goes_to_the_job_with_the_higher_priority():
    jobs = [job(id="1", draws={"quota": 1}), job(part(cpus=4), id="2", draws={"quota": 4})]
    made = plan(jobs, Supply(sources=[source()], allowances={"quota": 4}))
    assert [(line.placed, line.spent) for line in made.groups] == [(1, None), (0, "quota")]


def test_a_job_that_names_a_host_gets_that_host():
    assert launches([job(part(hosts=["cpu-7"]), count=9)]) == {"cpu-7": ["1"]}
    assert launches([job(part(hosts=["elsewhere"]))]) == {}


def test_a_job_runs_in_the_first_way_that_fits():
    ways = (Placement((part(cpus=8),)), Placement((part(2, cpus=4),)))
    assert len(launches([JobView("1", Stage.WAITING, placements=ways)])) == 2


def test_a_way_with_room_comes_before_one_that_needs_a_launch_and_a_cheap_one_before_a_dear_one():
    pools = source("dear", price=30.0, tags=["a"]), source("cheap", tags=["b"])
    waiting = JobView(
        "1", Stage.WAITING, placements=(Placement((part(tags=[["a"]]),)), Placement((part(tags=[["b"]]),)))
    )
    assert launches([waiting], *pools, places=[Place("up", room("b"))]) == {}
    assert list(launches([waiting], *pools)) == ["cheap-1"]


def test_jobs_whose_ways_differ_in_size_each_get_their_own_machine():
    ways = (Placement((part(cpus=4),)), Placement((part(4),)))
    queue = [JobView(str(n), Stage.WAITING, placements=ways) for n in range(3)]
    assert sorted(launches(queue).values()) == [["0"], ["1"], ["2"]]


def test_a_job_that_names_every_cheap_host_sends_no_other_job_to_the_dear_pool():
    cheap = source()
    queue = [job(part(hosts=cheap.names, cpus=4)), job(part(cpus=4), id="2", count=5)]
    assert {name.partition("-")[0] for name in launches(queue, source("dear", price=30.0), cheap)} == {"cpu"}


def test_one_part_of_a_job_leaves_the_only_machine_that_suits_another():
    pools = source("big", left=1), source("small", left=1, price=2.0, memory=2)
    assert len(launches([job(part(memory=15), part(cpus=4, memory=1), scatter=True)], *pools)) == 2


def test_an_endless_draw_fits_nothing_and_stops_nothing():
    queue = [job(draws={"x": math.inf}), job(id="2", draws={"x": 1})]
    assert launches(queue, allowances={"x": 5}) == {"cpu-1": ["2"]}


@pytest.mark.parametrize("place", [Place("static", room()), Place("busy", room(empty=False), pool="cpu")])
def test_room_beside_other_jobs_or_on_the_sites_hosts_counts_until_the_job_has_left_it_unused(place):
    waiting = job()
    assert launches([waiting], places=[place]) == {}
    assert launches([waiting], places=[place], needs_empty_host={job_class(waiting)}) == {"cpu-1": ["1"]}


def random_case(random, jobs):
    shapes = [{"cpus": 8, "memory": 32}, {"cpus": 4, "memory": 64}, {"cpus": 16, "memory": 32, "gpus": 2}]
    sources = [
        source(f"p{n}", random.choice([0, 2, 6, 20]), random.choice([1.0, 1.5, 4.0]), ["all", f"p{n}"], **shape)
        for n, shape in enumerate(random.sample(shapes, random.randint(1, 3)))
    ]
    places = [
        Place(f"up-{n}", room("all", "p0", empty=False, cpus=random.randint(0, 6)), random.choice(list(Tier)[:2]), "p0")
        for n in range(random.choice([0, 0, 4]))
    ]

    def some_part():
        needs = {"cpus": random.choice([1, 1, 2, 3, 5, 9]), "memory": random.choice([0, 2, 9, 40])}
        tags = [random.choice([["all"], ["all"], ["p0"], ["p1", "p2"]])]
        return part(random.choice([1, 1, 1, 2, 5]), tags, gpus=int(random.random() < 0.1), **needs)

    queue = [
        job(
            *(some_part() for _ in range(random.choice([1, 1, 1, 2]))),
            id=str(n),
            count=random.choice([1, 1, 1, 3, 1000]),
            scatter=random.random() < 0.3,
            exclusive=random.random() < 0.1,
            draws={"licence": 1} if random.random() < 0.1 else None,
        )
        for n in range(random.randint(1, jobs))
    ]
    return queue, Supply(places, sources, random.choice([math.inf, math.inf, 5]), {"licence": 3})


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)])
def test_on_random_queues_no_cap_is_passed_and_every_machine_gets_work_that_it_can_hold(seeds):
    launched = 0
    for seed in seeds:
        queue, supply = random_case(Random(seed), 12)
        made = plan(queue, supply)
        new = [(batch.pool, name, work) for batch, name, work in made.work([Tier.NEW])]
        launched += len(new)
        counts = Counter(pool for pool, _, _ in new)
        assert all(counts[source.pool] <= source.left for source in supply.sources), seed
        assert len(new) == len({name for _, name, _ in new}) <= supply.left, seed
        assert all(work for _, _, work in new), seed
        assert sum(line.placed for line in made.groups if line.shape.placements[0].draws) <= 3, seed
        assert_whole_and_within_room(made, supply, seed)
    assert launched > 300


def assert_whole_and_within_room(made, supply, seed):
    rooms = {p.name: p.capacity for p in supply.places} | {name: s.capacity for s in supply.sources for name in s.names}
    pieces = Counter()
    for batch in made.batches:
        ways = [(made.groups[kind].shape.placements[0], count) for kind, count in batch.pieces]
        for kind, count in batch.pieces:
            pieces[kind] += count * len(batch.names)
        has = rooms[batch.names[0]]
        for resource in ("cpus", "memory", "gpus"):
            least = sum(count * min(dict(p.needs).get(resource, 0) for p in way.chunks) for way, count in ways)
            assert least <= dict(has.free).get(resource, 0), seed
        assert all(any(all(has.tags & choice for choice in p.tags) for p in way.chunks) for way, _ in ways), seed
        if any(way.exclusive for way, _ in ways):
            assert has.empty and len({kind for kind, _ in batch.pieces}) == 1, seed
    assert pieces == +Counter(
        {n: line.placed * line.shape.placements[0].pieces for n, line in enumerate(made.groups)}
    ), seed


def test_once_the_planned_machines_are_booting_the_next_plan_seldom_asks_for_more():
    first = more = 0
    for seed in range(400):
        queue, supply = random_case(Random(seed), 12)
        new = [(batch.pool, name) for batch, name, _ in plan(queue, supply).work([Tier.NEW])]
        rooms, taken = {s.pool: s.capacity for s in supply.sources}, Counter(pool for pool, _ in new)
        places = [*supply.places, *(Place(f"{name}b", rooms[pool], Tier.BOOTING, pool) for pool, name in new)]
        sources = [Source(s.pool, s.capacity, s.price, s.left - taken[s.pool], s.names) for s in supply.sources]
        again = plan(queue, Supply(places, sources, supply.left - len(new), supply.allowances))
        first, more = first + len(new), more + len(list(again.work([Tier.NEW])))
    assert more <= first * 0.005


def test_on_small_queues_the_count_is_near_an_exact_solvers():
    gaps = Counter()
    for seed in range(150):
        random = Random(seed)
        sizes = list({(random.randint(1, 12), random.choice([1, 8, 20, 40])) for _ in range(random.randint(1, 5))})
        counts = [random.randint(1, 5) for _ in sizes]
        queue = [job(part(cpus=c, memory=m), id=str(n), count=counts[n]) for n, (c, m) in enumerate(sizes)]
        machine = Source("p", room(cpus=16, memory=64), 1.0, 99, [f"p-{n}" for n in range(99)])
        gaps[len(launches(queue, machine)) - solver.fewest(sizes, counts, (16, 64))] += 1
    assert min(gaps) == 0 and max(gaps) <= 1
    assert gaps[0] >= 135
