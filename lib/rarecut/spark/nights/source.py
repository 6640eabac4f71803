"""The rows that one run scores: a whole table or some days of it, read as the model knows its columns."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rarecut.columns.times import no_time
from rarecut.credentials import without_credentials
from rarecut.errors import DataNotReadyError, RarecutError, RarecutWarning, option
from rarecut.filesystem import files
from rarecut.lake import Days, read_table
from rarecut.lake.days import rows_of_days
from rarecut.lake.names import column
from rarecut.lake.parquet_tables import Part
from rarecut.lake.reading import parquet_files, rows_where
from rarecut.model.version import Model
from rarecut.spark.history.past import Featured, require_table
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import DayRange, as_arrived, row_day, time_of
from rarecut.spark.inputs.early_positives import days_of_early_positives
from rarecut.spark.inputs.sources import repeatable
from rarecut.store import Store
from rarecut.training.trained import TrainedModel

log = logging.getLogger(__name__)


class Night(NamedTuple):
    """`undated` counts the input's rows that have no time. `past` is what their history was made from.

    `sizes` are the rows of each day, in order, if they have been counted.
    """

    rows: DataFrame
    undated: int = 0
    past: Featured | None = None
    sizes: Mapping[date, int] | None = None


@dataclass(frozen=True)
class Source:
    """A DataFrame or a table's name, and how to read it. For a model with history, `past` is another.

    So is `scored`, whose decisions say which outcomes of the past were prevented.
    """

    table: Any
    where: str | None = None
    csv_options: Mapping[str, str] | None = None
    date_partition: str | None = None
    past: Any = None
    scored: Any = None

    def __post_init__(self) -> None:
        require_table(self.past)

    @property
    def is_named(self) -> bool:
        return isinstance(self.table, str | os.PathLike)

    @property
    def name(self) -> str:
        return os.fspath(self.table) if self.is_named else "The DataFrame"

    @property
    def spark(self) -> SparkSession:
        return SparkSession.active() if self.is_named else self.table.sparkSession

    def places(self) -> list[str]:
        """What the output must not overlap. One file stands for its folder."""
        others = [] if self.past is None else Source(self.past).places()
        if self.is_named:
            return [self.name, *others]
        return [*map(unquote, {files.parent(uri): uri for uri in self.table.inputFiles()}.values()), *others]

    @contextmanager
    def repeatable(self, staging: files.Location | None) -> Iterator["Source"]:
        """A source that gives the same rows each time that it is read."""
        frames = {name: table for name in ("table", "past") if hasattr(table := getattr(self, name), "sparkSession")}
        with ExitStack() as cleanup:
            same = {name: cleanup.enter_context(repeatable(frame, None, staging)) for name, frame in frames.items()}
            yield replace(self, **same)

    def read(self, model: Model, span: DayRange | None, keep: Sequence[str] = ()) -> Night:
        """The rows of some days by the model's time column and zone, or all rows for None."""
        if span is None:
            return Night(self._frame(model, None, keep))
        frame = self.of_days(model, span, keep)
        return Night(self.narrowed(frame, model, span), self.count_undated(frame, model, span))

    def of_days(self, model: Model, span: DayRange, keep: Sequence[str] = ()) -> DataFrame:
        """The rows of these days, and those that have no day."""
        time, zone = model.roles.time, model.timezone
        frame = time and self._frame(model, Days(time, *span, zone, self.date_partition), keep)
        if not (frame and time_of(frame, model.roles).has_days):
            raise RarecutError(
                f"{option('date', str(span))} needs each row's day, but the model has no date or timestamp column. "
                f"Train with {option('time')}, or choose the rows with {option('where')} and leave {option('date')} "
                "out."
            )
        return frame

    def narrowed(self, frame: DataFrame, model: Model, span: DayRange) -> DataFrame:
        """Of what `of_days` gave, the rows of these days alone."""
        time, zone = str(model.roles.time), model.timezone
        if self.date_partition in frame.columns:  # so that no other day is opened
            frame = rows_of_days(frame, Days(time, *span, zone, self.date_partition))
        return frame.where(time_of(frame, model.roles).within(*span))

    def whole(self, model: Model | None = None) -> DataFrame:
        """With the types that its own cells give. A model's past is read as its training was."""
        if not self.is_named:
            return self.table
        trained = model.csv_reading if model else None
        return read_table(self.spark, self.name, csv_options=self.csv_options, trained=trained)

    def read_past(self, model: Model, first: date, last: date) -> DataFrame:
        """These days of the past, or else of the whole table."""
        return self._whole_past._frame(model, self._days_of_past(model, first, last))

    def parquet_past(self, model: Model, first: date, last: date) -> list[list[Part]] | None:
        """The files that `read_past` would read, if they are plain Parquet with the time in one column."""
        if not (model.history and self._whole_past.is_named) or model.roles.clock:
            return None
        names = filter(None, [model.roles.id, *model.history.columns])
        return parquet_files(self.spark, self._whole_past.name, self._days_of_past(model, first, last), names)

    @property
    def _whole_past(self) -> "Source":
        return replace(self, where=None) if self.past is None else Source(self.past, None, self.csv_options)

    def _days_of_past(self, model: Model, first: date, last: date) -> Days:
        return Days(str(model.roles.time), first, last, model.timezone, self._whole_past.date_partition)

    def _frame(self, model: Model, days: Days | None, keep: Sequence[str] = ()) -> DataFrame:
        return as_arrived(self._as_read(model, days, keep), model.roles)

    def _as_read(self, model: Model, days: Days | None, keep: Sequence[str]) -> DataFrame:
        if not self.is_named:
            require_columns(self.table, [days.partition if days else None])
            return rows_where(rows_of_days(self.table, days) if days else self.table, self.where)
        log.info("Reading %s", without_credentials(self.name))
        history = model.history.columns if model.history else []
        return read_table(
            self.spark,
            self.name,
            where=self.where,
            csv_options=self.csv_options,
            timezone=model.timezone,
            types=model.column_types,
            days=days,
            names=[*model.roles.columns, *keep, *history],
            trained=model.csv_reading,
        )

    def count_undated(self, frame: DataFrame, model: Model, span: DayRange) -> int:
        """No day holds the rows whose time is null or unreadable, so no night would ever score them."""
        time = str(model.roles.time)
        if self.date_partition in frame.columns:
            frame = rows_of_days(frame, Days(time, *span, model.timezone, self.date_partition))
        text = F.nullif(F.trim(column(time).cast("string")), F.lit(""))
        ((count, example),) = (
            frame.where(time_of(frame, model.roles).is_undated).agg(F.count("*"), F.min(text)).collect()
        )
        if not count:
            return 0
        if self.narrowed(frame, model, span).isEmpty():
            whole = frame if self.date_partition else self._frame(model, None)
            if whole.where(~time_of(whole, model.roles).is_undated).isEmpty():
                null = RarecutError(f"The time column {time!r} is empty in all {count:,} rows. Mend it in the input.")
                raise null if example is None else no_time(time, example)
        fault = "is empty" if example is None else f"is empty, a placeholder or no time, such as {example[:40]!r}"
        warnings.warn(
            f"{count:,} row(s) belong to no day, as {time!r} {fault}. No run with {option('date')} scores them: mend "
            f"their times, or score them with {option('where')} into another output.",
            RarecutWarning,
            stacklevel=4,
        )
        return count


