"""The exact best cut of a DataFrame's scores."""

import logging

import numpy as np

from rarecut.errors import RarecutError
from rarecut.runtime.training import Cut
from rarecut.spark.metrics.histogram import ScoredRows
from rarecut.thresholds import Goal, ScoreHistogram
from rarecut.thresholds.rows import ROWS, Cells, Closeup
from rarecut.thresholds.tuning import solve


def exact_cut(rows: ScoredRows, histogram: ScoreHistogram, goal: Goal, seed: int) -> Cut:
    """Go on from the rows' histogram. Continuous scores are read again, so stage costly ones first."""
    logging.getLogger(__name__).info("Tuning the cut")
    notes = {"passes": 1, "unscored": histogram.unscored}

    def recount(closeup: Closeup) -> Cells:
        notes["passes"] += 1
        return rows.closer(closeup)

    threshold, refined = solve(histogram, goal, recount, seed)
    if not np.array_equal(refined.sums[ROWS].sum(axis=1), histogram.sums[ROWS].sum(axis=1)):
        raise RarecutError(
            "The table gave other rows when it was read again, so no cut is exact for it. Write it out first, or pass "
            "workspace=, a folder that the driver and the workers both see."
        )
    return Cut(threshold, refined, notes)
