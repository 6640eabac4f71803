"""A past in plain Parquet files, which workers read and count themselves, as Spark would have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rarecut.arrays import Ints
from rarecut.batching import numbers
from rarecut.columns.arrays import is_number, is_text, plain
from rarecut.columns.keys import rare_or_normal
from rarecut.columns.times import INSTANT, instants
from rarecut.columns.working import KIND
from rarecut.filesystem import files
from rarecut.history.day_counts import QUARTER_HOUR, DayCount, day_counts, summed_counts
from rarecut.history.events import (
    ARRIVAL,
    MICROS,
    NULL,
    Events,
    buckets_of,
    event_type,
    joined,
    key_codes,
    mix,
    to_events,
)
from rarecut.history.known_labels import KnownLabels, arrival_times
from rarecut.history.recipe import Recipe
from rarecut.history.spill import Spill

ROWS_AT_ONCE = 50_000  # whose events stay in the processor's cache


class RowGroup(NamedTuple):
    uri: str
    number: int
    rows: int


class PastShare(NamedTuple):
    """What one task found. `sampled` are the events of the `sampled_ids`, among which repeats are looked for."""

    spill: Spill
    counts: dict[date, DayCount]
    sampled_ids: Ints
    sampled: Events


@dataclass(frozen=True)
class ParquetPast:
    """The rows from the time `first` until `end`. `label` is None where the files' own is not used.

    One id in `one_in` is sampled.
    """

    known: KnownLabels
    id: str | None
    label: str | None
    positive: tuple[str, ...]
    first: int
    end: int
    one_in: int

    @property
    def recipe(self) -> Recipe:
        return self.known.recipe

    @property
    def times(self) -> list[str]:
        return [self.recipe.time, *filter(None, [self.label and self.recipe.label_time])]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.id, self.label, *self.times, *self.recipe.columns])))

    def can_read(self, held: pa.Schema, as_spark: pa.Schema) -> bool:
        """Whether these files have every column, of a type that needs none of Spark's rules.

        Spark may be set to take a time without a zone for one of UTC, which `as_spark` shows for the night's own.
        """
        if any(len(held.get_all_field_indices(name)) != 1 for name in self.columns):
            return False
        for name in self.columns:
            stored = held.field(name).type
            stored = stored.value_type if pa.types.is_dictionary(stored) else stored
            if name in self.times:
                known = as_spark.field(name).type if name in as_spark.names else INSTANT
                fits = all(map(pa.types.is_timestamp, (stored, known))) and bool(stored.tz or not known.tz)
            elif name in (self.id, *self.recipe.coded_columns):
                fits = pa.types.is_integer(stored) or is_text(stored)
            else:
                fits = is_number(stored) or (name == self.label and is_text(stored))
            if not fits:
                return False
        return True

    def spilled(self, groups: Sequence[RowGroup], spill: Spill) -> PastShare:
        counts, sampled_ids, sampled = [], [np.empty(0, np.int64)], [np.empty(0, event_type(self.recipe))]

        def counted() -> Iterator[Events]:
            for events, ids in map(self._events, self._tables(groups)):
                counts.append(day_counts(self.recipe, events))
                if ids is not None:
                    drawn = np.flatnonzero((buckets_of(ids, self.one_in) == 0) & (ids != NULL))
                    sampled_ids.append(ids[drawn])
                    sampled.append(events.take(drawn))
                yield events

        written = spill.written(counted())
        return PastShare(written, summed_counts(counts), np.concatenate(sampled_ids), joined(sampled))

    def counts(self, shares: Sequence[PastShare]) -> dict[date, DayCount]:
        """Of all tasks together. An id repeats if it comes twice within a quarter of an hour."""
        counts, events = summed_counts(share.counts for share in shares), joined([share.sampled for share in shares])
        copies = mix(np.concatenate([share.sampled_ids for share in shares]), events["time"] // QUARTER_HOUR)
        _, first, sizes = np.unique(copies, return_index=True, return_counts=True)
        for day, repeats in day_counts(self.recipe, events.take(first[sizes > 1])).items():
            counts[day] = counts[day]._replace(repeated=repeats.rows * self.one_in)
        return counts

    def _tables(self, groups: Iterable[RowGroup]) -> Iterator[pa.Table]:
        for uri, of_file in groupby(groups, lambda group: group.uri):
            system, path = files.locate(uri)
            with system.open(path) as file:
                footer, chosen = pq.read_metadata(file), [group.number for group in of_file]
                schema = parquet_types(footer)
                texts = [name for name in self.recipe.categories if is_text(schema.field(name).type)]
                parquet = pq.ParquetFile(file, metadata=footer, read_dictionary=texts, coerce_int96_timestamp_unit="us")
                for batch in parquet.iter_batches(ROWS_AT_ONCE, chosen, self.columns, use_threads=False):
                    columns = {name: batch[name] for name in self.columns}
                    yield pa.table(columns | {name: batch[name].cast(schema.field(name).type) for name in self.times})

    def _events(self, rows: pa.Table) -> tuple[Events, Ints | None]:
        recipe = self.recipe
        rows = rows.append_column(MICROS, instants(recipe.time, rows[recipe.time], recipe.timezone).view(pa.int64()))
        times = numbers(rows, MICROS, np.int64, NULL)
        if not (is_within := (times >= self.first) & (times < self.end)).all():
            rows = rows.filter(pa.array(is_within))
        if self.label:
            rows = rows.append_column(KIND, rare_or_normal(self.label, plain(rows[self.label]), self.positive))
        if self.label and (name := recipe.label_time):
            rows = rows.append_column(ARRIVAL, arrival_times(name, plain(rows[name]), recipe.timezone))
        events, ids = to_events(recipe, rows, from_past=True), key_codes(self.id, rows[self.id]) if self.id else None
        if ids is not None and self.known.needs_ids:
            self.known.label(events, ids)
        return events, ids


def parquet_types(footer: pq.FileMetaData) -> pa.Schema:
    """Spark's INT96 times are instants, though Arrow gives them no zone."""
    legacy = {leaf.path for leaf in footer.schema if leaf.physical_type == "INT96"}
    fields = footer.schema.to_arrow_schema()
    return pa.schema(field.with_type(INSTANT) if field.name in legacy else field for field in fields)
