"""Regrouping Arrow batches, and carrying NumPy records in them as bytes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from rarecut.arrays import Ints

# A search is quickest on many rows at once, which share buckets; Spark's batches are 10,000 rows.
BYTES_AT_ONCE = 32 << 20


def bundles(batches: Iterable[pa.RecordBatch], at_once: int = BYTES_AT_ONCE) -> Iterator[list[pa.RecordBatch]]:
    """Consecutive batches that hold rows, about so many bytes at a time."""
    bundle, size = [], 0
    for batch in batches:
        if batch.num_rows:
            bundle.append(batch)
            size += batch.nbytes
        if size >= at_once:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


def spooled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same batches, from a temporary file, once all have arrived.

    A step that sends Spark as much as it gets can fill their socket both ways at once, which some Linux kernels never
    recover from.
    """
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    with TemporaryFile() as file:
        with pa.ipc.new_stream(file, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
        file.seek(0)
        yield from pa.ipc.open_stream(file)


def with_added(rows: pa.Table, columns: Sequence[pa.Array], names: Sequence[str]) -> list[pa.RecordBatch]:
    """The rows with more columns, in batches of the size that Spark sends."""
    return pa.Table.from_arrays([*rows.columns, *columns], [*rows.column_names, *names]).to_batches(10_000)


def runs(batches: Iterable[pa.RecordBatch], name: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches cut wherever a sorted integer column changes, each with its value."""
    for batch in batches:
        values = batch[name].to_numpy()
        for start, end in pairwise([*np.flatnonzero(np.diff(values, prepend=values[:1] - 1)), len(values)]):
            yield int(values[start]), batch.slice(start, end - start)


def to_binary(records: np.ndarray, offsets: Ints | None = None) -> pa.Array:
    """The bytes of each row of an array, or of each stretch of rows between offsets."""
    records = np.ascontiguousarray(records)
    offsets = np.arange(len(records) + 1) if offsets is None else offsets
    ends = (offsets * (records.itemsize * int(np.prod(records.shape[1:])))).astype(np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(records.reshape(-1).view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).cast(pa.binary())


def from_binary(values: pa.Array, dtype: np.dtype) -> tuple[np.ndarray, Ints]:
    """The records in a binary or text array, and the offsets of each value's."""
    if not len(values):  # which may have no buffers
        return np.empty(0, dtype), np.zeros(1, np.int64)
    _, ends, data = values.buffers()
    offset = np.dtype(np.int64 if values.type in (pa.large_binary(), pa.large_string()) else np.int32)
    ends = np.frombuffer(ends, offset, len(values) + 1, values.offset * offset.itemsize).astype(np.int64)
    records = np.frombuffer(data or b"", dtype, (ends[-1] - ends[0]) // dtype.itemsize, ends[0])
    return records, (ends - ends[0]) // dtype.itemsize


def to_lists(matrix: np.ndarray) -> pa.Array:
    """Each row of an array as one flat list."""
    width = int(np.prod(matrix.shape[1:]))
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * width, matrix.ravel())


def numbers(batch: pa.RecordBatch | pa.Table, name: str, dtype: type, null: float = 0) -> np.ndarray:
    values = batch[name]
    return np.asarray(values.fill_null(null) if values.null_count else values).astype(dtype, copy=False)


def to_ipc(batch: pa.RecordBatch) -> pa.Buffer:
    """With its schema, for `pyarrow.ipc.open_stream`."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
