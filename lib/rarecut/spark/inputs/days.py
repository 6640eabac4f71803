"""Days and instants from a time column, in the model's time zone and never the session's."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.errors import RarecutError
from rarecut.spark.inputs.columns import column, require_columns

SECONDS_PER_DAY = 86_400
# The day, hours and minutes, seconds, zone. Spark's own cast would also take "2025" or a bare "12:30".
ISO_TIME = r"^\s*(\d{4}-\d\d?-\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?\s*$"


def parse_day(value: str | date) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise RarecutError(f"{value!r} is not a day. Write it as YYYY-MM-DD, such as 2025-01-31.") from None


def today(timezone: str) -> date:
    return datetime.now(time_zone(timezone)).date()


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise RarecutError(f"{name!r} is not a time zone. Give an IANA name, such as UTC or Europe/Paris.") from None


def day_of(frame: DataFrame, name: str, timezone: str) -> Column | None:
    """Each row's day; null for text that is no ISO time. None for a numeric column, which only orders rows."""
    held = _time_type(frame, name, timezone)
    if isinstance(held, T.NumericType):
        return None
    if isinstance(held, T.DateType | T.TimestampNTZType):
        return column(name).cast("date")
    # Casting a timestamp to a date would use the session's zone.
    wall_clock = F.unix_seconds(F.from_utc_timestamp(_instant(column(name), held, timezone), timezone))
    return F.date_from_unix_date(F.floor(wall_clock / SECONDS_PER_DAY).cast("int"))


def seconds_of(frame: DataFrame, name: str, timezone: str) -> Column:
    """Seconds since 1970, or a numeric column's own value; null where there is no readable, finite time."""
    held = _time_type(frame, name, timezone)
    if isinstance(held, T.NumericType):
        value = column(name).cast("double")
        return F.when(F.abs(value) < float("inf"), value)
    return F.unix_micros(_instant(column(name), held, timezone)) / 1e6


def _time_type(frame: DataFrame, name: str, timezone: str) -> T.DataType:
    time_zone(timezone)
    require_columns(frame, [name])
    held = frame.schema[name].dataType
    if not isinstance(held, T.NumericType | T.TimestampType | T.TimestampNTZType | T.DateType | T.StringType):
        raise RarecutError(
            f"The time column {name!r} holds {held.simpleString()}. Give --time a timestamp, date, ISO text or number."
        )
    return held


def _instant(value: Column, held: T.DataType, timezone: str) -> Column:
    """A time that names no zone is read as the wall clock of `timezone`."""
    if isinstance(held, T.TimestampType):
        return value
    if isinstance(held, T.StringType):
        day, minutes, seconds, zone = (F.nullif(F.regexp_extract(value, ISO_TIME, n), F.lit("")) for n in (1, 2, 3, 4))
        clock = F.concat(F.coalesce(minutes, F.lit("00:00")), F.coalesce(seconds, F.lit(":00")))
        return F.try_to_timestamp(F.concat(day, F.lit(" "), clock, F.lit(" "), F.coalesce(zone, F.lit(timezone))))
    wall = value.cast("timestamp_ntz")
    fields = (field(wall) for field in (F.year, F.month, F.dayofmonth, F.hour, F.minute))
    return F.make_timestamp_ltz(*fields, F.date_part(F.lit("SECONDS"), wall), F.lit(timezone))  # type: ignore[call-arg]
