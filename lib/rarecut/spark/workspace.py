"""Where computed rows go: to the driver, or to a folder that it and the workers both see."""

import atexit
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import UserDefinedType

from rarecut.batching import to_ipc
from rarecut.errors import RarecutError
from rarecut.filesystem import files
from rarecut.filesystem.uris import unique_name
from rarecut.lake.names import literal_path, spark_path
from rarecut.lake.schemas import arrow_schema
from rarecut.lake.session import WRITING, overridden, setting

READ_SOON = {"parquet.enable.dictionary": "false"}  # finding repeated values costs more than reading them once saves
Held = TypeVar("Held")


def has_workspace(spark: SparkSession, given: files.Location | None) -> bool:
    if given is not None:
        return True
    return setting(spark, "spark.master").startswith("local") and ("_jvm" in vars(spark) or _sees_our_folder(spark))


def _sees_our_folder(spark: SparkSession) -> bool:
    """A Spark Connect server with a local master may be on another machine, or in a container."""
    (sign := Path(_temporary_folder(), "sign")).touch()
    try:
        return bool(spark.read.format("binaryFile").load(literal_path(str(sign))).columns)
    except AnalysisException:
        return False


def workspace_folder(spark: SparkSession, given: files.Location | None, keyword: str = "workspace") -> str:
    """The given folder or, for a Spark on this machine, a temporary one that lasts as long as this process."""
    if given is not None:
        return files.absolute(given)
    if not has_workspace(spark, None):
        raise RarecutError(
            f"This Spark is not local, so rarecut needs a folder that the driver and the workers both see. Pass "
            f"{keyword}=, such as a /Volumes or s3a:// path."
        )
    return _temporary_folder()


@cache
def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="rarecut-")
    atexit.register(files.remove, folder)
    return folder


@contextmanager
def scratch_folder(spark: SparkSession, given: files.Location | None) -> Iterator[str]:
    """A unique name in the workspace, which is removed afterwards."""
    path = files.join(workspace_folder(spark, given, "staging"), unique_name())
    try:
        yield path
    finally:
        files.remove(path)


@contextmanager
def staged(frame: DataFrame, folder: files.Location | None, partitions: Sequence[str] = ()) -> Iterator[DataFrame]:
    """Compute a frame once. Serverless Spark has no cache."""
    with scratch_folder(spark := frame.sparkSession, folder) as path:
        with overridden(spark, WRITING if partitions else {}):
            frame.write.options(**READ_SOON).parquet(spark_path(path), partitionBy=list(partitions) or None)
        yield spark.read.schema(frame.schema).parquet(literal_path(path))


def until_exit(context: AbstractContextManager[Held]) -> Held:
    """Keep open what a lazy frame reads, as the caller may go on reading that."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    return cleanup.enter_context(context)


def collect_table(frame: DataFrame) -> pa.Table:
    """Bring a frame of bounded size to the driver."""
    has_vectors = any(isinstance(field.dataType, UserDefinedType) for field in frame.schema)  # toArrow fails on a null
    if hasattr(type(frame), "toArrow") and not has_vectors:  # Spark 4, where it needs no Python worker
        return frame.toArrow()

    def serialise(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.RecordBatch.from_pydict({"stream": [to_ipc(batch).to_pybytes()]})

    rows = frame.mapInArrow(serialise, "stream binary").collect()
    tables = [pa.ipc.open_stream(row.stream).read_all() for row in rows]
    return pa.concat_tables(tables) if tables else arrow_schema(frame.schema).empty_table()