def too_few_rows(table: str, days: date | DayRange | None, rows: int = 0, min_rows: int | None = None) -> RarecutError:
    """A job that names a day, or a least size, is waiting for data. For any other, an empty table is a mistake."""
    if days is None and min_rows is None:
        way_out = f"Check {option('input')} and {option('where')}."
        return RarecutError(f"{table} has no rows to score, so nothing was changed. {way_out}")
    count = f"{rows:,} rows" if rows else "no rows"
    shortfall = f", fewer than {option('min_rows')} {min_rows:,}" if rows else ""
    return DataNotReadyError(
        f"{table} has {count}{f' for {days}' if days else ''}{shortfall}, so nothing was changed. "
        "Run again when the data has arrived."
    )


def refuse_trained_days(rows: DataFrame, trained: TrainedModel, only_day: date | None) -> None:
    """The rows that a model was trained on are their own nearest neighbours."""
    model = trained.model
    if model.scorer is None or model.trained_days is None or model.roles.time not in rows.columns:
        return
    if only_day:
        first = last = seen = only_day
    elif (day := row_day(rows, model.roles)) is not None:
        ((first, last, seen),) = rows.agg(
            F.min(day), F.max(day), F.min(F.when(day.between(*model.trained_days), day))
        ).collect()
    else:
        return
    if seen and _saw(model, seen, seen):
        raise RarecutError(
            f"The rows include {seen}, and the model was trained on {' to '.join(map(str, model.trained_days))}, so "
            f"their scores would look better than they are. {_alternative(trained.store, first, last)} "
            f"To score them all the same, pass {option('allow_in_sample')}."
        )
    if first and (early := days_of_early_positives(model)) and early[0] <= last and first <= early[1]:
        message = (
            f"The model holds the rare rows that were known of the days up to {early[1]}, so those find themselves."
        )
        warnings.warn(f"{message} Judge it by later days.", RarecutWarning, stacklevel=4)


def _saw(model: Model, first: date, last: date) -> bool:
    return model.trained_days is None or (model.trained_days[0] <= last and first <= model.trained_days[1])


def _alternative(uri: str | None, first: date, last: date) -> str:
    if uri is None:
        return "Score later days."
    store = Store(uri)
    for version in reversed(store.versions()):
        if not _saw(store.load(version, check_index=False), first, last):
            return f"The newest version that did not see them is {version}: pass {option('version', version)}."
    return "Every stored version saw them, so score later days."
