"""How far a night's rows have moved from those of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rarecut.arrays import Floats, Ints
from rarecut.checks.columns import SHIFT, UNMEASURED, compare_values, shifted
from rarecut.checks.tally import FeatureCounts
from rarecut.checks.value_profile import chance_shift, magnitude, stability_index
from rarecut.columns.keys import key_text
from rarecut.model.profile import Health, Profile, ValueProfile
from rarecut.policies import Policy
from rarecut.policies.policy import PASS
from rarecut.thresholds import ScoreHistogram, Threshold

# Bands narrow towards the top, where the rare class is and where deciles would see nothing.
QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
FEW_ALERTS = 20  # a band or segment with fewer, both expected and raised, swings too much to judge


def training_profile(histogram: ScoreHistogram, threshold: Threshold) -> Profile:
    """Of the scores that a cut was tuned on."""
    weights = histogram.positives + histogram.negatives + histogram.unlabelled
    edges, shares = score_bands(histogram.high[::-1], weights[::-1])
    return Profile(
        rows=int(histogram.rows.sum()),
        edges=edges,
        shares=shares,
        alert_rate=threshold.alert_rate,
        unscored=histogram.unscored,
        score_size=magnitude(histogram.high, weights),
    )


def score_bands(scores: Floats, weights: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The edges and shares of a profile, from ascending scores and the weight at each. Tied rows share a band."""
    below = weights.cumsum()
    below /= below[-1]
    ends = np.unique(np.searchsorted(below, QUANTILES))[:-1]
    # Where every score is the same, the one edge lets higher ones show.
    ends = ends if len(ends) else np.zeros(1, dtype=np.intp)
    return tuple(scores[ends].tolist()), tuple(np.diff([0, *below[ends], 1]).tolist())


def compare(
    training: Profile, night: Profile, tuned_alert_rate: float, features: FeatureCounts | None = None
) -> dict[str, Any]:
    """The drift entry of a night's summary. After a retune, the tuned alert rate is no longer training's.

    A "chance" is the part of a shift that samples of these sizes could show anyway. Columns come weightiest first.
    """
    names = [name for name in {**training.values, **training.columns} if name in night.columns]
    return {
        "scores": {
            "shift": stability_index(training.all_shares(), night.all_shares(), min(training.total, night.total)),
            "chance": chance_shift(len(training.all_shares()), training.total, night.total),
            "edges": list(training.edges),
            "training": list(training.shares),
            "now": list(night.shares),
        },
        "alert_rate": {
            # One alert is added to each side, so that a small night with none is no infinity.
            "ratio": (night.alert_rate * night.rows + 1) / (tuned_alert_rate * night.rows + 1),
            "training": tuned_alert_rate,
            "now": night.alert_rate,
        },
        "columns": {name: _compare_column(name, training, night, features) for name in names},
        "values_checked": bool(training.values and features),
    }


def compare_parts(policy: Policy, alerts: Mapping[Any, float], weight: float, rows: int) -> dict[str, Any]:
    """The drift of each rule's alerts, and of the cuts' in each band and segment, as shares of all rows.

    `alerts` are their weights by ("rule", text), ("band", name) and so on, among `rows` rows of that total `weight`.
    """
    drift: dict[str, Any] = {}
    parts: list[tuple[str, str | None, float]] = [
        ("band", tuned.band, tuned.alerts - tuned.rule_alerts) for tuned in policy.bands
    ]
    parts += [("segment", tuned.segment, tuned.alerts - tuned.rule_alerts) for tuned in policy.segments]
    parts += [("rule", tuned.rule, tuned.alerts) for tuned in policy.by_rule if tuned.action != PASS]
    for part, name, tuned_alerts in parts:
        key = key_text(name) if part == "segment" and name is not None else name
        before, now = tuned_alerts / policy.rows, alerts.get((part, key), 0) / weight
        ratio, is_judged = (now * rows + 1) / (before * rows + 1), bool(max(before, now) * rows >= FEW_ALERTS)
        entry = {part: name, "ratio": ratio, "training": before, "now": now, "judged": is_judged}
        drift.setdefault(f"{part}s", []).append(entry)
    return drift


def _compare_column(name: str, training: Profile, night: Profile, features: FeatureCounts | None) -> dict[str, Any]:
    before, after = training.columns[name], night.columns[name]
    values = training.values.get(name)
    usual = _usual_health(before, after, values, features.weekdays) if values and features else before
    column: dict[str, Any] = {
        "shift": stability_index(usual.shares(), after.shares(), min(training.sampled, night.sampled)),
        "chance": chance_shift(3, training.sampled, night.sampled),
        "null_rate": {"training": before.null_rate, "now": after.null_rate},
        "unseen_rate": {"training": before.unseen_rate, "now": after.unseen_rate},
    }
    if features and name in features.values:
        column |= compare_values(training.values[name], features.values[name], features.weekdays)
    if real_shift(column) > SHIFT and name not in training.unused:
        column["fault"], column["finding"] = _health_fault(column)
    return column


def _usual_health(overall: Health, night: Health, values: ValueProfile, weekdays: Ints) -> Health:
    """The nearest to the night's that training would lead one to expect. The calendar always brings new values."""
    low, high = values.usual_nulls(weekdays) or (overall.null_rate, overall.null_rate)
    unseen = overall.unseen_rate if values.shares else night.unseen_rate
    return Health(null_rate=min(max(night.null_rate, low), high), unseen_rate=unseen)


def _health_fault(column: dict[str, Any]) -> tuple[str, str]:
    rates = {"null": column["null_rate"], "new": column["unseen_rate"]}
    fault, rate = max(rates.items(), key=lambda entry: abs(entry[1]["now"] - entry[1]["training"]))
    return fault, f"is {fault} in {rate['now']:.1%} of rows, against {rate['training']:.1%} in training"


def real_shift(entry: Mapping[str, Any]) -> float:
    """The shift of the scores, or of a column's health, less what chance explains."""
    return max(entry["shift"] - entry.get("chance", 0.0), 0.0)


def breaches(
    drift: dict[str, Any],
    max_drift: float | None,
    max_alert_ratio: float | None = None,
    max_column_drift: float | None = None,
) -> list[str]:
    """A phrase for each figure that is past its limit."""
    phrases = []
    if max_alert_ratio is not None:
        alerts = drift["alert_rate"]
        if not 1 / max_alert_ratio <= alerts["ratio"] <= max_alert_ratio:
            phrases.append(f"{alerts['now']:.3%} of rows are flagged, against {alerts['training']:.3%} when tuned")
        for part in ("band", "segment"):
            for alerts in drift.get(f"{part}s", ()):
                if alerts["judged"] and not 1 / max_alert_ratio <= alerts["ratio"] <= max_alert_ratio:
                    phrases.append(f"the {part} {alerts[part]!r} has {alerts['ratio']:.3g} times its tuned alerts")
    if max_drift is not None and real_shift(drift["scores"]) > max_drift:
        phrases.append(f"the scores have shifted by {drift['scores']['shift']:.3g}")
    health_limit = min((limit for limit in (max_drift, max_column_drift) if limit is not None), default=np.inf)
    for name, column in drift["columns"].items():
        if real_shift(column) > health_limit:
            phrases.append(f"{name!r} {_health_fault(column)[1]}")
        elif max_column_drift is not None and column.get("fault") in UNMEASURED:
            phrases.append(f"{name!r} {column['finding']}")
        elif max_column_drift is not None and column.get("value_shift", 0) > max_column_drift:
            phrases.append(f"{name!r} {shifted(column['value_shift'])}")
    return phrases
