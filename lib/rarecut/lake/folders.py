"""A plain Parquet folder as an output: files at its top, or one folder for each day."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from rarecut.errors import RarecutError
from rarecut.filesystem import files
from rarecut.lake import swap
from rarecut.lake.names import Day, explained, is_hidden, literal_path, spark_path

OWN_FILE = re.compile(r"([^/]*score_date=[\d-]{10}/)?(part-[^/]*|columns)\.parquet")


def parquet_footer(uri: str) -> pq.FileMetaData:
    system, path = files.locate(uri)
    try:
        with system.open(path) as file:
            return pq.read_metadata(file)
    except pa.ArrowInvalid as error:
        raise RarecutError(f"{uri} is not a whole Parquet file: {error} Write it again, or move it away.") from None


@dataclass
class ParquetFolder:
    spark: SparkSession
    uri: str

    def read(self) -> DataFrame | None:
        swap.finish_interrupted(self.uri)
        system, path = files.locate(self.uri)
        if not (present := files.sizes(self.uri)) and not system.isfile(path):
            return None
        parts = self._parts(present)
        strangers = [name for name in parts if not OWN_FILE.fullmatch(name)]
        if strangers or not parts:
            what = f"it holds {(strangers or list(present))[0]!r}" if present else "it is a file"
            raise RarecutError(f"{self.uri} is not a scored table: {what}. Choose another --output, or move it away.")
        parquet_footer(files.join(self.uri, parts[0]))
        with explained(f"read the output {self.uri}", "Choose another --output, or move it away."):
            frame = self.spark.read.parquet(literal_path(self.uri), mergeSchema=True)
            _ = frame.schema
        return frame

    def partitions(self) -> list[str]:
        return list({unquote(name.partition("=")[0]) for name in files.names(self.uri) if "=" in name})

    def replace(self, rows: DataFrame, partition: str | None) -> None:
        before = self._parts(files.sizes(self.uri))
        with self._work_folder() as work:
            rows.write.parquet(spark_path(files.join(work, swap.ROWS)), partitionBy=partition)
            if partition and self._parts(files.sizes(self.uri)) != before:
                raise RuntimeError(f"Another run changed {self.uri} while all its days were written. Run again.")
            swap.swap(self.uri, work)

    def replace_day(self, rows: DataFrame, day: Day) -> None:
        partition = f"{quote(day.column)}={day.date.isoformat()}"
        rows = rows.drop(day.column)
        with self._work_folder() as work:
            rows.write.parquet(spark_path(files.join(work, swap.ROWS)))
            swap.swap(self.uri, work, partition)
            self._show_all_columns(rows, work)

    def _show_all_columns(self, rows: DataFrame, work: str) -> None:
        """Spark and pandas take a folder's columns from its first file, so put an empty one first if that lacks any."""
        first = files.join(self.uri, self._parts(files.sizes(self.uri))[0])
        with suppress(FileNotFoundError):  # that day is being replaced, by a run that will look for itself
            if set(rows.columns) <= set(parquet_footer(first).schema.to_arrow_schema().names):
                return
            folder = files.join(work, "columns")
            rows.limit(0).write.parquet(spark_path(folder))
            empty = files.read_bytes(files.join(folder, self._parts(files.sizes(folder))[0]))
            files.write_bytes(files.join(files.parent(first), "columns.parquet"), empty)

    @contextmanager
    def _work_folder(self) -> Iterator[str]:
        work = swap.new_work_folder(self.uri)
        try:
            yield work
        finally:
            swap.clear(self.uri, work)

    @staticmethod
    def _parts(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(map(is_hidden, name.split("/")))]
