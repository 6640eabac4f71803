"""Comparing scalings, scorers and values of k on held-out rows."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rarecut.arrays import Bools, Floats, Ints, Vectors
from rarecut.features import FeatureSpace, LabelledSample, fit_features
from rarecut.features.precision import average_precision
from rarecut.model.imbalance import COMPARISON_RADIUS, Imbalance, estimate_imbalance
from rarecut.model.request import AUTO, Request
from rarecut.model.splits import Split, describe_splits, held_out_splits, random_parts
from rarecut.neighbors import MAX_K, Index
from rarecut.snn import SNNWeights

ROUND_KS = np.array([1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 3000, 5000, 10_000])
THREADS = min(os.cpu_count() or 1, 8)
GRID_SPAN = 30  # the rate's constant is unknown, so the grid runs this many times either side of it
SLOW_K = 1000
LUCK = 5  # standard errors above the base rate, which the best of many useless candidates stays under
AS_GOOD = 0.997  # of the best figure; the simplest candidate that reaches it is chosen
SNN_RANKS = ((1,), (1, 3, 5), (1, 3, 5, 10), (1, 3, 5, 10, 20, 40), (20, 40))


class Candidate(NamedTuple):
    """kNN has one rank, its k. SNN may add up its distances at several."""

    scaling: str
    scorer: str
    ranks: tuple[int, ...]

    def summary(self) -> dict[str, Any]:
        several = {"ranks": list(self.ranks)} if len(self.ranks) > 1 else {}
        return {"scaling": self.scaling, "scorer": self.scorer, "k": max(self.ranks)} | several


def compare(rows: LabelledSample, plain: FeatureSpace, request: Request) -> tuple[Candidate, dict[str, Any]]:
    """The best candidate that the request allows, and the evidence. `plain` is a space that learned no metric."""
    # Where rare rows were sampled too, the sample mimics a table that is smaller by their rate.
    shrunk = float(rows.stands_for[rows.rare].min())
    rows = replace(rows, stands_for=rows.stands_for / shrunk)
    splits = held_out_splits(rows, plain.dimensions, request.window, request.seed)
    if not splits:
        return _by_rate_alone(rows, plain, request)

    scores: dict[Candidate, Floats] = {}
    imbalances = {}
    for scaling in ("standard", "learned") if request.scaling == AUTO else (request.scaling,):
        imbalances[scaling], found = _held_out_scores(rows, splits, plain.columns, scaling, request)
        scores |= found
    held_out = np.logical_or.reduce([split.held_out for split in splits])
    figures = _figures(scores, rows, held_out)
    best = _best(figures, rows, held_out)
    evidence = {
        "compared": [each.summary() | {"average_precision": round(figure, 4)} for each, figure in figures.items()],
        "held_out": {
            "average_precision": round(_figure_after_choosing(scores, rows, held_out, request.seed), 4),
            "base_rate": round(float(np.average(rows.rare[held_out], weights=rows.mass[held_out])), 6),
            "rows": int(held_out.sum()),
            "rare_rows": int(rows.rare[held_out].sum()),
            "split": describe_splits(rows),
        },
        "imbalance": imbalances[best.scaling].summary(),
    }
    if best.scorer == "knn" and request.k == AUTO:
        growth = shrunk ** (2 / (2 + imbalances[best.scaling].dimension))
        best = best._replace(ranks=(min(round(best.ranks[0] * growth), MAX_K),))
    return best, evidence


def _by_rate_alone(rows: LabelledSample, plain: FeatureSpace, request: Request) -> tuple[Candidate, dict[str, Any]]:
    """For a table with too few rare rows to hold any out."""
    vectors = plain.encode(rows.table, rows.keys, rows.groups, rows.times).vectors
    imbalance = estimate_imbalance(_index(vectors, rows, request), vectors, rows.rare.astype(np.int64), rows.mass)
    scorer = "knn" if request.scorer == AUTO else request.scorer
    by_rate = max(min(round(imbalance.k), int(rows.rare.sum()) - 1, int(imbalance.size) // 3), request.least_k)
    most = min(request.counts) - 1 if scorer == "snn" else sum(request.counts) - 1
    k = min(by_rate, most, MAX_K) if request.k == AUTO else int(request.k)
    scaling = plain.scaling if request.scaling == AUTO else request.scaling
    return Candidate(scaling, scorer, (k,)), {"compared": [], "held_out": None, "imbalance": imbalance.summary()}


def _index(vectors: Vectors, rows: LabelledSample, request: Request) -> Index:
    return Index.build(vectors, rows.rare.astype(np.int64), rows.mass, seed=request.seed, n_jobs=THREADS)


def _held_out_scores(
    rows: LabelledSample, splits: list[Split], names: tuple[str, ...], scaling: str, request: Request
) -> tuple[Imbalance, dict[Candidate, Floats]]:
    """Each candidate's score of each held-out row, from a space and an index that saw only that row's reference."""
    scores: dict[Candidate, Floats] = {}
    for split in splits:
        reference = rows.where(split.reference)
        space = fit_features(reference, names, scaling=scaling, metric=request.metric, seed=request.seed)
        vectors = space.encode(reference.table, reference.keys, reference.groups, reference.times).vectors
        index = _index(vectors, reference, request)
        if not scores:
            imbalance = estimate_imbalance(index, vectors, reference.rare.astype(np.int64), reference.mass)
            scores = {each: np.zeros(len(rows)) for each in _candidates(scaling, imbalance, reference, request)}
        queries = space.encode(rows.where(split.held_out).table).vectors
        for candidate, found in _search(index, queries, list(scores)):
            scores[candidate][split.held_out] = found
    return imbalance, scores


def _candidates(scaling: str, imbalance: Imbalance, reference: LabelledSample, request: Request) -> Iterator[Candidate]:
    smallest_class = min(request.counts)
    rank_sets: list[tuple[int, ...]]
    if request.k != AUTO:
        ks, rank_sets = [int(request.k)], [(int(request.k),)]
    else:
        # A neighbourhood must hold more than one sampled row, and much less than the whole reference.
        least = max(request.least_k, 2 * int(np.median(reference.mass)))
        most = min(max(request.least_k, imbalance.size // 3), sum(request.counts) - 1, MAX_K)
        ks = np.unique(np.clip(_grid(imbalance), least, most)).astype(int).tolist()
        fitting = min(smallest_class - 1, max(reference.rare.sum() // 3, 1))
        rank_sets = [ranks for ranks in SNN_RANKS if request.least_k <= ranks[0] and ranks[-1] <= fitting]
        if request.scorer == "snn" and not rank_sets:
            rank_sets = [(min(request.least_k, smallest_class - 1),)]
    if request.scorer != "snn":
        yield from (Candidate(scaling, "knn", (k,)) for k in ks)
    if request.scorer != "knn":
        yield from (Candidate(scaling, "snn", ranks) for ranks in rank_sets if ranks[-1] < smallest_class)


def _grid(imbalance: Imbalance) -> Ints:
    # A neighbourhood that takes in most of the rare class's own region washes it out.
    region = imbalance.size * imbalance.base_rate / imbalance.peak
    greatest = min(imbalance.k * GRID_SPAN, max(imbalance.k * 2, SLOW_K), max(region * 2 / 3, 5))
    least = min(imbalance.k, greatest) / GRID_SPAN
    return ROUND_KS[(least <= ROUND_KS) & (max(greatest, 1) >= ROUND_KS)]


def _search(index: Index, queries: Vectors, candidates: list[Candidate]) -> Iterator[tuple[Candidate, Floats]]:
    """One search for each scorer serves all of its candidates."""
    if knn := [each for each in candidates if each.scorer == "knn"]:
        shares = index.shares(queries, [each.ranks[0] for each in knn], probe_radius=COMPARISON_RADIUS, n_jobs=THREADS)
        yield from zip(knn, shares.T, strict=True)
    if snn := [each for each in candidates if each.scorer == "snn"]:
        ranks = sorted({rank for each in snn for rank in each.ranks})
        found = index.class_distances(queries, ranks, probe_radius=COMPARISON_RADIUS, n_jobs=THREADS)
        for each in snn:
            distances = found.distances[:, :, np.searchsorted(ranks, each.ranks)]
            yield each, SNNWeights.equal(2, each.ranks).scores(distances, found.at_zero)


def _figures(scores: dict[Candidate, Floats], rows: LabelledSample, chosen: Bools) -> dict[Candidate, float]:
    rare, mass = rows.rare[chosen], rows.mass[chosen]
    return {each: average_precision(values[chosen], rare, mass) for each, values in scores.items()}


def _best(figures: dict[Candidate, float], rows: LabelledSample, chosen: Bools) -> Candidate:
    """Candidates come in order: standard before learned, kNN before SNN, and the smaller k first."""
    # A metric that does no better than chance has learned noise, which would flatter the tuning of the cut.
    base_rate = rows.mass[chosen & rows.rare].sum() / max(rows.mass[chosen].sum(), 1e-300)
    luck = base_rate * (1 - base_rate) * LUCK / np.sqrt(max(rows.rare[chosen].sum(), 1))
    if max(figures.values()) < base_rate + luck:
        figures = {each: figure for each, figure in figures.items() if each.scaling != "learned"} or figures
    return next(each for each, figure in figures.items() if figure >= AS_GOOD * max(figures.values()))


def _figure_after_choosing(scores: dict[Candidate, Floats], rows: LabelledSample, held_out: Bools, seed: int) -> float:
    """The best of many figures is partly luck, so each half of the rows measures what the other half would choose."""
    first = np.zeros(len(rows), dtype=bool)
    first[held_out] = random_parts(rows.where(held_out), 2, seed + 1) == 0
    halves = first, held_out & ~first
    one, other = (_figures(scores, rows, half) for half in halves)
    measured = one[_best(other, rows, halves[1])], other[_best(one, rows, first)]
    return float(np.average(measured, weights=[rows.rare[half].sum() for half in halves]))
