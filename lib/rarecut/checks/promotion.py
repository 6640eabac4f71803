"""Whether scored rows are fit evidence for a new cut, and whether that cut should replace the current one.

Each fold of the clusters is decided by the current policy, and by one tuned on the other folds. `retune` acts on the
verdict, and the report shows it. A new model must pass the same test of a gain, on days that neither has seen.
"""

import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats
from rarecut.checks.findings import Fault
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.history.day_counts import day_spans
from rarecut.model.version import Model
from rarecut.policies import Policy, PolicyRules
from rarecut.policies.cells import NEW_CELLS, SegmentHistogram
from rarecut.policies.prevented import BandOutcomes, staying_cuts
from rarecut.policies.rows import CLUSTER_FOLDS, CLUSTERS, TALLIES, PolicyRows, Trial
from rarecut.policies.ruled import all_alerts
from rarecut.policies.search import best_cuts
from rarecut.policies.tuning import TunedPolicy, as_cut, count_cells, tune_policy
from rarecut.record import Record
from rarecut.thresholds import Goal, ScoreHistogram, parse_measure
from rarecut.thresholds.bins import NEGATIVE, POSITIVE, ROWS, WEIGHT_SUM, ScoreRanges
from rarecut.thresholds.calibration import ProbabilityCurve
from rarecut.thresholds.histogram import histogram_of
from rarecut.thresholds.measures import Outcomes
from rarecut.thresholds.trust import FEW_POSITIVES, RESAMPLES, is_sure_gain, places_around

# These say nothing against the scores that were published.
HARMLESS_TO_SCORES = ("alerts", "empty_days", "rerun", "repeated_flag")
PART_OF_EVERY_WEEK = re.compile(r"\b(hour|minute|dayofweek|weekday|date_format|extract|date_?part)\s*\(", re.IGNORECASE)
ENOUGH_ROWS, NEARLY_ALL = 20, 0.9
# A fold's cuts lie near those of all rows. So the folds are counted apart only down to this many times the alerts.
DEPTH, LEAST_ROWS = 8, 5_000
MOST_EDGES = 1_000
HELD_BACK_DAYS = 14  # unless that is over a quarter of the days, or they have too few positives


class DayRepeats(NamedTuple):
    """Among one day's rows: the distinct identities, those that occur more than once, and those that occur twice."""

    distinct: int
    repeated: int
    twice: int


def broken_days(nights: Iterable[Mapping[str, Any]]) -> list[date]:
    """Of a store's records. To accept a fault lets a night out, and does not make its scores right."""
    days = {
        night["day"]
        for night in nights
        for fault in night["faults"]
        if fault.get("severity", "broken") == "broken" and fault["kind"] not in HARMLESS_TO_SCORES
    }
    return sorted(map(date.fromisoformat, days))


def broken_nights_fault(days: Sequence[date]) -> Fault:
    message = (
        f"The scores of {day_spans(list(days))} were published from a broken feed, so they are no evidence for a cut. "
        "Mend the feed and score those days again."
    )
    return Fault("broken_nights", message)


def repeat_faults(by_day: Mapping[date | None, DayRepeats], id: str | None) -> list[Fault]:
    """Without an id, equal rows may be honest: only a day on which nearly every row has one copy was loaded twice."""
    days = [
        day
        for day, counts in by_day.items()
        if (counts.repeated if id else counts.twice >= max(NEARLY_ALL * counts.distinct, ENOUGH_ROWS))
    ]
    if not days:
        return []
    repeated, dated = sum(by_day[day].repeated for day in days), sorted(filter(None, days))
    what, when = f"id(s) in {id!r}" if id else "rows", f" on {day_spans(dated)}" if dated else ""
    message = (
        f"{repeated:,} {what} occur more than once{when}, as if they had been loaded twice. The copies would count as "
        "more evidence and more alerts. Score those rows again without the copies."
    )
    return [Fault("repeated_ids", message)]


def segment_faults(where: str, named: set[str], of_time: set[str | None]) -> list[Fault]:
    """`named` are the columns in the condition. One on a period or a version leaves rows of every kind."""
    if not (names := sorted(named if PART_OF_EVERY_WEEK.search(where) else named - of_time)):
        return []
    message = (
        f"{option('where', where)} chooses rows by {', '.join(map(repr, names))}, but the new cut applies to every row "
        f"that this store scores. Retune on all rows; {option('segment')} gives each value a cut of its own."
    )
    return [Fault("segment", message)]


