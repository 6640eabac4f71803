import numpy as np
import pyarrow as pa

from rarecut.features import LabelledSample, fit_features
from rarecut.model.choice import Sample
from rarecut.model.reference import ReferenceRule
from rarecut.model.working_columns import GROUP, ID, KEY, KIND, TIME, WEIGHT
from rarecut.neighbors import Index
from rarecut.runtime.index_building import build_index_in_memory, reference_encoder


def built(points, kinds, folder, *, order=slice(None), members=False):
    rows = LabelledSample.of_matrix(points, kinds)
    space = fit_features(rows, list("abcdefgh")[: points.shape[1]], scaling="none")
    sample = Sample(space.encode(rows.table).vectors, rows.kinds, rows.weights, rows.keys, rows.groups, rows.times)
    working = {KEY: rows.keys, KIND: rows.kinds, WEIGHT: rows.weights, GROUP: rows.keys % 97, TIME: rows.keys / 7}
    table = pa.table(dict(zip(rows.table.column_names, rows.table.columns, strict=True)) | working)
    table = table.append_column(ID, pa.array(rows.keys.astype(str))).take(np.arange(len(rows))[order])
    reference, counts = reference_encoder(space, ReferenceRule()), np.bincount(kinds)
    stored, weight = build_index_in_memory(
        table, reference, sample, counts, str(folder), family="learned", seed=0, members=members
    )
    return stored, weight, sample.vectors


def test_an_index_built_in_memory_holds_every_row_whatever_their_order(tmp_path):
    random = np.random.default_rng(0)
    points, kinds = random.normal(size=(20_000, 4)), (random.random(20_000) < 0.05) + 0
    stored, weight, vectors = built(points, kinds, tmp_path / "a", members=True)
    assert weight == len(points)
    assert stored.files == built(points, kinds, tmp_path / "b", order=slice(None, None, -1), members=True)[0].files
    np.testing.assert_array_equal(
        stored.read(stored.blocks).search.shares(vectors[:200], [9]),
        Index.build(vectors, kinds).shares(vectors[:200], [9]),
    )
