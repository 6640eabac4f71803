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
    """The weight of each class by score, in bins that hold rows, highest score first.

    Make one with `from_arrays` or `rarecut.spark.score_histogram`. Histograms add with `+`.

    Attributes
    ----------
    low, high : ndarray of shape (bins,)
        Each bin's least and greatest score.
    sums : ndarray of shape (5, 3, bins)
        Rows, weight, squared weight, amount and squared amount, of the negative, positive and unlabelled rows.
    heaviest : ndarray of shape (3,)
        The greatest weight in each of those classes.
    unscored : int
        How many scores were null or NaN.
    days : frozenset
        The days that have rows.
    positives, negatives, unlabelled, amounts, rows : ndarray of shape (bins,)
        Each class's weight, the positives' money, and the count of rows.

    Examples
    --------
    >>> monday = ScoreHistogram.from_arrays([0.2, 0.9, 0.9], [0, 1, 0])
    >>> (monday + ScoreHistogram.from_arrays([0.2], [0])).negatives
    array([1., 2.])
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
        """The histogram of rows in memory.

        Parameters
        ----------
        scores : array-like of shape (n,)
            Higher means more likely rare. A row with NaN is counted as unscored.
        labels : array-like of shape (n,)
            1 for rare, 0 for common, and None or NaN where unknown.
        weights : array-like of shape (n,), optional
            How many rows each one stands for.
        amounts : array-like of shape (n,), optional
            The money at stake, for amount_recall and savings.
        days : array-like of shape (n,), optional
            Each row's date, for alerts_per_day.

        Returns
        -------
        ScoreHistogram
            With a bin for each narrow range of scores that holds a row.

        Examples
        --------
        >>> ScoreHistogram.from_arrays([0.2, 0.9], [0, 1], weights=[10, 1])
        ScoreHistogram(bins=2, positives=1, negatives=10, unlabelled=0, unscored=0)
        """
        return cls.from_rows(ScoredArrays.checked(scores, labels, weights, amounts, days))

    @classmethod
    def from_rows(cls, rows: ScoredArrays) -> "ScoreHistogram":
        """The histogram of rows that are checked already.

        Parameters
        ----------
        rows : ScoredArrays
            The scores, with their labels and weights.

        Returns
        -------
        ScoreHistogram
            As `from_arrays` gives it.

        Examples
        --------
        >>> ScoreHistogram.from_rows(ScoredArrays.checked([0.2, 0.9], [0, 1], None, None, None)).positives
        array([1., 0.])
        """
        return replace(cls.from_cells(rows.binned()), unscored=rows.unscored, days=rows.days)

    @classmethod
    def from_cells(cls, cells: Cells) -> "ScoreHistogram":
        """Lay cells, in any order, side by side in their bins.

        Parameters
        ----------
        cells : Cells
            Sums by bin and class, as Spark or NumPy groups them.

        Returns
        -------
        ScoreHistogram
            With no days and no unscored rows.

        Examples
        --------
        >>> ScoreHistogram.from_cells(ScoredArrays.checked([0.2, 0.9], [0, 1], None, None, None).binned()).low
        array([0.9, 0.2])
        """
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
        """The weight of the positive rows in each bin."""
        return self.sums[WEIGHT, POSITIVE]

    @property
    def negatives(self) -> Floats:
        """The weight of the negative rows in each bin."""
        return self.sums[WEIGHT, NEGATIVE]

    @property
    def unlabelled(self) -> Floats:
        """The weight of the rows with no label in each bin."""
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
        """Some of the bins.

        Parameters
        ----------
        bins : ndarray of int or bool
            Their positions, or a mask.

        Returns
        -------
        ScoreHistogram
            With the same days and unscored rows.

        Examples
        --------
        >>> histogram = ScoreHistogram.from_arrays([0.2, 0.9], [0, 1])
        >>> histogram.take(histogram.low > 0.5).low
        array([0.9])
        """
        return replace(self, low=self.low[bins], high=self.high[bins], sums=self.sums[:, :, bins])

    def beside(self, other: "ScoreHistogram") -> "ScoreHistogram":
        """The bins of both histograms in order, none of them merged.

        Parameters
        ----------
        other : ScoreHistogram
            Usually the finer bins that replace one of these.

        Returns
        -------
        ScoreHistogram
            With the rows of both.

        Examples
        --------
        >>> histogram = ScoreHistogram.from_arrays([0.2, 0.9], [0, 1])
        >>> histogram.beside(ScoreHistogram.from_arrays([0.5], [1])).low
        array([0.9, 0.5, 0.2])
        """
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
