"""The scorer, k and scaling that a user asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rarecut.errors import RarecutError, suggestion
from rarecut.features import SCALINGS
from rarecut.neighbors import MAX_K

AUTO = "auto"
SCORERS = ("knn", "snn")
THINNED_NEIGHBORS = 10  # rows that a neighbourhood in a thinned reference should hold


@dataclass(frozen=True)
class Request:
    """What the user asked for, where "auto" leaves a choice open.

    `counts` are the table's labelled rows of each kind. `window` is the time to keep between a reference and its
    held-out rows. The final reference keeps one common row in `thinning`.
    """

    counts: Sequence[int]
    scorer: str = AUTO
    k: int | str = AUTO
    scaling: str = AUTO
    metric: str = "euclidean"
    seed: int = 0
    window: float = 0.0
    thinning: int = 1

    def __post_init__(self) -> None:
        for flag, value, known in (("scorer", self.scorer, SCORERS), ("scaling", self.scaling, SCALINGS)):
            if value not in (AUTO, *known):
                raise RarecutError(f"There is no {flag} {value!r}. {suggestion(str(value), (AUTO, *known))}")
        if self.k != AUTO and not (isinstance(self.k, int | np.integer) and 1 <= self.k <= MAX_K):
            raise RarecutError(f"k is {self.k!r}, but must be 'auto' or a whole number from 1 to {MAX_K:,}.")
        k = 1 if self.k == AUTO else int(self.k)
        if k > sum(self.counts):
            raise RarecutError(f"k is {k:,}, but there are only {sum(self.counts):,} labelled rows. Lower --k.")
        if self.scorer == "snn" and min(self.counts) <= k:
            raise RarecutError(
                f"SNN with k = {k:,} needs {k + 1:,} rows of each class, and the smallest has {min(self.counts):,}. "
                "Lower --k, label more rows, or use --scorer knn."
            )

    @property
    def least_k(self) -> int:
        return min(THINNED_NEIGHBORS * self.thinning, MAX_K) if self.thinning > 1 else 1
