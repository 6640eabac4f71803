"""An Arrow time column as instants and days, read as Spark's side reads it."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from rarecut.errors import RarecutError
from rarecut.runtime.inputs import is_text, plain, wall_clock

# The day, hours and minutes, seconds, zone. Spark's own cast would also take "2025" or a bare "12:30".
ISO_TIME = r"^\s*(\d{4}-\d\d?-\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?\s*$"
DATE_ALONE = r"^\s*\d{4}-\d\d?-\d\d?\s*$"
INSTANT = pa.timestamp("us", "UTC")


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise RarecutError(f"{name!r} is not a time zone. Give an IANA name, such as UTC or Europe/Paris.") from None


def no_time_column(name: str, held: str) -> RarecutError:
    return RarecutError(f"The time column {name!r} holds {held}. Give --time a timestamp, date, ISO text or number.")


def no_time(name: str, value: object) -> RarecutError:
    return RarecutError(
        f"The time column {name!r} holds {value!r}, which is not a time. Write times as "
        "2025-01-31 or 2025-01-31T09:30:00; for a CSV, --csv-option timestampFormat=PATTERN reads other forms."
    )


def instants(name: str, column: pa.Array | pa.ChunkedArray, timezone: str) -> pa.Array:
    """Null where there is no readable time. One that names no zone is read as the wall clock of `timezone`."""
    values = plain(column)
    if is_text(values.type):
        distinct, zone = values.dictionary_encode(), time_zone(timezone)
        return pa.array([_parse(text, zone) for text in distinct.dictionary.to_pylist()], INSTANT).take(
            distinct.indices
        )
    if getattr(values.type, "tz", None) or pa.types.is_null(values.type):
        return values.cast(INSTANT, safe=False)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        raise no_time_column(name, str(values.type))
    clock = wall_clock(values, timezone)
    zoned = pc.assume_timezone(clock, timezone, ambiguous="earliest", nonexistent="earliest")
    # A time that daylight saving skips keeps the earlier offset, as in Java.
    return pc.add(zoned, pc.subtract(clock, pc.local_timestamp(zoned))).cast(INSTANT)


def readable_instants(name: str, column: pa.Array | pa.ChunkedArray, timezone: str) -> pa.Array:
    """As `instants`, but text that is neither blank nor a time is an error."""
    values, found = plain(column), instants(name, column, timezone)
    if is_text(values.type):
        for text in values.filter(found.is_null()).drop_null().unique().to_pylist():
            if text.strip():
                raise no_time(name, text)
    return found


def days_of(instants: pa.Array, timezone: str) -> pa.Array:
    return wall_clock(instants, timezone).cast(pa.date32())


def _parse(text: str, zone: ZoneInfo) -> datetime | None:
    if not (parts := re.match(ISO_TIME, text)):
        return None
    day, minutes, seconds, offset = parts.groups()
    whole, _, fraction = (seconds or ":0")[1:].partition(".")
    try:
        own = datetime.fromisoformat("2000-01-01T00:00" + offset.replace("UTC", "Z")).tzinfo if offset else zone
        start = datetime.strptime(f"{day} {minutes or '0:0'}:{whole}", "%Y-%m-%d %H:%M:%S").replace(tzinfo=own)
    except ValueError:
        return None
    return start.astimezone(UTC) + timedelta(microseconds=int(fraction[:6].ljust(6, "0")))
