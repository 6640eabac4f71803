"""An Arrow time column as instants and days, read as Spark's side reads it."""

import re
import warnings
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.columns.arrays import as_floats, as_numbers, count_true, is_number, is_text, plain
from rarecut.columns.keys import written_texts
from rarecut.errors import RarecutError, RarecutWarning, option

# The day, hours and minutes, seconds, zone. Spark's own cast would also take "2025" or a bare "12:30".
ISO_TIME = r"^\s*(\d{4}-\d\d?-\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?\s*$"
DATE_ALONE = r"^\s*\d{4}-\d\d?-\d\d?\s*$"
NUMBER = r"^ *-?[0-9]+(\.[0-9]*)?([Ee]\+?[0-9]{1,2})? *$"
# Systems write "no time" as 0001-01-01, 1900-01-01, the epoch's 0, 2099-12-31 or 9999-12-31. Real days lie between.
FIRST_DAY, END_DAY = date(1970, 1, 2), date(2099, 1, 1)
PLACEHOLDER = r"^\s*(?:(?:0\d{3}|1[0-8]\d\d|19[0-6]\d|2099|2[1-9]\d\d|[3-9]\d{3})-\d\d?-\d|1970-0?1-0?1(?:\D|$))"
PLACEHOLDERS = f"before {FIRST_DAY} or after {END_DAY.year - 1}"
INSTANT = pa.timestamp("us", "UTC")
SECONDS_PER_DAY = 86_400
MICROSECONDS_IN = {"s": 10**6, "ms": 10**3, "us": 1}
# From "date|clock" to ISO text. Where either is blank nothing is left, and a bar stays before what is no clock. A clock
# has no zone: that could move a row out of its date, by which files are skipped.
JOINING = (
    (r"^ *([0-9]{4})([0-9]{2})([0-9]{2}) *\|", r"\1-\2-\3|"),
    (r"^ *([0-9]{4}-[0-9]+-[0-9]+)(?:[T ][^|]*)?\|", r"\1|"),
    (r"^ *\|.*|^.*\| *$", ""),
    (r"\| *([0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) *$", r" \1"),
)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise RarecutError(f"{name!r} is not a time zone. Give an IANA name, such as UTC or Europe/Paris.") from None


def no_time_column(name: str, held: str) -> RarecutError:
    return RarecutError(
        f"The time column {name!r} holds {held}. Give {option('time')} a timestamp, date or ISO text. Numbers need "
        f"{option('time_unit')} in training, or else only order rows."
    )


def placeholders_seen(name: str, rows: int) -> str:
    return (
        f"{rows:,} row(s) have a {name!r} {PLACEHOLDERS}, which is a placeholder, so they count as having no time. "
        f"Mend their times or, if those are epochs, check {option('time_unit')}."
    )


def no_time(name: str, value: object) -> RarecutError:
    if re.match(PLACEHOLDER, str(value)):
        return RarecutError(
            f"The time column {name!r} holds only placeholders, such as {value!r}: days {PLACEHOLDERS}. Mend the "
            f"times or, if they are epochs, check {option('time_unit')}."
        )
    return RarecutError(
        f"The time column {name!r} holds {value!r}, which is not a time. Write times as 2025-01-31 or "
        f"2025-01-31T09:30:00; for a CSV, {option('csv_options', {'timestampFormat': 'PATTERN'})} reads other forms."
    )


def instants(name: str, column: pa.Array | pa.ChunkedArray, timezone: str) -> pa.Array:
    """Null for a placeholder or no readable time. One that names no zone is read as the wall clock of `timezone`."""
    values = plain(column)
    if values.null_count == len(values):
        return pa.nulls(len(values), INSTANT)
    if pa.types.is_timestamp(values.type) and not values.null_count:
        days = values.to_numpy().astype("datetime64[D]")
        if days.min() > np.datetime64(FIRST_DAY) and days.max() < np.datetime64(END_DAY) - 1:  # in any zone
            return any_instants(name, values, timezone)
    if count_true(is_placeholder := placeholders(values, timezone)):
        values = pc.if_else(is_placeholder, pa.scalar(None, values.type), values)
    return any_instants(name, values, timezone)


def placeholders(values: pa.Array, timezone: str) -> pa.Array:
    """Whether each time is one."""
    if is_text(values.type):
        return pc.match_substring_regex(values, PLACEHOLDER).fill_null(False)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        return pa.repeat(False, len(values))
    zone = time_zone(timezone) if getattr(values.type, "tz", None) else UTC
    first, end = (int(datetime(*day.timetuple()[:3], tzinfo=zone).timestamp()) * 10**6 for day in (FIRST_DAY, END_DAY))
    micros = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
    return pc.or_(pc.less(micros, first), pc.greater_equal(micros, end)).fill_null(False)


