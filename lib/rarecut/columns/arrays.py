"""What an Arrow column holds, and the tables of one machine: Arrow's, and pandas', which is never imported."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats
from rarecut.errors import RarecutError

FLOAT = pa.float64()


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and a pandas categorical as its values."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def count_true(flags: pa.Array) -> int:
    """An array's own `true_count` can crash pyarrow 14."""
    return pc.sum(flags, min_count=0).as_py()


def is_number(held: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(test(held) for test in tests)


def is_text(held: pa.DataType) -> bool:
    return pa.types.is_string(held) or pa.types.is_large_string(held)


def is_list(held: pa.DataType) -> bool:
    return pa.types.is_list(held) or pa.types.is_large_list(held) or pa.types.is_fixed_size_list(held)


def is_pandas(rows: Any) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def column_names(rows: Any) -> list[str]:
    if is_pandas(rows):
        return list(map(str, rows.columns.tolist()))
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return rows.schema.names
    hint = " For a Spark DataFrame, use rarecut.spark." if hasattr(rows, "sparkSession") else ""
    raise RarecutError(f"The rows are a {type(rows).__name__}. Give a pandas DataFrame or an Arrow table.{hint}")


def to_arrow(rows: Any, names: Sequence[str]) -> pa.Table:
    """These columns, as they would come back from a Parquet file: what pandas holds as missing is null."""
    if not is_pandas(rows):
        return pa.Table.from_arrays([rows[name] for name in names], names)
    labels, arrays = _labels(rows), []
    for name in names:
        try:
            arrays.append(_from_pandas(rows[labels[name]]))
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise RarecutError(f"Column {name!r} mixes kinds of value: {error}. Give it one type.") from None
    return pa.Table.from_arrays(arrays, names)


def _labels(frame: Any) -> dict[str, Any]:
    return {str(label): label for label in frame.columns.tolist()}


def _from_pandas(series: Any) -> pa.Array:
    # Arrow takes ten times as long to inspect a Series as to convert one row of it.
    is_plain = isinstance(getattr(series, "dtype", None), np.dtype)
    return pa.array(series.to_numpy() if is_plain else series, from_pandas=True)


def with_columns(rows: Any, columns: Mapping[str, pa.Array | None]) -> Any:
    """A table of the same kind with these columns. None stands for the rows' own of that name, as it is."""
    if not is_pandas(rows):
        return pa.table({name: rows[name] if values is None else values for name, values in columns.items()})
    labels, arrays = _labels(rows), {}
    for name, values in columns.items():
        if values is None:
            arrays[labels[name]] = rows[labels[name]].array.copy()
        else:
            arrays[name] = values.to_numpy(zero_copy_only=False, writable=True)
    return sys.modules["pandas"].DataFrame(arrays, index=rows.index, copy=False)


def as_numbers(values: pa.Array) -> pa.Array:
    if values.type == FLOAT:
        return values
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's own cast does not always give the nearest double
    return values.cast(FLOAT, safe=False)


def as_floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    """NaN for null."""
    return as_numbers(plain(values)).to_numpy(zero_copy_only=False)
