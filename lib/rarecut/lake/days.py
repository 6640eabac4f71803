"""A time column's days, in a given zone and never the session's, and the rows and partitions that hold some of them."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.times import END_DAY, FIRST_DAY, ISO_TIME, PLACEHOLDER, SECONDS_PER_DAY
from rarecut.errors import RarecutError, option, suggestion
from rarecut.lake.names import column

HAS_DAYS = T.TimestampType | T.TimestampNTZType | T.DateType | T.StringType
PARTITION_DAY = r"(\d{4})(?:-(\d\d)-(\d\d)(?:[T ].*)?|(\d\d)(\d\d))$"


@dataclass(frozen=True, eq=False)
class TimeColumn:
    """`value` is of the type `held`. A time that names no zone is read as the wall clock of `timezone`.

    Numbers only order rows: they have `seconds`, but no days. `name` is for messages.
    """

    value: Column
    held: T.DataType
    timezone: str
    name: str = ""

    @property
    def has_days(self) -> bool:
        return isinstance(self.held, HAS_DAYS)

    @property
    def day(self) -> Column:
        """Null for a placeholder, or text that is no ISO time."""
        if isinstance(self.held, T.DateType | T.TimestampNTZType):
            return F.when(~self.is_placeholder, self.value.cast("date"))
        # Casting a timestamp to a date would use the session's zone.
        return F.date_from_unix_date(F.floor(self.wall_seconds / SECONDS_PER_DAY).cast("int"))

    @property
    def wall_seconds(self) -> Column:
        """Since 1970 by the zone's clock. Spark would convert each row even from UTC to UTC."""
        instant = self.instant
        return F.unix_seconds(instant if self.timezone == "UTC" else F.from_utc_timestamp(instant, self.timezone))

    @property
    def instant(self) -> Column:
        """Null as `day` is."""
        if isinstance(self.held, T.StringType):
            return self._text_instant()
        if isinstance(self.held, T.TimestampType):
            return F.when(~self.is_placeholder, self.value)
        wall = self.value.cast("timestamp_ntz")
        fields = [field(wall) for field in (F.year, F.month, F.dayofmonth, F.hour, F.minute)]
        fields += [F.date_part(F.lit("SECONDS"), wall), F.lit(self.timezone)]
        return F.when(~self.is_placeholder, F.make_timestamp_ltz(*fields))

    @property
    def micros(self) -> Column:
        """Since 1970."""
        return F.lit(None).cast("long") if isinstance(self.held, T.NullType) else F.unix_micros(self.instant)

    @property
    def seconds(self) -> Column:
        """Since 1970, or a number's own value; null where there is no readable, finite time."""
        if self.has_days:
            return self.micros / 1e6
        number = self.value.cast("double")
        return F.when(F.abs(number) < float("inf"), number)

    @property
    def is_placeholder(self) -> Column:
        """Whether the time is one that systems write for "no time"."""
        if isinstance(self.held, T.StringType):
            return self.value.rlike(PLACEHOLDER)
        if not self.has_days:
            return F.lit(False)
        return (self.value < self._on_the_hour(FIRST_DAY, 0)) | (self.value >= self._on_the_hour(END_DAY, 0))

    @property
    def is_undated(self) -> Column:
        """Whether the time is null, unreadable or a placeholder."""
        if isinstance(self.held, T.StringType):
            return self.instant.isNull()
        return self.value.isNull() | self.is_placeholder if self.has_days else self.seconds.isNull()

    @property
    def unreadable(self) -> Column:
        """The time as text, where it is neither blank nor a placeholder and yet cannot be read."""
        if not isinstance(self.held, T.StringType | T.FractionalType):
            return F.lit(None).cast("string")
        text = self.value.cast("string")
        return F.when(self.is_undated & (F.trim(text) != "") & ~text.rlike(PLACEHOLDER), text)

    def within(self, first: date | None, last: date | None) -> Column:
        """Whether the row's day is from `first` to `last`. None is an open end."""
        if not self.has_days:
            raise RarecutError(
                f"The time column {self.name!r} holds numbers, which have no days. Give their {option('time_unit')}."
            )
        return self.bounds(first, last) & self.is_on(first, last)

    def is_on(self, first: date | None, last: date | None) -> Column:
        """As `within`, but null for a row with no day, and no scan takes it."""
        by_day = self.day.between(literal(first or date.min), literal(last or date.max))
        if not (isinstance(self.held, T.TimestampType) and first and last and first > FIRST_DAY and last < END_DAY):
            return by_day
        # Only near a midnight are the zone's rules worth applying to each row.
        is_well_inside = self.value.between(self._on_the_hour(first, 2), self._on_the_hour(last, 22))
        return F.when(is_well_inside, True).otherwise(by_day)

    def bounds(self, first: date | None, last: date | None) -> Column:
        """Comparisons of the bare column, as a scan takes them, that every row of those days meets."""
        start, end = (None, None) if isinstance(self.held, T.StringType) else self.edges(first, last)
        after_start = F.lit(True) if start is None else self.value >= start
        return after_start & (F.lit(True) if end is None else self.value < end)

    def edges(self, first: date | None, last: date | None) -> tuple[Column | None, ...]:
        """Constants at or before the start of `first`, and at or after the end of `last`."""
        start = F.least(*self._midnights(first)) if first else None
        return start, F.greatest(*self._midnights(last + timedelta(1))) if last and last < date.max else None

    def _text_instant(self) -> Column:
        """It names `value` once, since Spark copies that expression for each mention, into every filter."""
        text = F.regexp_extract(self.value, f"^(?!{PLACEHOLDER}){ISO_TIME}", 0)
        day_and_clock = (ISO_TIME, "$1 $2$3 $4"), ("  $", " 00:00 "), (r" (\d+:\d\d) ", " $1:00 ")
        for pattern, replacement in (*day_and_clock, (" $", f" {self.timezone}")):
            text = F.regexp_replace(text, pattern, replacement)
        return F.try_to_timestamp(text)

    def _midnights(self, start: date) -> tuple[Column, Column]:
        """When a day starts, by the clock before and after any change at midnight. Spark's own zone rules decide."""
        midnight = self._on_the_hour(start, 0)
        if not isinstance(self.held, T.TimestampType):
            return midnight, midnight
        return midnight, F.timestamp_micros(F.unix_micros(self._on_the_hour(start, 1)) - 3_600_000_000)

    def _on_the_hour(self, day: date, hour: int) -> Column:
        zone = self.timezone if isinstance(self.held, T.TimestampType) else ""
        return literal(f"{day} {hour:02}:00:00 {zone}", self.held.simpleString())


