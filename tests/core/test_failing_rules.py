"""A bug in one rule."""

import pytest

from nodeward.core.ports.inputs import Verb
from nodeward.core.problem import Problem
from nodeward.core.rules.observe import commands, results
from nodeward.core.rules.scale import scale_down


def bug(*_):
    raise KeyError("cpu-1")


def test_a_pass_that_fails_commits_nothing_raises_an_alert_and_leaves_the_commands_working(story, monkeypatch):
    world = story()
    world.busy(1, runtime=2)
    saved = world.copy_state()
    with monkeypatch.context() as patch:
        patch.setattr(scale_down, "_resume_boots", bug)
        job = world.submit("gpu", 5)
        world.run(30)
        assert world.copy_state() == saved and len(world.launched("gpu")) == 0
        assert "a bug in nodeward (KeyError in test_failing_rules.py" in world.daemon.real.troubles["rules"]
        world.command(Verb.PAUSE, "cpu")
        assert world.daemon.state.pools["cpu"].switches.launches_paused
    world.wait(lambda: job.outcome)
    assert "rules" not in world.daemon.real.troubles
    world.record.crashes.clear()


def test_an_outcome_that_a_rule_fails_on_is_kept_and_holds_up_nothing_else(story, monkeypatch):
    world = story()
    with monkeypatch.context() as patch:
        patch.setattr(results, "_launched", bug)
        job = world.submit("cpu", 5)
        world.wait(lambda: "rules" in world.daemon.real.troubles)
        world.submit("gpu", 5)
        world.wait(lambda: world.launched("gpu"), limit=5)
        assert "rules" in world.daemon.real.troubles
    world.wait(lambda: job.outcome)
    assert len(world.launched()) == 1
    world.record.crashes.clear()


def test_a_command_that_a_rule_fails_on_is_refused_and_not_tried_again(story, monkeypatch):
    world = story()
    with monkeypatch.context() as patch, pytest.raises(Problem, match="a bug in nodeward"):
        patch.setattr(commands, "_record", bug)
        world.command(Verb.STOP)
    world.prove()
    assert not world.daemon.state.fleet.switches.stopped
    world.record.crashes.clear()
