"""The lists that rules look values up in: reading one, and which rows it holds at their time."""

import io
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from rarecut.arrays import Bools, Floats, Ints
from rarecut.columns.arrays import as_floats, column_names, is_number, is_pandas, is_text, plain, to_arrow
from rarecut.columns.keys import FEW, key_texts, require_exact
from rarecut.columns.times import DATE_ALONE, any_instants, days_after
from rarecut.credentials import safe_cause
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files

MOST_ENTRIES, MOST_BYTES = 1_000_000, 100_000_000  # every task holds every list
FROM, UNTIL = "from", "until"
ReadTable = Callable[[str, str], pa.Table]  # a list by its name and place, such as a catalog's or Delta's


@dataclass(frozen=True)
class Entries:
    """Distinct key texts. If dated, key k holds from `starts` to before `ends`, at places first[k]:first[k + 1]."""

    keys: pa.Array
    first: Ints | None = None
    starts: Floats | None = None
    ends: Floats | None = None

    @classmethod
    def of(cls, name: str, table: pa.Table, columns: Collection[str], timezone: str) -> Self:
        """`columns` are those that rules look up in it."""
        _require_few(name, len(table))
        key = _key_column(name, table.column_names, columns)
        if not (is_text((values := plain(table[key])).type) or is_number(values.type)):
            raise RarecutError(f"The list {name!r} holds {values.type} in {key!r}. Give it text or whole numbers.")
        require_exact(key, values)
        keys = key_texts(key, values).cast(pa.string())
        table, keys = table.filter(keys.is_valid()), keys.drop_null().dictionary_encode()
        bounds = {column.strip().lower(): plain(table[column]) for column in table.column_names}
        starts, ends = (_micros(name, bounds.get(end), end, len(table), timezone) for end in (FROM, UNTIL))
        if np.isinf(starts).all() and np.isinf(ends).all():
            return cls(keys.dictionary)
        order = np.argsort(codes := keys.indices.to_numpy(), kind="stable")
        first = np.searchsorted(codes[order], np.arange(len(keys.dictionary) + 1))
        return cls(keys.dictionary, first, starts[order], ends[order])

    @property
    def is_dated(self) -> bool:
        return self.first is not None

    def places(self, keys: pa.Array) -> Ints:
        """Of key texts among this list's, or -1."""
        if len(keys) <= FEW:  # Arrow would hash the whole list anew
            return np.array([self._places.get(key, -1) for key in keys.to_pylist()], np.int64)
        return pc.index_in(keys, self.keys.cast(keys.type)).fill_null(-1).to_numpy()

    def hold(self, places: Ints, micros: Floats) -> Bools:
        """Of a dated list. A row with no time is held only by an entry with no dates."""
        assert self.first is not None and self.starts is not None and self.ends is not None
        held, rows = np.zeros(len(places), bool), np.flatnonzero(places >= 0)
        entries = self.first[places[rows]]
        while len(rows):
            starts, ends, times = self.starts[entries], self.ends[entries], micros[rows]
            held[rows] = ((starts <= times) & (times < ends)) | (np.isinf(starts) & np.isinf(ends))
            has_more = ~held[rows] & (entries + 1 < self.first[places[rows] + 1])
            rows, entries = rows[has_more], entries[has_more] + 1
        return held

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.keys.to_pylist())}


