"""The sweep solver: the exact best weight of one class, given the others'."""

import numpy as np

from rarecut.snn.losses import DecisionLoss
from rarecut.snn.weights import SNNWeights

MAX_ROUNDS = 20
LEAST_GAIN = 1e-12


def sweep(loss: DecisionLoss, start: SNNWeights) -> SNNWeights:
    """Rescale one class at a time until none gains. Exact for two classes and one rank; never worse than the start."""
    classes = len(start.weights)
    best, best_value = start, loss.value(start)
    for _ in range(MAX_ROUNDS):
        before = best
        # With two classes only the ratio matters.
        for kind in range(classes) if classes > 2 else [1]:
            matrix = best.matrix
            matrix[kind] *= _best_factor(loss, best, kind)
            candidate = best.replaced(matrix)
            if (value := loss.value(candidate)) > best_value + LEAST_GAIN:
                best, best_value = candidate, value
        if best is before or classes == 2:
            break
    return best


def _best_factor(loss: DecisionLoss, weights: SNNWeights, kind: int) -> float:
    """A class wins a row until its weight grows by the factor rival / own, so sort the rows by that."""
    distances = loss.rows.distances
    weighted = weights.weighted(distances)
    own = weighted[kind].copy()
    weighted[kind] = np.inf
    rivals, contested = weighted.argmin(axis=0), np.ones(len(own), dtype=bool)
    if weights.rule == "pair":
        common, rare = weights.finalists(distances)
        rivals, contested = common + rare - kind, (common == kind) | (rare == kind)
        rivals[~contested] = 0
    rival = weighted[rivals, np.arange(len(own))]
    moving = np.flatnonzero(contested & (own > 0) & (rival > 0))
    if not len(moving):
        return 1.0
    # Ratios that differ only by rounding flip together: no stored weight would stay between them.
    flips, step = np.unique(np.log(rival[moving] / own[moving]).round(10), return_inverse=True)

    predicted = weights.predict(distances, loss.rows.at_zero)
    predicted[moving] = kind
    all_won = loss.tallies(predicted)
    predicted[moving] = rivals[moving]
    changes = (loss.tallies(predicted) - all_won)[:, moving]
    sums = [
        np.append(won.sum(), np.bincount(step, change)).cumsum() for won, change in zip(all_won, changes, strict=True)
    ]
    values = loss.measure(*sums)

    # Halfway between two rows leaves the most room for new ones. Of equal optima, take the least change.
    log_factors = np.concatenate([[flips[0] - 1], (flips[:-1] + flips[1:]) / 2, [flips[-1] + 1]])
    optima = log_factors[values >= values.max() - LEAST_GAIN]
    return float(np.exp(optima[np.abs(optima).argmin()]))
