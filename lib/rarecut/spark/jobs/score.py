"""Scoring: one row out for each row in, with its score and its decision."""

from collections.abc import Iterable
from datetime import date as Date
from numbers import Integral

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.filesystem.files import Location
from rarecut.model.version import Model
from rarecut.runtime.explanations import MAX_EXPLAIN
from rarecut.runtime.plans import INDEX_MEMORY, check_plan
from rarecut.runtime.trained import TrainedModel, as_trained
from rarecut.spark.inputs.columns import ID, SCORE, column, require_columns
from rarecut.spark.inputs.days import day_of, parse_day
from rarecut.spark.inputs.trained_days import refuse_trained_days
from rarecut.spark.inputs.training_rows import as_names
from rarecut.spark.jobs.decisions import cap_alerts, check_max_alerts, decision, identity_text
from rarecut.spark.jobs.scores import NEAREST_CLASS, NEIGHBORS, STATUS, with_scores
from rarecut.spark.workspace import staged_until_exit

ADDED = (
    *("score", "flag_probability", "flagged", "score_status", "model_version", "scorer_version"),
    *("nearest_class", "neighbors", "score_date"),
)


def score(
    frame: DataFrame,
    model: TrainedModel | Model | Location,
    *,
    version: int | None = None,
    keep: str | Iterable[str] = (),
    date: str | Date | None = None,
    explain: int = 0,
    max_alerts: int | None = None,
    allow_in_sample: bool = False,
    plan: str = "auto",
    index_memory: str | int = INDEX_MEMORY,
    prefix: str = "",
    staging: Location | None = None,
) -> DataFrame:
    """The scored table of a frame, under a model or a store's path. The keywords are the flags of `rarecut score`.

    It is lazy: each action on it searches again, so write it once. `max_alerts` searches at once, into `staging`.
    """
    trained = as_trained(model, version)
    model, day = trained.model, None if date is None else parse_day(date)
    check_plan(plan, index_memory)
    check_explain(explain)
    if explain and model.scorer is None:
        raise RarecutError("--explain needs reference rows, but this model only cuts an outside score. Leave it out.")
    if max_alerts is not None:
        check_max_alerts(max_alerts)
    rows = rows_of_day(frame, model, day)
    names = _kept_names(rows, model, as_names(keep), prefix)
    if not allow_in_sample:
        refuse_trained_days(rows, trained, day)

    # Under working names, so that nothing a user calls a column can clash with ours on the way.
    kept = {name: f"_rarecut_kept{position}" for position, name in enumerate(names)}
    carried = [column(name).alias(working) for name, working in kept.items()]
    if explain or 0 < model.threshold.p < 1:
        carried.append(_identity(rows, model, names).alias(ID))
    scores = with_scores(rows, carried, model, explain, plan, index_memory)

    probability, flagged = decision(F.col(SCORE), F.col(ID), model.threshold, model.seed)
    versions = (F.lit(number).cast("int") for number in (model.version, model.scorer_version))
    optional = (F.col(name) if name in scores.columns else None for name in (NEAREST_CLASS, NEIGHBORS))
    added = (F.col(SCORE), probability, flagged, F.col(STATUS), *versions, *optional, F.lit(day) if day else None)
    scored = scores.select(
        *(F.col(working).alias(name, metadata=rows.schema[name].metadata) for name, working in kept.items()),
        *(value.alias(prefix + name) for name, value in zip(ADDED, added, strict=True) if value is not None),
    )
    return scored if max_alerts is None else capped(staged_until_exit(scored, staging), model, max_alerts, prefix)


def rows_of_day(frame: DataFrame, model: Model, date: Date | None) -> DataFrame:
    """The rows of one day by the model's time column and zone; all rows for None."""
    if date is None:
        return frame
    if not model.roles.time or (day := day_of(frame, model.roles.time, model.timezone)) is None:
        raise RarecutError(
            f"--date {date} needs each row's day, but the model has no date or timestamp column. Train with --time, "
            "or choose the rows with --where and leave --date out."
        )
    return frame.where(day == F.lit(date))


def capped(scored: DataFrame, model: Model, max_alerts: int, prefix: str = "") -> DataFrame:
    """A staged scored table with at most `max_alerts` rows flagged. Only those keep their neighbours."""
    names = [name for name in scored.columns if name not in {prefix + added for added in ADDED}]
    identity = _identity(scored, model, names)
    scored = cap_alerts(scored, max_alerts, identity=identity, seed=model.seed, prefix=prefix)
    if (neighbors := prefix + "neighbors") in scored.columns:
        return scored.withColumn(neighbors, F.when(column(prefix + "flagged"), column(neighbors)))
    return scored


def _identity(rows: DataFrame, model: Model, kept: list[str]) -> Column:
    # A row whose id is null must decide alike whatever is kept beside it.
    roles = model.roles
    always = [name for name in kept if name in (roles.time, roles.group, roles.weight, roles.amount)]
    return identity_text(rows, roles.id, always if roles.id else kept)


def _kept_names(rows: DataFrame, model: Model, keep: list[str], prefix: str) -> list[str]:
    roles = model.roles
    require_columns(rows, [roles.id, *keep])
    present = [name for name in (roles.time, roles.group, roles.weight, roles.amount) if name in rows.columns]
    names = as_names([roles.id, *keep, *filter(None, present)] if roles.id else rows.columns)
    if roles.score == prefix + "score" and roles.score in names:
        names.remove(roles.score)  # an outside score comes back under its own name
    require_columns(rows, names)
    if taken := [name for name in names if name.lower() in {(prefix + added).lower() for added in ADDED}]:
        raise RarecutError(
            f"The column {taken[0]!r} would be kept, but the scored table has its own column of that name. "
            "Set the added columns apart with --prefix, such as --prefix rarecut_."
        )
    return names


def check_explain(explain: int) -> None:
    if not (isinstance(explain, Integral) and 0 <= explain <= MAX_EXPLAIN):
        raise RarecutError(f"--explain is {explain!r}. Give a whole number from 0 to {MAX_EXPLAIN}.")