def read_list(name: str, given: Any, columns: Collection[str], timezone: str, other: ReadTable | None) -> Entries:
    """From a place, a pandas or Arrow table, or the values themselves. What is no plain file is left to `other`."""
    if isinstance(given, str | os.PathLike):
        try:
            table = _read(name, os.fspath(given), columns, other)
        except (OSError, UnicodeDecodeError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise no_list(name, os.fspath(given), str(error)[:200]) from safe_cause(error)
    elif is_pandas(given) or isinstance(given, pa.Table | pa.RecordBatch):
        table = to_arrow(given, column_names(given))
    else:
        texts = [str(value) for value in given if value is not None and value == value]
        table = pa.table({name: pa.array(texts, pa.string())})
    return Entries.of(name, table, columns, timezone)


def no_list(name: str, place: str, cause: str) -> RarecutError:
    return RarecutError(
        f"The list {name!r} cannot be read from {place}: {cause.rstrip('.')}. No row can be decided without it. "
        f"Restore it, or name another place with {option('lists', {name: 'T'})}."
    )


def _read(name: str, place: str, columns: Collection[str], other: ReadTable | None) -> pa.Table:
    system, path = files.locate(place)
    is_file = system.isfile(path)
    inside = {} if is_file else files.sizes(place)
    is_lake_table = any(part.startswith(("_delta_log/", "metadata/")) for part in inside)
    if is_file:
        sizes = {place: system.size(path)}
    else:
        shown = (part for part in inside if not any(step.startswith(("_", ".")) for step in part.split("/")))
        sizes = {files.join(place, part): inside[part] for part in shown}
    if is_lake_table or not sizes or any("=" in part for part in inside):
        if other is None:
            cause = "only Spark reads such a table, so give its rows" if inside else "there is no such file"
            raise no_list(name, place, cause)
        return other(name, place)
    if sum(sizes.values()) > MOST_BYTES:
        raise _too_long(name, f"takes {sum(sizes.values()) / 1e6:,.0f} MB")
    return pa.concat_tables(_read_file(name, uri, columns) for uri in sizes)


def _read_file(name: str, uri: str, columns: Collection[str]) -> pa.Table:
    data = files.read_bytes(uri)
    if data.startswith(b"PAR1"):
        file = parquet.ParquetFile(pa.BufferReader(data))
        _require_few(name, file.metadata.num_rows)
        return file.read()
    lines = data.decode("utf-8-sig").splitlines()
    if files.base_name(uri).partition("?")[0].lower().endswith(".txt"):
        return pa.table({name: pa.array(lines, pa.string())})
    if not lines:
        raise no_list(name, uri, "it is empty, and lacks even its header")
    parsing = csv.ParseOptions(delimiter=max(",;\t|", key=lines[0].count))
    header = csv.read_csv(io.BytesIO(f"{lines[0]}\n".encode()), parse_options=parsing).column_names
    names = "|".join(re.escape(known) for known in (name, "value", *columns))
    if len(header) == 1 and not re.fullmatch(rf"({names})(s|[ _]?(id|name|number))?", header[0].strip(), re.IGNORECASE):
        raise RarecutError(
            f"The first line of the list {name!r}, {header[0]!r}, may be a header or an entry. Head the column "
            f"{name!r} or, if every line is an entry, end the file's name in .txt."
        )
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string()))
    data = re.sub(rb"(?m)^ +(?=\r?$)", b"", data)
    return csv.read_csv(io.BytesIO(data + b"\n"), parse_options=parsing, convert_options=as_text)


def _key_column(name: str, present: list[str], columns: Collection[str]) -> str:
    others = [column for column in present if column.strip().lower() not in (FROM, UNTIL)]
    wanted = [known.lower() for known in (*columns, name, "value")]
    named = [column for known in wanted for column in others if column.strip().lower() == known]
    if named or len(others) == 1:
        return (named or others)[0]
    raise RarecutError(
        f"The list {name!r} has the columns {', '.join(map(repr, present))}, and which holds its entries is not clear. "
        f"Call that one {wanted[0]!r}."
    )


def _micros(name: str, values: pa.Array | None, end: str, count: int, timezone: str) -> Floats:
    """Infinite where there is none. A list holds `until` a date through all of that day."""
    never = -np.inf if end == FROM else np.inf
    if values is None or values.null_count == len(values):
        return np.full(count, never)
    column, is_date = f"{end} of the list {name}", pa.types.is_date(values.type)
    times = any_instants(column, values, timezone)
    if is_text(values.type):
        if len(wrong := values.filter(pc.and_(times.is_null(), key_texts(column, values).is_valid()))):
            raise RarecutError(
                f"The list {name!r} holds {wrong[0].as_py()!r} under {end!r}, which is not a time. Write times as "
                "2025-01-31 or 2025-01-31T09:30:00."
            )
        is_date = pc.match_substring_regex(values, DATE_ALONE)
    if end == UNTIL:
        times = pc.if_else(is_date, any_instants(column, days_after(times, timezone), timezone), times)
    return np.nan_to_num(as_floats(times.cast(pa.int64())), nan=never)


def _require_few(name: str, entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise _too_long(name, "has too many entries")


def _too_long(name: str, fault: str) -> RarecutError:
    return RarecutError(
        f"The list {name!r} {fault}: the limits are {MOST_ENTRIES:,} entries and {MOST_BYTES // 10**6} MB. "
        "Join it to the input as a column of true and false, and let the rule name that."
    )
