"""Any table by its name, and the snapshot that a Delta or Iceberg one is at, so that every pass of a job reads one."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rarecut.errors import DataNotReadyError, RarecutError, RarecutWarning, option
from rarecut.filesystem import files
from rarecut.lake.csv_tables import read_csv
from rarecut.lake.days import Days, no_such_partition, rows_of_days
from rarecut.lake.listing import ReadRequest, list_table
from rarecut.lake.names import Py4JJavaError, catalog_name, column, explained, is_path, respelt, spark_path
from rarecut.lake.parquet_tables import Part, parts_by_schema, read_parquet
from rarecut.lake.tables import describe, table_at, table_format
from rarecut.model.csv_reading import CsvReading
from rarecut.model.origin import InputTable

PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
UNREAD = re.compile(r"\.(json|jsonl|orc|avro|xlsx?|zip)(\.gz)?$", re.IGNORECASE)
# A shared table, or one under a row filter, may show no history.
NO_HISTORY = (PySparkException, Py4JJavaError, RarecutError)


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
    trained: CsvReading | None = None,
) -> DataFrame:
    """Read a catalog table, or a path that holds Parquet, CSV, Delta or Iceberg.

    Parameters
    ----------
    spark : SparkSession
    name : str or path
        A catalog name, a file, a folder or a pattern.
    where : str, optional
        A SQL condition that the rows must meet.
    csv_options : mapping, optional
        Spark's options for CSV, and `text`, the columns to leave as text.
    timezone : str
        Times keep their wall clock. Only where some in a column have a zone do the others take this one.
    types : mapping, optional
        A model's type for each column: "number", "text", "time", "array", or "ignored" for one whose cells are never
        refused. CSV is read by these. Given them, a column that no argument names is ignored too.
    days : Days, optional
        Read only the rows of these days, and those whose time is null or unreadable.
    names : iterable of str
        Columns that the caller will ask for. One that differs only in letter case is renamed.
    trained : CsvReading, optional
        A model's `csv_reading`: the options that `csv_options` leaves out, and how to take `2.000` or `01/03/2026`.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "night.csv").write_text("CODE,amount\\n1.50,2\\n")
    ...     read_table(spark, folder, types={"code": "text"}).collect()
    [Row(code='1.50', amount=2)]
    """
    request = ReadRequest(where, timezone, types, days, tuple(filter(None, names)), trained or CsvReading())
    return rows_where(open_table(spark, os.fspath(name), csv_options or {}, request), where)


def open_table(
    spark: SparkSession,
    name: str,
    csv_options: Mapping[str, object],
    request: ReadRequest,
    state: InputTable | None = None,
) -> DataFrame:
    """As `read_table`, but the condition only serves to skip files: it is the caller's to apply.

    Given its `state`, a Delta or Iceberg table stays at that snapshot.
    """
    days = request.days
    if is_path(name) and not table_format(uri := files.absolute(name)):
        frame = _read_files(spark, uri, csv_options, request)
    else:
        frame = at_snapshot(_read_whole(spark, name), state) if state else _read_whole(spark, name)
        if days and days.partition and days.partition.lower() not in map(str.lower, frame.columns):
            raise no_such_partition(days.partition, name, frame.columns)
    if (spelt := respelt(frame.columns, request.columns)) != frame.columns:
        frame = frame.toDF(*spelt)
    return rows_of_days(frame, days) if days else frame


def rows_where(frame: DataFrame, where: str | None) -> DataFrame:
    if where:
        with explained(
            f"apply {option('where')} {where!r}", "Give a SQL condition, with `backticks` round unusual names."
        ):
            frame = frame.where(where)
            _ = frame.schema
    return frame


def _read_whole(spark: SparkSession, name: str) -> DataFrame:
    """A table whose catalog or log knows its schema and its files."""
    if not is_path(name):
        with explained(f"read the table {name}", f"If it is a path, write ./{name}."):
            named = spark.table(catalog_name(name))
            _ = named.schema  # Spark Connect looks nothing up until asked
        return named
    uri = files.absolute(name)
    if (frame := table_at(spark, uri, str(table_format(uri))).read()) is None:
        raise DataNotReadyError(f"{uri} holds no data. Check the path, or try again when the data has arrived.")
    return frame


def _read_files(spark: SparkSession, uri: str, csv_options: Mapping[str, object], request: ReadRequest) -> DataFrame:
    listing = list_table(uri, request)
    first = listing.parts[0]
    if UNREAD.search(first):
        raise RarecutError(f"{first} is not Parquet, CSV, Delta or Iceberg. Save it as one of those.")
    if _is_parquet(first):
        return read_parquet(spark, listing.meeting(spark, request), request)
    return read_csv(spark, listing, csv_options, request)


def _is_parquet(uri: str) -> bool:
    return bool(PARQUET.search(uri)) or files.first_bytes(uri, 4) == b"PAR1"


def parquet_files(spark: SparkSession, name: str, days: Days, names: Iterable[str]) -> list[list[Part]] | None:
    """By schema, those that may hold these days. None for any other table, or if folders give one of these columns."""
    if not is_path(name) or table_format(uri := files.absolute(name)):
        return None
    listing = list_table(uri, ReadRequest(days=days))
    in_folders = {field.name.lower() for field in listing.partitions} & {name.lower() for name in names}
    return parts_by_schema(spark, listing, days) if _is_parquet(listing.parts[0]) and not in_folders else None


def current_state(spark: SparkSession, name: str) -> InputTable:
    """It names a snapshot only if that one can be read, and otherwise warns."""
    place = files.absolute(name) if is_path(name) else name
    format = None
    with suppress(*NO_HISTORY):  # then reading it will say why
        format = (
            table_format(place) if is_path(name) else describe(spark, catalog_name(name)).get("Provider", "").lower()
        )
    table = InputTable(name=place, format=format or None)
    if format not in ("delta", "iceberg"):
        return table
    try:
        pinned = table.model_copy(update={"snapshot": _last_snapshot(spark, table)})
        at_snapshot(_read(spark, table), pinned)
    except NO_HISTORY as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        message = (
            f"{table} cannot be kept at one snapshot: {reason}. It is read as it is at each pass, and no snapshot is "
            "recorded. Run this when nothing writes to it."
        )
        warnings.warn(message, RarecutWarning, stacklevel=1)
        return table
    return pinned


def at_snapshot(latest: DataFrame, table: InputTable) -> DataFrame:
    """`latest` is the same table, read as it is whenever a job runs."""
    if table.snapshot is None:
        return latest
    pinned = _read(latest.sparkSession, table)
    if (held := pinned.dtypes) == latest.dtypes:
        return pinned
    # An Iceberg snapshot has the columns of its time. Those added since are null in all its rows.
    if not set(held) < set(latest.dtypes):
        raise RarecutError("Its columns have been renamed, dropped or retyped since its last rows were written.")
    added = {field.name: F.lit(None).cast(field.dataType) for field in latest.schema if field.name not in dict(held)}
    return pinned.select(*(added[name].alias(name) if name in added else column(name) for name in latest.columns))


def _last_snapshot(spark: SparkSession, table: InputTable) -> int | None:
    """None where nothing has been written yet."""
    if table.format == "iceberg":
        main = spark.table(f"{_catalog_name(spark, table.name)}.refs").where("name = 'main'").first()
        return main.snapshot_id if main else None
    if is_path(table.name):
        commits = (re.fullmatch(r"(\d+)\.json", entry) for entry in files.names(files.join(table.name, "_delta_log")))
        return max((int(commit[1]) for commit in commits if commit), default=None)
    return spark.sql(f"DESCRIBE HISTORY {catalog_name(table.name)} LIMIT 1").collect()[0].version


def _read(spark: SparkSession, table: InputTable) -> DataFrame:
    if table.format == "delta" and is_path(table.name):
        options = {} if table.snapshot is None else {"versionAsOf": str(table.snapshot)}
        return spark.read.options(**options).load(spark_path(table.name), "delta")
    # Spark 3.5 would ignore that option on a catalog table.
    version = "" if table.snapshot is None else f" VERSION AS OF {table.snapshot:d}"
    return spark.sql(f"SELECT * FROM {_catalog_name(spark, table.name)}{version}")


def _catalog_name(spark: SparkSession, name: str) -> str:
    """Iceberg opens even a path through a catalog."""
    return table_at(spark, name, "iceberg").name if is_path(name) else catalog_name(name)
