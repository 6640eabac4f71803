"""Generated rows for the SNN tests."""

import numpy as np
from scipy.spatial.distance import cdist

from rarecut.snn.distances import class_distances
from rarecut.snn.losses import LabelledDistances


def blobs(counts, gap=2.5, seed=0):
    """One Gaussian cloud for each class, and the class of each point."""
    kinds = np.repeat(np.arange(len(counts)), counts)
    points = np.random.default_rng(seed).normal(size=(len(kinds), len(counts)))
    return points + gap * np.eye(len(counts))[kinds], kinds


def blob_rows(counts, ranks=(3,), gap=2.5, seed=0, class_weights=None):
    points, kinds = blobs(counts, gap, seed)
    weights = np.ones(len(kinds)) if class_weights is None else np.array(class_weights, dtype=float)[kinds]
    return LabelledDistances(
        *class_distances(cdist(points, points), kinds, ranks, leave_out_diagonal=True), kinds, weights
    )
