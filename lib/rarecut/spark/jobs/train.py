"""Training on Spark: check what is asked, read the rows once, and hand them to training/fitting.py."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Gate
from rarecut.checks.soundness import require_sound
from rarecut.columns.working import FINGERPRINT, MATURED
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files
from rarecut.lake.names import column
from rarecut.lake.session import quick_arrow
from rarecut.model.origin import InputTable, Origin
from rarecut.model.roles import Roles
from rarecut.policies.policy import asked_policy
from rarecut.settings.jobs import TrainSettings
from rarecut.settings.options import job
from rarecut.settings.steps import SearchSettings
from rarecut.spark.history.training import (
    asked_history,
)
from rarecut.spark.inputs.columns import TIMES
from rarecut.spark.inputs.days import as_arrived, row_day
from rarecut.spark.inputs.early_positives import EarlyPositives, WithEarlyPositives
from rarecut.spark.inputs.label_join import label_name, label_settings
from rarecut.spark.inputs.labels import Labelled, LabelReading
from rarecut.spark.inputs.prevented import STANDS_FOR, own_weight
from rarecut.spark.inputs.rules import read_rulebook, with_list_places
from rarecut.spark.inputs.sources import SourceTable, repeatable
from rarecut.spark.inputs.survey import SurveyedRows
from rarecut.spark.inputs.trained_rows import fingerprint_of, remembering_rows
from rarecut.spark.jobs.first_reading import first_reading
from rarecut.spark.jobs.trial import TrainingDays, with_trial
from rarecut.spark.nights.counts import with_amount_size
from rarecut.spark.search.training_rows import SparkRows
from rarecut.spark.workspace import workspace_folder
from rarecut.store import Store
from rarecut.training.fitting import TrainingSettings, fit_model
from rarecut.training.memory_rows import MemoryRows
from rarecut.training.preparing import RowPreparation, likely_time
from rarecut.training.sampling import driver_rows
from rarecut.training.trained import TrainedModel, publish
from rarecut.training.trained_rows import fingerprinted_columns


@job
def train(frame: DataFrame | files.Location, settings: TrainSettings) -> TrainedModel:
    """Index a labelled table, and tune the cut on its rows' left-out scores. The keywords are `rarecut train`'s flags.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame, str or path
        The rows to learn from. Given a table's path or name, the version records it and its Delta or Iceberg snapshot.

    Returns
    -------
    TrainedModel
        With its `threshold` and `summary`. Its `save` adds it to a store. Given `model`, that has been done, and the
        summary has the "version", whether it was "promoted", and the "reason".

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(400).selectExpr("id", "id % 100 AS x", "id % 100 >= 90 AS fraud")
    >>> model = rs.train(rows, id="id", label="fraud", scorer="knn", k=3, scaling="none")
    >>> model.threshold.recall
    1.0
    """
    trained = new_version(frame, settings)
    if settings.model:
        publish(trained, store := Store(settings.model), if_better=settings.promote_if_better)
        require_sound(trained.model, store, trained.summary)
    return trained


def new_version(frame: Any, settings: TrainSettings) -> TrainedModel:
    """Trained and, where that is asked, tried against the current version. It is not yet stored."""
    if settings.promote_if_better and not settings.model:
        raise RarecutError(
            f"{option('promote_if_better')} needs the current version. Name its store: {option('model')}."
        )
    without_spark = "rarecut.sklearn.AutoClassifier"
    frame, table = SourceTable.of(frame, "train", without_spark, settings.timezone, settings.csv_options)
    training, label_table = _checked(frame, table, settings)
    days = TrainingDays.of(frame, label_table, training, settings)
    store = Store(workspace_folder(frame.sparkSession, settings.workspace or settings.model))
    trained = _fitted(frame, label_table, training, settings, days.within(frame, training.roles), store)
    if days.trial:
        trained.model = with_trial(trained.model, days, frame, label_table, settings, files.join(store.uri, "staging"))
    return trained


def _fitted(
    frame: DataFrame,
    label_table: Any,
    training: TrainingSettings,
    settings: TrainSettings,
    within: Column | None,
    store: Store,
) -> TrainedModel:
    staging = files.join(store.uri, "staging")

    with ExitStack() as cleanup:
        cleanup.enter_context(quick_arrow(frame.sparkSession))

        def fixed(rows: Any, columns: Iterable[str] | None = None) -> DataFrame:
            return cleanup.enter_context(repeatable(rows, columns, staging))

        surveyed, labelled, early, features, training = first_reading(
            frame, label_table, training, settings, within, fixed
        )
        preparation = RowPreparation(
            training.roles, features, settings.categorical, training.group, training.rules, training.rulebook
        )
        # A model with no days knows its rows again by their fingerprints. A blended score will be another by then.
        lasting = [name for name in features if name != settings.blend]
        known_by = (
            () if labelled.days else fingerprinted_columns(settings.id, surveyed.usual_rows(labelled.counts), lasting)
        )
        fingerprint = fingerprint_of(labelled.frame, settings.id, known_by)

        indexed = _with_early_rows(surveyed.reading, labelled, early, settings) if early else surveyed.reading
        rows: MemoryRows | SparkRows
        matured: MemoryRows | SparkRows
        if sum(labelled.counts) + labelled.unlabelled <= driver_rows(surveyed.width):
            matured = rows = MemoryRows(preparation.in_order(surveyed.all_rows()), features)
            if early:
                whole = SurveyedRows.read(indexed, preparation, [], surveyed.width, settings.seed, True)
                rows = MemoryRows(preparation.in_order(whole.all_rows()), features)
        else:
            surveyed = replace(surveyed, reading=indexed)
            source = surveyed.source(preparation, labelled.counts, None if labelled.days else fingerprint)
            matured = rows = SparkRows(source, staging, cleanup)
        fitted = WithEarlyPositives(matured, rows, labelled.days[1]) if early and labelled.days else rows
        trained = fit_model(fitted, features, labelled, training, store.new_scorer_folder())
        # Control rows' weights are no column of the user's.
        model = trained.model.model_copy(
            update={"roles": training.roles.model_copy(update={"weight": settings.weight})}
        )
        trained.model = with_amount_size(early.recorded(model, labelled) if early else model, labelled.frame)
        if labelled.days:
            return trained
        staged = rows.parts if isinstance(rows, SparkRows) else None
        fingerprints = labelled.frame.withColumn(FINGERPRINT, fingerprint) if staged is None else staged
        return remembering_rows(trained, fingerprints, sum(labelled.counts), known_by)


def _with_early_rows(
    reading: LabelReading, labelled: Labelled, early: EarlyPositives, settings: TrainSettings
) -> LabelReading:
    rows = early.frame.withColumn(STANDS_FOR, own_weight(settings.weight))
    shared = [column(name) for name in labelled.frame.columns if name in rows.columns]
    both = labelled.frame.select(*shared).union(rows.select(*shared))
    return LabelReading(both, reading.roles, reading.rules, {MATURED: F.lit(True)})


def _checked(frame: DataFrame, table: InputTable | None, settings: TrainSettings) -> tuple[TrainingSettings, Any]:
    """What is asked of training, and the label table if that came as a DataFrame."""
    label = label_name(settings.label, settings.label_table, settings.positives_only)
    named = {
        name: getattr(settings, name) for name in ("id", "time", "time_unit", "timezone", "group", "weight", "amount")
    }
    roles = Roles.of(frame.columns, label=label, **named)
    arrived = as_arrived(frame, roles)
    labels, label_table = label_settings(
        settings.positive, settings.label_table, settings.positives_only, settings.label_delay, settings.csv_options
    )
    rules, goal = asked_policy(settings)
    history = asked_history(arrived, roles, labels, settings)
    for demands in (goal, rules):
        demands.require(amounts=roles.amount is not None, days=row_day(arrived, roles) is not None)
    rules.require_unlabelled(label, settings.label_time)
    rules = with_list_places(rules)
    dated = [field.name for field in frame.schema if isinstance(field.dataType, TIMES)]
    training = TrainingSettings(
        roles=roles,
        labels=labels,
        goal=goal,
        rules=rules,
        rulebook=read_rulebook(arrived, rules, roles, history.recipe.names if history else ()),
        search=settings.only(SearchSettings),
        likely_time=likely_time(frame.columns, dated),
        where=settings.where,
        history=history,
        origin=Origin.of_job("train", settings, table, frame.schema),
        gate=Gate(settings.strict, settings.accept),
    )
    return training, label_table
