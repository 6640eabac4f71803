"""Scoring: one row out for each row in, with its score and its decision. `score_to_table` is the nightly job."""

import os
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from pyspark.sql import DataFrame

from rarecut.checks.findings import Gate, WithheldError
from rarecut.checks.night import passed_limits
from rarecut.columns.times import time_zone
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files
from rarecut.filesystem.uris import Location
from rarecut.lake.csv_queue import csv_beside
from rarecut.lake.session import quick_arrow
from rarecut.model.version import Model
from rarecut.scoring.plans import choose_plan
from rarecut.scoring.unusual import Unusual
from rarecut.settings.jobs import NightSettings, ScoreSettings
from rarecut.settings.options import job
from rarecut.settings.values import RelativeDay
from rarecut.spark.alerts.explained import with_explanations
from rarecut.spark.alerts.limits import AlertLimits, as_asked
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.columns import require_dataframe
from rarecut.spark.inputs.days import DayRange
from rarecut.spark.inputs.rules import rulebook_of
from rarecut.spark.nights.queue import check_queue_place, report_queue
from rarecut.spark.nights.run import NightlyRun, StagedNight
from rarecut.spark.nights.source import Source, refuse_trained_days
from rarecut.spark.nights.summary import RunSummary
from rarecut.spark.search.scored_table import scored_table, scoring_of
from rarecut.spark.workspace import staged, until_exit
from rarecut.store import Store
from rarecut.training.trained import TrainedModel, as_trained

WITHOUT_SPARK = "rarecut.Predictor.load(store).predict(rows)"


@job
def score(frame: DataFrame, model: TrainedModel | Model | Location, settings: ScoreSettings) -> DataFrame:
    """Score and decide each row of a frame. Only a history's past is checked: `score_to_table` checks the rows too.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        Rows with the model's feature columns.
    model : TrainedModel, str or path
        A model, or its store.

    Returns
    -------
    pyspark.sql.DataFrame
        The scored table. It is lazy, and each action on it searches again, so write it once. Under `max_alerts` or
        `unusual`, and `exact_alerts` with reasons or neighbours, the search runs at once.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(400).selectExpr("id", "id % 100 AS x", "id % 100 >= 90 AS fraud")
    >>> model = rs.train(rows, id="id", label="fraud", scorer="knn", k=3, scaling="none")
    >>> rs.score(rows, model).where("flagged").count()
    40
    """
    require_dataframe(frame, "score", WITHOUT_SPARK)
    trained, span = as_trained(model, settings.version), _span(settings.date)
    chosen, only_day = as_asked(trained.model, settings), span.first if span and span.first == span.last else None
    plan = choose_plan(chosen.scorer, settings.plan, settings.index_memory)
    limits = AlertLimits.of(chosen, settings, day_by_day=only_day is not None)
    if span and not only_day and limits.is_cap:
        cap = option("max_alerts")
        raise RarecutError(f"Here {cap} would cap the whole range at once. `rs.score_to_table` caps each day.")
    source = Source(frame, past=settings.past, scored=settings.scored)
    if chosen.history:  # the rows and their past are two readings of one frame
        source = until_exit(source.repeatable(settings.staging))
    night = source.read(chosen, span)
    rulebook, unusual = rulebook_of(night.rows, chosen, settings.lists), Unusual.of_whole_days(chosen)
    if not settings.allow_in_sample:
        refuse_trained_days(night.rows, trained, only_day)
    night = with_night_history(night, source, chosen, span, settings.keep)
    if night.past and night.past.days:
        _, faults = check_night_past(night, chosen, None, accepted_in(trained.store, chosen, night.past.days[0]))
        Gate(settings.strict, settings.accept).enforce(faults, outcome="Nothing was scored.")
    scored = limits.settled(scored_table(night.rows, chosen, plan, settings, span, rulebook=rulebook, unusual=unusual))
    late, few = limits.chosen_late if settings.reasons or settings.explain else None, limits.may_change
    if few is not None or late is not None:
        scored = until_exit(staged(scored, settings.staging))
    decided = limits.limited(limits.with_unusual(scored if few is None else scored.where(few)))
    if late is not None:
        scoring = scoring_of(night.rows, chosen, plan, settings, unusual=unusual)
        decided = with_explanations(decided, late, night.rows, scoring, limits.added)
    return decided if few is None else scored.where(~few).union(decided)


