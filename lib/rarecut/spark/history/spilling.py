"""Spilling the older part of a night's past: straight from its Parquet files where workers can, and else from Spark."""

import logging
import math
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.batching import bundles, numbers
from rarecut.columns.working import KIND
from rarecut.credentials import without_credentials
from rarecut.history.day_counts import DayCount
from rarecut.history.events import ARRIVAL, SECOND, key_codes
from rarecut.history.exchange import bucket_rows, events_of
from rarecut.history.known_labels import KnownLabels
from rarecut.history.parquet_past import ParquetPast, RowGroup, parquet_types
from rarecut.history.recipe import Recipe, window_seconds
from rarecut.history.spill import Spill
from rarecut.lake.days import micros_of_days
from rarecut.lake.names import column
from rarecut.lake.parquet_tables import Part, parquet_footer
from rarecut.lake.schemas import arrow_schema
from rarecut.model.roles import StoredHistory
from rarecut.spark.history.features import HistorySource, history_time, tasks_for
from rarecut.spark.inputs.label_join import UNREADABLE, UNREADABLE_ARRIVAL
from rarecut.spark.inputs.prevented import PREVENTED
from rarecut.spark.workspace import collect_table

FEWEST_ROWS = 500_000  # that Spark itself reads: a smaller past is shuffled sooner than one more job starts
MOST_ROWS = 10**9  # Every bucket reads from every file, which beyond this makes too many small requests.
MOST_LISTED = 1_000_000  # labels, or prevented rows, that every task is sent
CACHED_BYTES = 2 << 20
ReadParquet = Callable[[date, date], list[list[Part]] | None]  # the files of some days, by schema
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spiller:
    """For the `rows` of some days, whose past is the `span`. What came before the time `until` is spilled."""

    rows: DataFrame
    history: StoredHistory
    span: tuple[date, date]
    until: int
    folder: str

    @classmethod
    def of(cls, rows: DataFrame, history: StoredHistory, days: Sequence[date], folder: str | None) -> Self | None:
        """None for many days, where a large key is better cut into stretches of time."""
        recipe = history.recipe
        if folder is None or 4 * (days[-1] - days[0]).days > recipe.lookback_days:
            return None
        # The rows that carry a risk from one key to another must pass through both keys' buckets.
        carried = window_seconds(recipe.risk_window) * SECOND if recipe.carried_risks else 0
        start, _ = micros_of_days(rows.sparkSession, days[0], days[-1], recipe.timezone)
        return cls(rows, history, (recipe.first_day_seen(days[0]), days[-1]), int(start) - carried, folder)

    @property
    def recipe(self) -> Recipe:
        return self.history.recipe

    def from_parquet(
        self, read: ReadParquet, id: str | None, listed: DataFrame | None, decisions: DataFrame | None, one_in: int
    ) -> tuple[Spill, dict[date, DayCount]] | None:
        """With the past's counts. `listed` has each id's one entry of a label table. None if Spark must read it."""
        spark, recipe, labels = self.rows.sparkSession, self.recipe, self.history.labels
        if not (by_schema := read(*self.span)) or (known := self._known_labels(listed, decisions)) is None:
            return None
        first, end = map(int, micros_of_days(spark, *self.span, recipe.timezone))
        label = self.history.label if recipe.uses_labels and listed is None else None
        past = ParquetPast(known, id, label, labels.positive, first, end, one_in)
        as_spark = arrow_schema(T.StructType([field for field in self.rows.schema if field.name in past.times]))
        groups = [RowGroup(part.uri, *group) for parts in by_schema for part in parts for group in part.sizes]
        rows = sum(group.rows for group in groups)
        schemas = (parquet_types(parquet_footer(parts[0].uri)) for parts in by_schema)
        if not 0 < rows <= MOST_ROWS or not all(past.can_read(held, as_spark) for held in schemas):
            return None

        spill, tasks = self._blank(rows), min(tasks_for(rows), len(groups))
        task_of = (np.cumsum([group.rows for group in groups]) - 1) * tasks // rows

        def work(batches: Iterable[pa.RecordBatch]) -> Any:
            own = np.isin(task_of, [task for batch in batches for task in batch["id"].to_pylist()])
            return past.spilled([groups[place] for place in np.flatnonzero(own)], spill)

        if (shares := _in_workers(spark.range(tasks, numPartitions=tasks), work, "read the past's files")) is None:
            return None
        return spill.joined(share.spill for share in shares), past.counts(shares)

    def from_frame(self, past: DataFrame, rows: int) -> Spill | None:
        """`past` has its labels, and so many rows. None if it is to be shuffled."""
        if not FEWEST_ROWS <= rows <= MOST_ROWS:
            return None
        source, spill = HistorySource.of(past, self.recipe, "The past"), self._blank(rows)
        inputs = source.inputs

        def work(batches: Iterable[pa.RecordBatch]) -> Spill:
            tables = map(pa.Table.from_batches, bundles(batches, CACHED_BYTES))
            return spill.written(events_of(spill.recipe, table, inputs, from_past=True) for table in tables)

        shares = _in_workers(source.narrow, work, "write to the staging folder")
        return None if shares is None else spill.joined(shares)

    def later(self, past: DataFrame) -> DataFrame:
        """The rows that were not spilled."""
        time = history_time(past, self.recipe.time, self.recipe.timezone)
        two_days_earlier = date(1970, 1, 1) + timedelta(microseconds=self.until) - timedelta(2)  # for the scan's sake
        return past.where(time.bounds(two_days_earlier, None) & (time.micros >= self.until))

    def _blank(self, rows: int) -> Spill:
        return Spill(self.recipe, math.ceil(rows / bucket_rows(rows)), self.folder, self.until)

    def _known_labels(self, listed: DataFrame | None, decisions: DataFrame | None) -> KnownLabels | None:
        """None if they are too many, or if Spark has a label to refuse."""
        known = KnownLabels(self.recipe, self.history.labels.positives_only)
        if listed is not None:
            table = collect_table(listed.limit(MOST_LISTED + 1))
            bad = {KIND: UNREADABLE, ARRIVAL: UNREADABLE_ARRIVAL}
            has_bad = any((numbers(table, name, np.int64) == bad[name]).any() for name in table.column_names[1:])
            if has_bad or len(table) > MOST_LISTED:
                return None
            known = known.with_table(table)
        if decisions is not None and self.recipe.uses_labels:
            prevented = decisions.where(F.col(PREVENTED).isNotNull()).select(column(id := decisions.columns[0]))
            if len(table := collect_table(prevented.limit(MOST_LISTED + 1))) > MOST_LISTED:
                return None
            known = known.with_prevented(key_codes(id, table[0]))
        return known


def _in_workers(frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Any], action: str) -> list[Any] | None:
    """Each task's result. If one cannot do it, Spark is left to, and to say what is wrong with the rows."""

    def attempt(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            result = work(batches)
        except Exception as error:  # each object store's client has errors of its own
            result = f"{type(error).__name__}: {error}"
            deque(batches, 0)
        yield pa.record_batch([[pickle.dumps(result)]], ["result"])

    results = [pickle.loads(row.result) for row in frame.mapInArrow(attempt, "result binary").collect()]
    for failure in (result for result in results if isinstance(result, str)):
        log.info(f"Python workers cannot {action}, so Spark does more of the work: {without_credentials(failure)}")
        return None
    return results
