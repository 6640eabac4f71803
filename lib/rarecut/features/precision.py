"""Average precision, by which columns and settings are compared."""

import numpy as np

from rarecut.arrays import Bools, Floats


def average_precision(scores: Floats, rare: Bools, weights: Floats) -> float:
    """As scikit-learn defines it, but only the rare rows are sorted. 0 where there are none."""
    cuts, cut_of_rare = np.unique(scores[rare], return_inverse=True)
    if not len(cuts):
        return 0.0
    found = np.bincount(cut_of_rare, weights[rare])[::-1]
    passed = np.bincount(np.searchsorted(cuts, scores, side="right"), weights, minlength=len(cuts) + 1)[:0:-1]
    return float((found * found.cumsum() / passed.cumsum()).sum() / found.sum())
