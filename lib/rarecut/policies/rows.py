"""The scored rows that a policy is tuned on: what tuning asks of them, and their form on one machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats, Ints
from rarecut.policies.cells import BINS_MERGED, SegmentHistogram, SegmentSums
from rarecut.policies.policy import MAX_SEGMENTS, Policy, too_many_segments
from rarecut.thresholds.bins import CheckedScores, ScoreRanges, bin_numbers, checked_column, checked_labels
from rarecut.thresholds.calibration import ProbabilityCurve
from rarecut.thresholds.histogram import ScoreHistogram
from rarecut.thresholds.measures import tallies

TALLIES = ("tp", "caught", "fp", "reviews", "alerts")
CLUSTERS = 200  # of rows that may repeat each other's evidence, such as a card's
CLUSTER_FOLDS = 5  # a cluster's fold is its remainder by this


class Trial(NamedTuple):
    """A policy to try on one fold of the clusters, or else on every row."""

    policy: Policy
    fold: int | None = None


class PolicyRows(Protocol):
    def histogram(self) -> ScoreHistogram: ...

    def segment_histogram(self) -> SegmentHistogram:
        """In bins of BINS_MERGED standard ones."""

    def recount(self, ranges: ScoreRanges, by_segment: bool, folds: int = 1) -> SegmentSums:
        """The rows in these ranges. Under several folds a cell's `bin` is its bin times `folds`, plus its fold."""

    def by_expected_loss(self, *curves: ProbabilityCurve) -> Self:
        """With probability times amount in place of each score. Of several curves, each fold takes its own."""

    def as_cases(self) -> Self:
        """One row for each case and day: its highest, positive if any of them is, with the money of all that are.

        A rule's precedence counts before the score.
        """

    def parted(self) -> tuple[Self, Self]:
        """All rows, with no score where a rule decides; and those alone, with its precedence for a score."""

    def alerts(self, trials: Sequence[Trial], by: str) -> pa.Table:
        """The expected TALLIES of alerts, summed for each "trial", "band", "segment" and "day" or "cluster"."""


def expected_loss(
    curves: Sequence[ProbabilityCurve], scores: Floats, amounts: Floats, clusters: Ints | None = None
) -> Floats:
    """NaN where there is no score, or no finite amount."""
    chances = curves[0](scores)
    for fold in range(1, len(curves)):
        assert clusters is not None
        rows = clusters % len(curves) == fold
        chances[rows] = curves[fold](scores[rows])
    return chances * np.where(np.isfinite(amounts), amounts, np.nan)


