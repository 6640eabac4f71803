"""Training, step by step: a feature space, an index, and the cut that is best on the rows' left-out scores.

The rows may be on Spark or in memory. `TrainingRows` is all that differs between the two.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Floats, Ints
from rarecut.errors import RarecutError, RarecutWarning
from rarecut.features import FeatureSpace, LabelledSample
from rarecut.features.fitting import require_few_features
from rarecut.filesystem import files
from rarecut.model.chance import chance_evidence
from rarecut.model.choice import Fitted, Sample, choose
from rarecut.model.drift import Profile, training_profile
from rarecut.model.reference import DAY, ReferenceRule
from rarecut.model.request import Request
from rarecut.model.roles import LabelCounts, LabelRules, Roles
from rarecut.model.sampling import sampling_rates
from rarecut.model.stored_history import StoredHistory
from rarecut.model.stored_scorer import StoredScorer
from rarecut.model.value_profile import value_profiles
from rarecut.model.version import Model
from rarecut.model.working_columns import GROUP, TIME
from rarecut.neighbors import Calibration
from rarecut.neighbors.families import check_family
from rarecut.neighbors.fidelity import check_fidelity
from rarecut.neighbors.index import Queries
from rarecut.neighbors.vectors import check_k, check_metric
from rarecut.runtime.class_weights import LeftOutDistances, check_subsets, train_weights
from rarecut.runtime.index_building import Reference, reference_encoder
from rarecut.runtime.neighbor_search import Encode, IndexSearch, NeighborSearch
from rarecut.runtime.plans import INDEX_MEMORY, check_plan, choose_plan
from rarecut.runtime.times import days_of
from rarecut.runtime.trained import TrainedModel
from rarecut.snn import SNNWeights
from rarecut.store.index_files import StoredIndex
from rarecut.thresholds import Goal, ScoreHistogram, Threshold
from rarecut.thresholds.trust import FEW_POSITIVES

log = logging.getLogger(__name__)

FitWeights = Callable[[LeftOutDistances], tuple[SNNWeights, dict[str, Any]]]


@dataclass(frozen=True)
class TrainingSettings:
    """What is asked of training, checked before any row is read."""

    roles: Roles
    labels: LabelRules
    goal: Goal
    timezone: str = "UTC"
    scorer: str = "auto"
    k: int | str = "auto"
    scaling: str = "auto"
    metric: str = "euclidean"
    hash: str = "learned"
    fidelity: float = 0.95
    seed: int = 0
    plan: str = "auto"
    index_memory: str | int = INDEX_MEMORY
    max_reference: int | None = None
    snn_loss: str | None = None
    subsets: int = 4
    where: str | None = None
    history: StoredHistory | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)  # what preparing the rows found

    def __post_init__(self) -> None:
        check_family(self.hash)
        check_metric(self.metric)
        check_fidelity(self.fidelity)
        check_plan(self.plan, self.index_memory)
        check_subsets(self.snn_loss, self.subsets)


class Cut(NamedTuple):
    """`notes` counts the passes over the scores, and the rows that had none."""

    threshold: Threshold
    histogram: ScoreHistogram
    notes: dict[str, Any]


class LeftOutScores(NamedTuple):
    """The training rows' scores, as the means to cut them; for SNN, with the weights that gave them."""

    best_cut: Callable[[Goal, int], Cut]
    snn: SNNWeights | None = None
    snn_summary: dict[str, Any] | None = None


