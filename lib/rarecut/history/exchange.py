"""What Spark's workers do: send rows to each key's buckets in turn, and add that key's features there.

Rows travel in parcels of bytes, so that Spark sorts and converts thousands of them as one. A task sends each bucket a
parcel of events and, under the next number, a parcel of the wanted rows' own columns. Sorted by SORT_ORDER, a bucket's
events all come first. They are the only thing that a worker holds whole; the columns stream past in the same order.
"""

import math
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rarecut.arrays import Ints
from rarecut.batching import bundles, from_binary, runs, to_binary
from rarecut.history.events import (
    NULL,
    SECOND,
    Events,
    buckets_of,
    codes_of,
    event_hashes,
    event_type,
    joined,
    to_events,
    without_overlap,
)
from rarecut.history.features import as_column, hour_of_day, key_features
from rarecut.history.recipe import Key, Recipe
from rarecut.history.spill import Spill
from rarecut.history.timelines import group_order

LEAST_BUCKET_ROWS = 50_000
MOST_BUCKET_ROWS = 1_000_000
SAMPLED_A_BUCKET = 100
PIECES = "bucket long, has_columns boolean, parcel long, piece long, bytes binary"
SORT_ORDER = ("bucket", "has_columns", "parcel", "piece")
# Spark hands a worker 10,000 rows at a time whatever their size, so a parcel is cut into pieces.
PIECE_BYTES = 2048
BYTES_AT_ONCE = 16 << 20

Batches = Iterator[pa.RecordBatch]


def bucket_rows(rows: int) -> int:
    """Small buckets stay in the processor's cache, but each task sends a parcel to every one of them."""
    return min(max(40 * math.isqrt(rows), LEAST_BUCKET_ROWS), MOST_BUCKET_ROWS)


@dataclass(frozen=True)
class Buckets:
    """A sharing of a key's rows among buckets that each fit in a worker. Any sharing gives the same features.

    Ordinary keys are hashed to `ordinary` buckets. A hot key has one for each stretch of time between its cuts.
    """

    recipe: Recipe
    key: Key
    ordinary: int
    hot_codes: Ints
    cuts: tuple[Ints, ...]
    spill: Spill | None = None

    @classmethod
    def beside(cls, spill: Spill, key: Key) -> "Buckets":
        """Those in which the older events wait. No key is cut, as each stretch would need nearly all of its past."""
        return cls(spill.recipe, key, spill.buckets, np.empty(0, np.int64), (), spill)

    @classmethod
    def plan(cls, recipe: Recipe, key: Key, rows: int, sample: Events) -> "Buckets":
        """For about this many rows, of which `sample` is an even draw."""
        size, stands_for = bucket_rows(rows), rows / max(len(sample), 1)
        codes = codes_of(recipe, key, sample)
        distinct, counts = np.unique(codes[codes != NULL], return_counts=True)
        hot_codes, cuts = distinct[counts * stands_for > size / 2], []
        for code in hot_codes:
            times = np.sort(sample["time"][codes == code])
            in_sight = (np.arange(len(times)) - np.searchsorted(times, times - recipe.lookback * SECOND)).max()
            # A stretch is sent a copy of the lookback before it, so a shorter one pays only where memory demands it.
            length = math.ceil(min(max(in_sight * stands_for, size), MOST_BUCKET_ROWS) / stands_for)
            cuts.append(np.unique(times[length::length]))
        return cls(recipe, key, max(math.ceil(rows / size), 1), hot_codes, tuple(cuts))

    @property
    def count(self) -> int:
        return self.ordinary + sum(len(cuts) + 1 for cuts in self.cuts)

    def assign(self, events: Events) -> tuple[Ints, Ints, Ints]:
        """Each event's bucket; then the events that later stretches need copies of, and the bucket of each copy."""
        codes = codes_of(self.recipe, self.key, events)
        spread, keyless = codes.copy(), np.flatnonzero(codes == NULL)
        spread[keyless] = event_hashes(events.take(keyless))
        buckets = buckets_of(spread, self.ordinary)
        copied, copy_buckets, first_bucket = [np.empty(0, np.int64)], [np.empty(0, np.int64)], self.ordinary
        for code, cuts in zip(self.hot_codes, self.cuts, strict=True):
            rows = np.flatnonzero(codes == code)
            times = events["time"][rows]
            stretch = np.searchsorted(cuts, times, "right")
            buckets[rows] = first_bucket + stretch
            later = np.searchsorted(cuts, times + self.recipe.lookback * SECOND, "right") - stretch
            for ahead in range(1, later.max(initial=0) + 1):
                copied.append(rows[later >= ahead])
                copy_buckets.append(buckets[copied[-1]] + ahead)
            first_bucket += len(cuts) + 1
        return buckets, np.concatenate(copied), np.concatenate(copy_buckets)


