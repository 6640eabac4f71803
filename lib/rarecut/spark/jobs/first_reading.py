"""Training's first reading: its rows with their labels and history, counted and checked, and their features."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.identifiers import without_identifiers
from rarecut.checks.soundness import check_before_fitting
from rarecut.columns.working import KIND, MATURED
from rarecut.errors import RarecutWarning, option
from rarecut.features.fitting import require_few_features
from rarecut.lake.names import column
from rarecut.lake.reading import rows_where
from rarecut.model.roles import StoredHistory
from rarecut.scoring.columns import as_names, feature_names, named_in, require_names, with_blend
from rarecut.settings.jobs import TrainSettings
from rarecut.spark.history.past import as_frame
from rarecut.spark.history.training import (
    delay_from_arrivals,
    recent_with_history,
    with_habits_among,
    with_training_history,
)
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import as_arrived, today
from rarecut.spark.inputs.early_positives import EarlyPositives, early_days
from rarecut.spark.inputs.keys import check_policy_columns
from rarecut.spark.inputs.labels import Labelled, LabelReading, with_labels
from rarecut.spark.inputs.prevented import Prevented, decisions_in, with_decisions
from rarecut.spark.inputs.sources import column_types, is_repeatable
from rarecut.spark.inputs.survey import SurveyedRows, has_more_rows, identifier_suspects, identifiers_among, row_width
from rarecut.training.earning import earning_features
from rarecut.training.fitting import TrainingSettings
from rarecut.training.preparing import RowPreparation
from rarecut.training.sampling import driver_rows, sampling_rates

Fixed = Callable[..., DataFrame]  # a frame, or some columns of it, whose rows are the same at every reading


def first_reading(
    frame: DataFrame,
    label_table: Any,
    training: TrainingSettings,
    settings: TrainSettings,
    within: Column | None,
    fixed: Fixed,
) -> tuple[SurveyedRows, Labelled, EarlyPositives | None, list[str], TrainingSettings]:
    """The rows, counted and checked; the features, less any identifiers; and the settings with what was found.

    Rows that are not `within` the days to train on are still history, as are those that `where` leaves out.
    """
    is_part = bool(settings.where) or within is not None
    features, unasked = _features(frame, training, settings)
    identifiers: dict[str, str] = {}
    if training.history or not is_repeatable(rows_where(frame, settings.where)):
        # These rows will be staged, and no column that identifies a person may be.
        identifiers, unasked = identifiers_among(frame, unasked), set()
        frame = frame.drop(*identifiers.keys() - named_in(settings.where, identifiers) - {*training.rules.rule_columns})
    past = None
    if history := training.history:
        past = None if settings.past is None else as_frame(settings.past, frame, history)
        training = replace(training, history=with_habits_among(history, (past or frame).drop(*identifiers).columns))
        features = _without_unmade(features, history, training)
        made = training.history.recipe.names if training.history else ()
        require_names([*frame.columns, *made], training.rules.rule_columns)
    usable = [name for name in features if name not in identifiers]
    needed = _needed(frame, usable, training)
    whole, label_table = fixed(frame, None if settings.where else needed), fixed(label_table)
    rows = whole if within is None else whole.where(within)
    rows = as_arrived(fixed(rows_where(rows, settings.where), needed) if settings.where else rows, training.roles)
    text_columns, suspects = check_policy_columns(rows, training.rules), identifier_suspects(rows, unasked)
    roles, decisions = training.roles, fixed(decisions_in(settings.scored, frame, settings.id, settings.prevents))
    rules = training.rules.model_copy(update={"prevents": settings.prevents})

    def early_days_of(labelled: Labelled) -> list[date]:
        return early_days(
            labelled, roles, settings.as_of, is_reported=bool(settings.label_time) or settings.label_table is not None
        )

    if training.history:
        rows = with_decisions(rows.select(*map(column, needed)), decisions, roles.id)
        past = fixed(past) or (whole if is_part else None)
        past = past and as_arrived(past, roles)
        labelled, training = _with_history(rows, past, label_table, decisions, training, settings, fixed)
        recent, days = labelled.recent, early_days_of(labelled)
        if days:
            assert training.history is not None
            known_by = settings.as_of or today(roles.timezone)
            recent = recent_with_history(rows, past, training.history, roles, label_table, decisions, days, known_by)
            recent = fixed(recent.where(F.col(KIND) > 0))
        prevented = labelled.prevented(roles, rules)
        weighted, training = _weighted(prevented, training)
        labelled = replace(labelled, frame=weighted)
        reading = LabelReading(labelled.frame, training.roles, training.labels, {MATURED: F.lit(True)})
        surveyed = _surveyed(reading, labelled.frame, usable, suspects, training, settings)
        idle, training = _idle_history(surveyed, labelled, usable, training, settings)
        features, usable = ([name for name in names if name not in idle] for names in (features, usable))
        labelled.notes["history"]["dropped"] = idle
        if not surveyed.is_whole:  # narrower rows allow a larger sample
            surveyed = _surveyed(reading, labelled.frame, usable, suspects, training, settings)
    else:
        reading = LabelReading.of(
            with_decisions(rows, decisions, roles.id), roles, training.labels, label_table, settings.as_of
        )
        prevented = Prevented(reading.rows)
        if decisions is not None:
            prevented = reading.prevented(rules)
        weighted, training = _weighted(prevented, training)
        surveyed = _surveyed(
            replace(reading, rows=weighted, roles=training.roles), rows, usable, suspects, training, settings
        )
        labelled = surveyed.labelled()
        recent, days = labelled.recent, early_days_of(labelled)
    early = EarlyPositives.among(recent, roles, days) if days else None
    labelled.notes.update(prevented.notes)

    features, left_out = without_identifiers(features, identifiers | surveyed.identifiers(suspects))
    types = column_types(frame, _needed(frame, features, replace(training, roles=roles)))
    training = replace(
        training,
        text_columns=text_columns,
        evidence=labelled.notes | check_before_fitting(training.gate, labelled.faults, labelled.notes) | left_out,
        implied_group=surveyed.implied_group(_group_keys(training)),
        origin=training.origin and training.origin.model_copy(update={"columns": types}),
    )
    return surveyed, labelled, early, features, training


def _weighted(prevented: Prevented, training: TrainingSettings) -> tuple[DataFrame, TrainingSettings]:
    """The rows with each control row in place of those that it stands for."""
    for band in prevented.bands:
        if not (band.has_evidence or band.is_rule):
            warnings.warn(
                f"The band {band.band!r} prevented {band.unknown.rows:,} outcomes, and has only {band.controls.rows:,} "
                "control rows. The new model learns little of what that band stops, and its highest cuts are unsure. "
                f"Train on earlier days too, or let some through with {option('control', 0.02)}.",
                RarecutWarning,
                stacklevel=7,
            )
    rows, roles = prevented.weighted(training.roles, prevented.sampled())
    return rows, replace(training, roles=roles)


def _features(frame: DataFrame, training: TrainingSettings, settings: TrainSettings) -> tuple[list[str], set[str]]:
    """The columns that a scorer may read, and those of them that no option names, which may prove identifiers."""
    recipe = training.history.recipe if training.history else None
    names = feature_names(frame.columns, training.roles, settings.features, settings.exclude, recipe, settings.case)
    names = with_blend(frame.columns, names, training.roles, settings.blend)
    require_columns(frame, settings.categorical)
    return names, set(names) - {*settings.column_names, *(recipe.columns if recipe else ())}


def _needed(frame: DataFrame, features: list[str], training: TrainingSettings) -> list[str]:
    """The input's columns that training reads."""
    names = as_names([*features, *training.roles.among(frame.columns), *training.rules.columns])
    names = as_names([*names, *training.rules.rule_columns])
    if training.history:
        return [name for name in as_names([*names, *training.history.columns]) if name in frame.columns]
    return names


