"""Switches off each step of `decide` in turn, and reports the first story that notices."""

import argparse
import multiprocessing
import os
from collections.abc import Sequence
from functools import partial
from unittest.mock import patch

from nodeward.core import decide
from soak.stories import breaches_in
from tests.stories.chaos import Chaos


def steps() -> list[str]:
    return [step.name for step in decide.STEPS]


def first_to_notice(name: str, count: int) -> tuple[str, int | None, str]:
    """Return the step, the first seed that breaks a promise without it, and that breach."""
    with patch.object(decide, "STEPS", [step for step in decide.STEPS if step.name != name]):
        for seed in range(count):
            if breaches := breaches_in(Chaos(seed)):
                return name, seed, breaches[0].strip().splitlines()[-1]
    return name, None, ""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak sabotage", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="such as repair.drain_sick; without any, all of them")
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
            print(f"{step:<36}" + ("not noticed" if seed is None else f"seed {seed}: {breach[:110]}"), flush=True)
    return int(missed > 0)
