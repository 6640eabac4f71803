"""Rows with their history features, and their past's counts by day. Each label counts from when it arrived."""

import os
import warnings
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.times import DATE_ALONE, SECONDS_PER_DAY
from rarecut.columns.working import KIND, LISTED
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.history.day_counts import QUARTER_HOUR, DayCount, fold_counts, greatest_counts
from rarecut.history.events import ARRIVAL, NEVER
from rarecut.history.recipe import Recipe, clocks_lost
from rarecut.lake import read_table
from rarecut.lake.days import TimeColumn
from rarecut.lake.names import column
from rarecut.model.csv_reading import CsvReading
from rarecut.model.roles import LabelRules, StoredHistory
from rarecut.spark.history.features import history_time, with_history
from rarecut.spark.history.spilling import ReadParquet, Spiller
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import time_column
from rarecut.spark.inputs.label_join import (
    JOIN_KEY,
    UNREADABLE,
    UNREADABLE_ARRIVAL,
    arrival_of,
    comparable_ids,
    label_kind,
    listed_kind,
    read_label_table,
    with_listed,
    without_overruled,
)
from rarecut.spark.inputs.prevented import MARKS, PREVENTED, unless_prevented, with_decisions

USUAL_DAYS = 100  # in a table, which only sets the share of its ids that are searched for repeats
ReadPast = Callable[[date, date], DataFrame]  # a table that holds at least the rows from one day to another
IDS_COUNTED_A_DAY = 1_000
WRITE_TIMES = "Write times as 2025-01-31 or 2025-01-31T09:30:00."


class Featured(NamedTuple):
    """`days` are the rows' own, in order. `counts` are of the rows and their past together."""

    rows: DataFrame
    days: list[date]
    counts: dict[date, DayCount]
    labelled: bool


def with_past(
    rows: DataFrame,
    read_past: ReadPast | None,
    history: StoredHistory,
    id: str | None,
    label_table: Any = None,
    *,
    decisions: DataFrame | None = None,
    counted: Mapping[date, int] | None = None,
    has_unique_ids: bool = False,
    scratch: str | None = None,
    read_parquet: ReadParquet = lambda *_: None,
) -> Featured:
    """Check the times and labels now; the features are lazy. Of the past, only what the windows reach is read.

    Rows that the past holds too, and that have been `counted` by day, need no checking of their own. Rows whose ids
    are checked elsewhere say so, and save a shuffle if they are their own past. `decisions_in` gives `decisions`.
    Given a `scratch` folder that lasts while the features are computed, the older part of the past is spilled there.
    """
    recipe = history.recipe
    require_columns(rows, recipe.columns)
    require_clocks(recipe, rows)
    if recipe.uses_labels:
        label_table = read_label_table(
            rows, [id, history.label, recipe.label_time], history.labels, label_table, recipe.timezone
        )

    def labelled(frame: DataFrame) -> DataFrame:
        frame = with_decisions(frame, decisions if recipe.uses_labels else None, id, "The past")
        return with_known_labels(frame, recipe, history.labels, label=history.label, id=id, label_table=label_table)

    own = labelled(rows)
    counts_repeats = read_past is None and not has_unique_ids
    if counted and not counts_repeats:
        counts = [{day: DayCount(size) for day, size in counted.items()}]
    elif counts_repeats and id in rows.columns:
        rows_a_day = max(counted.values()) if counted else rows.count() // USUAL_DAYS
        counts = [count_by_day(recipe, own, id, rows_a_day)]
    else:
        counts = [count_by_day(recipe, own)]
    days = [day for day, count in counts[0].items() if count.rows]

    def past_frame() -> DataFrame:
        assert read_past is not None
        past = read_past(*(span := (recipe.first_day_seen(days[0]), days[-1])))
        require_columns(past, recipe.columns, "The past")
        require_clocks(recipe, past)
        needed = [name for name in past.columns if name in (id, *history.columns)]
        past = past.where(time_column(past, recipe.time, recipe.timezone).within(*span))
        return labelled(past.select(*map(column, needed)))

    spill, past, has_labels = None, None, KIND in own.columns
    if read_past and days:
        spiller, rows_a_day = Spiller.of(rows, history, days, scratch), max(count.rows for count in counts[0].values())
        listed = None
        if spiller and recipe.uses_labels and label_table is not None:
            _, listed = _by_id(rows, label_table, recipe, history.labels, history.label, id)
        if spiller and (read := spiller.from_parquet(read_parquet, id, listed, decisions, _one_id_in(rows_a_day))):
            (spill, past_counts), has_labels = read, recipe.uses_labels
        else:
            past_counts = count_by_day(recipe, past := past_frame(), id, rows_a_day)
            spill = spiller.from_frame(past, sum(count.rows for count in past_counts.values())) if spiller else None
            has_labels |= KIND in past.columns
        counts.append(past_counts)
        if spiller and spill:  # On most nights, all that is left of the past is the rows themselves.
            past = None if spill.later == sum((counted or {}).values()) else spiller.later(past or past_frame())
    size = sum(count.rows for by_day in counts for count in by_day.values())
    featured = with_history(own, recipe, past, size=size, drop={KIND, ARRIVAL, *MARKS} - {*rows.columns}, spill=spill)
    return Featured(featured, days, greatest_counts(counts), has_labels)


