"""A user's Arrow columns as a feature space's inputs, read by the types that training saw."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from rarecut.errors import RarecutError
from rarecut.features import FeatureSpace, input_name
from rarecut.features.inputs import InputType
from rarecut.neighbors.layout import flat, starts

SPARK_SEED = 42  # of Spark's xxhash64, by which categories are stored
PLURALS = {"number": "numbers", "text": "text", "time": "dates or timestamps", "array": "arrays"}
INPUT_TYPES = {"number": pa.float64(), "text": pa.int64(), "time": pa.timestamp("us"), "array": pa.list_(pa.float64())}
VECTOR_FIELDS = ["type", "size", "indices", "values"]  # a pyspark.ml vector, in Arrow and in Parquet


def space_inputs(rows: pa.Table, space: FeatureSpace, timezone: str) -> pa.Table:
    """What `space.encode` takes. A column of another type passes only if it is empty, or the space does not use it."""
    columns = []
    for known in space.inputs:
        values = plain(rows[known.name])
        found = column_type(known.name, values.type)
        if found == known.type or (known.type == "text" and is_number(values.type)):
            codes = known.categories.codes if known.categories else ()
            columns.append(as_input(known.name, values, known.type, timezone, codes))
        elif values.null_count == len(values) or known.name in space.unused_columns:
            columns.append(pa.nulls(len(values), INPUT_TYPES[known.type]))
        else:
            raise wrong_type(known.name, found, known.type, str(values.drop_null()[0]))
    return _numbered(columns)


def training_inputs(rows: pa.Table, names: Sequence[str], categorical: Collection[str], timezone: str) -> pa.Table:
    """What a space is fitted on: each column by its own type, or as text if it is named as categorical."""
    columns = []
    for name in names:
        values = plain(rows[name])
        found = column_type(name, values.type)
        columns.append(as_input(name, values, "text" if found == "number" and name in categorical else found, timezone))
    return _numbered(columns)


def column_type(name: str, held: pa.DataType) -> InputType:
    if is_number(held):
        return "number"
    if is_text(held):
        return "text"
    if pa.types.is_timestamp(held) or pa.types.is_date(held):
        return "time"
    if _is_vector(held) or (is_list(held) and is_number(held.value_type)):
        return "array"
    raise no_feature(name, str(held))


def no_feature(name: str, held: str) -> RarecutError:
    return RarecutError(
        f"Column {name!r} is {held}, which cannot be a feature. Leave it out with --exclude, or turn it into "
        "numbers, text, times or arrays of numbers."
    )


def wrong_type(name: str, found: InputType, wanted: InputType, example: str) -> RarecutError:
    return RarecutError(
        f"Column {name!r} holds {PLURALS[found]}, such as {example[:40]!r}, but training had {PLURALS[wanted]}. "
        "Mend or cast the column, or train again."
    )


def no_category(name: str, example: object) -> RarecutError:
    return RarecutError(
        f"Column {name!r} holds numbers, such as {str(example)!r}, but its categories are text or whole numbers. "
        "Mend the column, or cast it to text."
    )


def as_input(name: str, values: pa.Array, wanted: InputType, timezone: str, known: Collection[int] = ()) -> pa.Array:
    """`known` are the hashes of the categories that training saw."""
    if wanted == "number":
        return as_numbers(values)
    if wanted == "time":
        return wall_clock(values, timezone)
    if wanted == "array":
        return _as_dense(values) if _is_vector(values.type) else _as_number_lists(values)
    distinct = as_text(name, values, known).dictionary_encode()
    hashes = [text_hash(text) for text in distinct.dictionary.to_pylist()]
    return pa.array(hashes, pa.int64()).take(distinct.indices)


def text_hash(text: str) -> int:
    return (xxh64_intdigest(text.encode(), SPARK_SEED) ^ 2**63) - 2**63


def as_text(name: str, values: pa.Array, known: Collection[int]) -> pa.Array:
    """A reader may have taken one night's categories for booleans or numbers. This gives their text back."""
    if pa.types.is_boolean(values.type):
        spellings = ([word, word.title(), word.upper()] for word in ("true", "false"))
        return pc.if_else(values, *(max(own, key=lambda text: text_hash(text) in known) for own in spellings))
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):  # whole numbers with gaps, in pandas
        numbers = as_numbers(values).to_numpy(zero_copy_only=False)
        if (odd := ~np.isnan(numbers) & ((numbers != np.floor(numbers)) | (np.abs(numbers) > 2**53))).any():
            raise no_category(name, numbers[odd][0])
        values = pa.array(numbers, from_pandas=True).cast(pa.int64())
    return values if is_text(values.type) else values.cast(pa.string())


def as_numbers(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's own cast does not always give the nearest double
    return values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)


def wall_clock(values: pa.Array, timezone: str) -> pa.Array:
    """Times without a zone, in microseconds. Those that had one are read on the clock of `timezone`."""
    if getattr(values.type, "tz", None):
        return pc.local_timestamp(values.cast(pa.timestamp("us", timezone), safe=False))
    return values.cast(pa.timestamp("us"), safe=False)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and a pandas categorical as its values."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_number(held: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(test(held) for test in tests)


def is_text(held: pa.DataType) -> bool:
    return pa.types.is_string(held) or pa.types.is_large_string(held)


def is_list(held: pa.DataType) -> bool:
    return pa.types.is_list(held) or pa.types.is_large_list(held) or pa.types.is_fixed_size_list(held)


def _is_vector(held: pa.DataType) -> bool:
    return pa.types.is_struct(held) and [field.name for field in held] == VECTOR_FIELDS


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _lists(lengths: np.ndarray, elements: pa.Array | np.ndarray, like: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(starts(lengths).astype(np.int32), elements, mask=like.is_null())


def _as_number_lists(values: pa.Array) -> pa.Array:
    return _lists(_lengths(values), as_numbers(values.flatten()), values)


def _as_dense(vectors: pa.Array) -> pa.Array:
    _, size, indices, values = vectors.flatten()
    sparse, stored = np.asarray(size.is_valid()), _lengths(values)
    first = starts(lengths := np.where(sparse, size.fill_null(0).to_numpy(), stored))
    places = np.arange(stored.sum()) - np.repeat(starts(stored)[:-1], stored)
    places[np.repeat(sparse, stored)] = flat(indices.filter(size.is_valid()))
    elements = np.zeros(first[-1])
    elements[np.repeat(first[:-1], stored) + places] = flat(values)
    return _lists(lengths, elements, vectors)


def _numbered(columns: list[pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(columns, [input_name(position) for position in range(len(columns))])
