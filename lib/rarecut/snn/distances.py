"""Distances to each class where there are no vectors to hash: from a matrix, or between time series."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform
from sklearn.utils import check_array

from rarecut.arrays import Floats, Ints
from rarecut.errors import RarecutError


def class_distances(
    matrix: Floats, kinds: Ints, ranks: tuple[int, ...], *, leave_out_diagonal: bool = False
) -> tuple[Floats, Floats]:
    """From a (rows, reference rows) matrix: the distance to each class at each rank, and its rows at distance 0."""
    classes, places = kinds.max() + 1, np.array(ranks) - 1
    distances, at_zero = np.empty((len(matrix), classes, len(ranks))), np.empty((len(matrix), classes))
    for kind in range(classes):
        members = np.flatnonzero(kinds == kind)
        block = matrix[:, members]
        if leave_out_diagonal:
            block[members, np.arange(len(members))] = np.inf
        block.partition(places, axis=1)
        distances[:, kind], at_zero[:, kind] = block[:, places], (block == 0).sum(axis=1)
    return distances, at_zero


def check_matrix(distances: ArrayLike, *, square: bool) -> None:
    matrix = check_array(distances, ensure_all_finite=False)
    if not (finite := np.isfinite(matrix)).all():
        row, column = np.argwhere(~finite)[0]
        raise RarecutError(
            f"The distance at row {row}, column {column} is {matrix[row, column]}. "
            "A distance cannot be NaN or infinite: give pairs that you cannot measure a large one."
        )
    if (matrix < 0).any():
        row, column = np.argwhere(matrix < 0)[0]
        raise RarecutError(
            f"Negative values in data: the distance at row {row}, column {column} is {matrix[row, column]:g}. "
            "Turn similarities into distances, and clip rounding errors at 0."
        )
    if square and matrix.shape[0] != matrix.shape[1]:
        raise RarecutError(
            f"The distance matrix is {matrix.shape[0]} by {matrix.shape[1]}, but fit needs a square one. "
            "Give the distance from every training row to every training row."
        )


def dtw_matrix(series: Floats, reference: Floats | None = None, *, window: int | None = None) -> Floats:
    """Dynamic time warping distances from each series to each reference series, or among the series themselves."""
    if window is not None and window < 1:
        raise RarecutError(f"dtw_window is {window}. Give 1 for no warping, more for some, or None for any.")
    try:
        from dtaidistance import dtw
    except ImportError:
        raise RarecutError("metric='dtw' needs dtaidistance. Install it: pip install dtaidistance") from None
    stacked = np.array(series if reference is None else np.vstack([series, reference]), np.float64, order="C")
    block = None if reference is None else ((0, len(series)), (len(series), len(stacked)))
    pairs = np.asarray(dtw.distance_matrix(stacked, block=block, window=window, compact=True, use_c=True))
    return squareform(pairs) if reference is None else pairs.reshape(len(series), len(reference))
