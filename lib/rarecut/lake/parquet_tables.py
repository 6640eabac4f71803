"""Parquet files as one frame. Spark trusts the first footer, so files are grouped by schema and read group by group."""

import json
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial, reduce

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.times import END_DAY, FIRST_DAY
from rarecut.errors import DataNotReadyError, RarecutError
from rarecut.filesystem import files
from rarecut.lake import swap
from rarecut.lake.days import Days, literal, micros_of_days
from rarecut.lake.listing import Listing, ReadRequest, partition_values
from rarecut.lake.names import column, explained, is_hidden, literal_path
from rarecut.lake.schemas import arrow_schema, common_type, conform, scored_prefixes, wall_clock

FOOTERS_PER_TASK = 2_000  # the driver reads so many itself
EPOCH = date(1970, 1, 1)
NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
DAY_NANOSECONDS = 86_400 * 10**9
# Outside these, in any zone, a time may be a placeholder. Its row has no day, and is counted as such.
DATED = [((day - EPOCH).days + margin) * DAY_NANOSECONDS for day, margin in ((FIRST_DAY, 1), (END_DAY, -1))]
BROKEN = ""  # in place of the schema of a file that has no footer


@dataclass(frozen=True)
class TimeBounds:
    """Nanoseconds since 1970, the first included and the second not, for times without a zone and with one."""

    column: str
    wall: tuple[float, float]
    zoned: tuple[float, float]


@dataclass(frozen=True)
class Part:
    """A file. `row_groups` are those to read, where Spark would read the others too.

    `never_null` names its time column if its statistics show that every row has a time. `sizes` are the number and the
    rows of each row group that may hold the days asked for.
    """

    uri: str
    row_groups: tuple[int, ...] | None = None
    never_null: str | None = None
    sizes: tuple[tuple[int, int], ...] = ()


def read_parquet(spark: SparkSession, listing: Listing, request: ReadRequest) -> DataFrame:
    """The files that may hold rows of the requested days, with every column that any of them has."""
    uri = listing.uri
    if is_hidden(files.base_name(uri)) and listing.parts[0] == uri:
        raise RarecutError(f"Spark passes over a file whose name begins like {files.base_name(uri)!r}. Rename it.")
    uris = _table_files(spark, listing)
    groups = _by_schema(spark, uris, _span(spark, request.days) if request.days else None)
    broken = groups.pop(BROKEN, [])
    # A condition on partitions and other columns together may yet keep Spark from a broken file.
    if broken and not (groups and any(request.filters_on(field.name) for field in listing.partitions)):
        parquet_footer(broken[0].uri)
    parts = list(groups.values()) or [[Part(uris[0])]]
    parts[0] += broken
    with explained(f"read {uri}", "A folder must hold one table, with all its files in like folders."):
        frames = {group[0].uri: _read_alike(spark, listing, group) for group in parts}
        frame = _united(frames, listing, request)
    if scored_prefixes(frame.columns) and swap.is_interrupted(uri):
        raise DataNotReadyError(f"{uri} is being replaced, or a run died doing so. Wait, or run `rarecut score` again.")
    return frame if groups else frame.limit(0)


def parts_by_schema(spark: SparkSession, listing: Listing, days: Days) -> list[list[Part]] | None:
    """The files that `read_parquet` would read for these days. None if it would refuse any."""
    groups = _by_schema(spark, _table_files(spark, listing), _span(spark, days))
    return None if BROKEN in groups or swap.is_interrupted(listing.uri) else list(groups.values())


def _table_files(spark: SparkSession, listing: Listing) -> Sequence[str]:
    """Without the files that Spark passes over: those in other subfolders, and those that a stream never committed."""
    inside = {part: part.removeprefix(listing.uri + "/").split("/")[:-1] for part in listing.parts}
    parts = [part for part, folders in inside.items() if all("=" in name for name in folders)] or listing.parts
    if files.exists(files.join(listing.uri, "_spark_metadata")):
        committed = set(map(files.base_name, spark.read.parquet(literal_path(listing.uri)).inputFiles()))
        return [part for part in parts if files.base_name(part) in committed] or parts[:1]
    return parts


def _span(spark: SparkSession, days: Days) -> TimeBounds:
    start = (days.first - EPOCH).days * DAY_NANOSECONDS if days.first else -float("inf")
    end = ((days.last - EPOCH).days + 1) * DAY_NANOSECONDS if days.last else float("inf")
    zoned_start, zoned_end = micros_of_days(spark, days.first, days.last, days.timezone)
    return TimeBounds(days.column, (start, end), (zoned_start * 1000, zoned_end * 1000))