def require_table(past: object) -> None:
    if not (past is None or isinstance(past, str | os.PathLike) or hasattr(past, "sparkSession")):
        raise RarecutError(
            f"{option('past')} is a {type(past).__name__}. Give a Spark DataFrame, a path or a catalog name."
        )


def as_frame(past: Any, like: DataFrame, history: StoredHistory) -> DataFrame:
    """A past that was given as a DataFrame or by its name."""
    if isinstance(past, str | os.PathLike):
        zone, trained = history.recipe.timezone, CsvReading.of(like.schema)
        return read_table(like.sparkSession, past, timezone=zone, names=history.columns, trained=trained)
    return past


def with_known_labels(
    frame: DataFrame,
    recipe: Recipe,
    rules: LabelRules,
    *,
    label: str | None,
    id: str | None = None,
    label_table: DataFrame | None = None,
) -> DataFrame:
    """Every row of the frame, with KIND and, under a label time, ARRIVAL. It runs no job: `count_by_day` finds faults.

    The frame is unchanged if the recipe uses no labels, or if there is no label table and it has no label column.
    """
    if not recipe.uses_labels:
        return frame
    if label_table is not None:
        joined = with_listed(frame.drop(KIND, ARRIVAL), *_by_id(frame, label_table, recipe, rules, label, id), rules)
        return _never_due(unless_prevented(joined, F.col(LISTED)).drop(LISTED))
    if label is None or label not in frame.columns:
        return frame
    arrival = {ARRIVAL: arrival_of(frame, recipe.label_time, recipe.timezone, "The table")} if recipe.label_time else {}
    return _never_due(unless_prevented(frame.withColumns({KIND: label_kind(frame, label, rules.positive), **arrival})))


def _never_due(rows: DataFrame) -> DataFrame:
    if not {PREVENTED, ARRIVAL} <= {*rows.columns}:
        return rows
    is_unknown = F.col(PREVENTED).isNotNull() & F.col(KIND).isNull()
    return rows.withColumn(ARRIVAL, F.when(is_unknown, NEVER).otherwise(F.col(ARRIVAL)))


def _by_id(
    frame: DataFrame, listed: DataFrame, recipe: Recipe, rules: LabelRules, label: str | None, id: str | None
) -> tuple[Column, DataFrame]:
    """The frame's side of the join, and one entry for each of the label table's ids."""
    listed = without_overruled(listed, id, F.col(KIND) > 0)
    key, listed_key = comparable_ids(frame, listed, id)
    kind = listed_kind(listed, label, rules)
    # Of an id's several entries, a positive one counts, from when the first such arrived.
    unreadable, greatest = F.min(kind) == UNREADABLE, F.max(kind)
    entries = [F.when(unreadable, UNREADABLE).otherwise(greatest).alias(KIND)]
    if recipe.label_time:
        arrival = arrival_of(listed, recipe.label_time, recipe.timezone, "The label table")
        first_positive, first_negative = F.min(F.when(kind > 0, arrival)), F.min(F.when(kind == 0, arrival))
        entries.append(F.when(greatest > 0, first_positive).otherwise(first_negative).alias(ARRIVAL))
    return key, listed.groupBy(listed_key.alias(JOIN_KEY)).agg(*entries)


def count_by_day(recipe: Recipe, frame: DataFrame, id: str | None = None, rows_a_day: int = 0) -> dict[date, DayCount]:
    """As `rarecut.history.day_counts`, in one job. Raises for a time or a label that cannot be read.

    With an `id`, also the ids that repeat. A load that is made twice repeats many, so a sample of a large day shows it.
    """
    one_in, sampled_id = _one_id_in(rows_a_day), F.lit(None).cast("long")
    if id and id in frame.columns:
        hashed = F.xxhash64(column(id))
        sampled_id = F.when(column(id).isNotNull() & (F.pmod(hashed, F.lit(one_in)) == 0), hashed)
    groups = _by_day(frame, recipe, sampled_id)
    counts = fold_counts(group[:4] for group in groups)
    for day, *_, repeated in groups:
        if day is not None:
            counts[day] = counts[day]._replace(repeated=counts[day].repeated + repeated * one_in)
    return counts