def screen_caution(model: Model) -> str | None:
    """Rows that the screen stops are ranked by its trees alone, so the alerts should lie well inside the rest."""
    screen = model.scorer.screen if model.scorer else None
    if screen is None or screen.has_room_for(model.cut_alerts_per_row):
        return None
    return (
        f"This goal has outgrown the screen: it flags {model.cut_alerts_per_row:.2%} of rows, and the model searches "
        f"only {screen.share:.2%}, so the neighbours have little say in which. Train again with this goal."
    )


class Comparison(Record):
    """`verdict` is gain, constraint_restored, policy_changed or no_gain. `broken` is what each broken bound gave."""

    verdict: str
    current_value: float
    held_out_value: float
    broken: dict[str, float]


def has_enough_labels(histogram: ScoreHistogram) -> bool:
    return bool(histogram.sums[ROWS, [NEGATIVE, POSITIVE]].sum(axis=1).min() >= FEW_POSITIVES)


def judge(
    rows: PolicyRows,
    counted: SegmentHistogram | None,
    current: Model,
    goal: Goal,
    rules: PolicyRules,
    prevented: Sequence[BandOutcomes] = (),
    unweighted: PolicyRows | None = None,
    as_before: PolicyRows | None = None,
) -> tuple[TunedPolicy, Comparison]:
    """The best policy of rows that have clusters, and whether it should replace the current one.

    A `prevented` band with no evidence keeps its cut. `unweighted` is as for `tune_policy`. Where the current policy
    has other rules or segments, `as_before` are the same rows with those.
    """
    earlier = current.policy.rules
    new_bounds = rules.segment_constraints != earlier.segment_constraints
    staying = staying_cuts(current.policy, goal, rules, prevented)
    curve = current.probability if staying else None  # these rows lack the outcomes of the highest scores
    tuned = tune_policy(
        rows,
        goal,
        rules,
        current.seed,
        counted,
        every_segment=new_bounds,
        staying=staying,
        curve=curve,
        unweighted=unweighted,
    )
    logging.getLogger(__name__).info("Comparing it with the current cut")

    if rules.ranks_by_loss:  # the curve is tuned too, so no row is ranked by one that saw its label
        rows_ranked = rows.by_expected_loss(*([curve] if curve else _fold_curves(rows, tuned)))
    ranked = as_cut(rows_ranked if rules.ranks_by_loss else rows, rules, None)
    left = ranked.parted()[0] if rules.rules else ranked
    cells = count_cells(left, rules) if rules.ranks_by_loss else tuned.cells
    trials = list(_retuned_folds(left, replace(tuned, cells=cells), goal, current.seed, staying))
    if earlier.ranks_by_loss or rules.ranks_by_loss or as_before:  # each policy then sees the rows in its own way
        # Where cases are new, the current cut is counted in them too, or its figures would have other totals.
        units = earlier.model_copy(update={"case": rules.case})
        now = all_alerts(as_cut(as_before or rows, units, current.probability), [Trial(current.policy)], "cluster")
        retuned = all_alerts(ranked, trials, "cluster") if trials else now[:0]
    else:
        both = all_alerts(ranked, [Trial(current.policy), *trials], "cluster")
        now, retuned = both.filter(pc.field("trial") == 0), both.filter(pc.field("trial") > 0)
    before, after = _by_cluster(now, current.policy), _by_cluster(retuned, tuned.policy)
    # A fold for which the others allow no policy counts for neither side.
    untried = ~np.isin(np.arange(CLUSTERS) % CLUSTER_FOLDS, np.array([trial.fold for trial in trials]))
    after[..., untried] = (before if len(before) == len(after) else before[-1:])[..., untried]

    nothing, objective = Outcomes.of_bins(tuned.histogram)[0], parse_measure(goal.measure).of
    old, new, is_gain = _gain(before, after, nothing, objective, current.seed)
    is_comparable = _shape(earlier) == _shape(rules)
    broken = dict(_broken(now, nothing, tuned.policy, goal)) if is_comparable else {}
    if broken:
        verdict = "constraint_restored"
    elif earlier.model_dump_json() != rules.model_dump_json():  # as stored, with no credentials
        verdict = "policy_changed"
    else:
        verdict = "gain" if is_gain else "no_gain"
    return tuned, Comparison(verdict=verdict, current_value=old, held_out_value=new, broken=broken)


