"""Weight by score and class: all that choosing a threshold needs to know of a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarecut.arrays import Bools, Floats, Ints
from rarecut.thresholds.rows import (
    AMOUNT,
    NEGATIVE,
    POSITIVE,
    ROWS,
    UNLABELLED,
    WEIGHT,
    Cells,
    ScoredArrays,
    bin_numbers,
)


@dataclass(frozen=True, eq=False, repr=False)
class ScoreHistogram:
    """Bins that hold rows, highest score first. Histograms add with `+`.

    `low` and `high` are each bin's least and greatest score. `sums` has shape (5, 3, bins): rows, weight, squared
    weight, amount and squared amount, of the negative, positive and unlabelled rows. `heaviest` is the greatest weight
    in each of those classes, `unscored` counts null and NaN scores, and `days` holds the days that have rows.

    >>> ScoreHistogram.from_arrays([0.2, 0.9, 0.9], [0, 1, 0]).negatives
    array([1., 1.])
    """

    low: Floats
    high: Floats
    sums: Floats
    heaviest: Floats
    unscored: int = 0
    days: frozenset[Any] = frozenset()

    @classmethod
    def from_arrays(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        amounts: ArrayLike | None = None,
        days: ArrayLike | None = None,
    ) -> "ScoreHistogram":
        """One value a row in each array. Labels are 1, 0, or None or NaN where unknown; days are dates."""
        return cls.from_rows(ScoredArrays.checked(scores, labels, weights, amounts, days))

    @classmethod
    def from_rows(cls, rows: ScoredArrays) -> "ScoreHistogram":
        return replace(cls.from_cells(rows.binned()), unscored=rows.unscored, days=rows.days)

    @classmethod
    def from_cells(cls, cells: Cells) -> "ScoreHistogram":
        """Lay cells, in any order, side by side in their bins."""
        bins, place = np.unique(-cells.bin, return_inverse=True)
        low, high = np.full(len(bins), np.inf), np.full(len(bins), -np.inf)
        sums, heaviest = np.zeros((5, 3, len(bins))), np.zeros(3)
        np.minimum.at(low, place, cells.low)
        np.maximum.at(high, place, cells.high)
        np.maximum.at(heaviest, cells.label, cells.heaviest)
        for quantity, values in zip(sums, cells.sums, strict=True):
            np.add.at(quantity.reshape(-1), cells.label * len(bins) + place, values)
        return cls(low + 0.0, high + 0.0, sums, heaviest)  # adding 0.0 turns -0.0 into 0.0

    @property
    def positives(self) -> Floats:
        return self.sums[WEIGHT, POSITIVE]

    @property
    def negatives(self) -> Floats:
        return self.sums[WEIGHT, NEGATIVE]

    @property
    def unlabelled(self) -> Floats:
        return self.sums[WEIGHT, UNLABELLED]

    @property
    def amounts(self) -> Floats:
        """Weight times amount, of the positive rows."""
        return self.sums[AMOUNT, POSITIVE]

    @cached_property
    def rows(self) -> Floats:
        """How many rows each bin holds, whatever their weight or label."""
        return self.sums[ROWS].sum(axis=0)

    @property
    def mixed(self) -> Bools:
        """The bins that hold more than one score."""
        return self.low < self.high

    def take(self, bins: Ints | Bools) -> "ScoreHistogram":
        return replace(self, low=self.low[bins], high=self.high[bins], sums=self.sums[:, :, bins])

    def beside(self, other: "ScoreHistogram") -> "ScoreHistogram":
        """The bins of both histograms in order, none of them merged."""
        both = ScoreHistogram(
            np.concatenate([self.low, other.low]),
            np.concatenate([self.high, other.high]),
            np.concatenate([self.sums, other.sums], axis=2),
            np.maximum(self.heaviest, other.heaviest),
            self.unscored + other.unscored,
            self.days | other.days,
        )
        return both.take(np.argsort(-both.low, kind="stable"))

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        both = self.beside(other)
        _, starts = np.unique(-bin_numbers(both.low), return_index=True)
        return replace(
            both,
            low=np.minimum.reduceat(both.low, starts),
            high=np.maximum.reduceat(both.high, starts),
            sums=np.add.reduceat(both.sums, starts, axis=2),
        )

    def __radd__(self, other: int) -> "ScoreHistogram":
        return self if other == 0 else NotImplemented  # sum() starts from 0

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ScoreHistogram)
            and (self.unscored, self.days) == (other.unscored, other.days)
            and all(np.array_equal(vars(self)[name], vars(other)[name]) for name in ("low", "high", "sums", "heaviest"))
        )

    def __repr__(self) -> str:
        negatives, positives, unlabelled = self.sums[WEIGHT].sum(axis=1)
        return (
            f"ScoreHistogram(bins={len(self.low)}, positives={positives:.15g}, negatives={negatives:.15g}, "
            f"unlabelled={unlabelled:.15g}, unscored={self.unscored})"
        )
