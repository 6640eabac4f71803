"""The sharded search without Spark: sorts stand where the shuffles are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rarecut import batching
from rarecut.batching import from_binary, to_binary
from rarecut.neighbors import Index, LeaveOut, blocks
from rarecut.neighbors.blocks import BlockPlan, pack_shards
from rarecut.neighbors.index import Queries
from rarecut.neighbors.partition import learn_cells
from rarecut.runtime.neighbor_search import IndexSearch, NeighborSearch
from rarecut.runtime.plans import Plan
from rarecut.runtime.shards import ShardSteps
from rarecut.store.index_files import StoredIndex, write_block, write_cells

ROWS = 60_000


@pytest.fixture(scope="module", params=["learned", "pstable", "repeats"])
def reference(request, tmp_path_factory):
    random, folder = np.random.default_rng(0), str(tmp_path_factory.mktemp("index"))
    vectors = np.round(random.lognormal(2, 0.9, (ROWS, 5))).astype(np.float32)
    vectors[: ROWS // 5] = vectors[-1]
    kinds = (random.random(ROWS) < 0.01 + 0.6 * (vectors[:, 0] > 20)) + 0
    kinds[random.random(ROWS) < 0.005] = 2
    held = LeaveOut(kinds, random.choice([0.3, 1, 2], ROWS), random.integers(0, 50, ROWS), random.random(ROWS), 0.02)

    hot, repeats = request.param == "pstable", request.param == "repeats"
    family = "pstable" if hot else "learned"
    if repeats:
        vectors[: ROWS * 9 // 10] = vectors[-40:][random.zipf(1.5, ROWS * 9 // 10) % 40]
    sample = vectors[vectors[:, 1] > 25] if hot else vectors
    with pytest.MonkeyPatch.context() as patch:
        if repeats:
            patch.setattr(blocks, "PIECE_ROWS", 500)
            patch.setattr(blocks, "PAGE_BYTES", 1 << 20)
        plan = BlockPlan.of(learn_cells(sample, ROWS, family, 0), vectors, kinds, np.bincount(kinds), members=True)
    cells, numbers = plan.place(vectors, kinds, np.arange(ROWS))
    columns = {"vector": to_binary(vectors), "kind": kinds, "cell": cells, "weight": held.weights}
    rows = pa.table(columns | {"group": held.groups, "time": held.times, "id": pa.nulls(ROWS, pa.string())})
    written = [
        write_block(folder, plan, n, rows.filter(pa.array(numbers == n)), family, 0, True) for n in np.unique(numbers)
    ]
    files = write_cells(folder, plan.cells) | {name: sha for each in written for name, sha in each.files.items()}
    assert (plan.pieces.max() > 1) == (hot or repeats), "cells learned from the tail put the bulk in one"
    return StoredIndex(folder, files, tuple(each.block for each in written), 3), vectors, held


def shuffled(batches, *order):
    """As Spark hands them on: parcels first, and cut into batches anywhere."""
    rows = pa.Table.from_batches(list(batches))
    keys = {"sender": lambda own: own.is_null(), "shard": lambda own: own.fill_null(-1), "status": pc.is_valid}
    by = pa.table({name: keys.get(name, lambda own: own)(rows[name]) for name in order})
    return rows.take(pc.sort_indices(by, [(name, "ascending") for name in order])).to_batches(max_chunksize=700)


def sharded_answers(search, queries, lose=lambda visits: visits):
    steps, rows = ShardSteps(search, pa.schema({"row": pa.int64()})), pa.table({"row": range(len(queries.vectors))})

    def encode(some):
        return queries.take(some["row"].to_numpy()), np.zeros(len(some), np.int8)

    visits = shuffled(steps.route_to_home_shards(encode, 0, rows.to_batches(700)), "shard", "query")
    visits = pa.Table.from_batches(steps.find_bounds(0, lose(visits)))
    # Spark's distinct. Arrow 14's group_by leaves some equal binary keys apart.
    distinct = {row: place for place, row in enumerate(zip(*visits.to_pydict().values(), strict=True))}
    visits = shuffled(visits.take(list(distinct.values())).to_batches(), "shard", "query")
    visits = steps.route_to_common_shards(shuffled(steps.find_nearest(0, visits), "sender", "query"))
    met = shuffled(steps.search_common(shuffled(visits, "shard", "query")), "digest", "status")
    answered = [(kept["row"].to_numpy(), found.answers) for kept, found in steps.answer_rows(met)]
    order, answers = map(np.concatenate, zip(*answered, strict=True))
    assert sorted(order) == list(range(len(rows)))
    return answers[np.argsort(order)]


def search_of(stored, memory, neighbors, leaves_out=False):
    plan = Plan("sharded", "", tuple(pack_shards(stored.blocks, memory)))
    return IndexSearch(stored, plan, neighbors, 5, leaves_out, leaves_out)


def test_a_row_that_loses_its_shards_answers_is_a_failure(reference):
    stored, vectors, _ = reference
    search, queries = search_of(stored, 10**9, NeighborSearch(3, 3)), Queries.of(vectors[::100] + 0.25, 0.45)
    with pytest.raises(RuntimeError, match="lost their shards' answers"):
        sharded_answers(search, queries, lambda visits: [*visits[:-1], visits[-1].slice(0, len(visits[-1]) // 2)])


@pytest.mark.parametrize("memory", [1, 600_000, 10**9])
@pytest.mark.parametrize(
    "neighbors", [NeighborSearch(3, 3), NeighborSearch(3, 80), NeighborSearch(3, 10, (1, 10))], ids=str
)
@pytest.mark.parametrize("leaves_out", [False, True])
def test_shards_of_any_size_give_the_whole_index_s_answers(reference, memory, neighbors, leaves_out, monkeypatch):
    stored, vectors, held = reference
    rows = np.arange(0, ROWS, 40)
    queries = Queries.of(vectors, 0.45, held).take(rows) if leaves_out else Queries.of(vectors[rows] * 1.25, 0.45)
    expected = neighbors.search(stored.read(stored.blocks, leaves_out).search, queries)
    monkeypatch.setattr(batching, "BYTES_AT_ONCE", 1)
    answers = sharded_answers(search_of(stored, memory, neighbors, leaves_out), queries)
    np.testing.assert_array_equal(answers, expected)


def test_a_stored_index_searched_exactly_equals_one_built_in_memory(reference):
    stored, vectors, held = reference
    built, queries = Index.build(vectors, held.kinds, held.weights), vectors[::100] + 0.5
    np.testing.assert_array_equal(
        stored.read(stored.blocks, False).search.shares(queries, [9]), built.shares(queries, [9])
    )


def test_records_survive_a_sliced_binary_array():
    records = np.arange(10, dtype=np.int32)
    values, offsets = from_binary(to_binary(records, np.array([0, 3, 3, 4, 10]))[1:], records.dtype)
    assert (values.tolist(), offsets.tolist()) == ([3, 4, 5, 6, 7, 8, 9], [0, 0, 1, 7])
