"""A few training rows of each class, which a model keeps so that reasons need no search of its index."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats, Ints
from rarecut.batching import to_lists
from rarecut.errors import RarecutError, option
from rarecut.explaining.usual_values import Feature, feature_values, features_of
from rarecut.explaining.wording import Wording
from rarecut.features import FeatureSpace, LabelledSample
from rarecut.filesystem import files
from rarecut.lookalikes.regions import Lookalikes
from rarecut.model.version import Model
from rarecut.neighbors.layout import flat

EXAMPLES = "examples.parquet"
RARE_COMPARED, NORMAL_COMPARED = 1024, 512
MOST_NORMAL, MOST_CELLS = 4000, 1_000_000  # the others only tell what is usual


class Points(NamedTuple):
    """`coordinates` are (axes, rows), and the `weights` add up to 1."""

    coordinates: Floats
    weights: Floats


@dataclass(frozen=True)
class Examples:
    """Small enough for a closure. With no `features`, the only reasons are those of the `lookalikes`."""

    space: FeatureSpace
    timezone: str
    features: list[Feature]
    normal: Points
    rare: Points
    wording: Wording
    lookalikes: Lookalikes | None = None

    @classmethod
    def read(cls, model: Model) -> Self | None:
        """None for a version that has none."""
        if not (scorer := model.scorer) or EXAMPLES not in scorer.files:
            return None
        table = files.read_table(scorer.folder, EXAMPLES, scorer.files[EXAMPLES])
        vectors, values = (flat(table[name]).reshape(len(table), -1) for name in ("vector", "values"))
        copies, is_rare = table["copies"].to_numpy(), table["rare"].to_numpy()
        normal = np.flatnonzero(~is_rare)
        columns = (np.repeat(values[side], copies[side], axis=0).T for side in (~is_rare, is_rare))
        features = [
            feature.against(*sides) for feature, *sides in zip(features_of(scorer.space), *columns, strict=True)
        ]
        compared = normal[:: ceil(len(normal) / NORMAL_COMPARED)], np.flatnonzero(is_rare)
        points = (Points(vectors[at].T.astype(np.float64, order="C"), copies[at] / copies[at].sum()) for at in compared)
        return cls(
            scorer.space, model.timezone, features, next(points), next(points), Wording.of(model), scorer.lookalikes
        )


def has_reasons(model: Model) -> bool:
    return bool(model.scorer and (EXAMPLES in model.scorer.files or model.scorer.lookalikes))


def require_examples(model: Model) -> Examples:
    if model.scorer is None:
        raise RarecutError(f"{option('reasons')} needs features, but this model only cuts an outside score.")
    if examples := Examples.read(model):
        return examples
    if model.scorer.lookalikes:
        none = Points(np.empty((0, 0)), np.empty(0))
        return Examples(model.scorer.space, model.timezone, [], none, none, Wording.of(model), model.scorer.lookalikes)
    raise RarecutError(
        f"{option('reasons')} needs example rows, and version {model.version} has stored none. Train it again."
    )


def write_examples(rows: LabelledSample, space: FeatureSpace, folder: str) -> dict[str, str]:
    """Returns the file's name and checksum."""
    normal_rows = int(np.clip(MOST_CELLS // space.dimensions, NORMAL_COMPARED, MOST_NORMAL))
    copies = _drawn(rows.mass, ~rows.rare, normal_rows) + _drawn(rows.mass, rows.rare, RARE_COMPARED)
    drawn = rows.where(copies > 0)
    table = {
        "rare": drawn.rare,
        "copies": copies[copies > 0],
        "vector": to_lists(space.vectors(drawn.signals(space))),
        "values": to_lists(feature_values(space, features_of(space), drawn.table)),
    }
    return {EXAMPLES: files.write_table(folder, EXAMPLES, pa.table(table))}


def _drawn(mass: Floats, among: Bools, count: int) -> Ints:
    """How often each row is drawn, at even steps of weight. The rows are in the order of their hashes."""
    reached = np.cumsum(mass * among)
    return np.bincount(np.searchsorted(reached, (np.arange(count) + 0.5) / count * reached[-1]), minlength=len(mass))
