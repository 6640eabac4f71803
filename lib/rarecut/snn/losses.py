"""What SNN trains for: each loss values a set of weights, and finds the labelling that violates them most."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rarecut.arrays import Bools, Floats, Ints
from rarecut.snn.cutting_plane import Plane
from rarecut.snn.labellings import bisect_counts, bound_counts, worst_flags, worst_swaps
from rarecut.snn.weights import ROC_LOSS, SNNWeights
from rarecut.thresholds import parse_measure

BALANCED_LOSS = "balanced_error"
F_BETA = re.compile(r"f[\d.]+|fbeta\([\d.]+\)")

LossName = str | Callable[[Floats, Floats, Floats, Floats], Floats]


@dataclass(frozen=True)
class LabelledDistances:
    """Labelled rows, with their leave-one-out distances (rows, classes, ranks) and at_zero (rows, classes)."""

    distances: Floats
    at_zero: Floats
    kinds: Ints
    weights: Floats

    def where(self, chosen: Bools | Ints) -> "LabelledDistances":
        return LabelledDistances(self.distances[chosen], self.at_zero[chosen], self.kinds[chosen], self.weights[chosen])

    def measured(self) -> "LabelledDistances":
        """The rows that have a distance to every class. Leaving out a whole group can leave a class empty."""
        return self.where(np.isfinite(self.distances.sum(axis=(1, 2))))

    def has_both_sides(self, common: int) -> bool:
        return 0 < int((self.kinds >= common).sum()) < len(self.kinds)


class Loss(ABC):
    """A loss on some rows. `form` says which classes are common; its weights are not used."""

    def __init__(self, rows: LabelledDistances, form: SNNWeights) -> None:
        self.rows, self.form = rows, form
        self.rare = rows.kinds >= form.common

    def value(self, weights: SNNWeights) -> float:
        """The training measure, which is maximised."""
        answer = weights.scores if weights.by_margin else weights.predict
        return self.value_of(answer(self.rows.distances, self.rows.at_zero))

    @abstractmethod
    def value_of(self, answers: np.ndarray) -> float:
        """The training measure of each row's predicted class, or under the ROC loss of its score."""

    @abstractmethod
    def most_violated(self, weights: Floats) -> Plane: ...

    @cached_property
    def contrasts(self) -> Floats:
        """(rows, classes × ranks), such that contrasts @ w is the margin for rare against common.

        The two classes that meet are chosen without weights, which keeps the margin linear in w.
        """
        distances, rows = self.rows.distances, np.arange(len(self.rare))
        contrasts = np.zeros_like(distances)
        for finalist, sign in zip(self.form.finalists(distances), (1, -1), strict=True):
            contrasts[rows, finalist] = sign * distances[rows, finalist]
        return contrasts.reshape(len(rows), -1)


class DecisionLoss(Loss):
    """A loss on predicted classes, whose measure follows from sums over rows. That is what the sweep needs."""

    @abstractmethod
    def tallies(self, predicted: Ints) -> Floats:
        """(sums, rows): what each row adds to each sum."""

    @abstractmethod
    def measure(self, *sums: Floats) -> Floats: ...

    def value_of(self, answers: np.ndarray) -> float:
        return float(self.measure(*self.tallies(answers).sum(axis=1, keepdims=True))[0])


class MeasureLoss(DecisionLoss):
    """The shortfall of a confusion matrix measure of rare against common: 0 with no mistake, 1 with every mistake."""

    def __init__(self, rows: LabelledDistances, form: SNNWeights, name: LossName) -> None:
        super().__init__(rows, form)
        self.function = parse_measure(name)
        self.search = bisect_counts if F_BETA.fullmatch(self.function.name.lower()) else bound_counts
        self.shares = rows.weights / rows.weights.sum()
        self.positives, self.negatives = self.shares[self.rare].sum(), self.shares[~self.rare].sum()
        self.perfect, worst = self.measure(np.array([self.positives, 0]), np.array([0, self.negatives]))
        self.span = self.perfect - worst

    def tallies(self, predicted: Ints) -> Floats:
        return np.stack([self.rare, ~self.rare]) * (predicted >= self.form.common) * self.shares

    def measure(self, *sums: Floats) -> Floats:
        tp, fp = _within(sums[0], self.positives), _within(sums[1], self.negatives)
        return self.function(self.negatives - fp, fp, self.positives - tp, tp)

    def shortfall(self, tp: Floats, fp: Floats) -> Floats:
        return (self.perfect - self.measure(tp, fp)) / self.span

    def most_violated(self, weights: Floats) -> Plane:
        # Ψ is per unit of rare weight, so that one C suits any rarity.
        margins = self.contrasts @ weights / self.positives
        flags = worst_flags(margins, self.rare, self.shares, self.shortfall, self.search)
        gap = (self.shares * (self.rare.astype(float) - flags)) @ self.contrasts / self.positives
        sums = self.tallies(flags * self.form.common).sum(axis=1, keepdims=True)
        return Plane(gap, float(self.shortfall(*sums)[0]))


class BalancedLoss(DecisionLoss):
    """The mean over classes of the share that is given another class. Classes count equally in Ψ too."""

    @cached_property
    def shares(self) -> Floats:
        totals = np.bincount(self.rows.kinds, self.rows.weights)
        return self.rows.weights / totals[self.rows.kinds] / np.count_nonzero(totals)

    def tallies(self, predicted: Ints) -> Floats:
        return (self.shares * (predicted == self.rows.kinds))[None]

    def measure(self, *sums: Floats) -> Floats:
        return sums[0]

    def most_violated(self, weights: Floats) -> Plane:
        distances, kinds = self.rows.distances, self.rows.kinds
        classes = np.eye(distances.shape[1])
        weighted = np.einsum("hcr,cr->hc", distances, weights.reshape(distances.shape[1:]))
        worst = np.argmax(1 - classes[kinds] - weighted, axis=1)
        gap = np.einsum("h,hc,hcr->cr", self.shares, classes[worst] - classes[kinds], distances)
        return Plane(gap.ravel(), float(self.shares[worst != kinds].sum()))


class RankingLoss(Loss):
    """One minus ROC area: the share of rare–common pairs that the margin puts in the wrong order."""

    def value_of(self, answers: np.ndarray) -> float:
        from sklearn.metrics import roc_auc_score  # slow to import, and only this loss needs it

        return float(roc_auc_score(self.rare, answers, sample_weight=self.rows.weights))

    def most_violated(self, weights: Floats) -> Plane:
        swaps = worst_swaps(self.contrasts @ weights, self.rare, self.rows.weights)
        return Plane(np.where(self.rare, swaps, -swaps) @ self.contrasts, float(swaps[self.rare].sum()))


def make_loss(name: LossName, rows: LabelledDistances, form: SNNWeights) -> Loss:
    if name == ROC_LOSS:
        return RankingLoss(rows, form)
    return BalancedLoss(rows, form) if name == BALANCED_LOSS else MeasureLoss(rows, form, name)


def _within(sums: Floats, total: float) -> Floats:
    # A running sum ends a rounding error away from 0 or the total, which a ratio such as MCC would blow up.
    return np.where(sums < total * 1e-10, 0.0, np.where(sums > total * (1 - 1e-10), total, sums))
