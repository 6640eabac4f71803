"""Training, step by step: a feature space and a screen, an index, and the best cut of the rows' left-out scores."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from rarecut.arrays import Floats
from rarecut.batching import numbers
from rarecut.checks.drift import training_profile
from rarecut.checks.findings import Gate
from rarecut.checks.soundness import chance_evidence, with_faults
from rarecut.checks.value_profile import value_profiles
from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.columns.working import DAY, GROUP, KEY, KIND, SCORE, TIME
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.explaining.examples import write_examples
from rarecut.explaining.normal_rows import require_novelty, write_normal_rows
from rarecut.features import LabelledSample
from rarecut.features.fitting import require_few_features
from rarecut.filesystem import files
from rarecut.model.origin import Origin
from rarecut.model.profile import Profile
from rarecut.model.roles import LabelCounts, LabelRules, Roles, StoredHistory
from rarecut.model.version import Model, StoredScorer
from rarecut.policies import PolicyRules
from rarecut.policies.rulebook import Rulebook
from rarecut.policies.tuning import TunedPolicy, tune_policy
from rarecut.scoring.neighbor_search import SearchResults
from rarecut.settings.steps import SearchSettings
from rarecut.snn import SNNWeights
from rarecut.snn.stack import Stack
from rarecut.snn.training import check_settings
from rarecut.thresholds import Goal
from rarecut.thresholds.bins import WEIGHT_SUM
from rarecut.thresholds.trust import FEW_POSITIVES
from rarecut.training.candidates import Request
from rarecut.training.choice import Fitted, choose
from rarecut.training.class_weights import LeftOutDistances, train_weights
from rarecut.training.comparison import compare
from rarecut.training.index_building import ReferenceRule
from rarecut.training.indexes import Indexes, build_indexes
from rarecut.training.optimism import Correction
from rarecut.training.preparing import time_hint
from rarecut.training.rows import ScoreRows, SiftedRows, Sifter, TrainingRows
from rarecut.training.stacking import train_stack
from rarecut.training.trained import TrainedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSettings:
    """What is asked of training, and what preparing its rows has found."""

    roles: Roles
    labels: LabelRules
    goal: Goal
    search: SearchSettings
    rules: PolicyRules = field(default_factory=PolicyRules)
    rulebook: Rulebook | None = None
    text_columns: tuple[str, ...] = ()  # of the rules
    likely_time: str | None = None  # a column to suggest, where no time is named
    implied_group: str | None = None  # a key of the case or the history, where no group is named
    where: str | None = None
    history: StoredHistory | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    gate: Gate = field(default_factory=Gate)

    def __post_init__(self) -> None:
        if self.search.snn_loss:
            check_settings(self.search.snn_loss)

    @property
    def group(self) -> str | None:
        return self.roles.group or self.implied_group


def fit_model(
    rows: TrainingRows, names: Sequence[str], labels: LabelCounts, settings: TrainingSettings, folder: str
) -> TrainedModel:
    """Train on the columns `names`, with the index in `folder`, which goes if training fails.

    They are the features, and then the blended score if there is one.
    """
    roles, search = settings.roles, settings.search
    rule = _reference_rule(labels.counts, labels, settings)
    gap = max(rule.window, _label_gap(settings.labels, labels))
    request = Request(
        labels.counts, search, settings.goal, settings.rules, gap, rule.thinning, not settings.implied_group
    )
    if not (features := [name for name in names if name != search.blend]):
        raise RarecutError(f"No column is left to be a feature. Name some with {option('features')}, or exclude fewer.")
    require_few_features(len(names))
    drawn = rows.sample(labels.counts, search.seed)
    sample, ignored = _with_rows_to_spare(drawn, settings, rule.window)
    # The folds share the cores better than the threads of small matrix products, which spin on a busy machine.
    with threadpool_limits(1):
        fitted = choose(sample, names, request)
    space, screen, counts = fitted.space, fitted.screen, labels.counts
    if screen and screen.dismisses:
        common = ~fitted.rows.rare
        counts = (round(counts[0] * fitted.pass_screen[common].mean()), *counts[1:])
        rule = _reference_rule(counts, labels, settings)
        if search.max_reference is None:
            rule = rule.within_one_worker(counts, [each.dimensions for each in space.spaces])

    try:
        sifted, members = rows.sifted(Sifter(space, screen, ignored)), bool(roles.time or settings.group)
        indexes = build_indexes(sifted, fitted, rule, counts, search, folder, members=members)
        cut, weights, notes = _tune(sifted, fitted, indexes, request, settings)
        profile = training_profile(cut.scores, cut.threshold).with_health(space.columns, sifted.count, sifted.health)
        profile = _with_values(profile, rows, drawn, fitted, labels, settings)
        stored = indexes.stored()
        stored["files"] |= write_examples(fitted.rows, space, folder)
        if labels.days:
            # Shares of known frauds rise and fall in waves, which would drown all that is new.
            waves = settings.history.recipe.label_names if settings.history else ()
            stored["novelty"], written = write_normal_rows(drawn, space, waves, folder)
            stored["files"] |= written
    except BaseException:
        files.remove(folder)
        raise
    if screen and not screen.has_room_for(alert_rate := _rate_of_cuts(cut)):
        warnings.warn(
            f"This cut flags {alert_rate:.2%} of the rows, and only {screen.share:.2%} are searched, so the trees "
            f"alone decide much of it. Train with {option('screen', round(min(4 * alert_rate, 1), 3))} or more.",
            RarecutWarning,
            stacklevel=3,
        )

    probing = min(indexes.probing, key=lambda calibration: calibration.fidelity)
    evidence = {
        **chance_evidence(cut.without_rules, cut.threshold, _cause_of_chance(fitted, labels)),
        **indexes.plan.summary(),
        **fitted.evidence,
        **time_hint(None if roles.time else settings.likely_time, fitted.evidence),
        **settings.evidence,
        "features": features,
        "labels": labels.summary(),
        "search": {"hash": search.hash, "asked_fidelity": search.fidelity, **probing.summary()},
        "reference": {
            "rows": round(sum(rule.sizes(counts))),
            "thinning": rule.thinning,
            "time_window": rule.window,
            "group": settings.group,
        },
        "tuning": cut.notes,
        **notes,
    }
    model = Model(
        roles=roles,
        labels=settings.labels,
        goal=settings.goal,
        **cut.stored(settings.text_columns),
        scorer=StoredScorer(
            space=space, screen=screen, k=fitted.k, kinds=labels.kinds, hash=search.hash, **stored, **weights
        ),
        seed=search.seed,
        trained_days=labels.days,
        tuned_through=labels.days and labels.days[1],
        profile=profile,
        history=settings.history,
        where=settings.where,
        evidence=evidence,
        origins=(settings.origin,) if settings.origin else (),
    )
    if settings.rules.unusual:
        require_novelty(model)
    return TrainedModel(with_faults(model, settings.gate, fitted), cut.histogram)


def _rate_of_cuts(cut: TunedPolicy) -> float:
    """The share of rows, or cases, that they flag beside the rules."""
    spent = sum(rule.alerts for rule in cut.policy.by_rule)
    return cut.threshold.alert_rate - spent / cut.histogram.sums[WEIGHT_SUM].sum()


def _reference_rule(counts: Sequence[int], labels: LabelCounts, settings: TrainingSettings) -> ReferenceRule:
    dated, delay = labels.days is not None, settings.labels.label_delay
    return ReferenceRule.of(counts, settings.search.max_reference, labels.time_span, dated, delay)


def _tune(
    rows: SiftedRows, fitted: Fitted, indexes: Indexes, request: Request, settings: TrainingSettings
) -> tuple[TunedPolicy, dict[str, Any], dict[str, Any]]:
    """The best cut of the corrected left-out scores, the scorer's weights by name, and entries for the summary."""
    weights: dict[str, Any] = {}
    notes: dict[str, Any] = {"optimism": 0.0}
    searches, search, neighbors = indexes.searches, settings.search, indexes.searches[0].search.neighbors
    search_sample, held_out = partial(indexes.search_sample, fitted, rows.answer), _held_out_scores(fitted, request)

    def correction_of(score: ScoreRows, held_out: Floats | None) -> Correction:
        if held_out is None:
            return Correction()
        chosen = ~np.isnan(held_out)
        checked, table = fitted.rows.where(chosen), fitted.rows.table.filter(pa.array(chosen))
        for name, values in ((KEY, checked.keys), (GROUP, checked.groups), (TIME, checked.times)):
            table = table.append_column(name, pa.array(values))
        correction = Correction.of(checked, score(table, search_sample(chosen)), held_out[chosen], search.seed)
        notes["optimism"] = round(correction.optimism, 4)
        return correction

    def fit_weights(distances: LeftOutDistances) -> tuple[SNNWeights, dict[str, Any], Correction]:
        snn, summary = train_weights(distances, request.counts, fitted.ranks, settings.goal, search)
        return snn, summary, correction_of(lambda _, near: snn.scores(*neighbors.distances(near[0].answers)), held_out)

    if fitted.scorer == "stacked":
        stacked = train_stack(fitted, search_sample, neighbors, search.seed, thinned=indexes.rule.thinning > 1)
        weights["stack"], notes["stack"] = stacked.stack, stacked.stack.summary(fitted.compared.best.scalings)
        correction = correction_of(stacked, None if held_out is None else stacked.stack.scores_of(held_out))
        dismissed = partial(_dismissed_scores, stacked.stack, correction) if fitted.screen else None
        left_out = rows.left_out_scores(searches, partial(_corrected, stacked, correction), dismissed, reads_rows=True)
    elif fitted.scorer == "snn":
        left_out = rows.left_out_snn(searches[0], fit_weights)
    else:
        shares = partial(_corrected, _shares, correction_of(_shares, held_out))
        left_out = rows.left_out_scores(searches, shares, None, reads_rows=False)
    log.info("Scoring the training rows")
    with left_out as scores:
        cut = tune_policy(scores.rows, settings.goal, settings.rules, search.seed)
    if scores.snn:
        weights["snn"], notes["snn"] = scores.snn, scores.snn_summary
    return cut, weights, notes


