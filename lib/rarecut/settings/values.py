"""The types of value that options take.

`checked` takes a Python value, and `parsed` makes one from a command line's text or from TOML. Both raise ValueError
with what to give instead.
"""

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Integral, Real
from typing import Any, Self
from zoneinfo import ZoneInfo

from pydantic import ByteSize, TypeAdapter

from rarecut.errors import RarecutError, suggestion

LARGEST = 2**63 - 1
DAYS_BACK = {"today": 0, "yesterday": 1}
MAX_DAYS = 3_660


def is_frame(value: object) -> bool:
    """Under Spark 3.5, a Spark Connect frame is no instance of DataFrame."""
    return hasattr(value, "sparkSession")


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


class Value:
    """`shape` stands for the value in --help, and `python` is its type in a docstring."""

    shape = "TEXT"
    python = "str"

    def checked(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError("Give text.")
        return value

    def parsed(self, value: Any) -> Any:
        if isinstance(value, bool | list | dict):
            raise ValueError(f"Give one value, as {self.shape}.")
        if value == "":
            raise ValueError("It must not be empty.")
        return str(value)


class Text(Value):
    def __init__(self, shape: str) -> None:
        self.shape = shape


class ColumnName(Value):
    shape = "COL"


class Formula(Value):
    shape, python = "M", "str or callable"

    def checked(self, value: Any) -> Any:
        return value if callable(value) else super().checked(value)


class Zone(Value):
    shape = "ZONE"

    def checked(self, value: Any) -> str:
        try:
            return ZoneInfo(value).key
        except (KeyError, ValueError, OSError, TypeError):
            raise ValueError("That is not a time zone. Give an IANA name, such as UTC or Europe/Paris.") from None


class Place(Text):
    python = "str or path"

    def checked(self, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("Give a path.")
        return os.fspath(value)


class Table(Value):
    shape, python = "T", "DataFrame, str or path"

    def checked(self, value: Any) -> Any:
        if not (is_frame(value) or isinstance(value, str | os.PathLike)):
            raise ValueError("Give a Spark DataFrame, or a table's path or name.")
        return value if is_frame(value) else os.fspath(value)


class Anything(Value):
    """A value that only its job can judge, such as a model."""

    def __init__(self, shape: str, python: str) -> None:
        self.shape, self.python = shape, python

    def checked(self, value: Any) -> Any:
        return value


class Switch(Value):
    shape, python = "", "bool"

    def checked(self, value: Any) -> bool:
        if value not in (True, False):
            raise ValueError("Give true or false.")
        return bool(value)

    def parsed(self, value: Any) -> Any:
        return {"true": True, "false": False}.get(as_text(value).lower(), value)


class Choice(Value):
    def __init__(self, *words: str) -> None:
        self.words, self.shape, self.python = words, "|".join(words), f"{{{', '.join(map(repr, words))}}}"

    def checked(self, value: Any) -> str:
        if not (isinstance(value, str) and value in self.words):
            raise ValueError(suggestion(str(value), self.words))
        return str(value)


class Whole(Value):
    """A whole number from `least` to `most`, or one of the `words`."""

    def __init__(self, least: int, most: int = LARGEST, shape: str = "N", words: tuple[str, ...] = ()) -> None:
        self.least, self.most, self.words = least, most, words
        self.shape, self.python = shape, either(["int", *map(repr, words)])

    def checked(self, value: Any) -> int | str:
        if isinstance(value, str) and value in self.words:
            return str(value)
        if isinstance(value, bool) or not (isinstance(value, Integral) and self.least <= int(value) <= self.most):
            end = "up" if self.most == LARGEST else f"to {self.most:,}"
            raise ValueError(f"Give {either([f'a whole number from {self.least} {end}', *self.words])}.")
        return int(value)

    def parsed(self, value: Any) -> Any:
        with suppress(ValueError):
            return int(as_text(value).removesuffix(".0"))
        return value


class Number(Value):
    """A number from `least` to `most` but for the end `excluded`, or one of the `words`."""

    def __init__(
        self,
        shape: str,
        least: float,
        most: float = math.inf,
        excluded: float | None = None,
        words: tuple[str, ...] = (),
    ) -> None:
        self.least, self.most, self.excluded, self.words = least, most, excluded, words
        self.shape, self.python = shape, either(["float", *map(repr, words)])

    def checked(self, value: Any) -> float | str:
        if isinstance(value, str) and value in self.words:
            return str(value)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and self.least <= value <= self.most and value != self.excluded):
            bounds = f"above {self.least}" if self.excluded == self.least else f"of {self.least} or more"
            if self.most < math.inf:
                bounds += f" and below {self.most}" if self.excluded == self.most else f" and at most {self.most}"
            raise ValueError(f"Give {either([f'a number {bounds}', *self.words])}.")
        return float(value)

    def parsed(self, value: Any) -> Any:
        with suppress(ValueError):
            return float(as_text(value))
        return value


def size_in_bytes(size: str | int) -> ByteSize:
    return TypeAdapter(ByteSize).validate_python(size)


class Size(Value):
    shape, python = "SIZE", "str or int"

    def checked(self, value: Any) -> str | int:
        with suppress(ValueError):
            if size_in_bytes(value) > 0:
                return value
        raise ValueError("That is not a size. Give one such as 512MB.")


class Texts(Text):
    """Any number of texts, as a tuple. A lone one stands for itself, and a flag is repeated for each."""

    python = "str or list of str"

    def checked(self, value: Any) -> tuple[Any, ...]:
        is_many = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(map(self.entry, value if is_many else [value]))

    def entry(self, value: Any) -> Any:
        return Value.checked(self, value)

    def parsed(self, value: Any) -> Any:
        return [Value.parsed(self, entry) for entry in (value if isinstance(value, list) else [value])]


class Tables(Texts):
    """One table as it is, or several as a tuple."""

    python = "DataFrame, str or path, or a list of them"

    def checked(self, value: Any) -> Any:
        tables = tuple(map(Table().checked, value if isinstance(value, list | tuple) and value else [value]))
        return tables if len(tables) > 1 else tables[0]


class Listed(Texts):
    """Texts that a flag separates by commas. A list is taken as it is, so that it can hold a name with a comma."""

    def checked(self, value: Any) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(super().checked(value)))

    def parsed(self, value: Any) -> list[str]:
        if isinstance(value, dict):
            raise ValueError(f"Give a list, or text as {self.shape}.")
        if isinstance(value, list):
            return [as_text(entry) for entry in value]
        return [entry.strip() for entry in as_text(value).split(",") if entry.strip()]


