"""The exact best cut of a DataFrame's scores."""

import logging
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame

from rarecut.spark.metrics.histogram import ScoredRows
from rarecut.thresholds import Goal, ScoreHistogram, Threshold
from rarecut.thresholds.rows import Cells, Closeup
from rarecut.thresholds.tuning import solve


class Cut(NamedTuple):
    """`notes` counts the passes over the scores, and the rows that had none."""

    threshold: Threshold
    histogram: ScoreHistogram
    notes: dict[str, Any]


def best_cut(
    frame: DataFrame,
    goal: Goal,
    *,
    score: Column,
    kind: Column,
    weight: Column | None = None,
    amount: Column | None = None,
    day: Column | None = None,
    seed: int = 0,
) -> Cut:
    """A null kind is an unlabelled row. Continuous scores are read more than once, so stage costly ones first."""
    goal.require(amounts=amount is not None, days=day is not None)
    logging.getLogger(__name__).info("Tuning the cut")
    rows = ScoredRows.of(frame, score=score, kind=kind, weight=weight, amount=amount, day=day)
    return exact_cut(rows, rows.histogram(), goal, seed)


def exact_cut(rows: ScoredRows, histogram: ScoreHistogram, goal: Goal, seed: int) -> Cut:
    """Go on from the rows' histogram."""
    notes = {"passes": 1, "unscored": histogram.unscored}

    def recount(closeup: Closeup) -> Cells:
        notes["passes"] += 1
        return rows.closer(closeup)

    return Cut(*solve(histogram, goal, recount, seed), notes)