def _group_keys(training: TrainingSettings) -> list[str]:
    """The columns that may stand in for a group that is not named."""
    keys = training.history.recipe.key_columns if training.history else ()
    return [] if training.roles.group else as_names(filter(None, [training.rules.case, *keys]))


def _with_history(
    rows: DataFrame,
    past: DataFrame | None,
    label_table: Any,
    decisions: DataFrame | None,
    training: TrainingSettings,
    settings: TrainSettings,
    fixed: Fixed,
) -> tuple[Labelled, TrainingSettings]:
    """The labels are checked first, as the features take long."""
    roles, labels, history, as_of = training.roles, training.labels, training.history, settings.as_of
    assert history is not None
    if settings.label_time and settings.label_delay is None:
        delay, as_of = delay_from_arrivals(rows, history, roles.id, label_table, as_of)
        labels = labels.model_copy(update={"label_delay": delay})
    labelled = with_labels(rows, roles, labels, label_table=label_table, as_of=as_of, unique_ids=True)
    labelled, history = with_training_history(labelled, past, history, roles, label_table, decisions, fixed)
    return labelled, replace(training, labels=labels, history=history)


def _without_unmade(features: list[str], asked: StoredHistory, training: TrainingSettings) -> list[str]:
    unmade = {*asked.recipe.names} - {*(training.history or asked).recipe.names}
    return [name for name in features if name not in unmade]


def _idle_history(
    surveyed: SurveyedRows, labelled: Labelled, usable: list[str], training: TrainingSettings, settings: TrainSettings
) -> tuple[list[str], TrainingSettings]:
    """The history features that earn nothing, and the settings with a recipe that reads no column for them alone."""
    history = training.history
    assert history is not None
    names = [name for name in usable if name != settings.blend]
    preparation = RowPreparation(training.roles, names, settings.categorical, training.group)
    sample = preparation.sample(surveyed.usual_rows(labelled.counts), sampling_rates(labelled.counts, surveyed.width))
    earning = earning_features(sample, names, history.recipe, settings.features, settings.seed)
    history = history.model_copy(
        update={"recipe": history.recipe.with_categories_of([*earning, *training.rules.rule_columns])}
    )
    return [name for name in names if name not in earning], replace(training, history=history)


def _surveyed(
    reading: LabelReading,
    unjoined: DataFrame,
    features: list[str],
    suspects: list[str],
    training: TrainingSettings,
    settings: TrainSettings,
) -> SurveyedRows:
    """`unjoined` are the same rows before any label table, which are quicker to count."""
    width = row_width(unjoined, features)
    require_few_features(width - len(suspects))
    is_small = not has_more_rows(unjoined, driver_rows(width))
    widest = RowPreparation(
        training.roles, features, settings.categorical, training.roles.group, training.rules, training.rulebook
    )
    return SurveyedRows.read(reading, widest, [*suspects, *_group_keys(training)], width, settings.seed, is_small)