class TrainingRows(Protocol):
    """A table's matured rows, with their inputs and working columns."""

    def numbers_in_a_row(self) -> int: ...

    def sample(self, rates: Sequence[float], seed: int) -> LabelledSample: ...

    def without(self, name: str) -> Self:
        """The same rows with no TIME, or no GROUP."""

    def build_index(
        self, reference: Reference, sample: Sample, counts: Sequence[float], folder: str, **settings: Any
    ) -> tuple[StoredIndex, float]: ...

    def calibrate(
        self, search: IndexSearch, sample: Sample, rule: ReferenceRule, fidelity: float, seed: int
    ) -> Calibration: ...

    def left_out_scores(
        self, search: IndexSearch, encode: Encode, fit_weights: FitWeights
    ) -> AbstractContextManager[LeftOutScores]:
        """Search once for every row. For SNN, `fit_weights` learns the weights from the distances found."""

    def with_health(self, profile: Profile, space: FeatureSpace) -> Profile: ...

    def lone_categories(self, names: Sequence[str]) -> dict[str, int]: ...


def fit_model(
    rows: TrainingRows, names: Sequence[str], labels: LabelCounts, settings: TrainingSettings, folder: str
) -> TrainedModel:
    """Train on the features `names`, with the index in `folder`, which goes if training fails."""
    roles, seed, counts = settings.roles, settings.seed, labels.counts
    rule = ReferenceRule.of(
        counts, settings.max_reference, labels.time_span, labels.days is not None, settings.labels.label_delay
    )
    gap = max(rule.window, _label_gap(settings.history, labels))
    request = Request(counts, settings.scorer, settings.k, settings.scaling, settings.metric, seed, gap, rule.thinning)
    if not names:
        raise RarecutError("No column is left to be a feature. Name some with --features, or exclude fewer.")
    require_few_features(len(names))
    require_few_features(width := rows.numbers_in_a_row())
    log.info("Sampling the labelled rows")
    drawn = rows.sample(sampling_rates(counts, width), seed)
    rows, sample = _with_rows_to_spare(rows, drawn, roles, rule.window)
    fitted = choose(sample, names, request)

    space, sizes, members = fitted.space, rule.sizes(counts), bool(roles.time or roles.group)
    reference = reference_encoder(space, rule)
    neighbors = NeighborSearch(len(counts), fitted.k, fitted.ranks if fitted.scorer == "snn" else None)
    aim = {"loss": settings.snn_loss, "goal": settings.goal, "subsets": settings.subsets, "seed": seed}
    fit_weights = partial(train_weights, counts=counts, ranks=fitted.ranks, **aim)  # type: ignore[arg-type]
    try:
        stored, total_weight = rows.build_index(
            reference, fitted.sample, sizes, folder, family=settings.hash, seed=seed, members=members
        )
        check_k(fitted.k, total_weight)
        plan = choose_plan(stored, settings.plan, settings.index_memory, members=members)
        search = IndexSearch(stored, plan, neighbors, space.dimensions, leaves_out=True, members=members)
        probing = rows.calibrate(search, fitted.sample, rule, settings.fidelity, seed)
        log.info("Scoring the training rows")
        with rows.left_out_scores(search, _leaving_out(reference, probing.probe_radius), fit_weights) as scores:
            cut = scores.best_cut(settings.goal, seed)
        days = _day_numbers(drawn.times, settings.timezone) if labels.days else None
        values = value_profiles(space, drawn, days, fitted.evidence["feature_weights"])
        for name in settings.history.recipe.label_names if settings.history else ():
            values.pop(name, None)  # they rise and fall with waves of fraud
        profile = _profile(rows, space, cut).model_copy(update={"values": values, "unused": space.unused_columns})
    except BaseException:
        files.remove(folder)
        raise

    evidence = {
        **chance_evidence(cut.histogram, cut.threshold, _cause_of_chance(fitted, labels)),
        **plan.summary(),
        **fitted.evidence,
        **settings.evidence,
        "features": list(names),
        "labels": labels.summary(),
        "search": {"hash": settings.hash, "asked_fidelity": settings.fidelity, **probing.summary()},
        "reference": {"rows": round(sum(sizes)), "thinning": rule.thinning, "time_window": rule.window},
        "tuning": cut.notes,
    } | ({"snn": scores.snn_summary} if scores.snn else {})
    scorer = StoredScorer(
        space=space,
        k=fitted.k,
        snn=scores.snn,
        kinds=labels.kinds,
        hash=settings.hash,
        reach=probing.probe_radius,
        blocks=stored.blocks,
        files=dict(stored.files),
        folder=folder,
    )
    model = Model(
        roles=roles,
        labels=settings.labels,
        goal=settings.goal,
        threshold=cut.threshold,
        scorer=scorer,
        seed=seed,
        timezone=settings.timezone,
        trained_days=labels.days,
        tuned_through=labels.days and labels.days[1],
        profile=profile,
        history=settings.history,
        where=settings.where,
        evidence=evidence,
    )
    return TrainedModel(model, cut.histogram)


