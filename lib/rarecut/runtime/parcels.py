"""Whole batches that ride through a sharded search's shuffles unopened, as a few rows of bytes.

So the rows reach their answers without a second reading of the input, which might give other rows.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import count, groupby

import numpy as np
import pyarrow as pa

# Spark puts 10,000 rows in a batch whatever their size, so a parcel travels in small fragments.
FRAGMENT_BYTES = 4096
LABEL = struct.Struct(">III")  # the sender, the parcel and the fragment; big-endian, so that bytes sort as numbers do


class Sender:
    """One task's parcels. All that it sends take the same route, so a task that runs again replaces them all."""

    def __init__(self, number: int) -> None:
        self.number, self._parcels = number, count()

    def pack(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """The columns `query`, which holds the fragments, and `sender`."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data, parcel = sink.getvalue().to_pybytes(), next(self._parcels)
        fragments = [
            LABEL.pack(self.number, parcel, start) + data[start : start + FRAGMENT_BYTES]
            for start in range(0, len(data) if len(batch) else 0, FRAGMENT_BYTES)
        ]
        return {
            "query": pa.array(fragments, pa.binary()),
            "sender": pa.array(np.full(len(fragments), self.number, np.int32)),
        }


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches that were packed, from their sorted fragments."""
    fragments = (fragment for batch in batches for fragment in batch["query"].to_pylist())
    for _, parts in groupby(fragments, lambda fragment: fragment[: LABEL.size - 4]):
        yield from pa.ipc.open_stream(b"".join(part[LABEL.size :] for part in parts))
