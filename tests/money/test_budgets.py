from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from nodeward.config import file
from nodeward.config.pools import ShiftTable, parse_days
from nodeward.core.cluster import Cluster
from nodeward.core.model.calendar import month_start
from nodeward.core.model.events import EventKind
from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.model.reasons import Cause
from nodeward.core.model.spec import Budget
from nodeward.core.model.state import Fleet, State
from nodeward.core.ports.inputs import PassInput
from nodeward.core.problem import BadInput
from nodeward.core.queries import budgets, why
from nodeward.core.transaction import Transaction
from tests.cli.support import CLUSTER_ID, pool
from tests.daemon.records import machine
from tests.stories.small import small_spec

every_scheduler = pytest.mark.parametrize("like", ["slurm", "pbs"])
OSLO = ZoneInfo("Europe/Oslo")
PRICES = (36.0, 72.0)
"""One and two cents a second."""


def set_budgets(world, cluster=None, cpu=None):
    def priced(pool):
        offerings = tuple(replace(o, price=price) for o, price in zip(pool.offerings, PRICES, strict=True))
        return replace(pool, offerings=offerings, budget=cpu if cpu and pool.name == "cpu" else Budget())

    spec = world.daemon.spec
    world.daemon.spec = replace(spec, pools={n: priced(p) for n, p in spec.pools.items()}, budget=cluster or Budget())


def cluster(world):
    return Cluster(world.daemon.state, world.daemon.spec, world.now, world.daemon.real.snapshot)


def told(world, job):
    last_pass = world.daemon.last_pass
    return "; ".join(reason.text for reason in why.of_job(cluster(world), last_pass, last_pass.snapshot.jobs[job.id]))


@every_scheduler
def test_no_launch_passes_the_hourly_limit_even_when_a_dearer_offering_takes_over(story, like):
    world = story(like=like)
    set_budgets(world, cluster=Budget(hourly=150.0))
    jobs = [world.submit(name, 20) for name in ("cpu", "gpu") * 8]
    world.run(15)
    assert len(world.alive("cpu") + world.alive("gpu")) == 4
    assert "hourly budget of 150.00 USD for the cluster" in told(world, jobs[-1])
    for key in ("cpu:cloud/1", "gpu:cloud/1"):
        world.provider.faults.refusals[key] = Failure(ErrorClass.CAPACITY, "none left")
    world.crash(world.computer("cpu-1"))
    world.crash(world.computer("cpu-2"))
    rates = []
    world.wait(lambda: rates.append(budgets.rates(cluster(world))[""]) or all(job.outcome for job in jobs))
    assert max(rates) == 144.0 and any(event.reason.text.endswith("cloud/2") for event in world.events())
    set_budgets(world)


@every_scheduler
def test_a_month_warns_once_then_stops_launches_and_lets_running_jobs_finish(story, like):
    world = story(like=like, cpu="min = 1")
    set_budgets(world, cpu=Budget(monthly=1.0))
    running = world.busy(2, runtime=80)
    world.wait(lambda: world.events(EventKind.ALERT, Cause.MONTHLY_BUDGET))
    (warning,) = world.events(EventKind.ALERT, Cause.BUDGET_WARNING)
    assert (warning.pool, warning.reason.text) == ("cpu", "pool cpu has reached 80% of its monthly budget of 1.00 USD")
    assert not world.events(EventKind.ALERT_ENDED)
    bought = len(world.launched())
    world.run(2)
    late, other = world.submit("cpu", 1), world.submit("gpu", 1)
    world.wait(lambda: not world.alive())
    world.restart_daemon()
    world.run(30)
    assert [(job.outcome, job.restarts) for job in (*running, other)] == [("completed", 0)] * 3
    assert len(world.launched()) == bought and "monthly budget of 1.00 USD for pool cpu is spent" in told(world, late)
    billed = sum(machine.ended - machine.started for machine in world.launched()) / 100
    assert cluster(world).spent["cpu"] == pytest.approx(billed, abs=0.02 * bought + 1e-9)
    world.now += 31 * 86400
    world.wait(lambda: late.outcome)
    assert world.events(EventKind.ALERT_ENDED)[-1].reason.text.startswith("no longer so: monthly budget")
    set_budgets(world)


def test_the_planner_shares_the_clusters_hourly_budget_between_pools_in_order_of_priority(story):
    world = story(like="pbs")
    set_budgets(world, cluster=Budget(hourly=150.0))
    first, second = world.submit("gpu", 20, width=3), world.submit("cpu", 20, width=3)
    world.wait(lambda: first.outcome and second.outcome)
    assert first.started < second.started and not world.events(EventKind.JOB_REFUSED)
    set_budgets(world)


def test_a_launch_in_doubt_is_not_sent_again_once_the_month_is_spent(story):
    world = story(repeatable=True)
    world.daemon.call_time = 3.0
    world.provider.faults.next_refusals = [Failure(ErrorClass.UNKNOWN, "timed out")]
    world.submit("cpu", 1)
    world.wait(lambda: world.daemon.state.launches)
    set_budgets(world, cpu=Budget(monthly=0.0))
    world.run(60)
    assert not world.launched()
    set_budgets(world)


