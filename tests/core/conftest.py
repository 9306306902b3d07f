import pytest

from nodeward.sim import promises
from nodeward.sim.daemon import Setup
from nodeward.sim.world import World
from tests.stories.small import small_spec


class Story(World):
    def events(self, kind=None, cause=None):
        return [e for e in self.daemon.events if kind in (None, e.kind) and cause in (None, e.reason.cause)]

    def launched(self, pool="cpu"):
        return [machine for machine in self.record.machines if machine.ours and machine.pool == pool]

    def alive(self, pool="cpu"):
        return [machine for machine in self.launched(pool) if machine.ended > self.now]

    def closed(self):
        return {name: node.reason for name, node in self.scheduler.nodes.items() if not node.open}

    def prove(self):
        job = self.submit("cpu", 1)
        self.wait(lambda: job.outcome and not self.daemon.state.machines and not self.closed())

    def wait(self, condition, limit=600):
        assert self.run_until(condition, limit)

    def busy(self, count, runtime=100):
        """That many machines, each with a job running on it."""
        jobs = [self.submit("cpu", runtime) for _ in range(count)]
        self.wait(lambda: all(job.started <= self.now for job in jobs))
        self.run(1)
        return jobs

    def phase(self, name):
        return next((m.phase for m in self.daemon.state.machines.values() if m.node == name), None)

    def reload(self, **tables):
        self.edit_config(small_spec(**tables))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Every scenario ends by checking every promise."""
    result = yield
    for world in getattr(item, "worlds", ()):
        assert promises.broken(world.settle()) == {}
    return result


@pytest.fixture
def story(request):
    request.node.worlds = []

    def begin(*, boot=5.0, names_at_launch=True, like="slurm", agents=False, provisioned=False, **tables):
        setup = Setup(agents=agents, provisioned=provisioned)
        world = Story(small_spec(**tables), boot=boot, names_at_launch=names_at_launch, like=like, setup=setup)
        request.node.worlds.append(world)
        world.run(2)
        return world

    return begin