class ColumnNames(Listed):
    pass


class LabelValues(Listed):
    python = "value or list"

    def entry(self, value: Any) -> str:
        if not str(value).strip():
            raise ValueError("It names an empty value, but an empty label is unknown. Remove it from the list.")
        return str(value)


class HistoryList(Listed):
    """Python may use commas here too, and give a pair of keys as a tuple."""

    def checked(self, value: Any) -> tuple[Any, ...]:
        return super().checked(self.parsed(value) if isinstance(value, str) else value)

    def entry(self, value: Any) -> Any:
        return tuple(value) if isinstance(value, tuple | list) else super().entry(value)


class FaultNames(Texts):
    def __init__(self, kinds: tuple[str, ...]) -> None:
        self.shape, self.kinds = "KIND[:COL]", kinds

    def entry(self, value: Any) -> str:
        if (fault_kind := str(value).partition(":")[0]) not in self.kinds:
            raise ValueError(f"There is no kind of fault {fault_kind!r}. {suggestion(fault_kind, self.kinds)}")
        return str(value)


class Pairs(Value):
    shape, python = "KEY=VALUE", "dict"

    def checked(self, value: Any) -> dict[str, str]:
        if not isinstance(value, Mapping):
            raise ValueError("Give a dict.")
        return {str(key): as_text(entry) for key, entry in value.items()}

    def parsed(self, value: Any) -> Any:
        if isinstance(value, dict):
            if any(isinstance(entry, dict) for entry in value.values()):
                raise ValueError("Put a key with dots in quotes.")
            return value
        split = [as_text(entry).partition("=") for entry in (value if isinstance(value, list) else [value])]
        if not all(key and sign for key, sign, _ in split):
            raise ValueError("Write it as KEY=VALUE.")
        return {key: entry for key, _, entry in split}


class NamedTables(Pairs):
    shape, python = "NAME=T", "dict of str or path"

    def checked(self, value: Any) -> dict[str, str]:
        if isinstance(value, Mapping) and not all(
            isinstance(each, str | os.PathLike) and each for each in value.values()
        ):
            raise ValueError("Give each a path or a catalog name, so that every night can read it again.")
        return super().checked(value)


@dataclass(frozen=True)
class RelativeDay:
    """Yesterday or today, counted from a scheduler's trigger, which a repaired run keeps, or else from now."""

    word: str
    trigger: datetime | None = None

    @classmethod
    def of(cls, given: object) -> Self | None:
        """From text such as "yesterday@2025-03-02T02:00:00". None for anything that is no such day."""
        if isinstance(given, cls):
            return given
        word, at, time = str(given).partition("@")
        if word not in DAYS_BACK:
            return None
        try:
            trigger = datetime.fromisoformat(time) if at else None
        except ValueError:
            raise RarecutError(f"Write a time after the @, as in {word}@2025-03-02T02:00:00.") from None
        return cls(word, trigger and trigger.replace(tzinfo=trigger.tzinfo or UTC))

    def day(self, zone: tzinfo) -> date:
        return (self.trigger or datetime.now(UTC)).astimezone(zone).date() - timedelta(DAYS_BACK[self.word])


class OneDay(Value):
    shape, python = "DAY", "str or date"

    def checked(self, value: Any) -> Any:
        if isinstance(value, date):
            return value.date() if isinstance(value, datetime) else value
        try:
            return date.fromisoformat(str(value))
        except ValueError:
            raise ValueError("That is not a day. Write a real one as YYYY-MM-DD, such as 2025-01-31.") from None


class DayOrRange(OneDay):
    """A date, a pair of them with both ends included, or if `relative` a RelativeDay."""

    python = "str, date or pair of them"

    def __init__(self, shape: str, *, relative: bool = False) -> None:
        self.shape, self.relative = shape, relative

    def checked(self, value: Any) -> Any:
        if self.relative and (day := RelativeDay.of(value)):
            return day
        ends = value.split("..") if isinstance(value, str) and ".." in value else value
        if not isinstance(ends, tuple | list):
            return super().checked(value)
        if len(ends) not in (1, 2):
            raise ValueError("Give a day, or a range such as 2026-03-01..2026-03-31.")
        first, last = super().checked(ends[0]), super().checked(ends[-1])
        if last < first:
            raise ValueError("It ends before it begins. Put the earlier day first.")
        if (last - first).days >= MAX_DAYS:
            raise ValueError(f"It is longer than the limit of {MAX_DAYS:,} days. Give a shorter range.")
        return first, last