def any_instants(name: str, values: pa.Array, timezone: str) -> pa.Array:
    """As `instants`, of whatever year."""
    if is_text(values.type):
        distinct, zone = values.dictionary_encode(), time_zone(timezone)
        return pa.array([_parse(text, zone) for text in distinct.dictionary.to_pylist()], INSTANT).take(
            distinct.indices
        )
    if getattr(values.type, "tz", None):
        return values if values.type == INSTANT else values.cast(INSTANT, safe=False)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        raise no_time_column(name, str(values.type))
    clock = wall_clock(values, timezone)
    zoned = pc.assume_timezone(clock, timezone, ambiguous="earliest", nonexistent="earliest")
    # A time that daylight saving skips keeps the earlier offset, as in Java.
    return pc.add(zoned, pc.subtract(clock, pc.local_timestamp(zoned))).cast(INSTANT)


def readable_instants(name: str, column: pa.Array | pa.ChunkedArray, timezone: str) -> pa.Array:
    """As `instants`, but text that is neither blank nor a time is an error, and placeholders earn a warning."""
    values, read = plain(column), instants(name, column, timezone)
    if is_text(values.type):
        for text in values.filter(read.is_null()).drop_null().unique().to_pylist():
            if text.strip() and not re.match(PLACEHOLDER, text):
                raise no_time(name, text)
    if read.null_count > values.null_count and (count := count_true(placeholders(values, timezone))):
        warnings.warn(placeholders_seen(name, count), RarecutWarning, stacklevel=2)
    return read


def days_of(instants: pa.Array, timezone: str) -> pa.Array:
    return wall_clock(instants, timezone).cast(pa.date32())


def days_after(instants: pa.Array, timezone: str) -> pa.Array:
    """The day that follows each one's own."""
    return pc.add(days_of(instants, timezone).cast(pa.int32()), pa.scalar(1, pa.int32())).cast(pa.date32())


def _parse(text: str, zone: ZoneInfo) -> datetime | None:
    if not (parts := re.match(ISO_TIME, text)):
        return None
    day, minutes, seconds, offset = parts.groups()
    whole, _, fraction = (seconds or ":0")[1:].partition(".")
    try:
        named = datetime.fromisoformat("2000-01-01T00:00" + offset.replace("UTC", "Z")).tzinfo if offset else zone
        start = datetime.strptime(f"{day} {minutes or '0:0'}:{whole}", "%Y-%m-%d %H:%M:%S").replace(tzinfo=named)
        return start.astimezone(UTC) + timedelta(microseconds=int(fraction[:6].ljust(6, "0")))
    except (ValueError, OverflowError):
        return None


def wall_clock(values: pa.Array, timezone: str) -> pa.Array:
    """Times without a zone, in microseconds. Those that had one are read on the clock of `timezone`."""
    if getattr(values.type, "tz", None):
        return pc.local_timestamp(values.cast(pa.timestamp("us", timezone), safe=False))
    return values.cast(pa.timestamp("us"), safe=False)


def with_clocks(name: str, days: pa.Array, clock_name: str, clocks: pa.Array) -> pa.Array:
    """Dates and their times of day, as ISO text."""
    if days.null_count == len(days) or clocks.null_count == len(clocks):
        return pa.nulls(len(days), pa.string())
    is_temporal = pa.types.is_date(days.type) or (pa.types.is_timestamp(days.type) and not days.type.tz)
    if not (is_temporal or is_text(days.type) or is_number(days.type)):
        raise no_dates(name, str(days.type))
    if not (is_text(clocks.type) or pa.types.is_time(clocks.type)):
        raise no_clocks(clock_name, str(clocks.type))
    joined = pc.binary_join_element_wise(written_texts(name, days), written_texts(clock_name, clocks), "|")
    for pattern, replacement in JOINING:
        joined = pc.replace_substring_regex(joined, pattern, replacement)
    return joined


def from_epochs(name: str, values: pa.Array, unit: str, timezone: str) -> pa.Array:
    if values.type == pa.float32():
        raise rounded_epochs(name)
    if is_text(values.type):
        numbers = pc.utf8_trim(pc.if_else(pc.match_substring_regex(values, NUMBER), values, None), " ")
        return pc.coalesce(from_epochs(name, as_numbers(numbers), unit, timezone), instants(name, values, timezone))
    if not is_number(values.type) or pa.types.is_boolean(values.type):
        return values
    micros, (first, end) = as_floats(values) * MICROSECONDS_IN[unit], epoch_span(unit)
    whole = np.where(micros >= first, np.minimum(np.rint(micros), end), 0).astype(np.int64)
    return pa.array(whole, INSTANT, mask=np.isnan(micros))


def epoch_span(unit: str) -> tuple[int, int]:
    """In microseconds. An epoch outside it becomes a placeholder, as does one that is in a coarser unit than named."""
    first, end = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 10**6 for year in (1971, 2100))
    return 0 if unit == "s" else first, end


def no_dates(name: str, held: str) -> RarecutError:
    return RarecutError(
        f"{option('time')} takes its date from {name!r}, which holds {held}. Give dates, or text such as 2025-01-31. "
        "If that column has the whole time, name it alone."
    )


def no_clocks(name: str, held: str) -> RarecutError:
    return RarecutError(
        f"{option('time')} takes its clock from {name!r}, which holds {held}. Give text such as 09:30:00."
    )


def rounded_epochs(name: str) -> RarecutError:
    return RarecutError(
        f"The time column {name!r} holds 32-bit floats, which round an epoch by minutes. Export it as whole numbers."
    )
