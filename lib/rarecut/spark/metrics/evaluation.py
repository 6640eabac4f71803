"""The figures of a labelled, scored table: for the whole, for each day, and for each band and segment."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from statistics import fmean
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, FractionalType, NumericType

from rarecut.checks.evaluation import EvaluationFigures, PeriodFigures
from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, option
from rarecut.lake.names import column
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.policy import MAX_SEGMENTS
from rarecut.settings.jobs import EvaluateSettings
from rarecut.spark.alerts.added_columns import is_unusual
from rarecut.spark.inputs.days import row_day
from rarecut.spark.inputs.keys import key_text
from rarecut.spark.inputs.labels import Labelled
from rarecut.spark.inputs.prevented import LET_THROUGH, Prevented, own_weight, stands_for
from rarecut.spark.inputs.rules import rule_of
from rarecut.spark.metrics.histogram import number_column
from rarecut.spark.metrics.ranking import WHOLE, Ranking, by_day_and_whole, card_precision, rank
from rarecut.spark.metrics.rules import rule_figures
from rarecut.spark.nights.counts import score_drift
from rarecut.thresholds.calibration import reliability
from rarecut.thresholds.goal import Constraint
from rarecut.thresholds.measures import review_cost_of
from rarecut.thresholds.trust import Total, share_interval

STEPS = 2_000  # of a probability's square root. Each step's rows share their mean, which costs under 1e-6.
CELLS = ("tn", "fp", "fn", "tp")
VERSIONS = {"versions": "model_version", "scorer_versions": "scorer_version"}


def measure(
    labelled: Labelled,
    outcomes: Prevented,
    roles: Roles,
    model: Model | None,
    settings: EvaluateSettings,
    **findings: Any,
) -> EvaluationFigures:
    """Under a model with cases it counts those, except in the drift and the probabilities.

    The figures are those of the rules' and the cuts' alerts. Unusual ones have an entry of their own.
    """
    logging.getLogger(__name__).info("Ranking the scores")
    frame, rules = labelled.frame, model.policy.rules if model else PolicyRules()
    top, prefix = settings.top, settings.prefix
    speaks_for = stands_for(outcomes.sampled())
    rows = outcome_rows(frame, roles, rules, speaks_for, prefix, settings.by)
    has_cases = "case" in rows.columns
    actions = count_actions(rows, rules.band_names) if has_cases and "action" in rows.columns else {}
    rows = as_cases(rows) if has_cases else rows
    days = _counts(by_day_and_whole(rows), "day")
    whole: dict[str, Any] = days.pop(WHOLE, Counter())
    _require_both_classes(whole, labelled)
    budget = alert_budget(model, whole["scored_weight"], len(days)) if model else None
    rankings = _rankings(rows.where(F.col("score").isNotNull()), whole["rows"], list(days), top, budget, roles.group)

    def figures(name: str, counts: Mapping[str, Any]) -> dict[str, Any]:
        return {**rankings.get(name, Ranking())._asdict(), **counts}

    parts: dict[str, Any] = column_reliability(frame, prefix + "probability", own_weight(roles.weight) * speaks_for)
    if "alerts" in whole:
        parts["alerts_per_day"] = whole["alerts"] / len(days) if days else None
        parts |= count_parts(rows, whole, rules.band_names, len(days))
        for band in parts["bands"] if actions else ():
            band["actions"] = actions[band["band"]]
        one_sided = [each.band for each in outcomes.bands if each.precision is None]
        parts |= rule_figures(frame, roles, rules, prefix, len(days), one_sided)
        unjudged = {name.partition(":")[0] for name in one_sided}
        for band in (band for band in parts.get("bands", ()) if band["band"] in unjudged):
            for part in filter(None, [band, band.get("actions")]):
                part["precision"] = None
        heaviest = max(
            (max(band.control_weights()) * max(side.heaviest for side in band.controls) for band in outcomes.sampled()),
            default=0.0,
        )
        parts["intervals"] = _intervals(whole, heaviest)
        if settings.by:
            parts |= {"by": settings.by, "groups": count_groups(rows, settings.by, heaviest)}
        if model and prefix + "score_status" in frame.columns:
            parts["drift"] = score_drift(frame, model, prefix)
    elif settings.by:
        raise RarecutError(
            f"{option('by')} compares decisions, and the table has no column {prefix + 'flagged'!r}. Score it first."
        )
    if "money_caught" in whole:
        cost = settings.given.get("review_cost", review_cost_of(model.goal.measure) if model else 0.0)
        caught, period = whole.pop("money_caught"), {"from": min(days, default=None), "to": max(days, default=None)}
        parts["money"] = {"caught": caught, "missed": whole.pop("money_missed"), "review_cost": cost}
        parts["money"] |= {"saved": caught - cost * whole["alerts"], "days": len(days) or None, **period}
    return EvaluationFigures(
        **figures(WHOLE, whole),
        label=roles.label,
        group=roles.group,
        weight=roles.weight,
        top=top,
        budget=budget,
        case=rules.case if has_cases else None,
        immature=labelled.immature,
        version=model.version if model else None,
        by_day=[PeriodFigures(day=name, **figures(name, days[name])) for name in sorted(days)],
        **parts,
        **findings,
    )


def alert_budget(model: Model, rows: float, days: int) -> float:
    """The alerts that the model may raise in a day, or in all if there are no days: its cap, or else what it tuned."""
    per_unit = {"alert_rate": rows / max(days, 1)} | ({"alerts_per_day": 1} if days else {})

    def cap(limits: Iterable[Constraint]) -> float:
        return min(
            (limit.bound * per_unit[limit.quantity] for limit in limits if limit.quantity in per_unit), default=inf
        )

    capped = min(cap(model.goal.limits), sum(map(cap, model.policy.rules.band_limits)))
    tuned = (days and model.threshold.alerts_per_day) or model.threshold.alert_rate * per_unit["alert_rate"]
    return capped if capped < inf else tuned


def _rankings(
    rows: DataFrame, count: int, days: list[str], top: int, budget: float | None, group: str | None
) -> dict[str, Ranking]:
    """Where there are days, a precision at the top is for the whole the mean of theirs."""
    rankings = by_model = rank(rows, count, top, budget)
    at_top = {name: ranked.precision_at_top for name, ranked in rankings.items()}
    if group:
        at_top = card_precision(rows if days else rows.withColumn("day", F.lit(WHOLE)), top)
    if "loss" in rows.columns:
        by_model = rank(rows.withColumn("score", F.col("loss")).dropna(subset="score"), count, top, budget)
    at_budget = {name: ranked.precision_at_budget for name, ranked in by_model.items()}
    for precisions in (at_top, at_budget) if days else ():
        known = [value for name in days if (value := precisions.get(name)) is not None]
        precisions[WHOLE] = fmean(known) if known else None
    return {
        name: ranked._replace(precision_at_top=at_top.get(name), precision_at_budget=at_budget.get(name))
        for name, ranked in rankings.items()
    }


def _require_both_classes(whole: Mapping[str, Any], labelled: Labelled) -> None:
    if whole["positives"] and whole["negatives"]:
        return
    if labelled.faults:
        raise RarecutError(f"Evaluating needs both classes. {labelled.faults[0].message}")
    raise RarecutError(
        f"Evaluating needs both classes, and {whole['positives']:,} positive and {whole['negatives']:,} negative "
        f"rows have a score. Of the rest, {whole['unscored']:,} have no score, {whole['unlabelled']:,} no label, "
        f"and {labelled.immature:,} are too new to have one. "
        f"Check {option('label')} and {option('positive')}, or give more days."
    )


def outcome_rows(
    labelled: DataFrame, roles: Roles, rules: PolicyRules, speaks_for: Column, prefix: str, by: str | None
) -> DataFrame:
    """The columns that `_counts` and ranking.py read. A table of bare scores has no `flagged` or versions.

    A row is `caught` if it raised an alert, if its case had one within the quiet days, or if it is a control row.
    """
    weight = own_weight(roles.weight)
    day, score = row_day(labelled, roles), number_column(labelled, prefix + "score")
    columns = {
        "day": (F.lit(None) if day is None else day).cast("string"),
        "score": F.when(~F.isnan(score), score),
        "weight": weight,
        "speaks_for": speaks_for,
        "positive": F.when(F.col(KIND) > 0, weight * speaks_for).otherwise(0.0),
        "negative": F.when(F.col(KIND) == 0, weight * speaks_for).otherwise(0.0),
    }
    for part, key in (("segment", rules.segment), ("case", rules.case), ("by", by)):
        if key and key in labelled.columns:
            columns[part] = key_text(labelled, key)
    if rules.bands and prefix + "action" in labelled.columns:
        let_through = [LET_THROUGH] if LET_THROUGH in labelled.columns else []
        columns["action"] = F.coalesce(*let_through, column(prefix + "action"))
    if rules.ranks_by_loss and prefix + "expected_loss" in labelled.columns:
        columns["loss"] = column(prefix + "expected_loss")
    if roles.amount:
        amount = number_column(labelled, roles.amount)
        columns["amount"] = F.when(F.abs(amount) < inf, amount * columns["positive"]).otherwise(0.0)
    if roles.group:
        columns["card"] = column(roles.group)
    if (name := prefix + "flagged") in labelled.columns:
        if not isinstance(held := labelled.schema[name].dataType, BooleanType | NumericType):
            raise RarecutError(f"The column {name!r} holds {held.simpleString()}. Cast it to boolean, or drop it.")
        columns["caught"] = columns["flagged"] = F.coalesce(column(name).cast("boolean"), F.lit(False))
        unusual = is_unusual(labelled, prefix)
        if unusual is not None:
            columns["caught"] = columns["flagged"] = columns["flagged"] & ~unusual
        if (rule := rule_of(labelled, prefix)) is not None:
            columns["ruled"] = rule.isNotNull()
        if (name := prefix + "score_status") in labelled.columns:
            status = F.coalesce(column(name).cast("string"), F.lit(""))
            status = status if unusual is None else F.when(unusual, "").otherwise(status)
            columns |= {"capped": status == "capped", "caught": columns["flagged"] | status.isin("quiet", "control")}
            if rules.case:
                columns["quiet"] = status == "quiet"
    columns |= {name: column(prefix + name) for name in VERSIONS.values() if prefix + name in labelled.columns}
    return labelled.select(*(value.alias(name) for name, value in columns.items()))


def as_cases(rows: DataFrame) -> DataFrame:
    """One outcome row for each case and day: flagged if any of its rows is, and positive if any is.

    Its band, segment and group are those of the row that raised the alert, whatever the actions of the others.
    """
    alone, weight = F.col("case").isNull() | F.col("day").isNull(), F.max("weight") * F.max("speaks_for")
    leading = F.struct(*(name for name in ("flagged", "caught", "loss", "score") if name in rows.columns))
    totals = {name: F.max(name) for name in rows.columns if name not in ("case", "day")} | {
        "positive": F.when(F.max("positive") > 0, weight).otherwise(0.0),
        "negative": F.when((F.max("positive") == 0) & (F.max("negative") > 0), weight).otherwise(0.0),
        "amount": F.sum("amount"),
        **{name: F.max(F.struct(leading, name))[name] for name in ("action", "segment", "by")},
    }
    present = (total.alias(name) for name, total in totals.items() if name in rows.columns)
    return rows.where(~alone).groupBy("case", "day").agg(*present).unionByName(rows.where(alone))


def count_parts(rows: DataFrame, whole: dict[str, Any], bands: Sequence[str], days: int) -> dict[str, Any]:
    """Each band's and each segment's own alerts. A band's recall is of all positives."""

    def figures(counts: dict[str, Any], *more: str) -> dict[str, Any]:
        shown = (*more, "flagged", "alerts", "tp", "fp", "precision", "recall", "money_caught")
        daily = counts["alerts"] / days if days else None
        return {name: counts[name] for name in shown if name in counts} | {"alerts_per_day": daily}

    parts: dict[str, Any] = {}
    if "action" in rows.columns:
        counted, nothing = _counts(rows, "action"), dict.fromkeys(whole, 0) | {"precision": None}
        parts["bands"] = [{"band": name} | figures(counted.get(name, nothing)) for name in bands]
        for band in parts["bands"]:
            band["recall"] = band["tp"] / (whole["tp"] + whole["fn"])
    if "segment" in rows.columns:
        counted = _counts(rows, "segment")
        names = sorted(counted, key=lambda name: (name is None, name))
        parts["segments"] = [{"segment": name} | figures(counted[name], "rows", "positives") for name in names]
    return parts