def _held_out_scores(fitted: Fitted, request: Request) -> Floats | None:
    """Of the chosen scorer, and NaN for a row that was not held out. None where left-out scores need no check."""
    learned = fitted.space.scaling == "learned" or fitted.space.log_odds
    if not learned and np.isnan(fitted.rows.times).all():
        return None
    if "held_out" in fitted.evidence:
        return fitted.compared.held_out_scores
    return compare(fitted.rows, fitted.space, request).held_out_scores  # the request left nothing to choose


def _shares(rows: pa.Table, results: Sequence[SearchResults]) -> Floats:
    return results[0].answers[:, 0]


def _corrected(score: ScoreRows, correction: Correction, rows: pa.Table, results: Sequence[SearchResults]) -> Floats:
    return correction(score(rows, results), numbers(rows, KIND, np.int64, -1), numbers(rows, KEY, np.int64))


def _dismissed_scores(stack: Stack, correction: Correction, rows: pa.Table) -> Floats:
    return _corrected(lambda *_: stack.scores_of(numbers(rows, SCORE, np.float64, np.nan)), correction, rows, ())


def _label_gap(rules: LabelRules, labels: LabelCounts) -> float:
    """A model's labels are a delay older than the rows it scores. So are a reference's, if the days can spare it."""
    if not labels.time_span:
        return 0.0
    return min((rules.label_delay or 0) * SECONDS_PER_DAY, np.ptp(labels.time_span) / 5)


