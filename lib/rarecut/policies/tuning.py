"""From scored rows, a goal and rules to a policy, and to what it does on those rows. One cut is the simplest."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats
from rarecut.errors import RarecutError, RarecutWarning, option, suggestion
from rarecut.policies.cells import SegmentHistogram, SegmentSums
from rarecut.policies.policy import BandFigures, Policy, PolicyRules, SegmentFigures
from rarecut.policies.rows import PolicyRows, Trial
from rarecut.policies.ruled import Ruled, all_alerts
from rarecut.policies.search import Solution, best_cuts
from rarecut.thresholds import Goal, ScoreHistogram, Threshold, parse_measure
from rarecut.thresholds.bins import POSITIVE, ROWS, UNLABELLED, WEIGHT_SUM, ScoreRanges
from rarecut.thresholds.calibration import ProbabilityCurve
from rarecut.thresholds.measures import ALERTS, Outcomes
from rarecut.thresholds.trust import (
    FEW_POSITIVES,
    cautions,
    cut_interval,
    day_range,
    dispersion_of,
    figure_intervals,
    uniform_bound,
)

Rows = TypeVar("Rows", bound=PolicyRows)


@dataclass(frozen=True)
class TunedPolicy:
    """`cells` count what was cut, which may be cases or expected losses, and `scores` the rows' own scores.

    `threshold` has the figures of all alerts together. `passes` is how often the rows were counted. `curve` is
    an earlier version's, where these rows cannot give one. The cells lack the `ruled` rows, and `histogram` has them.
    """

    threshold: Threshold
    policy: Policy
    cells: SegmentHistogram
    scores: ScoreHistogram
    passes: int
    curve: ProbabilityCurve | None = None
    ruled: Ruled | None = None

    @property
    def histogram(self) -> ScoreHistogram:
        return self.ruled.around(self.cells.pooled) if self.ruled else self.cells.pooled

    @property
    def without_rules(self) -> ScoreHistogram:
        """To judge the scores by, which neither a good rule nor a poor one should sway."""
        return self.scores if self.ruled else self.histogram

    @cached_property
    def probability(self) -> ProbabilityCurve:
        return self.curve or ProbabilityCurve.of(self.scores)

    @property
    def notes(self) -> dict[str, Any]:
        return {"passes": self.passes, "unscored": self.scores.unscored}

    def stored(self, text_columns: tuple[str, ...]) -> dict[str, Any]:
        """The fields of a model that it sets."""
        policy = self.policy.model_copy(update={"text_columns": text_columns})
        return {"threshold": self.threshold, "policy": policy, "probability": self.probability}


def count_scores(rows: PolicyRows, rules: PolicyRules) -> SegmentHistogram:
    """The first pass. It goes by segment where these same scores will be cut."""
    return count_cells(rows, rules) if rules.cuts_scores else SegmentHistogram.whole(rows.histogram())


def as_cut(rows: Rows, rules: PolicyRules, curve: ProbabilityCurve | None) -> Rows:
    """What the cuts of these rules apply to."""
    rows = rows.by_expected_loss(curve) if rules.ranks_by_loss and curve else rows
    return rows.as_cases() if rules.case else rows


def left_to_cuts(rows: Rows, rules: PolicyRules) -> tuple[Rows, Ruled | None]:
    """Of what `as_cut` gave: the rows that no rule decides, and the counts of the others."""
    if not rules.rules:
        return rows, None
    left, ruled = rows.parted()
    return left, Ruled.of(ruled, rules)


def tune_policy(
    rows: PolicyRows,
    goal: Goal,
    rules: PolicyRules,
    seed: int,
    counted: SegmentHistogram | None = None,
    *,
    every_segment: bool = True,
    staying: Policy | None = None,
    curve: ProbabilityCurve | None = None,
    unweighted: PolicyRows | None = None,
) -> TunedPolicy:
    """Go on from `count_scores`. Continuous scores are read again, so stage costly ones first.

    Under `every_segment`, each segment that a bound names must have rows. The cuts of `staying`, and a `curve`, are
    kept. Where control rows stand for others, `unweighted` has those others, by which days' alerts vary as they did.
    """
    logging.getLogger(__name__).info("Tuning the cut")
    counted = counted or count_scores(rows, rules)
    scores, passes, left, ruled = counted.pooled, 1, rows, None
    if not rules.cuts_scores:
        ranking = curve or (ProbabilityCurve.of(scores) if scores.positives.any() else None)
        rows, unweighted = as_cut(rows, rules, ranking), unweighted and as_cut(unweighted, rules, ranking)
        left, ruled = left_to_cuts(rows, rules)
        counted, passes = count_cells(left, rules), 3 if ruled else 2
    if ruled and len(ruled.segments) and not len(counted.bin):
        raise RarecutError(f"The rules decide every row, and leave none to tune a cut on. Narrow a {option('rules')}.")
    known = [name for name in counted.names if name is not None]
    for name, _ in rules.segment_limits:
        if every_segment and name is not None and name not in known:  # most likely misspelt
            raise RarecutError(f"No scored row has {name!r} in {rules.segment!r}. {suggestion(name, known)}")

    def recount(ranges: ScoreRanges) -> SegmentSums:
        nonlocal passes
        passes += 1
        return left.recount(ranges, by_segment=bool(rules.segment))

    solution, daily, dispersion = best_cuts(counted, goal, rules, recount, seed, 1.0, staying, ruled), None, 1.0
    if scores.days:
        daily = _daily_alerts(unweighted or rows, solution.policy(), scores)
        dispersion = max(map(dispersion_of, daily))
        has_daily_budget = any(limit.quantity == "alerts_per_day" for limit in (*goal.limits, *rules.limits))
        if goal.confidence and has_daily_budget and dispersion > 1:
            solution = best_cuts(counted, goal, rules, recount, seed, dispersion, staying, ruled)
            daily = _daily_alerts(unweighted or rows, solution.policy(), scores)
    refined = solution.cells.pooled
    if not np.array_equal(refined.sums[ROWS].sum(axis=1), counted.pooled.sums[ROWS].sum(axis=1)):
        raise RarecutError(
            "The table gave other rows when it was read again, so no cut is exact for it. Write it out first, or give "
            f"{option('workspace')}, a folder that the driver and the workers both see."
        )
    threshold = threshold_of(solution, seed, daily, dispersion)
    warn_of(threshold, stacklevel=4)
    scores = refined if rules.cuts_scores else scores
    return TunedPolicy(threshold, _with_figures(solution, scores, daily), solution.cells, scores, passes, curve, ruled)


def threshold_of(solution: Solution, seed: int, daily: Floats | None = None, dispersion: float = 1.0) -> Threshold:
    """The figures of all bands and segments together, under the shared cut of the last band."""
    cells, pooled, posed, shares = solution.cells, solution.cells.pooled, solution.posed, solution.shares[-1]
    (t, p), outcome = solution.shared_cuts()[-1], posed.in_all(cells.flagged(shares))
    intervals, sums = {}, cells.sums
    if ruled := posed.ruled:
        pooled, shares = ruled.around(pooled), np.append(shares, ruled.alerting)
        sums = np.concatenate([sums, ruled.sums], axis=2)
    positives = sums[ROWS, POSITIVE]
    if not (posed.rules.bands or posed.rules.segment or ruled):
        intervals["t"] = cut_interval(pooled, posed.whole, shares.sum(), t, seed)
    intervals |= figure_intervals(sums, shares, posed.whole.objective, len(pooled.days), seed)
    if daily is not None:
        intervals["alerts_in_a_day"] = day_range(daily[-1])
    return Threshold(
        t=t,
        p=p,
        measure=parse_measure(posed.goal.measure).name,
        value=float(posed.whole.objective(outcome)),
        gap=solution.gap,
        coin_gain=solution.shared.sweeps[-1].coin_gain,
        unlabelled=pooled.unlabelled.sum(),
        unscored=pooled.unscored,
        intervals=intervals,
        # The bound is over all single cuts, and segments have many more to choose from.
        uniform_bound=None if posed.rules.segment else uniform_bound(pooled.sums[ROWS, :UNLABELLED].sum()),
        dispersion=dispersion,
        warnings=(*cautions(posed.whole, outcome, positives @ shares, positives.sum()), *_segment_cautions(solution)),
        **_figures(outcome, pooled),
    )


def warn_of(threshold: Threshold, stacklevel: int) -> None:
    for caution in threshold.warnings:
        warnings.warn(caution, RarecutWarning, stacklevel=stacklevel)


def count_cells(rows: PolicyRows, rules: PolicyRules) -> SegmentHistogram:
    return rows.segment_histogram() if rules.segment else SegmentHistogram.whole(rows.histogram())


def _daily_alerts(rows: PolicyRows, policy: Policy, scores: ScoreHistogram) -> Floats:
    """(bands + 1, days): each band's alerts on each day that has rows, and last those of all bands."""
    alerts = all_alerts(rows, [Trial(policy)], "day")
    days = pc.index_in(alerts["day"].cast(pa.date32()), pa.array(sorted(scores.days), pa.date32()))
    alerts, days = alerts.filter(days.is_valid()), days.drop_null()
    daily = np.zeros((len(policy.shared) + 1, len(scores.days)))
    np.add.at(daily, (alerts["band"].to_numpy(), days.to_numpy()), alerts["alerts"].to_numpy())
    daily[-1] = daily.sum(axis=0)
    return daily


