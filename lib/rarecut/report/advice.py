"""What the figures suggest doing next, the most pressing first."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rarecut.errors import RarecutError, RarecutWarning
from rarecut.model.drift import breaches
from rarecut.model.version import Model
from rarecut.report.numbers import cut, number, percent
from rarecut.thresholds import ScoreHistogram
from rarecut.thresholds.constraints import BUDGETS
from rarecut.thresholds.trust import FEW_POSITIVES
from rarecut.thresholds.tuning import solve

# The customary line for a population stability index, and an alert rate that no queue absorbs.
SHIFT, ALERT_RATIO = 0.25, 3


class Advice(NamedTuple):
    """`action` is a short imperative; a `warning` needs attention before the cut is relied on."""

    action: str
    reason: str
    warning: bool = True


def advise(model: Model | None, histogram: ScoreHistogram, figures: Mapping[str, Any], evaluated: bool) -> list[Advice]:
    if not evaluated:
        cautions = model.threshold.warnings if model else ()
        check = (
            "These figures come from the rows that the cut was tuned on. Score later rows, wait for their labels, "
            "then run rarecut evaluate --report."
        )
        return [
            *(Advice("Treat the cut with care", caution) for caution in cautions),
            Advice("Try it on new rows", check, warning=False),
        ]
    found = [*_of_the_rows(model, figures)]
    if model and "tp" in figures:
        found += _of_the_model(model, figures)
    found += _of_the_cut(model, histogram, figures)
    return sorted(found, key=lambda advice: not advice.warning)


def _of_the_rows(model: Model | None, figures: Mapping[str, Any]) -> Iterator[Advice]:
    """Reasons to doubt the evaluation itself."""
    seen = model and (model.tuned_through or (model.trained_days and model.trained_days[1]))
    if seen and (early := sum(day["day"] <= seen.isoformat() for day in figures["by_day"])):
        yield Advice(
            "Evaluate later days",
            f"The cut was tuned on rows up to {seen}, and {early:,} of these days are no later, so the figures may "
            "flatter it. Leave those days out with --where.",
        )
    if len(figures.get("scorer_versions", ())) > 1:
        yield Advice(
            "Evaluate one scorer at a time",
            f"These scores come from {len(figures['scorer_versions'])} scorers, whose scales differ. The figures by "
            "day stand, but the curves mix them. Choose one scorer_version with --where.",
        )
    if figures["positives"] < FEW_POSITIVES:
        yield Advice(
            "Gather more labels",
            f"Only {figures['positives']:,} rows are positive, so each of them moves recall by "
            f"{percent(1 / figures['positives'])}. Evaluate a longer period before changing anything.",
        )
    if figures["roc_auc"] < 0.5 + 2 * math.sqrt((1 / figures["positives"] + 1 / figures["negatives"]) / 12):
        yield Advice(
            "Check the scores and labels",
            f"A ROC AUC of {number(figures['roc_auc'])} is no better than chance on this many rows, and no cut can "
            "mend that. Check that the labels belong to these rows, then train with other features.",
        )
    if figures["unscored"]:
        yield Advice(
            "Mend the rows without a score",
            f"{figures['unscored']:,} rows have no score, so they can never be flagged and no figure here includes "
            "them. Their score_status says why.",
        )
    if figures["unlabelled"] > figures["rows"] / 20:
        yield Advice(
            "Check which rows lack a label",
            f"{percent(figures['unlabelled'] / figures['rows'])} of rows have none. If alerts are likelier to be "
            "labelled than other rows, recall is too high here. A list of all positives needs --positives-only.",
        )


def _of_the_model(model: Model, figures: Mapping[str, Any]) -> Iterator[Advice]:
    """Where the model no longer does what tuning promised."""
    for limit in model.goal.limits:
        observed = figures.get(limit.quantity)
        if observed is None or (observed >= limit.bound if limit.is_minimum else observed <= limit.bound):
            continue
        missed = f"The goal asks for {limit}, and these rows gave {number(observed, 4)}"
        events = figures["tp" if limit.is_minimum else "fp" if limit.quantity == "fpr" else "flagged"]
        spread = observed * math.sqrt((1 - observed * limit.is_minimum) / max(events, 1))
        if abs(observed - limit.bound) > 2 * spread:
            restore = "Run rarecut retune, which moves the cut to meet it on recent days, or revise the goal."
            yield Advice("Restore the constraint", f"{missed}. {restore}")
        else:
            firmer = (
                "--max-alerts caps a night's alerts" if limit.quantity in BUDGETS else "tune with some room to spare"
            )
            reason = f"{missed}, a miss that chance explains. Where the limit must always hold, {firmer}."
            yield Advice("Expect small misses", reason, warning=False)
    for name, trials in (
        ("precision", min(figures["tp"] + figures["fp"], figures["flagged"])),
        ("recall", figures["positives"]),
    ):
        if figures[name] is None or name not in model.threshold.intervals:
            continue
        lowest = model.threshold.intervals[name][0]
        if figures[name] < lowest - 2 * math.sqrt(lowest * (1 - lowest) / trials):
            yield Advice(
                f"Find out why {name} fell",
                f"It is {percent(figures[name])}, against {percent(getattr(model.threshold, name))} when tuned, which "
                "is more than chance explains. If labels are still arriving, set --label-delay; if not, train again "
                "on recent rows.",
            )
    if figures.get("drift") and (shifts := breaches(figures["drift"], SHIFT, ALERT_RATIO)):
        yield Advice(
            "Look into the drift",
            f"These rows differ from those of training: {'; '.join(shifts)}. Check the feed for a changed column. If "
            "the change is real, train again.",
        )


def _of_the_cut(model: Model | None, histogram: ScoreHistogram, figures: Mapping[str, Any]) -> Iterator[Advice]:
    """Whether another cut would have done better on these rows, by more than hindsight gains anyway."""
    if model is None or "tp" not in figures:
        yield Advice(
            "State your goal",
            "Give rarecut evaluate the --model that flagged these rows to see them beside its tuning, or run "
            "rarecut tune with a measure or a budget to choose a cut.",
            warning=False,
        )
        return
    try:
        with warnings.catch_warnings(action="ignore", category=RarecutWarning):
            best, _ = solve(histogram, model.goal)
    except RarecutError as error:
        yield Advice("The goal cannot be tuned on these rows", error.with_flags)
        return
    if callable(model.goal.measure):  # the figures are then those of f1
        return
    hindsight = f"In hindsight the best cut for the goal was {cut(best.t)}, with {best.measure} {number(best.value)}"
    low, high = best.intervals["value"]
    if figures["value"] < low:
        yield Advice(
            "Retune the cut",
            f"{hindsight} against {number(figures['value'])}. Run rarecut retune --dry-run, which checks the gain on "
            "rows that it did not tune on.",
        )
    elif figures["value"] <= high and not any(advice.warning for advice in _of_the_model(model, figures)):
        yield Advice(
            "Keep the cut",
            f"{hindsight}. The cut in use gave {number(figures['value'])}, which is within sampling error of that.",
            warning=False,
        )