def _with_rows_to_spare(
    sample: LabelledSample, settings: TrainingSettings, window: float
) -> tuple[LabelledSample, tuple[str, ...]]:
    """A row is scored without its own time and group, save those returned, which would leave it none of its class."""
    ignored: tuple[str, ...] = ()
    sides = [(name, side) for name, side in (("positive", sample.rare), ("negative", ~sample.rare)) if side.sum() > 1]
    at_one_time = [name for name, side in sides if np.ptp(sample.times[side]) <= window]
    in_one_group = [name for name, side in sides if sample.groups[side].all() and not np.ptp(sample.groups[side])]
    for classes, column, working, way_out in (
        (at_one_time, settings.roles.time, TIME, "Give rows from several days or times"),
        (in_one_group, settings.group, GROUP, "Give rows of several groups"),
    ):
        if classes:
            whose = "rows" if len(classes) == 2 else f"{classes[0]} rows"
            same = "about the same" if working == TIME and window > 0 else "the same"
            warnings.warn(
                f"All {whose} have {same} {column!r}, so it cannot set rows apart, and training ignores it. The "
                f"figures may be too hopeful for new rows. {way_out}.",
                RarecutWarning,
                stacklevel=4,
            )
            blank = {"times": sample.times * np.nan} if working == TIME else {"groups": sample.groups * 0}
            sample, ignored = replace(sample, **blank), (*ignored, working)
    return sample, ignored


def _with_values(
    profile: Profile,
    rows: TrainingRows,
    sample: LabelledSample,
    fitted: Fitted,
    labels: LabelCounts,
    settings: TrainingSettings,
) -> Profile:
    """With what each column held, for later nights to be compared with."""
    space, days = fitted.space, sample.table[DAY].cast(pa.int32()).fill_null(-1).to_numpy() if labels.days else None
    waves = settings.history.recipe.label_names if settings.history else ()  # they rise and fall with fraud
    values = value_profiles(space, sample, days, fitted.evidence["feature_weights"], skipped=waves)
    many = profile.rows / 1000
    varied = [column.name for column in space.inputs if column.categories and len(column.categories.codes) > many]
    profile = profile.expecting_new(rows.lone_categories(varied))
    return profile.model_copy(update={"values": values, "unused": space.unused_columns})


def _cause_of_chance(fitted: Fitted, labels: LabelCounts) -> str:
    if not np.ptp(fitted.vectors[0], axis=0).any():
        names = ", ".join([*map(repr, fitted.space.columns[:5]), *(["..."] if len(fitted.space.columns) > 5 else [])])
        return f"Its features are constant ({names}), so all rows look alike. Train on columns that vary."
    if (positives := sum(labels.counts[1:])) < FEW_POSITIVES:
        return f"It has only {positives} positive {'rows' if positives > 1 else 'row'} to learn from. Label more."
    return "Its features do not tell positives from negatives. Check the label and its join, or add features."
