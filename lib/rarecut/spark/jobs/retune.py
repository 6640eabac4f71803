"""A new cut from recent scored days and their matured labels, with no search."""

import logging
import os
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from numbers import Integral
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.model import promotion
from rarecut.model.version import Model
from rarecut.spark.inputs.columns import column, require_columns
from rarecut.spark.inputs.days import day_of, parse_day, today
from rarecut.spark.inputs.labels import MAX_DELAY, label_settings, with_labels
from rarecut.spark.jobs.decisions import identity_text
from rarecut.spark.jobs.tune import Tuned, label_counts, labelled_rows
from rarecut.spark.metrics.cuts import exact_cut
from rarecut.store import Store


def retune(
    scored: DataFrame,
    model: str | os.PathLike[str],
    *,
    label: str | None = None,
    positive: Iterable[str] | None = None,
    label_table: DataFrame | str | None = None,
    positives_only: bool | None = None,
    label_delay: int | None = None,
    as_of: str | date | None = None,
    measure: str | Callable[..., Any] | None = None,
    constraints: Iterable[str] | None = None,
    confidence: float | None = None,
    coin: bool | None = None,
    weight: str | None = None,
    amount: str | None = None,
    window: int | None = None,
    dry_run: bool = False,
    prefix: str = "",
) -> Tuned:
    """Tune the store's current version again, and promote the result if it gains or restores a constraint.

    Settings left as None are the current version's, and a constraint replaces only one on the same quantity.
    `window` keeps that many days, up to the latest matured one. With too few labels the result has the current cut.
    """
    if not isinstance(model, str | os.PathLike):
        raise RarecutError(f"retune takes a model store's path, not a {type(model).__name__}. Save the model first.")
    if window is not None and not (isinstance(window, Integral) and 1 <= window <= MAX_DELAY):
        raise RarecutError(f"--window is {window!r}. Give a whole number of days from 1 to {MAX_DELAY:,}.")
    store = Store(model)
    current = store.load(check_index=False)
    goal = current.goal.revised(measure, constraints, confidence, coin)
    goal.require_storable()
    roles = current.roles.model_copy(update=_given(label=label, weight=weight, amount=amount))
    asked = _given(positive=positive, label_table=label_table, positives_only=positives_only, label_delay=label_delay)
    rules, labels = label_settings(**current.labels.model_dump() | asked)
    revised = current.model_copy(update={"goal": goal, "roles": roles, "labels": rules})

    require_columns(scored, [prefix + "score", prefix + "scorer_version", roles.time], "The scored table")
    day = day_of(scored, roles.time, current.timezone) if roles.time else None
    goal.require(amounts=roles.amount is not None, days=day is not None)
    recent, left_out = _usable(scored, revised, day, as_of, window, prefix)
    labelled = with_labels(
        recent, roles, rules, label_table=labels, as_of=as_of, timezone=current.timezone, both_classes=False
    )
    logging.getLogger(__name__).info("Tuning the cut")
    # A card's rows share a fold, so that one run of fraud cannot both choose a cut and vouch for it.
    identity = identity_text(scored, roles.id, scored.columns if roles.id is None else ())
    unit = identity if roles.group is None else F.coalesce(column(roles.group).cast("string"), identity)
    fold = F.pmod(F.xxhash64(F.lit(current.seed), unit), F.lit(promotion.FOLDS)).cast("int")
    rows = labelled_rows(labelled.frame, prefix + "score", roles, day, fold)
    histogram = rows.histogram()
    summary: dict[str, Any] = {
        "threshold": current.threshold.summary(),
        "version": None,
        "promoted": False,
        "reason": "too_few_labels",
        "previous_version": current.version,
        "dry_run": dry_run,
        "labels": label_counts(histogram, labelled.immature),
        "left_out": left_out,
        "days": labelled.days and [str(end) for end in labelled.days],
    }
    if not promotion.has_enough_labels(histogram):
        return Tuned(current.threshold, histogram, summary)

    threshold, histogram, notes = exact_cut(rows, histogram, goal, current.seed)
    logging.getLogger(__name__).info("Comparing it with the current cut")
    folds = rows.by_fold(promotion.comparison_edges(histogram, threshold, current.threshold), promotion.FOLDS)
    verdict = promotion.judge(folds, histogram.days, goal, current.threshold, current.seed)
    comparison = {"verdict": verdict.reason, **verdict.evidence}
    reason = "held" if store.held() else verdict.reason
    summary |= {"threshold": threshold.summary(), "reason": reason, "comparison": comparison, **notes}
    if not dry_run:
        evidence = current.evidence | {"retune": {name: summary[name] for name in ("labels", "days", "comparison")}}
        changes = {"threshold": threshold, "tuned_through": labelled.days and labelled.days[1], "evidence": evidence}
        summary["version"] = store.add(revised.model_copy(update=changes)).version
        if reason not in ("held", "no_gain"):
            # The store declines if it was held, or another version became current, while this ran.
            promoted = store.promote(summary["version"], reason, instead_of=current.version)
            summary |= {"promoted": promoted, "reason": reason if promoted else "held"}
    return Tuned(threshold, histogram, summary)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _usable(
    scored: DataFrame, model: Model, day: Column | None, as_of: str | date | None, window: int | None, prefix: str
) -> tuple[DataFrame, dict[str, int]]:
    """The window's rows that this scorer scored and has not trained on, and counts of the rest."""
    own = column(prefix + "scorer_version").eqNullSafe(F.lit(model.scorer_version))
    if day is None:
        if window is not None:
            raise RarecutError("--window counts days, but the model has no date or timestamp column. Use --where.")
        return scored.where(own), {"other_scorer": scored.where(~own).count(), "in_sample": 0}

    # A row in the index is its own nearest neighbour, so its score is too good.
    seen = F.coalesce(day.between(*model.trained_days), F.lit(False)) if model.trained_days else F.lit(False)
    newest = (today(model.timezone) if as_of is None else parse_day(as_of)) - timedelta(model.labels.label_delay or 0)
    usable = own & ~seen
    totals = F.count_if(~own), F.count_if(own & seen), F.max(F.when(usable & (day <= F.lit(newest)), day))
    ((other_scorer, in_sample, last_day),) = scored.agg(*totals).collect()
    if window is not None and last_day is not None:
        usable &= day > F.lit(last_day - timedelta(int(window)))
    return scored.where(usable), {"other_scorer": other_scorer, "in_sample": in_sample}
