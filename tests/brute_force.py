"""Neighbour scores the slow, plain way, in exact fractions."""

from fractions import Fraction

import numpy as np


def squared_distances(reference, query):
    return np.square(reference.astype(float) - query).sum(axis=1)


def knn_share(distances, rare, weights, k):
    left, taken = Fraction(k), Fraction(0)
    for distance in np.unique(distances[weights > 0]):
        tied = distances == distance
        total = Fraction(weights[tied].sum())
        places = min(left, total)
        taken += places * Fraction(weights[tied & rare].sum()) / total
        left -= places
        if not left:
            break
    return float(taken / k)


def distance_at_rank(distances, weights, rank):
    order = np.argsort(distances)
    order = order[weights[order] > 0]
    reached = min(np.searchsorted(weights[order].cumsum(), rank), len(order) - 1)
    return np.sqrt(distances[order[reached]])
