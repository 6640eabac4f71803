"""A past's counts by day, from which `rarecut.history.check_past` and `warm_up` judge it."""

from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.errors import RarecutError
from rarecut.history import ARRIVAL, KIND, DayCount, Recipe
from rarecut.history.checks import fold_counts, greatest_counts
from rarecut.lake import times
from rarecut.spark.history.features import micros_of
from rarecut.spark.history.labels import UNREADABLE_ARRIVAL
from rarecut.spark.inputs.columns import column
from rarecut.spark.inputs.kinds import UNREADABLE

WRITE_TIMES = "Write times as 2025-01-31 or 2025-01-31T09:30:00."


def day_counts(recipe: Recipe, *frames: DataFrame) -> dict[date, DayCount]:
    """As `rarecut.history.day_counts`, in one job a frame. Raises for a time or a label that cannot be read."""
    return greatest_counts(fold_counts(_by_day(frame, recipe)) for frame in frames)


def _by_day(frame: DataFrame, recipe: Recipe) -> list[tuple[date | None, date | None, int, int]]:
    kind, arrival = (F.col(name) if name in frame.columns else F.lit(None).cast("long") for name in (KIND, ARRIVAL))
    micros, text = micros_of(frame, recipe.time, recipe.timezone), column(recipe.time).cast("string")
    arrived = F.when((kind > 0) & (arrival != UNREADABLE_ARRIVAL), arrival)
    days = [times.day(F.timestamp_micros(each), T.TimestampType(), recipe.timezone) for each in (micros, arrived)]
    found = (
        frame.groupBy(days[0].alias("day"), days[1].alias("arrival"))
        .agg(
            F.count("*").alias("rows"),
            F.count_if(kind > 0).alias("positives"),
            F.min(F.when(micros.isNull() & (F.trim(text) != ""), text)).alias("bad_time"),
            F.count_if(kind == UNREADABLE).alias("bad_labels"),
            F.count_if(arrival == UNREADABLE_ARRIVAL).alias("bad_arrivals"),
        )
        .collect()
    )
    if bad_times := [row.bad_time for row in found if row.bad_time]:
        raise RarecutError(f"The time column {recipe.time!r} holds {bad_times[0]!r}, which is no time. {WRITE_TIMES}")
    if bad := sum(row.bad_arrivals for row in found):
        raise RarecutError(f"The --label-time column {recipe.label_time!r} is no time in {bad:,} row(s). {WRITE_TIMES}")
    if bad := sum(row.bad_labels for row in found):
        raise RarecutError(
            f"The label of {bad:,} row(s) is not 0/1, true/false or yes/no. "
            "Name the rare values with --positive; all others then count as negative."
        )
    return [(row.day, row.arrival, row.rows, row.positives) for row in found]
