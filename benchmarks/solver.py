"""How few machines of one shape could hold some pieces, by HiGHS. The planner's tests and benchmark compare with it."""

import math

import numpy
from scipy.optimize import Bounds, LinearConstraint, linprog, milp


def _patterns(sizes, counts, room, first=0):
    if first == len(sizes):
        yield ()
        return
    left = room
    for count in range(counts[first] + 1):
        yield from ((count, *rest) for rest in _patterns(sizes, counts, left, first + 1))
        left = [has - need for has, need in zip(left, sizes[first], strict=True)]
        if min(left) < 0:
            return


def fewest(sizes, counts, room):
    """Return the exact least count of machines, by listing every way to fill one. Only for small cases."""
    patterns = numpy.array(list(_patterns(sizes, counts, room))).T
    ones = numpy.ones(patterns.shape[1])
    return round(milp(ones, constraints=LinearConstraint(patterns, lb=counts), integrality=ones).fun)


def bound(sizes, counts, room):
    """Return a lower bound: the linear relaxation over all ways to fill a machine, by column generation."""
    needs = numpy.array(sizes, dtype=float).T
    columns = list(numpy.eye(len(sizes)))
    best = 0.0
    while True:
        master = linprog(numpy.ones(len(columns)), A_ub=-numpy.array(columns).T, b_ub=-numpy.array(counts))
        fullest = milp(
            master.ineqlin.marginals,
            constraints=LinearConstraint(needs, ub=room),
            integrality=numpy.ones(len(sizes)),
            bounds=Bounds(0, counts),
        )
        # Farley's bound holds at every step.
        best = max(best, master.fun / max(1.0, -fullest.mip_dual_bound))
        if best >= 0.999 * master.fun:
            return math.ceil(best - 1e-6)
        columns.append(numpy.round(fullest.x))
