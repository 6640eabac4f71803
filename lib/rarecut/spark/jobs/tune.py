"""The best cut for another model's scores."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.spark.inputs.columns import KIND, require_columns
from rarecut.spark.inputs.days import day_of, time_zone
from rarecut.spark.inputs.kinds import label_kind
from rarecut.spark.inputs.labels import Labelled, label_settings, with_labels
from rarecut.spark.metrics.cuts import exact_cut
from rarecut.spark.metrics.drift import training_profile
from rarecut.spark.metrics.histogram import ScoredRows, UnreadableLabelError, number_column
from rarecut.store import Store
from rarecut.thresholds import Goal, ScoreHistogram, Threshold
from rarecut.thresholds.rows import ROWS


@dataclass(frozen=True)
class Tuned:
    """A threshold, the histogram of the rows that were read for it, and the summary that the command prints."""

    threshold: Threshold
    histogram: ScoreHistogram
    summary: dict[str, Any]

    def plot(self) -> Any:
        return import_module("rarecut.report").plot_cut(self.histogram, self.threshold)

    def _repr_html_(self) -> str:
        return import_module("rarecut.report").summary_html("Tuned cut", self.summary)


def tune(
    frame: DataFrame,
    *,
    score: str,
    label: str,
    positive: Iterable[str] = (),
    label_table: DataFrame | str | None = None,
    positives_only: bool = False,
    label_delay: int | None = None,
    as_of: str | date | None = None,
    measure: str | Callable[..., Any] | None = None,
    constraints: Iterable[str] = (),
    confidence: float | None = None,
    coin: bool = True,
    weight: str | None = None,
    amount: str | None = None,
    time: str | None = None,
    timezone: str = "UTC",
    model: str | os.PathLike[str] | None = None,
    id: str | None = None,
    seed: int = 0,
    promote: bool = False,
) -> Tuned:
    """The exact best rule (t, p) for a column of scores. With `model`, store it there for `score` to apply.

    Continuous scores are read two or three times, so write out a frame that is costly or random before tuning it.
    """
    goal = Goal(measure, constraints, confidence, coin)
    rules, labels = label_settings(positive, label_table, positives_only, label_delay)
    roles = Roles(id=id, label=label, time=time, weight=weight, amount=amount, score=score)
    time_zone(timezone)
    require_columns(frame, [id])
    scores, day = number_column(frame, score), day_of(frame, time, timezone) if time else None
    goal.require(amounts=amount is not None, days=day is not None)
    if model is not None:
        goal.require_storable()
        store = Store(model)

    def check_labels() -> Labelled:
        return with_labels(frame, roles, rules, label_table=labels, as_of=as_of, timezone=timezone)

    # A plain label column needs no pass of its own unless the histogram shows a fault, which that pass then explains.
    extras = (label_table, label_delay, as_of, weight, amount, time)
    if all(extra is None for extra in extras) and not positives_only and len(rules.positive) < 2:
        rows, immature = ScoredRows.of(frame, score=scores, kind=label_kind(frame, label, rules.positive)), 0
    else:
        labelled = check_labels()
        rows, immature = labelled_rows(labelled.frame, score, roles, day), labelled.immature
    try:
        histogram = rows.histogram()
    except UnreadableLabelError:
        check_labels()
        raise
    if not (histogram.positives.any() and histogram.negatives.any()):
        check_labels()

    threshold, histogram, notes = exact_cut(rows, histogram, goal, seed)
    summary = {"threshold": threshold.summary(), "labels": label_counts(histogram, immature), **notes}
    if model is not None:
        version = Model(
            roles=roles,
            labels=rules,
            goal=goal,
            threshold=threshold,
            seed=seed,
            timezone=timezone,
            tuned_through=max(histogram.days, default=None),
            profile=training_profile(frame, None, histogram, threshold, timezone, id),
            evidence={"labels": summary["labels"]},
        )
        summary |= store.publish(version, promote)[1]
    return Tuned(threshold, histogram, summary)


def labelled_rows(
    frame: DataFrame, score: str, roles: Roles, day: Column | None, fold: Column | None = None
) -> ScoredRows:
    """The rows of a frame that `with_labels` has returned."""
    weight, amount = (number_column(frame, name) if name else None for name in (roles.weight, roles.amount))
    scores = number_column(frame, score)
    return ScoredRows.of(frame, score=scores, kind=F.col(KIND), weight=weight, amount=amount, day=day, fold=fold)


def label_counts(histogram: ScoreHistogram, immature: int) -> dict[str, int]:
    counts = map(int, histogram.sums[ROWS].sum(axis=1))
    return dict(zip(("negatives", "positives", "unlabelled"), counts, strict=True)) | {"immature": immature}