def _label_gap(history: StoredHistory | None, labels: LabelCounts) -> float:
    """History carries a label into later rows, so held-out rows wait the whole delay, if the days can spare it."""
    if not (history and labels.time_span):
        return 0.0
    return min((history.recipe.label_delay or 0) * DAY, np.ptp(labels.time_span) / 5)


def _with_rows_to_spare(
    rows: TrainingRows, sample: LabelledSample, roles: Roles, window: float
) -> tuple[TrainingRows, LabelledSample]:
    """A row is scored without its own time and group. Where that would leave it none of its class, it is not."""
    sides = [(name, side) for name, side in (("positive", sample.rare), ("negative", ~sample.rare)) if side.sum() > 1]
    at_one_time = [name for name, side in sides if np.ptp(sample.times[side]) <= window]
    in_one_group = [name for name, side in sides if sample.groups[side].all() and not np.ptp(sample.groups[side])]
    for classes, column, working, way_out in (
        (at_one_time, roles.time, TIME, "Give rows from several days or times"),
        (in_one_group, roles.group, GROUP, "Give rows of several groups"),
    ):
        if classes:
            whose = "rows" if len(classes) == 2 else f"{classes[0]} rows"
            warnings.warn(
                f"All {whose} have {'about ' * (working == TIME and window > 0)}the same {column!r}, so it cannot set "
                f"rows apart, and training ignores it. The figures may be too hopeful for new rows. {way_out}.",
                RarecutWarning,
                stacklevel=4,
            )
            blank = {"times": sample.times * np.nan} if working == TIME else {"groups": sample.groups * 0}
            rows, sample = rows.without(working), replace(sample, **blank)
    return rows, sample


def _leaving_out(reference: Reference, probe_radius: float) -> Encode:
    def encode(rows: pa.Table) -> tuple[Queries, np.ndarray]:
        vectors, statuses, held = reference(rows)
        return Queries.of(vectors, probe_radius, held), statuses

    return encode


def _profile(rows: TrainingRows, space: FeatureSpace, cut: Cut) -> Profile:
    profile = rows.with_health(training_profile(cut.histogram, cut.threshold), space)
    varied = [
        each.name for each in space.inputs if each.categories and len(each.categories.codes) > profile.rows / 1000
    ]
    return profile.expecting_new(rows.lone_categories(varied))


def _day_numbers(seconds: Floats, timezone: str) -> Ints:
    instants = pa.array(np.floor(seconds), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", "UTC"))
    return days_of(instants, timezone).cast(pa.int32()).fill_null(-1).to_numpy()


def _cause_of_chance(fitted: Fitted, labels: LabelCounts) -> str:
    if not np.ptp(fitted.sample.vectors, axis=0).any():
        names = ", ".join(map(repr, fitted.space.columns[:5])) + ", ..." * (len(fitted.space.columns) > 5)
        return f"Its features are constant ({names}), so all rows look alike. Train on columns that vary."
    if (positives := sum(labels.counts[1:])) < FEW_POSITIVES:
        return f"It has only {positives} positive row{'s' * (positives > 1)} to learn from. Label more."
    return "Its features do not tell positives from negatives. Check the label and its join, or add features."