def count_groups(rows: DataFrame, name: str, heaviest: float) -> list[dict[str, Any]]:
    if rows.select("by").distinct().limit(MAX_SEGMENTS + 2).dropna().count() > MAX_SEGMENTS:
        raise RarecutError(
            f"{option('by', name)} has over {MAX_SEGMENTS:,} values, which is the limit. Group them first."
        )
    counted, shown = _counts(rows, "by"), ("rows", "positives", "negatives", "flagged", "alert_rate", "fpr", "recall")
    return [
        {
            "group": value,
            **{name: counted[value][name] for name in shown},
            "intervals": _intervals(counted[value], heaviest),
        }
        for value in sorted(counted, key=lambda value: (value is None, value))
    ]


def _intervals(counts: Mapping[str, Any], heaviest: float) -> dict[str, list[float] | None]:
    """Where a control row may be so heavy, the next caught row may be too, whichever class it is of."""
    totals = {name: Total(0, counts[name], *counts[f"{name}_spread"]) for name in (*CELLS, "alerts", "passed")}
    for name in ("tp", "fp"):
        totals[name] = totals[name]._replace(heaviest=max(totals[name].heaviest, heaviest))
    sides = {"precision": ("tp", "fp"), "recall": ("tp", "fn"), "fpr": ("fp", "tn"), "alert_rate": ("alerts", "passed")}
    ends = {rate: share_interval(totals[part], totals[rest]) for rate, (part, rest) in sides.items()}
    return {rate: [round(end, 12) for end in both] if both else None for rate, both in ends.items()}


