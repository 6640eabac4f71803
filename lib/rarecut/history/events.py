"""Events: the little that history needs to know of a row, as one NumPy record, with its keys as 64-bit codes."""

from collections.abc import Mapping
from functools import cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rarecut.arrays import Floats, Ints
from rarecut.batching import from_binary, numbers
from rarecut.columns.arrays import as_floats, is_number, is_text, plain
from rarecut.columns.keys import FEW, key_texts, require_exact
from rarecut.columns.working import KIND
from rarecut.compiled import kernel, step
from rarecut.errors import RarecutError, option, suggestion
from rarecut.history.recipe import Key, Recipe

MICROS = "_rarecut_micros"  # int64: the row's time, in microseconds since 1970
ARRIVAL = "_rarecut_arrival"  # int64: when the label arrived, in microseconds since 1970

SECOND = 1_000_000
NO_ARRIVAL = np.iinfo(np.int64).max
NEVER = 2**63 - 2  # when a prevented outcome's label arrives. Unlike one that is only late, it never falls due.
UNKNOWN, NEGATIVE, POSITIVE = -1, 0, 1

Events: TypeAlias = NDArray[np.void]
NULL = np.iinfo(np.int64).min  # no key, or no time
MULTIPLIER = -0x61C8864680B583EB  # 2^64 over the golden ratio
MINUS, ZERO = b"-0"
BINARY_TESTS = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary


def event_type(recipe: Recipe) -> np.dtype:
    """`wanted` rows get features. A `copy` only stands in the past of a hot key's later stretch of time.

    `keys` are of the `coded_columns`. `risks` are of the `key_columns`, and filled in by the pass over that key.
    """
    return _event_type(len(recipe.coded_columns), len(recipe.values), len(recipe.key_columns), bool(recipe.label_time))


@cache
def _event_type(keys: int, values: int, risks: int, has_arrival: bool) -> np.dtype:
    fields = [("time", "i8"), ("keys", "i8", (keys,)), ("values", "f8", (values,))]
    arrival = [("arrival", "i8")] if has_arrival else []
    flags = [("label", "i1"), ("wanted", "?"), ("from_past", "?"), ("copy", "?")]
    return np.dtype([*fields, *arrival, ("risks", "u2", (risks,)), *flags], align=True)


def require_types(recipe: Recipe, types: Mapping[str, pa.DataType], table: str = "The table") -> None:
    """Raise unless the keys and values are among these columns, in types that can be used."""
    for name in (*recipe.coded_columns, *recipe.values):
        if name not in types:
            raise RarecutError(f"{table} has no column {name!r}. {suggestion(name, types)}")
    for name in recipe.coded_columns:
        held = types[name]
        if pa.types.is_nested(held) or pa.types.is_duration(held) or pa.types.is_timestamp(held):
            raise RarecutError(
                f"The key {name!r} holds {held}. Give {option('history')} columns of text or whole numbers."
            )
    for name in recipe.values:
        if not is_number(held := types[name]):
            raise RarecutError(
                f"The column {name!r} holds {held}, but {option('amount')} and {option('history_of')} need numbers."
            )


def to_events(recipe: Recipe, rows: pa.RecordBatch | pa.Table, *, from_past: bool = False) -> Events:
    """One event a row. Those that are not from the past are wanted."""
    events = np.zeros(rows.num_rows, event_type(recipe))
    events["time"] = numbers(rows, MICROS, np.int64, NULL)
    for place, name in enumerate(recipe.coded_columns):
        events["keys"][:, place] = key_codes(name, rows[name], is_key=name in recipe.key_columns)
    for place, name in enumerate(recipe.values):
        events["values"][:, place] = _finite(as_floats(rows[name]))
    set_labels(recipe, events, rows)
    events["wanted"], events["from_past"] = not from_past, from_past
    return events


def set_labels(recipe: Recipe, events: Events, rows: pa.RecordBatch | pa.Table) -> None:
    present = rows.schema.names
    events["label"] = UNKNOWN
    if recipe.uses_labels and KIND in present:
        events["label"] = np.sign(_integers(plain(rows[KIND]), UNKNOWN))
    if recipe.label_time:
        events["arrival"] = _integers(plain(rows[ARRIVAL]), NO_ARRIVAL) if ARRIVAL in present else NO_ARRIVAL


def codes_of(recipe: Recipe, key: Key, events: Events | Mapping[str, np.ndarray]) -> Ints:
    """Each event's code under a key; NULL where it has no history, for lack of the key or of a time."""
    parts = [events["keys"][:, recipe.key_columns.index(name)] for name in key]
    codes = parts[0].copy() if len(parts) == 1 else np.where((parts[0] == NULL) | (parts[1] == NULL), NULL, mix(*parts))
    codes[events["time"] == NULL] = NULL
    return codes