def _with_figures(solution: Solution, scores: ScoreHistogram, daily: Floats | None) -> Policy:
    cells, policy, rules = solution.cells, solution.policy(), solution.posed.rules
    ruled, spent = solution.posed.ruled, solution.posed.spent
    pooled = ruled.around(cells.pooled) if ruled else cells.pooled
    added = np.diff(list(map(cells.flagged, solution.shares)), axis=0, prepend=0) + spent.by_band.T
    bands = tuple(
        BandFigures(
            band=name,
            bounds=tuple(map(str, rules.band_limits[band])),
            t=policy.shared[band][0],
            p=policy.shared[band][1],
            alerts=added[band, ALERTS],
            alerts_in_a_day=None if daily is None else day_range(daily[band]),
            rule_alerts=spent.by_band[ALERTS, band],
            **_figures(solution.posed.outcome(added[band]), pooled),
        )
        for band, name in enumerate(rules.band_names)
    )
    if staying := solution.posed.staying:
        count, prevented = len(staying.shared), rules.preventing_bands
        known = {old.band: old.model_dump(include={"precision", "recall"}) for old in staying.bands}
        kept = ({"stays": True} | (known.get(new.band, {}) if new.band in prevented else {}) for new in bands[:count])
        bands = (*(new.model_copy(update=changes) for new, changes in zip(bands, kept, strict=False)), *bands[count:])
    flagged, totals = cells.by_segment(cells.steps * solution.shares[-1]), cells.by_segment(cells.steps)
    flagged, totals, rows = (
        flagged + spent.by_segment,
        totals + spent.segment_totals,
        cells.by_segment(cells.sums[ROWS]),
    )
    if ruled:
        rows = rows + ruled.sums[ROWS] @ np.array([ruled.in_segment(name) for name in cells.names]).T
    segments = tuple(
        SegmentFigures(
            segment=name,
            rows=int(rows[:, place].sum()),
            positives=int(rows[POSITIVE, place]),
            weight=totals[ALERTS, place],
            own_cut=name in policy.by_segment,
            cuts=policy.shared if name is None else policy.by_segment.get(name, policy.shared),
            alerts=flagged[ALERTS, place],
            rule_alerts=spent.by_segment[ALERTS, place],
            **_figures(Outcomes(flagged[:, place], totals[:, place], len(pooled.days)), pooled),
        )
        for place, name in enumerate(cells.names if rules.segment else ())
    )
    rate = float(scores.positives.sum() / (scores.positives + scores.negatives).sum())
    weight = float(scores.sums[WEIGHT_SUM].sum())
    figures = {"bands": bands, "segments": segments, "by_rule": tuple(ruled.figures(len(pooled.days))) if ruled else ()}
    return policy.model_copy(update=figures | {"rows": weight, "positive_rate": rate})


def _figures(outcome: Outcomes, histogram: ScoreHistogram) -> dict[str, Any]:
    """The confusion matrix, and the rates that these rows allow."""
    quantities = ["precision", "recall", "fpr", "alert_rate"]
    if histogram.days:
        quantities.append("alerts_per_day")
    if histogram.amounts.any():
        quantities.append("amount_recall")
    counts = dict(zip(("tn", "fp", "fn", "tp"), map(float, outcome.confusion()), strict=True))
    return counts | {quantity: float(outcome.rate(quantity)) for quantity in quantities}


def _segment_cautions(solution: Solution) -> Iterator[str]:
    rules, gain = solution.posed.rules, solution.gain
    if not rules.segment or (gain and (gain.is_gain or solution.shared.unmet)):
        return
    cause = "show no clear gain on rows that did not tune them"
    if gain is None:
        cause = f"need two segments, and {FEW_POSITIVES} positives in one"
    bounded = ", as far as its own bounds allow" if rules.segment_constraints else ""
    yield f"Separate cuts by {rules.segment!r} {cause}, so every segment takes the shared cut{bounded}."