class ModelTrial(Record):
    """A new model against the current `version`. `verdict` is gain, no_gain, too_few_labels or held.

    On the `days` held back, each reached its value of the `measure` at the same `alert_rate`.
    """

    verdict: str
    version: int | None
    days: tuple[date, date] | None = None
    measure: str | None = None
    alert_rate: float | None = None
    current_value: float | None = None
    held_out_value: float | None = None


def days_to_hold_back(positives: Mapping[date, int], seen_through: date, train_days: int | None) -> list[date]:
    """The latest days after `seen_through`, and at most half of all. There are none if they hold too few positives."""
    days = sorted(positives)
    free = [day for day in days[(len(days) + 1) // 2 :] if day > seen_through]
    usual = min(HELD_BACK_DAYS, min(train_days or len(days), len(days)) // 4, len(free))
    choices = (free[-count:] for count in range(max(usual, 1), len(free) + 1))
    return next((held for held in choices if sum(positives[day] for day in held) >= FEW_POSITIVES), [])


def judge_models(trial: ModelTrial, sides: Sequence[PolicyRows], new: Model) -> ModelTrial:
    """`sides` are the same rows, with clusters, as the current model and the new one rank them.

    Each gets the share of alerts that the new one was tuned for, so that neither wins by a cut that spends more.
    """
    by_money = new.policy.rules.ranks_by_loss or parse_measure(new.goal.measure).needs_amounts
    measure, rate = "amount_recall" if by_money else "recall", new.threshold.alert_rate
    goal, alerts, totals = Goal(measure, [f"alert_rate <= {rate:.12f}"]), [], []
    for rows in sides:
        with warnings.catch_warnings(action="ignore", category=RarecutWarning):  # of a cut that nobody will use
            tuned = tune_policy(rows, goal, PolicyRules(), new.seed)
        alerts.append(_by_cluster(rows.alerts([Trial(tuned.policy)], "cluster"), tuned.policy))
        totals.append(Outcomes.of_bins(tuned.histogram)[0])
    old, value, is_gain = _gain(alerts[0], alerts[1], totals[1], parse_measure(measure).of, new.seed)
    figures = {"measure": measure, "alert_rate": rate, "current_value": old, "held_out_value": value}
    return trial.model_copy(update={"verdict": "gain" if is_gain else "no_gain", **figures})


def _gain(
    before: Floats, after: Floats, nothing: Outcomes, objective: Callable[[Outcomes], Any], seed: int
) -> tuple[float, float, bool]:
    """The values of two results of `_by_cluster`, and whether some band surely gains while the whole loses nothing."""
    draws = np.random.default_rng(seed % 2**64).poisson(size=(CLUSTERS, RESAMPLES))
    old_draws, new_draws = (
        [objective(replace(nothing, flagged=band @ draws)) for band in side] for side in (before, after)
    )
    old, new = (float(objective(replace(nothing, flagged=side[-1].sum(axis=1)))) for side in (before, after))
    return old, new, new >= old and any(map(is_sure_gain, old_draws, new_draws))


def _shape(rules: PolicyRules) -> tuple[object, ...]:
    return rules.band_names, rules.segment, rules.case, rules.rank_by, rules.rules


def _fold_curves(rows: PolicyRows, tuned: TunedPolicy) -> Iterator[ProbabilityCurve]:
    """For each fold, the probabilities of the others."""
    scores = tuned.scores
    edges = scores.low[np.minimum(places_around(scores, 0, MOST_EDGES).astype(np.int64), len(scores.low) - 1)]
    cells = rows.recount(ScoreRanges([(-np.inf, np.inf)], np.unique(edges)), False, CLUSTER_FOLDS).cells
    bins, folds = np.divmod(cells.bin, CLUSTER_FOLDS)
    for fold in range(CLUSTER_FOLDS):
        others = histogram_of(cells._replace(bin=bins).take(folds != fold))
        yield ProbabilityCurve.of(others) if others.positives.any() else tuned.probability


def _retuned_folds(
    rows: PolicyRows, tuned: TunedPolicy, goal: Goal, seed: int, staying: Policy | None
) -> Iterator[Trial]:
    """For each fold, the best policy of the others. One pass counts them all."""
    pooled, rules = tuned.cells.pooled, tuned.policy.rules
    deepest = max(DEPTH * pooled.rows[pooled.high >= tuned.policy.lowest_cut].sum(), LEAST_ROWS)
    covered = pooled.rows.cumsum() - pooled.rows < deepest
    ranges = ScoreRanges([(float(pooled.low[covered][-1]), np.inf)], _edges(tuned))
    counted = rows.recount(ranges, bool(rules.segment), CLUSTER_FOLDS)
    bins, folds = np.divmod(counted.cells.bin, CLUSTER_FOLDS)
    sums = counted.cells.sums
    for fold in range(CLUSTER_FOLDS):
        if not (weight := sums[WEIGHT_SUM, folds != fold].sum()):
            continue
        # Scaled up to the whole, so that a budget of alerts a day keeps its meaning.
        scale = sums[WEIGHT_SUM].sum() / weight
        scaled = sums * (folds != fold) * np.array([1, scale, scale**2, scale, scale**2])[:, None]
        others = counted.cells._replace(bin=bins, sums=scaled, heaviest=counted.cells.heaviest * scale)
        cells = tuned.cells.replaced(covered, counted._replace(cells=others), sums[ROWS, folds == fold].sum())
        try:
            best = best_cuts(cells, goal, rules, None, seed, tuned.threshold.dispersion, staying, tuned.ruled)
            yield Trial(best.policy(), fold)
        except RarecutError:  # a class is missing, or too small for the confidence or the bounds
            continue


def _edges(tuned: TunedPolicy) -> Floats:
    """Of the bins to tune the folds in, which are finest near the shared cuts."""
    pooled, cuts = tuned.cells.pooled, np.array(tuned.policy.shared)
    each_side = max(min(MOST_EDGES, NEW_CELLS // len(tuned.cells.names)) // (2 * len(cuts)), 25)
    places = np.concatenate([places_around(pooled, np.sum(pooled.low > t) + p, each_side) for t, p in cuts])
    bins = np.minimum(places.astype(np.int64), len(pooled.low) - 1)
    low, high, part = pooled.low[bins], pooled.high[bins], places - bins
    mixed = pooled.mixed[bins] & np.isfinite(low) & np.isfinite(high)
    inside = low[mixed] * part[mixed] + high[mixed] * (1 - part[mixed])
    # An edge just past a tie keeps it apart from the scores above, so that the coin can divide it.
    past_ties = np.nextafter(np.append(low[~mixed], cuts[:, 0]), np.inf)
    return np.unique(np.concatenate([low, inside, cuts[:, 0], past_ties]))


def _by_cluster(alerts: pa.Table, policy: Policy) -> Floats:
    """(bands, tallies, clusters), each band with those before it, and with the alerts of rules that are in none."""
    sums, bands = np.zeros((len(policy.shared), len(TALLIES), CLUSTERS)), alerts["band"].to_numpy().clip(0)
    for tally, name in enumerate(TALLIES):
        np.add.at(sums[:, tally], (bands, alerts["cluster"].to_numpy()), alerts[name].to_numpy())
    return sums.cumsum(axis=0)


def _broken(alerts: pa.Table, nothing: Outcomes, tuned: Policy, goal: Goal) -> Iterator[tuple[str, float]]:
    """Each bound that these alerts break, and what they gave. `tuned` knows the totals of each segment."""
    rules, tallies = tuned.rules, np.array([alerts[name].to_numpy() for name in TALLIES], np.float64)
    if tuned.bands and tuned.bands[-1].stays:  # no cut can move to restore one
        return
    parts = [("", goal.limits, replace(nothing, flagged=tallies.sum(axis=1)))]
    for band, of_band in enumerate(tuned.bands):
        if not of_band.stays:
            own = replace(nothing, flagged=tallies @ (alerts["band"].to_numpy() == band))
            parts.append((f"{of_band.band}: ", rules.band_limits[band], own))
    summed = alerts.group_by("segment").aggregate([(name, "sum") for name in TALLIES]).to_pylist()
    flagged = {row["segment"]: np.array([row[f"{name}_sum"] for name in TALLIES]) for row in summed}
    for figures in tuned.segments:
        if (segment := figures.segment) in flagged or figures.positives:
            positives, negatives = figures.tp + figures.fn, figures.fp + figures.tn
            totals = np.array([positives, 0, negatives, positives + negatives, figures.weight])
            limits = tuple(
                limit for limit in rules.limits_of(segment) if segment in flagged or limit.quantity != "precision"
            )
            parts.append((f"{segment}: ", limits, Outcomes(flagged.get(segment, 0 * totals), totals, nothing.days)))
    for prefix, limits, outcome in parts:
        for limit in limits:
            if not limit.holds(outcome.leniently()):
                yield f"{prefix}{limit}", float(outcome.rate(limit.quantity))
