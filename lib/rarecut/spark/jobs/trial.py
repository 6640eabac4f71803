"""The days that training learns from, and the later ones on which its model is tried against the current version."""

import logging
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.promotion import ModelTrial, days_to_hold_back, judge_models
from rarecut.checks.soundness import unsound
from rarecut.columns.working import DAY, KIND, MATURED
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.lake.names import column
from rarecut.lake.reading import rows_where
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.tuning import as_cut
from rarecut.settings.jobs import TrainSettings
from rarecut.spark.history.training import delay_from_arrivals
from rarecut.spark.inputs.days import as_arrived, row_day, within_own_days
from rarecut.spark.inputs.early_positives import days_of_early_positives
from rarecut.spark.inputs.labels import LabelReading, with_labels
from rarecut.spark.inputs.named_labels import with_named_tables
from rarecut.spark.inputs.prevented import PREVENTED, decisions_in, with_decisions
from rarecut.spark.jobs.score import score
from rarecut.spark.metrics.histogram import SparkPolicyRows, cluster_of
from rarecut.spark.workspace import scratch_folder, staged
from rarecut.store import Store
from rarecut.training.fitting import TrainingSettings
from rarecut.training.update import without_update

_PREFIX, _ROW = "_rarecut_trial_", "_rarecut_trial_row"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingDays:
    """An end that is None is open. The `trial` of a new model against `current` has its days, or else its verdict."""

    first: date | None = None
    last: date | None = None
    trial: ModelTrial | None = None
    current: Model | None = None

    @classmethod
    def of(cls, frame: DataFrame, label_table: Any, training: TrainingSettings, settings: TrainSettings) -> Self:
        if not (settings.train_days or settings.promote_if_better):
            return cls()
        if row_day(as_arrived(frame, training.roles), training.roles) is None:
            asked = option("promote_if_better" if settings.promote_if_better else "train_days")
            raise RarecutError(f"{asked} counts days. Name a date or timestamp column with {option('time')}.")
        if settings.promote_if_better and not settings.id:
            raise RarecutError(f"{option('promote_if_better')} compares row by row. Name the id with {option('id')}.")
        if not (positives := _positives_by_day(frame, label_table, training, settings)):
            return cls()  # training will say what is wrong with the labels
        last, trial, current = None, None, None
        if settings.promote_if_better and (store := Store(settings.model or "")).current() is not None:
            current = store.load(check_index=False)
            held = [] if store.held() else days_to_hold_back(positives, _seen_through(current), settings.train_days)
            trial = ModelTrial(verdict="held" if store.held() else "too_few_labels", version=current.version)
            if held:
                last, trial = held[0] - timedelta(1), trial.model_copy(update={"days": (held[0], held[-1])})
        newest = max(day for day in positives if last is None or day <= last)
        return cls(newest - timedelta(settings.train_days - 1) if settings.train_days else None, last, trial, current)

    def within(self, frame: DataFrame, roles: Roles) -> Column | None:
        return within_own_days(frame, roles, self.first, self.last) if self.first or self.last else None


def _positives_by_day(
    frame: DataFrame, label_table: Any, training: TrainingSettings, settings: TrainSettings
) -> Counter[date]:
    """Of every day whose labels are known."""
    roles, labels, as_of = training.roles, training.labels, settings.as_of
    rows, positives = as_arrived(rows_where(frame, settings.where), roles), Counter[date]()
    if training.history and settings.label_time and settings.label_delay is None:
        delay, as_of = delay_from_arrivals(rows, training.history, roles.id, label_table, as_of)
        labels = labels.model_copy(update={"label_delay": delay})
    for group in LabelReading.of(rows, roles, labels, label_table, as_of).tally():
        if group[MATURED] and group[DAY] and group[KIND] is not None:
            positives[group[DAY]] += group["rows"] if group[KIND] > 0 else 0
    return positives


