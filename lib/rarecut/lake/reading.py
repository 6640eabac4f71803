"""Any table by its name: a catalog table, or a path that holds Parquet, CSV, Delta or Iceberg."""

import glob
import os
import re
from collections.abc import Iterable, Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rarecut.errors import DataNotReadyError, RarecutError
from rarecut.filesystem import files
from rarecut.lake import swap
from rarecut.lake.csv_tables import read_csv
from rarecut.lake.days import Days, rows_of_days
from rarecut.lake.folders import parquet_footer
from rarecut.lake.names import catalog_name, column, explained, is_hidden, is_path, literal_path, respelt
from rarecut.lake.schemas import scored_prefixes, wall_clock
from rarecut.lake.tables import table_at, table_format

PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
UNREAD = re.compile(r"\.(json|jsonl|orc|avro|xlsx?|zip)(\.gz)?$", re.IGNORECASE)


def read_table(
    spark: SparkSession,
    name: files.Location,
    *,
    where: str | None = None,
    csv_options: Mapping[str, object] | None = None,
    timezone: str = "UTC",
    types: Mapping[str, str] | None = None,
    days: Days | None = None,
    names: Iterable[str] = (),
) -> DataFrame:
    """The rows of a table that meet `where`.

    CSV times keep their wall clock. Only where some in a column have a zone do the others take `timezone`.
    """
    name = os.fspath(name)
    if is_path(name):
        frame = _read_path(spark, files.absolute(name), csv_options or {}, timezone)
    else:
        with explained(f"read the table {name}", f"If it is a path, write ./{name}."):
            frame = spark.table(catalog_name(name))
            _ = frame.schema  # Spark Connect looks nothing up until asked
    wanted = [*filter(None, names), *(types or ()), *filter(None, (days.column, days.partition) if days else ())]
    if (spelt := respelt(frame.columns, wanted)) != frame.columns:
        frame = frame.toDF(*spelt)
    if days:
        frame = rows_of_days(frame, days, name)
    if where:
        with explained(f"apply --where {where!r}", "Give a SQL condition, with `backticks` round unusual names."):
            frame = frame.where(where)
            _ = frame.schema
    return frame


def _read_path(spark: SparkSession, uri: str, csv_options: Mapping[str, object], timezone: str) -> DataFrame:
    if (found := table_format(uri)) and (frame := table_at(spark, uri, found).read()) is not None:
        return frame
    roots = [uri] if files.exists(uri) or not glob.has_magic(uri) else _matches(uri)
    first = next(filter(None, map(_first_file, roots)), None)
    if first is None or found:
        state = "holds no data" if files.exists(uri) else "does not exist"
        raise DataNotReadyError(f"{uri} {state}. Check the path, or try again when the data has arrived.")
    if UNREAD.search(first):
        raise RarecutError(f"{first} is not Parquet, CSV, Delta or Iceberg. Save it as one of those.")
    system, path = files.locate(first)
    if PARQUET.search(first) or (system.size(path) and system.cat_file(path, start=0, end=4) == b"PAR1"):
        return _read_parquet(spark, uri, roots, first)
    return read_csv(spark, uri, [part for root in roots for part in _all_files(root)], csv_options, timezone)


def _matches(pattern: str) -> list[str]:
    system, path = files.locate(pattern)
    scheme = pattern.removesuffix(path)
    return [scheme + match for match in sorted(system.glob(path)) if not is_hidden(files.base_name(match))]


def _first_file(uri: str) -> str | None:
    """Found by descent, since a large table takes long to list."""
    system, path = files.locate(uri)
    if system.isfile(path):
        return uri
    inside = (_first_file(files.join(uri, name)) for name in files.names(uri) if not is_hidden(name))
    return next(filter(None, inside), None)


def _all_files(uri: str) -> list[str]:
    return [files.join(uri, name) for name in files.sizes(uri) if not any(map(is_hidden, name.split("/")))] or [uri]


def _read_parquet(spark: SparkSession, uri: str, roots: list[str], first: str) -> DataFrame:
    if is_hidden(files.base_name(uri)) and first == uri:
        raise RarecutError(f"Spark passes over a file whose name begins like {files.base_name(uri)!r}. Rename it.")
    footer = parquet_footer(first).schema
    fields = footer.to_arrow_schema()
    scored = bool(scored_prefixes(fields.names))
    if scored and swap.is_interrupted(uri):
        raise DataNotReadyError(f"{uri} is being replaced, or a run died doing so. Wait, or run `rarecut score` again.")
    # pandas writes times in nanoseconds, which Spark reads only as integers.
    nanos = {part.path for part in footer if "nanoseconds" in str(part.logical_type)}
    if nanos:
        with explained(f"read the nanosecond times of {uri}", "Write them with coerce_timestamps='us'."):
            spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    with explained(f"read {uri}", "A folder must hold one table, in files that agree on their types."):
        frame = spark.read.parquet(*map(literal_path, roots), mergeSchema=scored)
        integers = {name for name, kind in frame.dtypes if kind == "bigint"}
    for name in nanos & integers:
        micros = F.call_function("div", column(name), F.lit(1000))
        zoned = fields.field(name).type.tz
        frame = frame.withColumn(name, F.timestamp_micros(micros) if zoned else wall_clock(micros))
    return frame