def micros_of_days(spark: SparkSession, first: date | None, last: date | None, timezone: str) -> tuple[float, float]:
    """A timestamp's `edges`, since 1970, and infinite at an open end. It runs no job."""
    edges = TimeColumn(F.lit(None), T.TimestampType(), timezone).edges(first, last)
    micros = (F.lit(None) if edge is None else F.unix_micros(edge) for edge in edges)
    ((start, end),) = spark.sql("VALUES (1)").select(*micros).collect()
    return -math.inf if start is None else start, math.inf if end is None else end


def literal(value: object, sql_type: str = "date") -> Column:
    """Through text, since Python's own times pass through the zone of the process."""
    return F.lit(str(value)).cast(sql_type)


@dataclass(frozen=True)
class Days:
    """A span of days to read from a table.

    Parameters
    ----------
    column : str
        The time column.
    first, last : date or None
        Both are included. None leaves that end open.
    timezone : str
        The zone in which days begin.
    partition : str, optional
        A partition column that holds each row's day, in `timezone` or in UTC: a date, ISO text or yyyyMMdd.

    Examples
    --------
    >>> from datetime import date
    >>> night = Days("time", date(2025, 3, 1), date(2025, 3, 1), "America/New_York", "day")
    >>> [str(day) for day in night.partition_span()]
    ['2025-03-01', '2025-03-02']
    """

    column: str
    first: date | None
    last: date | None
    timezone: str = "UTC"
    partition: str | None = None

    def partition_span(self) -> tuple[date, date]:
        """The first and last partition to open. One that was cut in UTC may hold part of a neighbouring day."""

        def ends(day: date, clock: time) -> tuple[date, date]:
            return day, datetime.combine(day, clock, ZoneInfo(self.timezone)).astimezone(UTC).date()

        return (
            min(ends(self.first, time.min)) if self.first else date.min,
            max(ends(self.last, time.max)) if self.last else date.max,
        )


def rows_of_days(frame: DataFrame, days: Days) -> DataFrame:
    """The rows of those days and the rows that have no day. A column that holds no days is the caller's to refuse."""
    types = {field.name: field.dataType for field in frame.schema}
    in_partition = F.lit(True)
    if days.partition in types:  # a pattern's folders give no column
        partition = column(days.partition), types[days.partition]
        frame = frame.where(_partitions_within(*partition, days, *days.partition_span()))
        in_partition = _partitions_within(*partition, days, days.first or date.min, days.last or date.max)
    if not isinstance(held := types.get(days.column), HAS_DAYS):
        return frame
    time = TimeColumn(column(days.column), held, days.timezone)
    frame = frame.where(time.bounds(days.first, days.last) | time.is_undated)
    # A scan takes an OR whole or not at all, and Spark would merge a second OR into the first.
    return frame.where(F.coalesce(time.is_on(days.first, days.last), in_partition))


def no_such_partition(name: str, table: str, known: list[str]) -> RarecutError:
    hint = suggestion(name, known) if known else "Its folders are not named COLUMN=VALUE, so leave the option out."
    return RarecutError(f"{option('date_partition')} {name!r} is not a partition column of {table}. {hint}")


def partition_day(value: str) -> date | None:
    """The day that a folder's value names, if it names one."""
    try:
        parts = re.match(PARTITION_DAY, value)
        return date(*map(int, filter(None, parts.groups()))) if parts else None
    except ValueError:
        return None


def _partitions_within(value: Column, held: T.DataType, days: Days, first: date, last: date) -> Column:
    """Plain comparisons, by which every format prunes. Rows with no partition belong to no other day."""
    if isinstance(held, T.IntegralType):
        inside = value.between(int(first.isoformat().replace("-", "")), int(last.isoformat().replace("-", "")))
    elif isinstance(held, T.StringType):
        # "~" sorts after any time of day. The two spellings interleave, so a dash tells them apart.
        dashed = value.between(first.isoformat(), f"{last}~")
        compact = value.between(*(day.isoformat().replace("-", "") for day in (first, last)))
        # Iceberg prunes by the comparisons only while the test for the dash stays apart from them.
        return (dashed | compact | value.isNull()) & F.coalesce(
            F.when(value.contains("-"), dashed).otherwise(compact), F.lit(True)
        )
    elif isinstance(held, HAS_DAYS):
        # A folder named by a midnight is read in the session's zone, so only that zone gives its day back.
        inside = value.cast("date").between(literal(first), literal(last))
    else:
        raise RarecutError(
            f"{option('date_partition')} {days.partition!r} holds {held.simpleString()}. Name a column of dates, ISO "
            "text or numbers such as 20250131."
        )
    return inside | value.isNull()
