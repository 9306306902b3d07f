"""What every store must do. A new kind of store is added to the `store` fixture in conftest.py."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from nodeward.core.model.events import Event, EventKind
from nodeward.daemon.meter import Heading, Meter, Use, totals
from tests.cli.support import CLUSTER_ID
from tests.daemon.records import REASON, commit, machine, with_everything

IDLE = Heading("cpu", 1.5, Use.IDLE)


def test_a_new_store_is_empty_and_then_gives_back_the_last_commit(store):
    empty = store.load(CLUSTER_ID, 5)
    assert (empty.fleet.cluster_id, empty.machines, store.is_copy) == (CLUSTER_ID, {}, False)
    full = with_everything()
    commit(store, empty, full)
    later = replace(full, machines={"m2": machine(2)})
    commit(store, full, later, gone=[machine(1)])
    assert store.load(CLUSTER_ID, 9) == later


def test_no_epoch_is_given_twice(store):
    assert len({store.load(CLUSTER_ID, 0).fleet.epoch, store.new_epoch(), store.new_epoch()}) == 3


def test_events_are_found_by_subject_and_time_and_the_newest_are_kept(store):
    state = store.load(CLUSTER_ID, 0)
    events = [Event(at, EventKind.ALERT, REASON, "cpu", (f"cpu-{at}", "cpu-9"), job=str(at)) for at in (1, 2, 3)]
    commit(store, state, state, events)

    def times(limit=9, **query):
        return [event["at"] for event in store.events(limit=limit, **query)]

    assert times(limit=2) == times(since=2) == times(after=1) == [2, 3]
    assert times(about={"node": "cpu-2"}) == times(about={"job": "2", "pool": "cpu"}) == [2]
    assert times(about={"node": "cpu-9"}) == [1, 2, 3]
    subject = {"pool": "cpu", "nodes": ["cpu-3", "cpu-9"], "machine": None, "job": "3"}
    reason = {"cause": REASON.cause, "text": REASON.text}
    assert store.events(limit=1) == [{"id": 3, "at": 3, "kind": "alert", **reason, **subject}]


def test_a_snapshot_of_machine_time_does_not_show_a_later_commit(store):
    nothing_changed = SimpleNamespace(state=store.load(CLUSTER_ID, 0), changes=[], events=[], gone=[])
    store.commit(nothing_changed, Meter(10, 0, Counter({(0, 10_000, IDLE): 10_000})))
    with store.usage_snapshot() as read:
        store.commit(nothing_changed, Meter(20, 10, Counter({(10_000, 20_000, IDLE): 10_000})))
        assert totals(read(0, 30), 0, 30) == {IDLE: 10_000}
    with store.usage_snapshot() as read:
        assert totals(read(5, 30), 5, 30) == {IDLE: 15_000}
