"""Times the passes that follow a kill in the middle of a burst of launches, on the simulator's scheduler and cloud."""

import gc
import time
from dataclasses import replace

from benchmarks.figures import Table
from nodeward.core.decide import decide
from nodeward.core.model.machine import Phase
from nodeward.core.model.state import Fleet, State
from nodeward.core.ports.actions import LaunchCall
from nodeward.core.ports.inputs import PassInput, Restarted
from nodeward.core.ports.snapshot import Focus, Power, Stage
from nodeward.sim.provider import SimProvider
from nodeward.sim.record import Record
from nodeward.sim.scheduler import Job, Node, SimScheduler
from tests.stories.small import LISTING_LAG, small_spec

_SIZES = (1_000, 10_000)
_TARGET = 12
_RUNS = 5


class _Burst:
    """Two-node jobs on every name, with each launch made at the provider and none of them answered."""

    def __init__(self, size: int, *, named: bool) -> None:
        self.spec = spec = small_spec(size=size)
        record, names = Record(spec), spec.pools["cpu"].nodes
        self.scheduler = SimScheduler(record, {name: Node(name, 4) for name in spec.names}, resume_timeout=1e9)
        self.provider = SimProvider(record, spec.traits["cloud"], boot=60, names_at_launch=named)
        self.state = State(Fleet("first", 1.0, spec.cluster_id))
        self.look(2.0)
        self.state = replace(self.state, pools={k: replace(p, proven=True) for k, p in self.state.pools.items()})
        for pair in zip(names[::2], names[1::2], strict=True):
            job = self.scheduler.submit(Job("cpu", 60, width=2, stage=Stage.STARTING, nodes=pair))
            for node in map(self.scheduler.nodes.get, pair):
                node.jobs[job.id], node.power = 4, Power.STARTING
        for call in self.look(3.0)[0].calls:
            assert isinstance(call, LaunchCall)
            self.provider.launch(call.request, 3.0)
        assert len(self.provider.computers) == size

    def look(self, now: float, *news: Restarted):
        """Make one pass. Return its decision, and the CPU time that `decide` took."""
        listing = self.provider.list(self.spec.offerings.values(), now)
        view = PassInput(self.spec, news, self.scheduler.read(Focus(), now), {"cloud": listing})
        began = time.process_time()
        decision = decide(self.state, view, now)
        self.state = decision.state
        return decision, time.process_time() - began


def _recovery(burst: _Burst, state: State) -> float:
    """Return the CPU time of the passes from the restart until every machine is known again, and one more."""
    burst.state = state
    # As in the daemon, no full collection of garbage falls inside a pass.
    gc.collect()
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**31 - 1)
    try:
        took = burst.look(5.0, Restarted("second"))[1] + burst.look(5.0 + LISTING_LAG)[1] + burst.look(20.0)[1]
    finally:
        gc.set_threshold(*thresholds)
    known = [machine for machine in burst.state.machines.values() if machine.phase is not Phase.REQUESTED]
    assert {machine.instance for machine in known} == burst.provider.computers.keys()
    return took


def tables() -> list[Table]:
    table = Table("Recovery after a kill in a burst", ("Case", *(f"{size:,} machines" for size in _SIZES), "Ratio"))
    for case, lost in (("The state is kept", False), ("The state is lost, and the machines have no names", True)):
        bursts = [_Burst(size, named=not lost) for size in _SIZES]
        states = [State(Fleet("new", 4.0, b.spec.cluster_id)) if lost else b.state for b in bursts]
        runs = [[_recovery(burst, state) for burst, state in zip(bursts, states, strict=True)] for _ in range(_RUNS)]
        small, large = map(min, zip(*runs, strict=True))
        cells = (f"{small:.3f} s", f"{large:.2f} s", f"{large / small:.1f}")
        table.add(case, *cells, target=f"{_TARGET} at most", met=large <= _TARGET * small)
    return [table]
