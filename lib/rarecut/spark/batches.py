"""Moving Arrow batches, with calls that Spark 3.5 and Spark Connect both have."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import UserDefinedType

from rarecut.batching import to_ipc
from rarecut.lake.schemas import arrow_schema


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
