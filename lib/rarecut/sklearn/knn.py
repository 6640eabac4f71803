"""Hashed kNN scores on one machine."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from rarecut.arrays import Floats, Vectors
from rarecut.errors import RarecutError
from rarecut.neighbors import Index, LeaveOut
from rarecut.neighbors.vectors import check_k
from rarecut.sklearn.reference import Scaling, fit_probe_radius, thread_count

FLOAT_TYPES = [np.float64, np.float32]


class KNNClassifier(ClassifierMixin, BaseEstimator):
    """Two-class kNN: a row's probability is its class's share of the `n_neighbors` nearest rows, by weight.

    Rows tied for the last places share them, so row order never matters. With `search="hashed"`, `fit` sets the
    probing so that a share `fidelity` of the non-zero scores is within 2% of exact search's, and `calibration_` holds
    what it measured. `scaling` is "standard" or "none", `metric` "euclidean" or "cosine", and `hash` "learned",
    "pstable" or "hyperplane".

    >>> KNNClassifier(n_neighbors=2).fit([[0], [1], [8], [9]], [0, 0, 0, 1]).predict_proba([[10]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        scaling: str = "standard",
        search: str = "hashed",
        metric: str = "euclidean",
        hash: str = "learned",
        fidelity: float = 0.95,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.scaling = scaling
        self.search = search
        self.metric = metric
        self.hash = hash
        self.fidelity = fidelity
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the rows X (n, d) with their labels y (n,). A weight of 2 counts as two rows."""
        rows, labels = validate_data(self, X, y, dtype=FLOAT_TYPES)
        check_classification_targets(labels)
        weights = None
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True)
            if weights.shape != labels.shape or not weights.any():
                raise RarecutError(f"sample_weight must hold {len(labels)} weights, one a row, that are not all zero.")
            rows, labels, weights = rows[weights > 0], labels[weights > 0], weights[weights > 0]

        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) == 1:
            raise RarecutError(f"y holds one class only, {self.classes_[0]}. Give rows of both classes.")
        if len(self.classes_) > 2:
            raise RarecutError(
                f"Only binary classification is supported. y holds {len(self.classes_)} classes: use SNNClassifier."
            )
        totals = np.bincount(codes, weights)
        check_k(self.n_neighbors, totals.sum())
        self.rare_class_ = int(totals[1] <= totals[0])
        kinds = (codes == self.rare_class_).astype(np.int64)

        self.scaling_ = Scaling.fit(rows, weights, self.scaling, self.metric)
        vectors = self.scaling_.vectors(rows)
        self.index_ = Index.build(
            vectors, kinds, weights, hash=self.hash, seed=self.seed, n_jobs=thread_count(self.n_jobs)
        )
        self.calibration_ = fit_probe_radius(
            self._shares,
            vectors,
            kinds,
            weights,
            search=self.search,
            fidelity=self.fidelity,
            seed=self.seed,
            k=self.n_neighbors,
        )
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(m, 2): each class's share, in the order of `classes_`."""
        check_is_fitted(self)
        vectors = self.scaling_.vectors(validate_data(self, X, dtype=FLOAT_TYPES, reset=False))
        rare = self._shares(vectors, self.calibration_.probe_radius)
        return np.column_stack([1 - rare, rare] if self.rare_class_ else [rare, 1 - rare])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The majority's class. For a rare class, tune a cut with StochasticThresholdClassifier instead."""
        majority = self.predict_proba(X).argmax(axis=1)
        return self.classes_[majority]

    def _shares(self, vectors: Vectors, probe_radius: float, leave_out: LeaveOut | None = None) -> Floats:
        return self.index_.shares(vectors, [self.n_neighbors], probe_radius, leave_out, thread_count(self.n_jobs))[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
