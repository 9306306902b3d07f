"""A reason is kept as it was typed, and the scheduler gets a copy that it can hold."""

import pytest

from nodeward.core.model.reasons import as_typed
from nodeward.core.ports.inputs import Verb
from nodeward.core.transaction import Transaction


def test_joiners_and_quotes_are_kept_and_control_codes_are_not():
    assert as_typed('"a"\x1b[0m\nb\u202ec\u200cd\u200de\udc80') == '"a" [0m b c\u200cd\u200de'


@pytest.mark.parametrize("like", ["slurm", "pbs", "gridengine"])
def test_the_scheduler_gets_a_plain_copy_of_a_holds_reason_and_is_then_left_alone(story, monkeypatch, like):
    world = story(like=like)
    world.busy(1, runtime=400)
    world.command(Verb.HOLD, nodes=("cpu-1", "cpu-2"), words='Disk "sdb" a\u200db')
    world.run(30)
    assert world.daemon.state.nodes["cpu-1"].hold.reason.text.startswith('Disk "sdb" a\u200db')
    assert like == "gridengine" or world.closed()["cpu-1"].startswith("Disk 'sdb' a b")
    ordered, order = [], Transaction.order
    monkeypatch.setattr(Transaction, "order", lambda tx, *what: (ordered.append(what), order(tx, *what)))
    world.run(300)
    assert ordered == []
