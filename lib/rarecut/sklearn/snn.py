"""The structural nearest-neighbour classifier on one machine."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarecut.arrays import Bools, Floats, Ints, Vectors
from rarecut.errors import RarecutError, suggestion
from rarecut.neighbors import MAX_K, Calibration, Index, LeaveOut
from rarecut.sklearn.knn import FLOAT_TYPES
from rarecut.sklearn.reference import Scaling, fit_probe_radius, thread_count
from rarecut.snn import SNNWeights
from rarecut.snn.distances import check_matrix, class_distances, dtw_matrix
from rarecut.snn.losses import BALANCED_LOSS, LabelledDistances, LossName
from rarecut.snn.training import DEFAULT_C, check_class_sizes, check_settings, fit_weights

METRICS = ("euclidean", "cosine", "precomputed", "dtw")
DEFAULT_RANKS = (1, 3, 5, 10)
TRAINING_ROWS_A_CLASS = 100_000
PAIRS_AT_ONCE = 1 << 22


class SNNClassifier(ClassifierMixin, BaseEstimator):
    """The class at the least weighted distance wins, with class weights learned for `loss`.

    A class's distance is that of its `n_neighbors`-th nearest row. Given several ranks, each gets a weight of its own;
    "auto" is (1, 3, 5, 10), as far as the smallest class allows.

    `loss` is a measure of rare against common ("f1", "gmean", "tp * tn", a callable), "roc_auc", or "balanced_error"
    over all classes. `rule` is "pair" (the nearest common class meets the nearest rare one) or "argmin". "auto" gives
    "f1" with "pair", or for three classes or more "balanced_error" with "argmin". `rare_classes` defaults to those
    smaller than the mean. `solver` is "cutting_plane", "sweep" or "both", and `C` prices the hinge loss.

    `metric` is "euclidean" or "cosine" (then `scaling`, `search`, `hash` and `fidelity` are as in KNNClassifier),
    "precomputed", or "dtw" for rows that are time series, with `dtw_window` bounding the warp.

    After `fit`, `weights_` is (classes, ranks) in the order of `classes_` and `ranks_`, and `training_` holds the
    solver's report.

    >>> SNNClassifier(1).fit([[0], [1], [2], [8], [9]], [0, 0, 0, 1, 1]).predict([[3], [7]])
    array([0, 1])
    """

    def __init__(
        self,
        n_neighbors: int | Sequence[int] | str = "auto",
        *,
        loss: LossName = "auto",
        rule: str = "auto",
        rare_classes: Sequence[Any] | None = None,
        solver: str = "both",
        C: float = DEFAULT_C,
        metric: str = "euclidean",
        dtw_window: int | None = None,
        scaling: str = "standard",
        search: str = "hashed",
        hash: str = "learned",
        fidelity: float = 0.95,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.loss = loss
        self.rule = rule
        self.rare_classes = rare_classes
        self.solver = solver
        self.C = C
        self.metric = metric
        self.dtw_window = dtw_window
        self.scaling = scaling
        self.search = search
        self.hash = hash
        self.fidelity = fidelity
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from rows X (n, d), or distances (n, n), with labels y (n,). Each row is left out of its own class."""
        if self.metric not in METRICS:
            raise RarecutError(f"There is no metric {self.metric!r}. {suggestion(str(self.metric), METRICS)}")
        if self.metric == "precomputed":
            check_matrix(X, square=True)
        points, labels = validate_data(self, X, y, dtype=FLOAT_TYPES)
        check_classification_targets(labels)
        self.classes_, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            raise RarecutError(f"y holds one class only, {self.classes_[0]}. Give rows of at least two.")
        self.ranks_ = self._ranks(counts)
        check_class_sizes(dict(zip(self.classes_.tolist(), counts.tolist(), strict=True)), self.ranks_)
        loss, rule = self._loss_and_rule()
        check_settings(loss, rule=rule, solver=self.solver, C=self.C)

        rare = self._rare(counts)
        self.rare_classes_, common = self.classes_[rare], int((~rare).sum())
        self._kind_of_class = np.argsort(np.argsort(rare, kind="stable"))
        self._kinds = kinds = self._kind_of_class[codes]
        if self.metric in ("precomputed", "dtw"):
            self._series = points.copy() if self.metric == "dtw" else None
            matrix = dtw_matrix(points, window=self.dtw_window) if self.metric == "dtw" else points
            found = class_distances(matrix, kinds, self.ranks_, leave_out_diagonal=True)
            rows = LabelledDistances(*found, kinds, np.ones(len(kinds)))
        else:
            self.scaling_ = Scaling.fit(points, None, self.scaling, self.metric)
            vectors = self.scaling_.vectors(points)
            self.index_ = Index.build(vectors, kinds, hash=self.hash, seed=self.seed, n_jobs=thread_count(self.n_jobs))
            probe_radius = self._calibrate(
                vectors, SNNWeights.equal(len(counts), self.ranks_, common=common)
            ).probe_radius
            chosen, weights = _training_sample(kinds, self.seed)
            rows = LabelledDistances(
                *self._search(vectors[chosen], probe_radius, LeaveOut(kinds[chosen])), kinds[chosen], weights
            )

        self.training_ = fit_weights(
            rows, self.ranks_, loss=loss, common=common, rule=rule, solver=self.solver, C=self.C
        )
        self.weights_ = self.training_.weights.matrix[self._kind_of_class]
        if self.metric not in ("precomputed", "dtw"):
            self.calibration_ = self._calibrate(vectors, self.training_.weights)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(m, classes): shares that rise as a class's weighted distance falls. They are not calibrated."""
        found = self._distances(X)
        return self.training_.weights.shares(*found)[:, self._kind_of_class]

    def predict(self, X: ArrayLike) -> np.ndarray:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _distances(self, X: ArrayLike) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        if self.metric == "precomputed":
            check_matrix(X, square=False)
        rows = validate_data(self, X, dtype=FLOAT_TYPES, reset=False)
        if self.metric == "precomputed":
            return class_distances(rows, self._kinds, self.ranks_)
        if self.metric != "dtw":
            return self._search(self.scaling_.vectors(rows), self.calibration_.probe_radius)
        batches = np.array_split(rows, min(len(rows), len(rows) * len(self._kinds) // PAIRS_AT_ONCE + 1))
        matrices = (dtw_matrix(batch, self._series, window=self.dtw_window) for batch in batches)
        distances, at_zero = zip(*(class_distances(each, self._kinds, self.ranks_) for each in matrices), strict=True)
        return np.concatenate(distances), np.concatenate(at_zero)

    def _search(
        self, vectors: Vectors, probe_radius: float, leave_out: LeaveOut | None = None
    ) -> tuple[Floats, Floats]:
        return self.index_.class_distances(vectors, self.ranks_, probe_radius, leave_out, thread_count(self.n_jobs))

    def _calibrate(self, vectors: Vectors, weights: SNNWeights) -> Calibration:
        def score(queries: Vectors, probe_radius: float, leave_out: LeaveOut) -> Floats:
            return weights.scores(*self._search(queries, probe_radius, leave_out))

        return fit_probe_radius(
            score, vectors, self._kinds, None, search=self.search, fidelity=self.fidelity, seed=self.seed
        )

    def _ranks(self, counts: Ints) -> tuple[int, ...]:
        if isinstance(self.n_neighbors, str) and self.n_neighbors == "auto":
            return tuple(rank for rank in DEFAULT_RANKS if rank < counts.min()) or (1,)
        ranks = np.unique(self.n_neighbors).tolist()
        if not ranks or not all(isinstance(rank, Integral) and 1 <= int(rank) <= MAX_K for rank in ranks):
            raise RarecutError(
                f"n_neighbors is {self.n_neighbors!r}. Give 'auto', or one or more whole numbers from 1 to {MAX_K:,}."
            )
        return tuple(ranks)

    def _loss_and_rule(self) -> tuple[LossName, Any]:
        loss = self.loss
        if loss == "auto":
            loss = BALANCED_LOSS if len(self.classes_) > 2 and self.rule != "pair" else "f1"
        return loss, self.rule if self.rule != "auto" else "argmin" if loss == BALANCED_LOSS else "pair"

    def _rare(self, counts: Ints) -> Bools:
        if self.rare_classes is None:
            smaller = counts < counts.mean()
            return smaller if smaller.any() else np.arange(len(counts)) == len(counts) - 1
        known, given = self.classes_.tolist(), np.atleast_1d(self.rare_classes).tolist()
        if not given or not set(given) < set(known):
            raise RarecutError(f"rare_classes is {given}, but the classes are {known}. Name some of them, not all.")
        return np.isin(self.classes_, given)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _training_sample(kinds: Ints, seed: int) -> tuple[Ints, Floats]:
    """The rows that the weights learn from, each weighted by 1 / its class's rate. The reference is never thinned."""
    counts, order = np.bincount(kinds), np.random.default_rng(seed % 2**64).permutation(len(kinds))
    chosen = np.sort(
        np.concatenate([order[kinds[order] == kind][:TRAINING_ROWS_A_CLASS] for kind in range(len(counts))])
    )
    return chosen, np.maximum(counts / TRAINING_ROWS_A_CLASS, 1)[kinds[chosen]]
