"""The SNN score, from a row's weighted distances to each class."""

import pyarrow as pa

from rarecut.arrays import Floats
from rarecut.features.inputs import Statuses
from rarecut.model.stored_scorer import StoredScorer
from rarecut.runtime.cache import IndexCache
from rarecut.runtime.neighbor_search import NeighborSearch
from rarecut.runtime.scorers.base import NeighborScorer


class SNNScorer(NeighborScorer):
    """With several rare kinds, it also names the nearest."""

    def __init__(self, stored: StoredScorer, timezone: str, cache: IndexCache) -> None:
        super().__init__(stored, timezone, cache)
        assert stored.snn is not None
        self.weights, self.kinds = stored.snn, stored.kinds
        self.neighbors = NeighborSearch(self.index.classes, stored.k, stored.snn.ranks)
        self.extra_fields = (pa.field("nearest_class", pa.string()),) if len(self.kinds) > 1 else ()

    def scores_from(self, answers: Floats, statuses: Statuses) -> tuple[Floats, dict[str, pa.Array]]:
        found, extras = self.neighbors.distances(answers), {}
        if self.extra_fields:
            nearest = pa.array(self.weights.nearest_kind(found.distances) - 1, mask=statuses != 0)
            extras["nearest_class"] = pa.array(self.kinds).take(nearest)
        return self.weights.scores(*found), extras