class CarriedEvents(NamedTuple):
    """Events, and the columns of those that are wanted, in the same order. With none wanted there are no columns."""

    events: Events
    columns: pa.Table | None

    @property
    def nbytes(self) -> int:
        return self.events.nbytes + (0 if self.columns is None else self.columns.nbytes)


class Parcel(NamedTuple):
    bucket: int
    has_columns: bool
    body: bytes


def send_rows(
    batches: Iterable[pa.RecordBatch], buckets: Buckets, inputs: Mapping[str, str], carried: Sequence[str] | None = None
) -> Batches:
    """The first step. `inputs` says where each column that history reads is in the batches.

    `carried` names the columns that wanted rows keep. A separate past has none.
    """

    def read(batch: pa.RecordBatch) -> CarriedEvents:
        events = events_of(buckets.recipe, batch, inputs, from_past=carried is None)
        if carried is None:
            return CarriedEvents(events, None)
        return CarriedEvents(events, pa.Table.from_batches([batch]).select(carried))

    return _send((read(batch) for batch in batches if batch.num_rows), buckets)


def events_of(recipe: Recipe, rows: pa.RecordBatch | pa.Table, inputs: Mapping[str, str], *, from_past: bool) -> Events:
    return to_events(recipe, pa.table({name: rows[place] for name, place in inputs.items()}), from_past=from_past)


def pass_on(pieces: Iterable[pa.RecordBatch], here: Buckets, onward: Buckets) -> Batches:
    """Add one key's features, and send the rows to the next key's buckets."""
    return _send(_with_features(pieces, here), onward)


def finish(pieces: Iterable[pa.RecordBatch], here: Buckets, names: Sequence[str]) -> Batches:
    """Add the last key's features, and give the wanted rows: the carried columns and every feature, as `names`."""
    for events, columns in _bundled(rows for rows in _with_features(pieces, here) if rows.columns is not None):
        assert columns is not None
        recipe = here.recipe
        columns = columns.append_column(recipe.hour_name, as_column(hour_of_day(recipe, events["time"])))
        ordered = columns.select([*columns.column_names[: len(names) - len(recipe.names)], *recipe.names])
        yield from ordered.rename_columns(list(names)).combine_chunks().to_batches()


def _with_features(pieces: Iterable[pa.RecordBatch], here: Buckets) -> Iterator[CarriedEvents]:
    for bucket, parcels in groupby(read_parcels(pieces), lambda parcel: parcel.bucket):
        yield from _bucket_with_features(parcels, here, bucket)


def _bucket_with_features(parcels: Iterable[Parcel], here: Buckets, bucket: int) -> Iterator[CarriedEvents]:
    recipe, key = here.recipe, here.key
    sections = (section for _, section in groupby(parcels, lambda parcel: parcel.has_columns))
    events = np.frombuffer(bytearray().join(parcel.body for parcel in next(sections)), event_type(recipe))
    if key == recipe.passes[0]:
        events = without_overlap(events)
    older = here.spill.read(key, bucket) if here.spill else []
    whole = np.frombuffer(bytearray().join([*older, events.view(np.uint8).data]), events.dtype) if older else events
    features, events = key_features(recipe, key, whole), whole[len(whole) - len(events) :]
    wanted, done = np.flatnonzero(events["wanted"]), 0
    if key != recipe.passes[-1]:
        others, at_once = np.flatnonzero(~(events["wanted"] | events["copy"])), BYTES_AT_ONCE // events.itemsize
        yield from (CarriedEvents(events.take(others[i : i + at_once]), None) for i in range(0, len(others), at_once))
    if not len(wanted):
        return
    for bundle in bundles(pa.ipc.open_stream(parcel.body).read_next_batch() for parcel in next(sections)):
        table = pa.Table.from_batches(bundle)
        span = slice(done, done + table.num_rows)
        columns = [*table.columns, *(as_column(values[span].copy()) for values in features)]
        yield CarriedEvents(events.take(wanted[span]), pa.table(columns, [*table.column_names, *recipe.names_of(key)]))
        done = span.stop


