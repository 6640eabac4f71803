"""What every scorer does, and what those that search an index share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rarecut import features
from rarecut.arrays import Floats, Vectors
from rarecut.features.inputs import Statuses
from rarecut.model.stored_scorer import StoredScorer
from rarecut.neighbors.index import Queries
from rarecut.runtime.cache import IndexCache
from rarecut.runtime.inputs import space_inputs
from rarecut.runtime.neighbor_search import Found, NeighborSearch
from rarecut.store.index_files import StoredIndex

STATUSES = (*features.STATUSES, "missing_score")


class Scores(NamedTuple):
    """A score counts only where its status, a code into STATUSES, is 0. `extras` are further output columns."""

    values: Floats
    statuses: Statuses
    extras: Mapping[str, pa.Array] = {}
    vectors: Vectors | None = None


class Scorer(ABC):
    """Gives each row a score from its `columns`, whatever rows come with it."""

    columns: tuple[str, ...]
    extra_fields: tuple[pa.Field, ...] = ()

    @abstractmethod
    def score(self, rows: pa.Table) -> Scores:
        """`rows` holds the user's columns as they are, under their own names."""


class NeighborScorer(Scorer):
    """Scores in three steps, so that the search in the middle can be spread over shards."""

    neighbors: NeighborSearch

    def __init__(self, stored: StoredScorer, timezone: str, cache: IndexCache) -> None:
        self.space, self.probe_radius, self.index = stored.space, stored.reach, StoredIndex.of(stored)
        self.columns, self.timezone, self.cache = stored.space.columns, timezone, cache

    def queries(self, rows: pa.Table) -> tuple[Queries, Statuses]:
        vectors, statuses = self.space.encode(space_inputs(rows, self.space, self.timezone))
        return Queries.of(vectors, self.probe_radius), statuses

    @abstractmethod
    def scores_from(self, answers: Floats, statuses: Statuses) -> tuple[Floats, dict[str, pa.Array]]:
        """The scores and the extra columns, from what `neighbors` found."""

    def scores(self, found: Found) -> Scores:
        values, extras = self.scores_from(found.answers, found.statuses)
        return Scores(values, found.statuses, extras, found.vectors)

    def score(self, rows: pa.Table) -> Scores:
        if not len(rows):
            nothing = np.empty((0, self.space.dimensions), np.float32), np.empty(0, np.int8)
            return self.scores(Found(*nothing, np.empty((0, self.neighbors.width))))
        index = self.cache.load(self.index, self.index.blocks).search
        return self.scores(self.neighbors.search_rows(index, rows, self.queries))
