"""The stacked scorer: SNN on the logarithms of distances, with a weight for each class, rank and feature space."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rarecut.arrays import Floats
from rarecut.neighbors import ClassDistances
from rarecut.record import Record

RANKS = (1, 3, 10)
NEAREST, FARTHEST = 0.05, 1e6  # in typical distances: what is added to each, and where a class with no rows lies
ROW_TERMS = ("log_odds", "trees", "blend")  # those that need no search


class Stack(Record):
    """A row's log-odds are `intercept` plus its terms times `weights`.

    The terms are those of `space_terms` for each space, whose typical distance is in `units`, and then ROW_TERMS. The
    common class is measured at `stride` times each rank, where each of its reference rows stands for so many.
    """

    ranks: tuple[int, ...]
    stride: int
    units: tuple[float, ...]
    weights: tuple[float, ...]
    intercept: float

    def scores(self, nearest: Sequence[ClassDistances], row_terms: Floats) -> Floats:
        """From 0 to 1, and ½ at even odds. A row's score never depends on the other rows, or on the processor."""
        margins = np.full(row_terms.shape[1], self.intercept)
        for weight, term in zip(self.weights, stack_terms(nearest, self.units, self.stride, row_terms), strict=True):
            margins += weight * term
        return self.scores_of(margins)

    def scores_of(self, log_odds: Floats) -> Floats:
        # On the scale of one ratio of distances, so that a search which is 2% off moves the score by less than that.
        margins = log_odds / _scale_of(self.weights, len(self.units))
        return 0.5 + 0.5 * margins / np.sqrt(margins * margins + 4)

    def summary(self, scalings: Sequence[str]) -> dict[str, Any]:
        spaces = {
            scaling: {"common": terms[: len(self.ranks)], "rare": terms[len(self.ranks) : -1], "repeats": terms[-1]}
            for scaling, terms in zip(scalings, self._by_space.round(4).tolist(), strict=True)
        }
        row_weights = np.round(self.weights[-len(ROW_TERMS) :], 4).tolist()
        return {"ranks": list(self.ranks), "weights": spaces | dict(zip(ROW_TERMS, row_weights, strict=True))}

    @property
    def _by_space(self) -> Floats:
        return np.reshape(self.weights[: -len(ROW_TERMS)], (len(self.units), -1))


@lru_cache(64)
def _scale_of(weights: tuple[float, ...], spaces: int) -> float:
    return max(float(np.abs(np.reshape(weights[: -len(ROW_TERMS)], (spaces, -1))[:, :-1]).sum()) / 2, 1)


def stack_ranks(k: int) -> tuple[int, ...]:
    return (*(rank for rank in (*RANKS, 30, 100) if rank < k), k)


def typical_distance(nearest: ClassDistances) -> float:
    """The median distance to the common class, where that is neither 0 nor infinite."""
    distances = nearest.distances[:, 0]
    apart = distances[(distances > 0) & (distances < np.inf)]
    return float(np.median(apart)) if len(apart) else 1.0


def stack_terms(nearest: Sequence[ClassDistances], units: Sequence[float], stride: int, row_terms: Floats) -> Floats:
    """(terms, rows)."""
    return np.vstack([*(space_terms(*space, stride) for space in zip(nearest, units, strict=True)), row_terms])


def space_terms(nearest: ClassDistances, unit: float, stride: int) -> Floats:
    """(2 * ranks + 1, rows), each rising with the odds of the rare class.

    They are the logarithm of the distance to the common class at each rank, minus that to the nearest rare kind, and
    the log-odds among the reference rows that the row repeats exactly.
    """
    common, rare = nearest.distances[:, 0].T, nearest.distances[:, 1:].min(axis=1).T
    repeats = (sum(nearest.at_zero.T[1:]) + 1) / (nearest.at_zero[:, 0] / stride + 1)
    terms = _logarithm(np.vstack([np.minimum(np.vstack([common, rare]) / unit, FARTHEST) + NEAREST, repeats]))
    terms[len(common) : -1] *= -1
    return terms


def _logarithm(values: Floats) -> Floats:
    """To within 1e-7, by arithmetic alone: `np.log` differs in its last bit from one processor to another."""
    fractions, exponents = np.frexp(values)
    ratios = (fractions - 0.5**0.5) / (fractions + 0.5**0.5)
    squares = ratios * ratios
    return (exponents - 0.5) * 0.6931471805599453 + ratios * (2 + squares * (2 / 3 + squares * (0.4 + squares * 2 / 7)))