def _send(parts: Iterable[CarriedEvents], buckets: Buckets) -> Batches:
    number = first_parcel_number()
    for events, columns in _bundled(parts):
        assigned, copied, copy_buckets = buckets.assign(events)
        # A row that has no time is in nobody's past.
        sent = np.flatnonzero(events["wanted"] | (events["time"] != NULL))
        order, starts = group_order(np.append(assigned[sent], copy_buckets), buckets.count)
        outgoing, is_copy = events.take(np.append(sent, copied)[order]), order >= len(sent)
        outgoing["copy"] = is_copy
        outgoing["wanted"] &= ~is_copy
        filled = np.flatnonzero(np.diff(starts))
        yield to_pieces(outgoing.view(np.uint8), starts[filled] * events.itemsize, filled, number)

        if columns is not None and columns.num_rows:
            order, starts = group_order(assigned[events["wanted"]], buckets.count)
            [batch] = columns.take(order).combine_chunks().to_batches()
            filled, schema = np.flatnonzero(np.diff(starts)), batch.schema.serialize()
            bodies = [batch[starts[bucket] : starts[bucket + 1]].serialize() for bucket in filled]
            data = b"".join(part for body in bodies for part in (schema, body))
            offsets = np.cumsum([0, *(len(schema) + len(body) for body in bodies[:-1])])
            yield to_pieces(np.frombuffer(data, np.uint8), offsets, filled, number, has_columns=True)
        number += 2 * buckets.count


def first_parcel_number() -> int:
    """Parcel numbers only have to differ between tasks."""
    return secrets.randbits(61) * 2


def to_pieces(
    data: np.ndarray, starts: np.ndarray, buckets: np.ndarray, number: int, *, has_columns: bool = False
) -> pa.RecordBatch:
    """The parcels that begin at `starts` in the data, one for each of these buckets."""
    counts = -(-np.diff(starts, append=len(data)) // PIECE_BYTES)
    bucket = np.repeat(buckets, counts)
    piece = np.arange(len(bucket)) - np.repeat(counts.cumsum() - counts, counts)
    cut = to_binary(data, np.append(np.repeat(starts, counts) + piece * PIECE_BYTES, len(data)))
    columns = [bucket, np.full(len(bucket), has_columns), number + 2 * bucket + has_columns, piece, cut]
    return pa.record_batch(columns, [*SORT_ORDER, "bytes"])


def read_parcels(pieces: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
    for _, of_parcel in groupby(runs(pieces, "parcel"), lambda run: run[0]):
        parts = [part for _, part in of_parcel]
        body = b"".join(from_binary(part["bytes"], np.dtype(np.uint8))[0].data for part in parts)
        yield Parcel(parts[0]["bucket"][0].as_py(), parts[0]["has_columns"][0].as_py(), body)


def _bundled(parts: Iterable[CarriedEvents]) -> Iterator[CarriedEvents]:
    """Consecutive parts joined, about BYTES_AT_ONCE at a time."""

    def join(bundle: list[CarriedEvents]) -> CarriedEvents:
        tables = [part.columns for part in bundle if part.columns is not None]
        return CarriedEvents(joined([part.events for part in bundle]), pa.concat_tables(tables) if tables else None)

    bundle, size = [], 0
    for part in parts:
        bundle.append(part)
        size += part.nbytes
        if size >= BYTES_AT_ONCE:
            yield join(bundle)
            bundle, size = [], 0
    if bundle:
        yield join(bundle)
