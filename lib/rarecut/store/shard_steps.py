"""The steps of a sharded search on Arrow batches. Spark shuffles what one step yields to the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import proxy

import numpy as np
import pyarrow as pa

from rarecut.arrays import Ints
from rarecut.batching import from_binary, numbers, runs, to_binary, to_lists
from rarecut.model.scoring import Question
from rarecut.neighbors import Block, Index, sharding
from rarecut.neighbors.centres import Centres
from rarecut.neighbors.hits import Hits
from rarecut.neighbors.index import Queries
from rarecut.store.index_files import StoredIndex

Batches = Iterable[pa.RecordBatch]

# `cell` orders a shard's visitors, so that its buckets stay in cache.
HOME_VISITS = "query binary, shard int, cell int"
BOUNDED_VISITS = HOME_VISITS + ", bound int"
COUNTING_VISITS = HOME_VISITS + ", hits binary, carries boolean"
RECORDS = "query binary, hits binary"
ANSWERS = "query binary, answer array<double>"


@dataclass(frozen=True)
class ShardSteps:
    """`leaves_out` says that the queries are training rows, and `members` that they leave out groups or times."""

    stored: StoredIndex
    shards: Sequence[Sequence[Block]]
    question: Question
    width: int
    leaves_out: bool
    members: bool

    @cached_property
    def _map(self) -> sharding.ShardMap:
        return sharding.ShardMap(Centres.of(self.stored.cells()), self.shards)

    def go_home(self, queries: Queries) -> Iterator[pa.RecordBatch]:
        """HOME_VISITS: each distinct query, to the shard of its cell in each class that it needs a bound from."""
        records = sharding.pack_queries(queries)
        rows = np.unique(records.view(f"V{records.itemsize}"), return_index=True)[1]
        queries, packed = queries.take(rows), to_binary(records[rows])
        for kind in range(self.question.classes if self.question.ranks else 1):
            cells, shards = self._map.homes(queries, kind)
            yield _visits(packed, np.arange(len(rows)), shards, cells)

    def find_bounds(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """HOME_VISITS to BOUNDED_VISITS: for kNN on to the rare shards, for SNN to those of the same class."""
        for kind, index, queries, batch in self._arrivals(visits):
            bounds = sharding.bounds_in(index, queries, kind, self.question.need)
            kinds = [kind] if self.question.ranks else range(1, self.question.classes)
            rows, shards = np.nonzero(self._map.probed(queries, kinds, bounds))
            cells = numbers(batch, "cell", np.int32)
            yield _visits(batch["query"], rows, shards, cells, bound=pa.array(bounds[rows], pa.int32()))

    def find_nearest(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """BOUNDED_VISITS to RECORDS."""
        for kind, index, queries, batch in self._arrivals(visits):
            bounds = numbers(batch, "bound", np.int32)
            yield _records(batch, sharding.nearest_in(index, queries, kind, self.question.need, bounds))

    def go_count(self, merged: Batches) -> Iterator[pa.RecordBatch]:
        """Merged RECORDS of rare points to COUNTING_VISITS. The home shard carries the rare points on."""
        for batch in filter(len, merged):
            queries, rare = self.queries(batch), sharding.nearest(_merged_hits(batch), self.question.need)
            cells, homes = self._map.homes(queries, 0)
            probed = self._map.probed(queries, [0], sharding.counting_bounds(rare))
            probed[np.arange(len(homes)), homes] = True
            rows, shards = np.nonzero(probed)
            hits = to_binary(*sharding.pack_hits(rare)).take(rows)
            yield _visits(batch["query"], rows, shards, cells, hits=hits, carries=pa.array(shards == homes[rows]))

    def count(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """COUNTING_VISITS to RECORDS."""
        for _, index, queries, batch in self._arrivals(visits):
            rare = sharding.unpack_hits(*from_binary(batch["hits"], sharding.HIT))
            yield _records(batch, sharding.counts_in(index, queries, self.question.need, rare))
            yield batch.filter(batch["carries"]).select(["query", "hits"])

    def settle(self, merged: Batches) -> Iterator[pa.RecordBatch]:
        """Merged RECORDS to ANSWERS."""
        for batch in filter(len, merged):
            answers = to_lists(self.question.settle(_merged_hits(batch)))
            yield pa.RecordBatch.from_pydict({"query": batch["query"], "answer": answers})

    def queries(self, batch: pa.RecordBatch) -> Queries:
        return sharding.unpack_queries(from_binary(batch["query"], sharding.query_type(self.width, self.leaves_out))[0])

    def _arrivals(self, visits: Batches) -> Iterator[tuple[int, Index, Queries, pa.RecordBatch]]:
        """Visits come sorted by shard, so each is read once. The index is lent, so that two are never held."""
        for shard, batch in runs(visits, "shard"):
            blocks = self.shards[shard]
            yield (
                blocks[0].kind,
                proxy(self.stored.load(blocks, members=self.members).search),
                self.queries(batch),
                batch,
            )


def _visits(packed: pa.Array, rows: Ints, shards: Ints, cells: Ints, **more: pa.Array) -> pa.RecordBatch:
    columns = {"query": packed.take(rows), "shard": shards.astype(np.int32), "cell": cells[rows].astype(np.int32)}
    return pa.RecordBatch.from_pydict(columns | more)


def _records(batch: pa.RecordBatch, hits: Hits) -> pa.RecordBatch:
    records = pa.RecordBatch.from_pydict({"query": batch["query"], "hits": to_binary(*sharding.pack_hits(hits))})
    return records.filter(pa.array(np.diff(hits.offsets) > 0))


def _merged_hits(batch: pa.RecordBatch) -> Hits:
    lists = batch["hits"]
    records, offsets = from_binary(lists.flatten(), sharding.HIT)
    first = lists.offsets.to_numpy()
    return sharding.unpack_hits(records, offsets[first - first[0]])
