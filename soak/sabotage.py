"""Switches off each step of `decide` in turn, and reports the first story that notices."""

import argparse
import ast
import inspect
import multiprocessing
import os
from collections.abc import Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

from nodeward.core import decide
from nodeward.core.planner.plan import Plan
from nodeward.sim.chaos import Chaos
from soak.stories import breaches_in

_STAND_INS = {
    "clock.step_between": lambda *_: 0.0,
    "clock.shifted": lambda state, step: state,
    "hosts.interpret": lambda draft, reading: reading,
    "planning.look": lambda *_: Plan(),
    "planning.keep": lambda *_: frozenset(),
    "refuse.apply": lambda *_: frozenset(),
}
"""For the steps whose result is used. The others are replaced by a function that does nothing."""


def steps() -> list[str]:
    """Return each function of another module that `decide` calls, as `module.function`."""
    calls = [node.func for node in ast.walk(ast.parse(inspect.getsource(decide))) if isinstance(node, ast.Call)]
    dotted = [call for call in calls if isinstance(call, ast.Attribute) and isinstance(call.value, ast.Name)]
    ours = (call for call in dotted if isinstance(getattr(decide, call.value.id, None), ModuleType))
    return list(dict.fromkeys(ast.unparse(call) for call in sorted(ours, key=lambda call: call.lineno)))


def first_to_notice(step: str, count: int) -> tuple[str, int | None, str]:
    """Return the step, the first seed that breaks a promise without it, and that breach."""
    module, function = step.split(".")
    without = SimpleNamespace(**vars(getattr(decide, module)) | {function: _STAND_INS.get(step, lambda *_: None)})
    with patch.object(decide, module, without):
        for seed in range(count):
            if breaches := breaches_in(Chaos(seed)):
                return step, seed, breaches[0].strip().splitlines()[-1]
    return step, None, ""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak sabotage", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="such as retire.apply; without any, all of them")
    parser.add_argument("--count", type=int, default=2000, help="the most seeds to play for each")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args(argv)
    if unknown := [step for step in options.steps if step not in steps()]:
        parser.error(f"there is no step {unknown[0]!r}; the steps are: {', '.join(steps())}")
    missed = 0
    with multiprocessing.Pool(options.workers) as workers:
        work = partial(first_to_notice, count=options.count)
        for step, seed, breach in workers.imap_unordered(work, options.steps or steps()):
            missed += seed is None
            print(f"{step:<28}" + ("not noticed" if seed is None else f"seed {seed}: {breach[:110]}"), flush=True)
    return int(missed > 0)