def _by_schema(spark: SparkSession, uris: Sequence[str], span: TimeBounds | None) -> dict[str, list[Part]]:
    if len(uris) <= FOOTERS_PER_TASK:
        return by_schema(uris, span)

    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for some in batch["uris"].to_pylist():
                yield pa.record_batch([[pickle.dumps(by_schema(some, span))]], ["groups"])

    tasks = [(list(uris[n : n + FOOTERS_PER_TASK]),) for n in range(0, len(uris), FOOTERS_PER_TASK)]
    groups: dict[str, list[Part]] = defaultdict(list)
    for (pickled,) in spark.createDataFrame(tasks, "uris array<string>").mapInArrow(look, "groups binary").collect():
        for schema, parts in pickle.loads(pickled).items():
            groups[schema] += parts
    return groups


def _read_alike(spark: SparkSession, listing: Listing, parts: list[Part]) -> DataFrame:
    """Files of one schema."""
    leaves = parquet_footer(parts[0].uri).schema
    arrow = leaves.to_arrow_schema()
    # pandas writes times in nanoseconds, which Spark reads only as integers.
    nanos = {leaf.path for leaf in leaves if "nanoseconds" in str(leaf.logical_type)}
    if nanos:
        with explained(f"read the nanosecond times of {listing.uri}", "Write them with coerce_timestamps='us'."):
            spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    fields = spark.read.parquet(literal_path(parts[0].uri)).schema.fields
    frames = []
    if whole := [part.uri for part in parts if part.row_groups is None]:
        frames.append(listing.reader(spark, fields).parquet(*listing.paths(whole)))
    if in_part := [part for part in parts if part.row_groups is not None]:
        frames.append(_read_row_groups(spark, listing, in_part, fields))
    frame = reduce(lambda one, other: one.union(other), frames)
    for name in nanos & {name for name, held in frame.dtypes if held == "bigint"}:
        micros = F.call_function("div", column(name), F.lit(1000))
        time = F.timestamp_micros(micros) if (zoned := arrow.field(name).type.tz) else wall_clock(micros)
        if all(part.never_null == name for part in parts):
            # This tells Spark that none is null, so that looking for undated rows reads nothing.
            time = F.coalesce(time, literal("1970-01-01", "timestamp" if zoned else "timestamp_ntz"))
        frame = frame.withColumn(name, time)
    return frame


def _read_row_groups(
    spark: SparkSession, listing: Listing, parts: list[Part], fields: list[T.StructField]
) -> DataFrame:
    """Through Arrow, for times by which Spark's own reader skips nothing."""
    partitions = {field.name: field.dataType for field in listing.partitions}
    stored = [field for field in fields if field.name.lower() not in map(str.lower, partitions)]
    schema = T.StructType([*stored, *(T.StructField(name, T.StringType()) for name in partitions)])
    arrow, table = arrow_schema(schema), listing.uri

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for uri, group in zip(batch["uri"].to_pylist(), batch["row_group"].to_pylist(), strict=True):
                system, path = files.locate(uri)
                values = partition_values(table, files.parent(uri))
                with system.open(path) as file:
                    for rows in pq.ParquetFile(file).iter_batches(10_000, [group], use_threads=False):
                        cells = [
                            pa.array([values[name]] * len(rows), held) if name in values else rows[name].cast(held)
                            for name, held in zip(arrow.names, arrow.types, strict=True)
                        ]
                        yield pa.record_batch(cells, schema=arrow)

    groups = [(part.uri, group) for part in parts for group in part.row_groups or ()]
    frame = spark.createDataFrame(groups, "uri string, row_group int").mapInArrow(read, schema)
    return frame.withColumns({name: column(name).cast(held) for name, held in partitions.items()})