@job
def score_to_table(
    input: DataFrame | Location, model: TrainedModel | Location, output: Location, settings: NightSettings
) -> dict[str, Any]:
    """Read, score, decide, check and publish, as `rarecut score` does. A failure leaves the output as it was.

    With `report`, it then writes the queue of the published alerts, or a page on why the night was withheld.

    A range of days is scored in one pass and checked whole. Each day is then published as a single night would be.

    Parameters
    ----------
    input : pyspark.sql.DataFrame, str or path
        The rows, or a table's path or catalog name, which the active Spark session reads.
    model : TrainedModel, str or path
        A saved model, or its store.
    output : str or path
        The scored table: a path or a catalog name. With `date`, only that day is replaced.

    Returns
    -------
    dict
        The summary: "rows", "flagged", "capped", "unscored", "undated", "version", "late", "drift", "faults" and more.
        For a range, the totals, and each night's own under "days". A DriftError carries it as `summary`.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(400).selectExpr("id", "id % 100 AS x", "id % 100 >= 90 AS fraud")
    >>> model = rs.train(rows, id="id", label="fraud", scorer="knn", k=3, scaling="none")
    >>> _ = model.save("nightly_example/model")
    >>> summary = rs.score_to_table(rows, model, "nightly_example/scored", max_alerts=25)
    >>> summary["flagged"], summary["capped"]
    (25, 15)
    """
    return run_nights(input, model, output, settings).as_dict()


def run_nights(
    input: DataFrame | Location, model: TrainedModel | Location, output: Location, settings: NightSettings
) -> RunSummary:
    if not isinstance(input, str | os.PathLike):
        require_dataframe(input, "score_to_table", WITHOUT_SPARK)
    source = Source(input, settings.where, settings.csv_options, settings.date_partition, settings.past)
    store, version = _stored(model, settings.version)
    span, may_grow = _days(settings, store, version)
    if report := settings.report:
        check_queue_place(report, [*source.places(), store, output, *settings.lists.values()])

    with quick_arrow(source.spark), NightlyRun(source, store, output, settings, span, may_grow).opened() as run:
        nights = run.stage(version)
        try:
            _require_sound(run, nights, summary := run.summary(nights, published=False))
        except WithheldError as stop:
            if report:
                report_queue(run, nights, summary, str(stop))
                stop.summary["report"] = report
            raise
        for place, night in enumerate(nights):
            run.publish(night, after_others=place > 0)
        summary = run.summary(nights, published=True)
        if not report:
            return summary
        report_queue(run, nights, summary)
        return replace(summary, written={"report": report, "verdicts": csv_beside(report)})


def _require_sound(run: NightlyRun, nights: list[StagedNight], summary: RunSummary) -> None:
    for night in nights:
        is_judged = night.summary.rows and not run.is_late(night)
        if is_judged and (drifted := passed_limits(night.summary.drift, night.model, run.settings)):
            rows = f"the rows of {night.day}" if summary.backfill else "the rows"
            message = f"Nothing was published, as {rows} have drifted past the limit: {drifted}"
            raise WithheldError(message, summary.as_dict())
    run.gate.enforce(summary.faults, summary.as_dict(), "Nothing was published.")


def _span(days: Any) -> DayRange | None:
    if days is None:
        return None
    return DayRange(*days) if isinstance(days, tuple) else DayRange(days, days)


def _days(settings: NightSettings, store: str, version: int | None) -> tuple[DayRange | None, list[date]]:
    """The days that were asked for, and those that may be added to: the late days before them, and today."""
    days, is_today = settings.date, False
    if isinstance(days, RelativeDay):
        zone = time_zone(Store(store).load(version, check_index=False).timezone)
        is_today, days = days.word == "today", days.day(zone)
    if is_today and settings.exact_alerts is not None:
        today, cap = option("date", "today"), option("max_alerts")
        raise RarecutError(f"{option('exact_alerts')} needs the whole day, and {today} adds to it. Use {cap}.")
    if (span := _span(days)) is None:
        return None, []
    late_days = [span.first - timedelta(back) for back in range(settings.late_days, 0, -1)]
    return span, [*late_days, span.first] if is_today else late_days


def _stored(model: TrainedModel | Location, version: int | None) -> tuple[str, int | None]:
    """A published day names its version, so only a stored model may score one."""
    if not isinstance(model, TrainedModel):
        return files.absolute(model), version
    if model.store is None:
        raise RarecutError("This model has no version yet. Call its save(path) first, then publish its scores.")
    return model.store, as_trained(model, version).version