def count_actions(rows: DataFrame, bands: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The rows that got each band's action. Under cases these are more than its alerts, as every row has its own."""
    all_flagged = rows.select(
        "score",
        "weight",
        "positive",
        "negative",
        "action",
        *(F.lit(True).alias(name) for name in ("flagged", "caught")),
    )
    counted = _counts(all_flagged, "action")
    nothing = {"rows": 0, "positives": 0, "precision": None}
    return {band: {name: counted.get(band, nothing)[name] for name in nothing} for band in bands}


def _counts(rows: DataFrame, by: str) -> dict[Any, dict[str, Any]]:
    """Rows are counted; the confusion matrix and the alerts are sums of weights. A rate of 0/0 is None."""
    scored, weight = F.col("score").isNotNull(), F.col("weight")
    if "ruled" in rows.columns:  # a rule needs no score
        scored |= F.col("ruled")
    positive, negative = scored & (F.col("positive") > 0), scored & (F.col("negative") > 0)
    unlabelled = scored & ~positive & ~negative

    label_weight = F.col("positive") + F.col("negative")

    def weight_of(chosen: Column, weight: Column = weight) -> Column:
        return F.sum(F.when(chosen, weight).otherwise(0.0))

    def share(part: Column, whole: Column, weight: Column = label_weight) -> Column:
        return F.try_divide(weight_of(part & whole, weight), weight_of(whole, weight))

    totals = {
        "rows": F.count("*"),
        "positives": F.count_if(positive),
        "negatives": F.count_if(negative),
        "unlabelled": F.count_if(unlabelled),
        "unscored": F.count_if(~scored),
        "scored_weight": weight_of(scored),
    }
    if "flagged" in rows.columns:
        flagged, caught = scored & F.col("flagged"), scored & F.col("caught")
        cells = negative & ~caught, negative & caught, positive & ~caught, positive & caught
        sides = {name: (cell, label_weight) for name, cell in zip(CELLS, cells, strict=True)}
        for name, (chosen, each) in (
            sides | {"alerts": (flagged, weight), "passed": (scored & ~flagged, weight)}
        ).items():
            heaviest = F.max(F.when(chosen, each).otherwise(0.0))
            totals |= {
                name: weight_of(chosen, each),
                f"{name}_spread": F.array(weight_of(chosen, each * each), heaviest),
            }
        totals |= {
            "flagged": F.count_if(flagged),
            "precision": share(positive, caught),
            "recall": share(caught, positive),
            "fpr": share(caught, negative),
            "alert_rate": share(flagged, scored, weight),
            "unlabelled_alerts": weight_of(unlabelled & flagged),
            "lowest_flagged_score": F.min(F.when(flagged & (F.abs("score") < float("inf")), F.col("score"))),
        }
        if "amount" in rows.columns:
            for name, chosen in (("money_caught", caught), ("money_missed", ~caught)):
                totals[name] = F.round(F.sum(F.when(chosen, F.col("amount")).otherwise(0.0)), 6)
    totals |= {name: F.count_if(name) for name in ("capped", "quiet") if name in rows.columns}
    totals |= {key: F.array_sort(F.collect_set(name)) for key, name in VERSIONS.items() if name in rows.columns}
    counted = rows.groupBy(by).agg(*(total.alias(name) for name, total in totals.items()))
    return {key: dict(zip(totals, values, strict=True)) for key, *values in counted.collect()}


def column_reliability(labelled: DataFrame, name: str, weight: Column) -> dict[str, Any]:
    """The summary's entries, or none if the column is absent or holds no probabilities."""
    if name not in labelled.columns or not isinstance(labelled.schema[name].dataType, FractionalType):
        return {}
    chance = column(name).cast("double")
    known = labelled.where(F.col(KIND).isNotNull() & (weight > 0) & ~F.isnan(chance) & chance.isNotNull())
    step = F.when(chance.between(0, 1), F.floor(F.sqrt(chance) * STEPS)).otherwise(-1)
    totals = known.groupBy(step.alias("step"), (F.col(KIND) > 0).alias("rare")).agg(
        F.sum(weight), F.sum(weight * chance)
    )
    steps, rare, weights, expected = np.array([tuple(row) for row in sorted(totals.collect())], float).reshape(-1, 4).T
    if not len(steps) or steps.min() < 0:
        return {}
    return reliability(expected / weights, weights * rare, weights * (1 - rare))