def _seen_through(model: Model) -> date:
    if not (days := days_of_early_positives(model) or model.trained_days):
        raise RarecutError(
            f"Version {model.version} does not say which days it trained on, so no day is fit to judge it. "
            f"Train once without {option('promote_if_better')}, and promote that version."
        )
    return days[1]


def with_trial(
    new: Model, days: TrainingDays, frame: DataFrame, label_table: Any, settings: TrainSettings, staging: str
) -> Model:
    """The new model, with how it did against the current one in its evidence."""
    trial, current = days.trial, days.current
    assert trial is not None and current is not None
    if trial.days and not unsound(new):
        log.info("Comparing it with version %s", current.version)
        if current.policy.rules.prevents_outcomes and settings.scored is None:
            warnings.warn(
                f"Version {current.version} prevents outcomes, and its blocks will count as false alerts, which "
                f"favours the new model. Give its scored table as {option('scored')}.",
                RarecutWarning,
                stacklevel=5,
            )
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(scratch_folder(frame.sparkSession, staging))
            # An update has learned the frauds of these very days.
            sides = without_update(current), new
            rows = _scored_by(sides, trial.days, frame, label_table, settings, folder, cleanup)
            trial = judge_models(trial, rows, new)
    return new.model_copy(update={"evidence": new.evidence | {"trial": trial.model_dump(mode="json")}})


def _scored_by(
    models: tuple[Model, Model],
    days: tuple[date, date],
    frame: DataFrame,
    label_table: Any,
    settings: TrainSettings,
    folder: str,
    cleanup: ExitStack,
) -> list[SparkPolicyRows]:
    """The labelled rows or cases of these days as each model ranks them. The last model's roles and rules hold."""
    new = models[-1]
    roles, rules, id = new.roles, new.policy.rules, column(str(new.roles.id))
    labels = with_named_tables(new.labels, label_table, folder)
    rows = rows_where(frame, settings.where).where(within_own_days(frame, roles, *days))
    both = as_arrived(rows, roles).select(*map(column, {*roles.among(rows.columns), *rules.columns}))
    for side, model in enumerate(models):
        past = None
        if history := model.history:
            past = frame if settings.past is None else settings.past
            history = history.model_copy(update={"label": roles.label, "labels": labels})
            model = model.model_copy(update={"history": history})
        asked: dict[str, Any] = {"past": past, "scored": settings.scored, "accept": settings.accept, "staging": folder}
        asked |= {
            "unusual": 0,
            "lists": {name: rules.lists[name] for name in model.policy.rules.lists.keys() & rules.lists},
        }
        scored = score(rows, model, keep=roles.id, prefix=_PREFIX, **asked)
        scores = scored.select(id.alias(_ROW), F.col(_PREFIX + "score").alias(f"{_PREFIX}{side}"))
        both = both.join(scores, id == F.col(_ROW), how="left").drop(_ROW)
    both = with_decisions(both, decisions_in(settings.scored, frame, roles.id, settings.prevents), roles.id)
    both = cleanup.enter_context(staged(both, folder))

    labelled = with_labels(both, roles, labels, as_of=settings.as_of, unique_ids=True, both_classes=False)
    prevented = labelled.prevented(roles, rules.model_copy(update={"prevents": settings.prevents}))
    judged, weighted = prevented.weighted(roles, prevented.sampled(to_move_a_cut=True))
    if PREVENTED in judged.columns:
        # Or else a model would gain by overlooking all that the current one stops.
        judged = judged.withColumn(KIND, F.coalesce(KIND, F.when(F.col(PREVENTED).isNotNull(), 1)))
    units = PolicyRules(case=rules.case, rank_by=rules.rank_by)
    keys: dict[str, Any] = {"day": row_day(judged, roles), "cluster": cluster_of(judged, new, rules)}
    return [
        as_cut(SparkPolicyRows.of(judged, f"{_PREFIX}{side}", weighted, units, **keys), units, model.probability)
        for side, model in enumerate(models)
    ]