@dataclass(frozen=True)
class PolicyArrays:
    """A label is NaN where it is unknown. Segments are text. A case is a code, and null for a row that has none."""

    scores: Floats
    labels: np.ndarray
    weights: Floats | None = None
    amounts: Floats | None = None
    days: np.ndarray | None = None
    segments: pa.Array | None = None
    cases: pa.Array | None = None
    clusters: Ints | None = None
    precedences: Ints | None = None

    @classmethod
    def of(cls, scores: Any, labels: Any, weights: Any = None, amounts: Any = None, days: Any = None) -> Self:
        """From users' arrays."""
        size = np.size(scores)
        return cls(
            checked_column("scores", scores, size),
            checked_labels(labels, size),
            None if weights is None else checked_column("weights", weights, size),
            None if amounts is None else checked_column("amounts", amounts, size),
            None if days is None else checked_column("days", days, size, "datetime64[D]"),
        )

    def histogram(self) -> ScoreHistogram:
        return ScoreHistogram.from_arrays(self.scores, self.labels, self.weights, amounts=self.amounts, days=self.days)

    def segment_histogram(self) -> SegmentHistogram:
        scored = np.flatnonzero(~np.isnan(self.scores))
        counted = self._count(scored, lambda rows: bin_numbers(rows.scores) // BINS_MERGED, True)
        return SegmentHistogram.of(counted, None, self._checked.unscored, self._checked.days)

    def recount(self, ranges: ScoreRanges, by_segment: bool, folds: int = 1) -> SegmentSums:
        def bins_of(rows: PolicyArrays) -> Ints:
            edges = np.unique(rows.scores) if ranges.edges is None else ranges.edges
            bins = np.searchsorted(edges, rows.scores, side="right")
            return bins if rows.clusters is None else bins * folds + rows.clusters % folds

        # Ranges lie close together, so one look at every row leaves few to look at for each range.
        near = np.flatnonzero((self.scores >= np.min(ranges.ranges)) & (self.scores <= np.max(ranges.ranges)))
        scores = self.scores[near]
        inside = np.logical_or.reduce([(scores >= low) & (scores <= high) for low, high in ranges.ranges])
        return self._count(near[inside], bins_of, by_segment)

    def by_expected_loss(self, *curves: ProbabilityCurve) -> Self:
        assert self.amounts is not None
        return replace(self, scores=expected_loss(curves, self.scores, self.amounts, self.clusters))

    def as_cases(self) -> Self:
        assert self.cases is not None and self.days is not None
        numbers = case_numbers(self.cases, self.days)
        scores = pa.array(self.scores, from_pandas=True)
        columns = {"case": numbers, "rule": self.precedences, "score": scores, "segment": self.segments}
        keys = pa.table({name: key for name, key in columns.items() if key is not None})
        order = pc.sort_indices(keys, [(name, "descending") for name in keys.column_names]).to_numpy()
        order = order.astype(np.int64)  # NumPy 1 takes no unsigned positions
        first = np.flatnonzero(np.diff(numbers[order], prepend=-1))
        rows = self.take(order)
        weights, cases = np.maximum.reduceat(rows._weights, first), rows.take(first)
        cases = replace(cases, labels=np.fmax.reduceat(rows.labels, first), weights=weights)
        if rows.amounts is None:
            return cases
        money = np.where(rows.labels == 1, rows.amounts * rows._weights, 0)
        return replace(cases, amounts=np.add.reduceat(money, first) / weights)

    def parted(self) -> tuple[Self, Self]:
        assert self.precedences is not None
        left = replace(self, scores=np.where(self.precedences == 0, self.scores, np.nan))
        return left, replace(self, scores=self.precedences.astype(np.float64)).take(np.flatnonzero(self.precedences))

    def alerts(self, trials: Sequence[Trial], by: str) -> pa.Table:
        return pa.concat_tables(self._alerts(number, trial, by) for number, trial in enumerate(trials))

    def _alerts(self, number: int, trial: Trial, by: str) -> pa.Table:
        reaching = self.scores >= trial.policy.lowest_cut
        if trial.fold is not None:
            assert self.clusters is not None
            reaching &= self.clusters % CLUSTER_FOLDS == trial.fold
        rows = self.take(np.flatnonzero(reaching))
        chances = np.diff(trial.policy.chances(rows.scores, rows.segments), axis=0, prepend=0)
        bands, places = np.nonzero(chances)
        rows = rows.take(places)
        weights, positive = rows._weights * chances[bands, places], rows.labels == 1
        money = 0 if rows.amounts is None else np.where(positive, np.nan_to_num(rows.amounts), 0)
        sums = tallies(*(weights * part for part in (rows.labels == 0, positive, np.isnan(rows.labels), money)))
        keys = {
            "trial": np.full(len(bands), number),
            "band": bands,
            "segment": pa.nulls(len(bands), pa.string()) if rows.segments is None else rows.segments.cast(pa.string()),
            by: pa.array(rows.days if by == "day" else rows.clusters, from_pandas=True),
        }
        totals = pa.table(keys | dict(zip(TALLIES, sums, strict=True))).group_by(list(keys), use_threads=False)
        totals = totals.aggregate([(name, "sum") for name in TALLIES])
        return pa.table({name: totals[name if name in keys else f"{name}_sum"] for name in (*keys, *TALLIES)})

    @cached_property
    def _checked(self) -> CheckedScores:
        return CheckedScores.checked(self.scores, self.labels, self.weights, self.amounts, self.days)

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    def take(self, rows: Ints) -> Self:
        columns: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: values.take(rows) for name, values in columns.items() if values is not None})

    def _count(self, chosen: Ints, bins_of: Callable[["PolicyArrays"], Ints], by_segment: bool) -> SegmentSums:
        chosen = chosen if self.weights is None else chosen[self.weights[chosen] != 0]
        rows = replace(self, days=None, cases=None).take(chosen)
        bins = bins_of(rows)
        if not by_segment:
            return SegmentSums(rows._checked.in_bins(bins.__getitem__, bins.max(initial=0) + 1), None)
        assert rows.segments is not None
        texts = rows.segments.dictionary_encode(null_encoding="encode")
        if len(texts.dictionary.drop_null()) > MAX_SEGMENTS:
            raise too_many_segments()
        count = max(len(texts.dictionary), 1)
        keys, places = np.unique(bins * count + texts.indices.to_numpy(), return_inverse=True)
        cells = rows._checked.in_bins(places.__getitem__, len(keys))
        bins, segments = np.divmod(keys[cells.bin], count)
        return SegmentSums(cells._replace(bin=bins), texts.dictionary.take(segments))


def case_numbers(cases: pa.Array, days: np.ndarray) -> Ints:
    """A number from 0 up that the rows of one case and day share. A row that lacks either has one to itself."""
    codes = cases.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)
    distinct, day = np.unique(days, return_inverse=True)
    alone = (codes < 0) | np.isnat(days)
    return np.where(alone, np.arange(len(codes)), len(codes) + codes * len(distinct) + day)