def _united(frames: dict[str, DataFrame], listing: Listing, request: ReadRequest) -> DataFrame:
    """`frames` are named by their first files."""
    if len(frames) == 1:
        return next(iter(frames.values()))
    columns: dict[str, dict[str, T.StructField]] = defaultdict(dict)
    for uri, frame in frames.items():
        for field in frame.schema:
            columns[field.name.lower()][uri] = field
    fields = []
    for name, held in columns.items():
        (first, field), *_ = held.items()
        common = common_type([(field, partial(frames.__getitem__, uri)) for uri, field in held.items()])
        if common is None and request.type_of(name) != "ignored":
            other = next(uri for uri in held if held[uri].dataType.simpleString() != field.dataType.simpleString())
            raise RarecutError(
                f"Column {field.name!r} is {field.dataType.simpleString()} in {first} and "
                f"{held[other].dataType.simpleString()} in {other}, and no type holds both exactly. "
                "Write those files in one type."
            )
        fields.append(T.StructField(field.name, T.StringType() if common is None else common))
    fields.sort(key=lambda field: field.name in {partition.name for partition in listing.partitions})
    conformed = [conform(frame, T.StructType(fields), request.timezone) for frame in frames.values()]
    return reduce(lambda one, other: one.union(other), conformed)


def parquet_footer(uri: str) -> pq.FileMetaData:
    system, path = files.locate(uri)
    with system.open(path) as file:
        try:
            return pq.read_metadata(file)
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and "thrift" not in str(error):
                raise
            raise RarecutError(f"{uri} is not a whole Parquet file: {error} Write it again, or move it away.") from None


def by_schema(uris: Sequence[str], span: TimeBounds | None) -> dict[str, list[Part]]:
    """The files that may hold rows of the span, or rows with no time, under the text of their schemas."""

    def look(uri: str) -> tuple[str, Part | None]:
        try:
            footer = parquet_footer(uri)
        except RarecutError:
            return BROKEN, Part(uri)
        # The first line names the Python object.
        return str(footer.schema).partition("\n")[2], _needed(uri, footer, span) if span else Part(uri)

    groups = defaultdict(list)
    with ThreadPoolExecutor(1 if files.is_local(uris[0]) and not uris[0].startswith("/Volumes/") else 32) as threads:
        for schema, part in threads.map(look, uris):
            if part:
                groups[schema].append(part)
    return dict(groups)


def _needed(uri: str, footer: pq.FileMetaData, span: TimeBounds) -> Part | None:
    places = [n for n, leaf in enumerate(footer.schema) if leaf.path.lower() == span.column.lower()]
    sizes = tuple((n, footer.row_group(n).num_rows) for n in range(footer.num_row_groups))
    logical = json.loads(footer.schema.column(places[0]).logical_type.to_json()) if len(places) == 1 else {}
    if logical.get("Type") not in ("Timestamp", "Date"):
        return Part(uri, sizes=sizes)
    unit = NANOSECONDS.get(logical.get("timeUnit", ""), DAY_NANOSECONDS)
    start, end = span.zoned if logical.get("isAdjustedToUTC") else span.wall

    def may_hold(group: pq.RowGroupMetaData) -> bool:
        known = group.column(places[0]).statistics
        if known is None or not known.has_min_max or not known.has_null_count or known.null_count:
            return bool(group.num_rows)
        least, greatest = known.min_raw * unit, known.max_raw * unit
        return bool((greatest >= start and least < end) or least < DATED[0] or greatest >= DATED[1])

    groups = tuple(n for n in range(footer.num_row_groups) if may_hold(footer.row_group(n)))
    # Spark skips row groups by dates and by zoned times, but not in nanoseconds.
    skipped_by_spark = logical["Type"] == "Date" or (logical["isAdjustedToUTC"] and unit > 1)
    few = 2 * sum(footer.row_group(n).num_rows for n in groups) <= footer.num_rows
    known = [footer.row_group(n).column(places[0]).statistics for n in range(footer.num_row_groups)]
    all_dated = all(group is not None and group.has_null_count and not group.null_count for group in known)
    chosen = groups if few and not skipped_by_spark and _is_plain(footer) else None
    never_null = footer.schema.column(places[0]).path if all_dated else None
    return Part(uri, chosen, never_null, tuple(sizes[n] for n in groups)) if groups else None


def _is_plain(footer: pq.FileMetaData) -> bool:
    """Whether Arrow reads every column as Spark does: no structs or maps, no INT96, no calendar of Spark 2."""
    types = [getattr(field.type, "value_type", field.type) for field in footer.schema.to_arrow_schema()]
    unusual = any(pa.types.is_nested(held) or isinstance(held, pa.BaseExtensionType) for held in types)
    legacy = has_int96(footer) or b"org.apache.spark.legacyDateTime" in (footer.metadata or {})
    return not unusual and not legacy


def has_int96(footer: pq.FileMetaData) -> bool:
    return any(leaf.physical_type == "INT96" for leaf in footer.schema)
