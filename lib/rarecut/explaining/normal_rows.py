"""The thin sample of normal training rows that a model keeps, to tell how unusual a new row is."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats, Vectors
from rarecut.batching import to_lists
from rarecut.errors import RarecutError, option
from rarecut.explaining.usual_values import Feature, feature_values, features_on
from rarecut.features import FeatureSpace, LabelledSample
from rarecut.features.arrow_inputs import space_inputs
from rarecut.filesystem import files
from rarecut.lookalikes.novelty import Novelty, NoveltySpace, far_distances, in_blocks
from rarecut.model.version import Model
from rarecut.neighbors.layout import flat
from rarecut.policies.policy import no_days

NORMAL_ROWS = "normal_rows.parquet"
MOST_KEPT, FEWEST_KEPT, KEPT_CELLS = 2048, 256, 100_000
MOST_FITTED, MOST_HELD_OUT, HELD_OUT_SHARE = 50_000, 10_000, 0.2
PLACED_AT_ONCE = 10_000  # rows whose points stay in the processor's cache


@dataclass(frozen=True)
class NormalRows:
    """Small enough for a closure. `points` are (rows, axes), and `values` are (rows, features)."""

    space: FeatureSpace
    timezone: str
    novelty: Novelty
    features: list[Feature]
    points: Vectors
    blocks: Vectors
    values: Floats

    @classmethod
    def read(cls, model: Model) -> Self:
        novelty, scorer = require_novelty(model), model.scorer
        assert scorer is not None
        table = files.read_table(scorer.folder, NORMAL_ROWS, scorer.files[NORMAL_ROWS])
        points, values = (flat(table[name]).reshape(len(table), -1) for name in ("point", "values"))
        features = features_on(scorer.space, novelty.space.plain.axes)
        return cls(scorer.space, model.timezone, novelty, features, points, in_blocks(points), values)

    def distances(self, rows: pa.Table, wanted: Bools, floor: float) -> Floats:
        """NaN for a row that is not wanted, or no farther than `floor` from some normal one."""
        distances = np.full(len(rows), np.nan)
        for start in range(0, len(rows), PLACED_AT_ONCE):
            if len(places := np.flatnonzero(wanted[start : start + PLACED_AT_ONCE])):
                inputs = space_inputs(rows.slice(start, PLACED_AT_ONCE), self.space, self.timezone)
                points = self.novelty.space.points(self.space, inputs)
                distances[start + places] = far_distances(points, self.blocks, floor, places)
        return distances


def require_novelty(model: Model) -> Novelty:
    if model.scorer and model.scorer.novelty:
        return model.scorer.novelty
    if model.scorer is None:
        cause = "this model only cuts an outside score. Leave it out"
    elif model.trained_days is None:
        raise no_days()
    else:
        cause = f"version {model.version} has stored none. Train it again, or give {option('unusual', 0)}"
    raise RarecutError(f"{option('unusual')} needs the features of normal rows, and {cause}.")


def write_normal_rows(
    rows: LabelledSample, space: FeatureSpace, skipped: Collection[str], folder: str
) -> tuple[Novelty | None, dict[str, str]]:
    """Also returns the file's name and checksum. The latest rows are held out, as those are most like the next."""
    normal = np.flatnonzero(~rows.rare)
    by_time = normal[np.argsort(rows.times[normal], kind="stable")]
    earlier, later = np.split(by_time, [int(len(normal) * (1 - HELD_OUT_SHARE))])
    if not len(earlier):
        return None, {}

    def drawn(among: np.ndarray, most: int) -> pa.Table:
        """The rows are in the order of their hashes."""
        return rows.table.take(np.sort(among)[:: -(-len(among) // most)])

    metric = NoveltySpace.fit(space, drawn(normal, MOST_FITTED), skipped)
    if not (axes := metric.plain.axes):
        return None, {}
    kept = drawn(earlier, int(np.clip(KEPT_CELLS // len(axes), FEWEST_KEPT, MOST_KEPT)))
    points, held_out = metric.points(space, kept).T, metric.points(space, drawn(later, MOST_HELD_OUT))
    distances = far_distances(held_out, in_blocks(points), 0.0, np.arange(held_out.shape[1]))
    table = {"point": to_lists(points), "values": to_lists(feature_values(space, features_on(space, axes), kept))}
    return Novelty.of(metric, np.nan_to_num(distances)), {
        NORMAL_ROWS: files.write_table(folder, NORMAL_ROWS, pa.table(table))
    }
