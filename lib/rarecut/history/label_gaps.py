"""Days whose positive labels have stopped, told from days that had none by chance."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rarecut.arrays import Ints

CHANCE = 1e-4  # An absence that is likelier than this is not reported: the checks run every night.
POSITIVES_FOR_A_RATE = 20
NEARBY_DAYS = 14


def runs_without_positives(
    rows: Sequence[int], positives: Sequence[int], usual_rate: float | None = None
) -> list[list[int]]:
    """Of consecutive days' counts, the places of each run that is too long to have no positive by chance.

    `usual_rate` is the share of positives to expect where the other days have too few to give their own.
    """
    sizes, found, runs = np.array(rows), np.array(positives), []
    for empty, places in groupby(range(len(found)), lambda place: found[place] == 0):
        if not empty:
            continue
        run = list(places)
        others = np.delete(np.arange(len(found)), run)
        # Fraud comes in waves, so a run must also be out of keeping with the days around it.
        nearby = others[np.argsort(np.abs(others - np.mean(run)), kind="stable")[:NEARBY_DAYS]]
        chance = max(_chance_of_none(sizes[run], sizes[days], found[days], usual_rate) for days in (others, nearby))
        places_to_begin = 1 if run[-1] == len(found) - 1 else len(found)
        if chance * places_to_begin < CHANCE:
            runs.append(run)
    return runs


def _chance_of_none(run: Ints, rows: Ints, positives: Ints, usual_rate: float | None) -> float:
    rate = positives.sum() / max(rows.sum(), 1)
    # Fraud comes in clusters, so a day's count varies more than Poisson's: take it as negative binomial.
    dispersion = max(((positives - rate * rows) ** 2).sum() / max(positives.sum(), 1), 1.001)
    if positives.sum() < POSITIVES_FOR_A_RATE and usual_rate is not None:
        rate = usual_rate
    empty_days = (positives == 0).sum()
    as_seen = ((empty_days + 1) / (len(rows) + 1)) ** len(run) if empty_days and positives.any() else 0.0
    return max(dispersion ** (-rate * run.sum() / (dispersion - 1)), as_seen)
