"""The cutting-plane solver for min ½‖w‖² + C·ξ over w ≥ 0, subject to w·gap(Z) ≥ loss(Z) − ξ for every labelling Z."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarecut.arrays import Floats

TOLERANCE = 1e-4
MAX_ITERATIONS = 1000


class Plane(NamedTuple):
    """One labelling's constraint. `gap` is Ψ(Y) − Ψ(Z), flattened."""

    gap: Floats
    loss: float


@dataclass(frozen=True)
class Solution:
    """`slack` is the ξ that `weights` need over all labellings, not only those of the working set."""

    weights: Floats
    slack: float
    iterations: int
    converged: bool


def cutting_plane(
    most_violated: Callable[[Floats], Plane],
    size: int,
    C: float,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Solution:
    """Add the most violated constraint and solve again, until none is violated by more than the tolerance."""
    weights, slack = np.zeros(size), 0.0
    working_set: list[Plane] = []
    while True:
        plane = most_violated(weights)
        violation = max(plane.loss - float(plane.gap @ weights), 0.0)
        converged = violation <= slack + tolerance
        if converged or len(working_set) == max_iterations:
            return Solution(weights, violation, len(working_set), converged)
        working_set.append(plane)
        solved = _solve_working_set(working_set, C)
        if solved is None:
            return Solution(weights, violation, len(working_set), converged=False)
        weights, slack = solved


def _solve_working_set(planes: list[Plane], C: float) -> tuple[Floats, float] | None:
    # Imported here, so that a job that only scores does not wait for them.
    import clarabel
    from scipy import sparse

    gaps, losses = np.array([plane.gap for plane in planes]), np.array([plane.loss for plane in planes])
    size = gaps.shape[1]
    # Over x = (w, ξ), Clarabel minimises ½xᵀPx + qᵀx subject to Ax ≤ b.
    P = sparse.csc_matrix(np.diag(np.append(np.ones(size), 0.0)))
    q = np.append(np.zeros(size), C)
    A = sparse.csc_matrix(-np.vstack([np.column_stack([gaps, np.ones(len(gaps))]), np.eye(size + 1)]))
    b = np.append(-losses, np.zeros(size + 1))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    result = clarabel.DefaultSolver(P, q, A, b, [clarabel.NonnegativeConeT(len(b))], settings).solve()
    if result.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
        return None
    x = np.maximum(result.x, 0.0)
    return x[:-1], float(x[-1])
