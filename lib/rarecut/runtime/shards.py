"""The steps of a sharded search on Arrow batches. Spark shuffles what one step yields to the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import proxy

import numpy as np
import pyarrow as pa

from rarecut.arrays import Ints
from rarecut.batching import from_binary, numbers, runs, to_binary, to_lists
from rarecut.neighbors import Block, Index, sharding
from rarecut.neighbors.centres import Bits
from rarecut.neighbors.hits import ANYWHERE, Hits
from rarecut.neighbors.index import Queries, distances_by_rank, nearest_rare_radius
from rarecut.runtime.cache import WORKER_CACHE
from rarecut.runtime.neighbor_search import NeighborSearch
from rarecut.store.index_files import StoredIndex

Batches = Iterable[pa.RecordBatch]

# `cell` orders a shard's visitors, so that its buckets stay in cache.
HOME_VISITS = "query binary, shard int, cell int"
BOUNDED_VISITS = HOME_VISITS + ", bound int"
COMMON_VISITS = HOME_VISITS + ", hits binary, carries boolean"
RECORDS = "query binary, hits binary"
ANSWERS = "query binary, answer array<double>"


@dataclass(frozen=True)
class ShardSteps:
    """`leaves_out` says that the queries are training rows, and `members` that they leave out groups or times."""

    stored: StoredIndex
    shards: Sequence[Sequence[Block]]
    neighbors: NeighborSearch
    width: int
    leaves_out: bool
    members: bool

    @cached_property
    def _map(self) -> sharding.ShardMap:
        return sharding.ShardMap(self.stored.cells(), self.shards)

    def route_to_home_shards(self, queries: Queries) -> Iterator[pa.RecordBatch]:
        """HOME_VISITS: each distinct query, to the shard of its cell in each class that it needs a bound from."""
        records = sharding.pack_queries(queries)
        rows = np.unique(records.view(f"V{records.itemsize}"), return_index=True)[1]
        queries, packed = queries.take(rows), to_binary(records[rows])
        for kind in range(self.neighbors.classes if self.neighbors.ranks else 1):
            cells, shards = self._map.homes(queries, kind)
            yield _visits(packed, np.arange(len(rows)), shards, cells)

    def find_bounds(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """HOME_VISITS to BOUNDED_VISITS of the rare shards. SNN's common bound comes from the next step instead."""
        for kind, index, queries, batch in self._arrivals(visits):
            if self.neighbors.ranks and kind == 0:
                yield pa.RecordBatch.from_pydict(
                    {name: batch[name] for name in batch.schema.names}
                    | {"bound": np.full(len(batch), ANYWHERE, np.int32)}
                )
                continue
            bounds = sharding.bounds_in(index, queries, kind, self.neighbors.required_weight)
            rows, shards = np.nonzero(self._map.probed(queries, [kind] if kind else self._rare_kinds, bounds))
            cells = numbers(batch, "cell", np.int32)
            yield _visits(batch["query"], rows, shards, cells, bound=pa.array(bounds[rows], pa.int32()))

    def find_nearest(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """BOUNDED_VISITS to RECORDS. A kNN query that meets no rare point ends here, with a score of 0."""
        for kind, index, queries, batch in self._arrivals(visits):
            hits = sharding.nearest_in(
                index, queries, kind, self.neighbors.required_weight, numbers(batch, "bound", np.int32)
            )
            yield _records(batch, hits, keep_empty=bool(self.neighbors.ranks))

    def route_to_common_shards(self, merged: Batches) -> Iterator[pa.RecordBatch]:
        """Merged RECORDS to COMMON_VISITS. The home shard carries the rare points on."""
        for batch in filter(len, merged):
            queries, found = self.queries(batch), _merged_hits(batch)
            found = found if self.neighbors.ranks else sharding.nearest(found, self.neighbors.required_weight)
            cells, homes = self._map.homes(queries, 0)
            probed = self._map.probed(queries, [0], sharding.highest_lower_bounds(*self._limits(found)))
            probed[np.arange(len(homes)), homes] = True
            rows, shards = np.nonzero(probed)
            hits = to_binary(*sharding.pack_hits(found)).take(rows)
            yield _visits(batch["query"], rows, shards, cells, hits=hits, carries=pa.array(shards == homes[rows]))

    def search_common(self, visits: Batches) -> Iterator[pa.RecordBatch]:
        """COMMON_VISITS to RECORDS."""
        for _, index, queries, batch in self._arrivals(visits):
            found, need = (
                sharding.unpack_hits(*from_binary(batch["hits"], sharding.HIT)),
                self.neighbors.required_weight,
            )
            if self.neighbors.ranks:
                yield _records(batch, sharding.nearest_in(index, queries, 0, need, *self._limits(found)))
            else:
                yield _records(batch, sharding.counts_in(index, queries, need, found))
            yield _records(batch, found.where(found.tags >= 0), keep_empty=True).filter(batch["carries"])

    def settle(self, merged: Batches) -> Iterator[pa.RecordBatch]:
        """Merged RECORDS to ANSWERS."""
        for batch in filter(len, merged):
            answers = to_lists(self.neighbors.merge(_merged_hits(batch)))
            yield pa.RecordBatch.from_pydict({"query": batch["query"], "answer": answers})

    def queries(self, batch: pa.RecordBatch) -> Queries:
        return sharding.unpack_queries(from_binary(batch["query"], sharding.query_type(self.width, self.leaves_out))[0])

    @property
    def _rare_kinds(self) -> range:
        return range(1, self.neighbors.classes)

    def _limits(self, found: Hits) -> tuple[Bits, Bits]:
        """The bound and the crowd of the search among common points."""
        if not (ranks := self.neighbors.ranks):
            return sharding.counting_limits(found)
        rare = [distances_by_rank(found.where(found.tags == kind - 1), ranks) for kind in self._rare_kinds]
        return sharding.enclosing(found.where(found.tags < 0), self.neighbors.required_weight), nearest_rare_radius(
            rare
        )

    def _arrivals(self, visits: Batches) -> Iterator[tuple[int, Index, Queries, pa.RecordBatch]]:
        """Visits come sorted by shard, so each is read once. The index is lent, so that two are never held."""
        for shard, batch in runs(visits, "shard"):
            blocks = self.shards[shard]
            yield (
                blocks[0].kind,
                proxy(WORKER_CACHE.load(self.stored, blocks, members=self.members).search),
                self.queries(batch),
                batch,
            )


def _visits(packed: pa.Array, rows: Ints, shards: Ints, cells: Ints, **more: pa.Array) -> pa.RecordBatch:
    columns = {"query": packed.take(rows), "shard": shards.astype(np.int32), "cell": cells[rows].astype(np.int32)}
    return pa.RecordBatch.from_pydict(columns | more)


def _records(batch: pa.RecordBatch, hits: Hits, *, keep_empty: bool = False) -> pa.RecordBatch:
    records = pa.RecordBatch.from_pydict({"query": batch["query"], "hits": to_binary(*sharding.pack_hits(hits))})
    return records if keep_empty else records.filter(pa.array(np.diff(hits.offsets) > 0))


def _merged_hits(batch: pa.RecordBatch) -> Hits:
    lists = batch["hits"]
    records, offsets = from_binary(lists.flatten(), sharding.HIT)
    first = lists.offsets.to_numpy()
    return sharding.unpack_hits(records, offsets[first - first[0]])
