"""From a search's answers to scores. An answer is a row of numbers: the kNN share, or SNN's distances."""

from dataclasses import dataclass

import numpy as np

from rarecut.arrays import Floats, Ints
from rarecut.neighbors.hits import Hits
from rarecut.neighbors.index import ClassDistances, Index, Queries, distances_by_rank, in_units
from rarecut.snn import SNNWeights


@dataclass(frozen=True)
class NeighborSearch:
    """What a search finds for each row: the share of its k nearest or, with `ranks`, its distances to each class."""

    classes: int
    k: int
    ranks: tuple[int, ...] | None = None

    @property
    def required_weight(self) -> int:
        return int(in_units(self.ranks or [self.k]).max())

    @property
    def width(self) -> int:
        return self.classes * (len(self.ranks) + 1) if self.ranks else 1

    def search(self, index: Index, queries: Queries, n_jobs: int = 1) -> Floats:
        """(m, width) answers from a whole index."""
        if self.ranks:
            return index.distances_of(queries, self.ranks, n_jobs).reshape(-1, self.width)
        return index.shares_of(queries, [self.k], n_jobs)

    def merge(self, hits: Hits) -> Floats:
        """The same answers from what the shards returned."""
        if self.ranks:
            by_class = (hits.where(hits.tags == kind - 1) for kind in range(self.classes))
            return np.hstack([distances_by_rank(own, self.ranks) for own in by_class])
        return hits.shares(in_units([self.k]))

    def distances(self, answers: Floats) -> ClassDistances:
        return ClassDistances.of(answers.reshape(len(answers), self.classes, self.width // self.classes))

    def scores(self, answers: Floats, snn: SNNWeights | None) -> Floats:
        return answers[:, 0] if snn is None else snn.scores(*self.distances(answers))

    def nearest_kinds(self, answers: Floats, snn: SNNWeights) -> Ints:
        return snn.nearest_kind(self.distances(answers).distances)

    def fidelity_scores(self, answers: Floats) -> Floats:
        """What fidelity is measured on. For SNN it is the odds, whose error bounds the score's under any weights."""
        if not self.ranks:
            return answers[:, 0]
        scores = self.scores(answers, SNNWeights.equal(self.classes, self.ranks))
        return scores / np.maximum(1 - scores, np.finfo(float).eps)