def by_field(events: Events) -> dict[str, np.ndarray]:
    """A copy in which each field lies together, as reading one field of many records would wait for memory."""
    words = np.empty((events.itemsize // 8, len(events)), np.int64)
    _transpose(events.view(np.int64).reshape(words.shape[::-1]), words)
    assert events.dtype.fields is not None
    fields = {}
    for name, (held, offset, *_) in events.dtype.fields.items():
        if held.base.itemsize == 8:
            part = words[offset // 8 : (offset + held.itemsize) // 8].view(held.base)
            fields[name] = part.T if held.shape else part[0]
        elif not held.shape:
            fields[name] = words[offset // 8].view(held)[offset % 8 :: 8]
    return fields


@kernel
def _transpose(records: Ints, words: Ints) -> None:
    for start in range(0, len(records), 256):
        for word in range(len(words)):
            for row in range(start, min(start + 256, len(records))):
                words[word, row] = records[row, word]


def event_hashes(events: Events) -> Ints:
    """A hash of the time, keys and values. Values count to float32's precision, as one table may store them so."""
    rounded = (np.ascontiguousarray(events["values"]).view(np.int64) + (1 << 28)) >> 29
    return mix(events["time"], *events["keys"].T, *rounded.T)


def joined(parts: list[Events]) -> Events:
    # NumPy would copy records field by field.
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _finite(floats: Floats) -> Floats:
    """NaN for every value that is missing or infinite, and one kind of zero."""
    return np.where(np.isfinite(floats), floats + 0.0, np.nan)


def key_codes(name: str, column: pa.Array | pa.ChunkedArray, *, is_key: bool = True) -> Ints:
    """A key text that is a whole number is its own code, and other text is hashed."""
    if pa.types.is_dictionary(column.type) and is_text(column.type.value_type) and not is_key:
        coded = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if len(coded.dictionary) < len(coded):
            return np.append(key_codes(name, coded.dictionary, is_key=False), NULL)[_integers(coded.indices, -1)]
    values = plain(column)
    if pa.types.is_integer(values.type) and values.type != pa.uint64():
        return _integers(values, NULL)
    if is_key or pa.types.is_floating(values.type):
        require_exact(name, values)
    if pa.types.is_floating(values.type):
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if ((missing := np.isnan(numbers)) | (numbers == np.floor(numbers))).all():  # far quicker than through text
            return np.where(missing, NULL, np.where(missing, 0, numbers).astype(np.int64))
    if is_text(values.type) and len(values) > FEW:  # Keys repeat, and tidying one costs more than finding it again.
        distinct = values.dictionary_encode(null_encoding="encode")
        return _text_codes(key_texts(name, distinct.dictionary))[distinct.indices.to_numpy()]
    is_binary = any(test(values.type) for test in BINARY_TESTS)
    return _text_codes(values.cast(pa.large_binary()) if is_binary else key_texts(name, values))


def _integers(values: pa.Array, null: int) -> Ints:
    return (values.cast(pa.int64()).fill_null(null) if values.null_count else values).to_numpy().astype(np.int64)


def text_code(key: str) -> int:
    """As `key_codes`, of one key text."""
    text, code = np.frombuffer(key.encode(), np.uint8), np.empty(1, np.int64)
    _code_text(text, np.array([0, len(text)]), code)
    return int(code[0])


def _text_codes(values: pa.Array) -> Ints:
    text, offsets = from_binary(values.fill_null("") if values.null_count else values, np.dtype(np.uint8))
    codes = np.empty(len(values), np.int64)
    _code_text(text, offsets, codes)
    return codes


def mix(first: Ints, *others: Ints) -> Ints:
    """One well-spread hash of several integers a row."""
    hashes = np.zeros(len(first), np.int64)
    for values in (first, *others):
        _mix_into(hashes, np.require(values, requirements=["C", "A", "W"]))
    return hashes


def buckets_of(codes: Ints, count: int) -> Ints:
    return ((mix(codes) & 0x7FFFFFFF) * count) >> 31


@step
def _scramble(value: int) -> int:
    for _ in range(3):
        value = (value ^ ((value >> 32) & 0xFFFFFFFF)) * MULTIPLIER
    return value ^ ((value >> 32) & 0xFFFFFFFF)


@kernel
def _mix_into(hashes: Ints, values: Ints) -> None:
    for row in range(len(hashes)):
        hashes[row] = _scramble((hashes[row] + MULTIPLIER) ^ values[row])


def numbered_from_zero(codes: Ints) -> tuple[Ints, int]:
    """A small number for each distinct code, -1 for NULL, and how many numbers there are."""
    numbers, size = np.empty(len(codes), np.int64), min(4096, 2 << len(codes).bit_length())
    while (count := _number(codes, np.empty((size, 2), np.int64), numbers)) < 0:
        size = min(16 * size, 2 << len(codes).bit_length())
    return numbers, count


@kernel
def _number(codes: Ints, table: Ints, numbers: Ints) -> int:
    """By open addressing, in a table of codes and their numbers. Gives -1 if that is half full."""
    count, mask = 0, len(table) - 1
    for slot in range(len(table)):
        table[slot, 0] = NULL
    for row in range(len(codes)):
        code = codes[row]
        slot = (code * MULTIPLIER >> 32) & mask
        while table[slot, 0] != code and table[slot, 0] != NULL:
            slot = (slot + 1) & mask
        if table[slot, 0] != code:
            table[slot, 0], table[slot, 1] = code, count
            count += 1
            if 2 * count > mask:
                return -1
        numbers[row] = -1 if code == NULL else table[slot, 1]
    return count


@step
def _whole_number(text: NDArray[np.uint8], start: int, end: int) -> int:
    """The int64 that is printed as exactly this text, or NULL."""
    first = start + (text[start] == MINUS)
    if not 1 <= end - first <= 19 or (text[first] == ZERO and end - start > 1):
        return NULL
    number = 0
    for place in range(first, end):
        digit = text[place] - ZERO
        if not 0 <= digit <= 9:
            return NULL
        number = number * 10 + digit
    # Nineteen digits may pass 2^63, and then wrap to below zero, but cannot pass 2^64.
    if end - first == 19 and number >> 63:
        return NULL
    return -number if first > start else number


@kernel
def _code_text(text: NDArray[np.uint8], offsets: Ints, codes: Ints) -> None:
    for row in range(len(codes)):
        start, end = offsets[row], offsets[row + 1]
        code = _whole_number(text, start, end) if end > start else NULL
        if code == NULL and end > start:
            code = _scramble(end - start)
            for first in range(start, end, 7):
                word = 0
                for place in range(first, min(first + 7, end)):
                    word = word << 8 | text[place]
                code = _scramble(code ^ word)
        codes[row] = code


def without_overlap(events: Events) -> Events:
    """Drop the past's events that the rows repeat, keeping the order. Their labels pass to those that stay.

    Rows are told apart by what their events hold. Of those alike, as many stay as the side with more of them has.
    """
    from_past = events["from_past"]
    times = events["time"]
    if not 0 < len(own := times[~from_past]) < len(events):
        return events
    own.sort()
    alongside = (times >= own[0]) & (times <= own[-1])
    if np.count_nonzero(alongside) == len(own):
        return events
    alongside = np.flatnonzero(alongside)
    groups, count = numbered_from_zero(event_hashes(events.take(alongside)))
    is_past = from_past[alongside]
    in_rows, in_past = (np.bincount(groups[side], minlength=count) for side in (~is_past, is_past))
    is_shared = ((in_rows > 0) & (in_past > 0))[groups]
    if not len(shared := alongside[is_shared]):
        return events
    group, side, label = groups[is_shared], from_past[shared], events["label"][shared]
    dated = "arrival" in (events.dtype.names or ())
    arrival = events["arrival"][shared] if dated else np.full(len(shared), NO_ARRIVAL)
    staying = np.maximum(in_rows, in_past)

    # The n-th positive of one side is the n-th of the other, and so for negatives. Positives fill the places first.
    order = np.lexsort((arrival, side, label, group))
    nth = np.empty(len(shared), np.int64)
    nth[order] = _places_in_runs(group[order], label[order], side[order])
    order = np.lexsort((arrival, nth, -label, group))
    labelled = order[_places_in_runs(group[order], label[order], nth[order]) == 0]
    labelled = labelled[_places_in_runs(group[labelled]) < staying[group[labelled]]]

    order = np.lexsort((side, group))
    stays = _places_in_runs(group[order]) < staying[group[order]]
    kept = np.delete(np.arange(len(events)), shared[order[~stays]])
    merged, places = events.take(kept), np.searchsorted(kept, shared[order[stays]])
    merged["label"][places] = label[labelled]
    if dated:
        merged["arrival"][places] = arrival[labelled]
    return merged


def _places_in_runs(*columns: np.ndarray) -> Ints:
    """Each row's place, from 0, among the consecutive rows that equal it."""
    rows = np.arange(len(columns[0]))
    begins = np.append(True, np.any([values[1:] != values[:-1] for values in columns], axis=0))
    return rows - np.maximum.accumulate(rows * begins)
