"""Records which nodes must stay empty for a change of the pools, because the scheduler would kill their jobs."""

from nodeward.core.ports.inputs import ChangeApplied, NodesOutdated
from nodeward.core.transaction import Transaction


def record(tx: Transaction) -> None:
    for item in tx.given.inputs:
        if isinstance(item, ChangeApplied):
            _mark(tx, item)
        elif isinstance(item, NodesOutdated):
            for name in [name for name, node in tx.nodes.items() if node.changing and name not in item.names]:
                tx.set_node(name, changing=False)


def _mark(tx: Transaction, change: ChangeApplied) -> None:
    for name in sorted(change.redefined & tx.spec.pool_of.keys()):
        # A request that the scheduler has yet to act on would power up a node that gets no machine.
        demand = tx.node(name).demand
        tx.set_node(name, changing=True, demand=demand if demand and demand.ask_at is None else None)
    # A removed name is forgotten once it is closed, and a new state file never knew it.
    for name in sorted(change.removed - tx.spec.pool_of.keys()):
        tx.set_node(name, removed=True, demand=None)