def _one_id_in(rows_a_day: int) -> int:
    return max(rows_a_day // IDS_COUNTED_A_DAY, 1)


def _by_day(
    frame: DataFrame, recipe: Recipe, sampled_id: Column
) -> list[tuple[date | None, date | None, int, int, int]]:
    kind = F.col(KIND) if KIND in frame.columns else F.lit(None).cast("long")
    time = history_time(frame, recipe.time, recipe.timezone)
    arrival = F.col(ARRIVAL) if ARRIVAL in frame.columns else F.lit(None).cast("long")
    arrived = F.when((kind > 0) & (arrival != UNREADABLE_ARRIVAL), arrival)
    totals = {
        "rows": F.count("*"),
        "positives": F.count_if(kind > 0),
        "bad_labels": F.count_if(kind == UNREADABLE),
        "bad_arrivals": F.count_if(arrival == UNREADABLE_ARRIVAL),
    }
    keys = (
        F.floor(time.micros / QUARTER_HOUR).alias("day"),
        F.floor(arrived / QUARTER_HOUR).alias("arrival"),
        time.unreadable.alias("bad_time"),
        sampled_id.alias("id"),
    )
    repeated = F.count_if(F.col("id").isNotNull() & (F.col("rows") > 1)).alias("repeated")
    starts = {name: F.timestamp_micros(F.col(name) * QUARTER_HOUR) for name in ("day", "arrival")}
    days = [TimeColumn(start, T.TimestampType(), recipe.timezone).day.alias(name) for name, start in starts.items()]
    groups = (
        frame.groupBy(*keys)
        .agg(*(total.alias(name) for name, total in totals.items()))
        .groupBy(*days)
        .agg(*(F.sum(name).alias(name) for name in totals), F.min("bad_time").alias("bad_time"), repeated)
        .collect()
    )
    if bad_times := [row.bad_time for row in groups if row.bad_time]:
        raise RarecutError(f"The time column {recipe.time!r} holds {bad_times[0]!r}, which is no time. {WRITE_TIMES}")
    if bad := sum(row.bad_arrivals for row in groups):
        raise RarecutError(
            f"The {option('label_time')} column {recipe.label_time!r} is no time in {bad:,} row(s). {WRITE_TIMES}"
        )
    if bad := sum(row.bad_labels for row in groups):
        raise RarecutError(
            f"The label of {bad:,} row(s) is not 0/1, true/false or yes/no. "
            f"Name the rare values with {option('positive')}; all others then count as negative."
        )
    return [(row.day, row.arrival, row.rows, row.positives, row.repeated) for row in groups]


def fitted_to_times(recipe: Recipe, frame: DataFrame) -> Recipe:
    """Without its windows under a day if every time is a midnight, or else marked as needing clocks."""
    if not recipe.short_windows:
        return recipe
    time = history_time(frame, recipe.time, recipe.timezone)
    micros, held, day = time.micros, time.held, F.lit(SECONDS_PER_DAY * 10**6)
    if not isinstance(held, T.DateType):
        # Dates that were saved as timestamps fall on the midnights of UTC or of the model's zone.
        wall = F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(micros), recipe.timezone))
        has_clock = F.least(F.pmod(micros, day), F.pmod(wall, day)) > 0
        if isinstance(held, T.StringType):  # where daylight saving skips midnight, a date begins at one
            has_clock &= ~column(recipe.time).rlike(DATE_ALONE)
        if not frame.select(has_clock.alias("has_clock")).where("has_clock").isEmpty():
            return recipe.model_copy(update={"needs_clock": True})
        if frame.where(micros.isNotNull()).isEmpty():
            return recipe  # to be refused for that
    problem = f"The time column {recipe.time!r} holds dates with no clock, so {', '.join(recipe.short_windows)} would "
    way_out = f"If the clock is in another column, give {option('time', 'DATE,CLOCK')}."
    if not (kept := recipe.windows[len(recipe.short_windows) :]):
        raise RarecutError(f"{problem}always be empty. Give {option('windows')} of a day or more. {way_out}")
    warnings.warn(f"{problem}always be empty. History uses only {', '.join(kept)}. {way_out}", RarecutWarning, 3)
    return recipe.model_copy(update={"windows": kept})


def require_clocks(recipe: Recipe, frame: DataFrame) -> None:
    """Raise if a model that learned from clocks is given dates alone."""
    if not recipe.needs_clock or not isinstance(held := frame.schema[recipe.time].dataType, T.DateType | T.StringType):
        return
    value = column(recipe.time)
    dated = frame.where(~TimeColumn(value, held, recipe.timezone).is_undated)
    has_clock = isinstance(held, T.StringType) and not frame.where(value.contains(":")).isEmpty()
    if not has_clock and not dated.isEmpty():
        raise clocks_lost(recipe)