def test_a_repair_after_a_rise_in_price_does_not_pass_the_hourly_limit(story):
    def priced(price):
        world.reload(metal=True, cpu="min = 1")
        cpu = world.daemon.spec.pools["cpu"]
        cpu = replace(cpu, offerings=(replace(cpu.offerings[0], price=price),), budget=Budget(hourly=2.0))
        world.daemon.spec = replace(world.daemon.spec, pools={**world.daemon.spec.pools, "cpu": cpu})

    world = story(metal=True)
    priced(1.0)
    world.run(30)
    priced(3.0)
    world.cut_off(world.computer("cpu-1"))
    world.wait(lambda: world.provider.restarts and world.phase("cpu-1") == "ready")
    assert budgets.rates(cluster(world))["cpu"] == 1.0
    world.reload(metal=True)


def spend(world):
    """Runs a job, and returns the month's spend once its machine has gone."""
    world.prove()
    return cluster(world).spent["cpu"]


def test_a_change_of_time_zone_keeps_the_months_spend(story):
    world = story()
    world.now += 45 * 86400
    set_budgets(world)
    before = spend(world)
    world.daemon.spec = replace(world.daemon.spec, zone=ZoneInfo("America/Chicago"))
    assert spend(world) == pytest.approx(2 * before, rel=0.3)


@pytest.mark.parametrize("step", [400, -40])
def test_a_clock_that_was_wrong_for_a_while_neither_wipes_the_month_nor_stops_its_count(step):
    def gone_at(state, now):
        working = Transaction(state, PassInput(small_spec()), now)
        working.gone.append(replace(machine(1), pool="cpu", price=1.0, launched_at=now - 3600))
        return working.state()

    state, now = State(Fleet("e", 0.0, "c")), 45 * 86400.0
    for moment in (now, now + step * 86400, now + 60):
        state = gone_at(state, moment)
    assert Cluster(state, small_spec(), now + 60).spent["cpu"] == 2.0


@every_scheduler
def test_spare_nodes_are_kept_beside_the_busy_ones_and_no_more(story, like):
    world = story(like=like, cpu="spare = 2")
    world.run(40)
    assert len(world.launched()) == len(world.alive()) == 2
    jobs = world.busy(3, runtime=60)
    world.run(30)
    assert len(world.launched()) == len(world.alive()) == 5
    world.wait(lambda: all(job.outcome for job in jobs))
    world.run(40)
    assert (len(world.launched()), len(world.alive())) == (5, 2)
    world.reload()


def test_the_minimum_follows_the_schedule_on_the_sites_clock(story):
    schedule = 'schedule = [{ days = "Mon-Fri", hours = "8:00-18:00", min = 2 }]'
    world = story(top='timezone = "Europe/Oslo"', cpu=schedule)
    for moment, machines in (("03-27T07:58", 0), ("03-27T08:00", 2), ("03-28T12:00", 0), ("03-30T08:00", 2)):
        world.now = datetime.fromisoformat(f"2026-{moment}").replace(tzinfo=OSLO).timestamp()
        world.run(40)
        assert len(world.alive()) == machines, moment
    world.reload()


@pytest.mark.parametrize(
    ("moment", "covered"), [("02T21:59", False), ("02T22:00", True), ("03T05:59", True), ("03T22:00", False)]
)
def test_a_night_shift_belongs_to_the_day_on_which_it_starts(moment, covered):
    shift = ShiftTable(days="fri", hours="22-6", min=1).shift()
    assert shift.covers(datetime.fromisoformat(f"2026-01-{moment}")) == covered


@pytest.mark.parametrize(
    ("text", "days"), [("Mon - Fri", {0, 1, 2, 3, 4}), ("sat, Sunday", {5, 6}), ("Fri to Mon", {4, 5, 6, 0})]
)
def test_days_are_read_as_people_type_them(text, days):
    assert parse_days(text) == days


def test_a_month_begins_at_the_sites_midnight():
    first = datetime(2026, 4, 1, tzinfo=OSLO).timestamp()
    assert month_start(first, OSLO) == first > month_start(first - 1, OSLO)


@pytest.mark.parametrize(
    ("top", "extra", "words"),
    [
        ("budget.monthly = 100", "", "pools.cpu is under a budget, but an offering has no price"),
        ('timezone = "Oslo"', "", "'Oslo' is no time zone"),
        ('timezone = "../../etc/passwd"', "", "is no time zone"),
        ("", 'schedule = [{ days = "S", min = 1 }]', "is not a list of days"),
        ("", 'schedule = [{ hours = "8am-6pm", min = 1 }]', "24-hour clock"),
        ("", "spare = 5", "spare is 5, but max and the node names allow only 4"),
    ],
)
def test_a_config_that_cannot_mean_what_it_says_is_refused(top, extra, words):
    with pytest.raises(BadInput, match=words):
        file.parse(f'cluster = "c"\nid = "{CLUSTER_ID}"\n{top}\n[scheduler]\n[providers.lab]\n{pool(extra=extra)}')
