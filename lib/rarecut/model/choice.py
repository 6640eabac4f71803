"""From sampled rows and a request to the feature space, the scorer and k."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rarecut.arrays import Floats, Ints, Vectors
from rarecut.errors import RarecutError, RarecutWarning
from rarecut.features import FeatureSpace, LabelledSample, fit_features
from rarecut.features.importance import column_weights
from rarecut.features.leak_checks import leak_warnings
from rarecut.model.comparison import Candidate, compare
from rarecut.model.request import AUTO, Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    """The sampled rows that can be scored, as the reference encodes them."""

    vectors: Vectors
    kinds: Ints
    weights: Floats
    keys: Ints
    groups: Ints
    times: Floats


@dataclass(frozen=True)
class Fitted:
    space: FeatureSpace
    scorer: str
    k: int
    ranks: tuple[int, ...]
    evidence: dict[str, Any]
    sample: Sample


def choose(rows: LabelledSample, names: Sequence[str], request: Request) -> Fitted:
    """Settle what the request leaves open, then fit the space to all of the rows."""

    def fit(rows: LabelledSample, scaling: str) -> FeatureSpace:
        return fit_features(rows, names, scaling=scaling, metric=request.metric, seed=request.seed)

    space = fit(rows, "none" if request.scaling == "none" else "standard")
    rows = rows.where(space.encode(rows.table).status == 0)
    if rows.rare.all() or not rows.rare.any():
        raise RarecutError(
            "Only one class is left without the rows that have an infinite feature or an array of the wrong length. "
            "Mend those values, or leave the column out with --exclude."
        )
    for message in (*leak_warnings(space, rows), *_doubts_about_k(rows, request)):
        warnings.warn(message, RarecutWarning, stacklevel=2)

    if AUTO in (request.scaling, request.scorer, request.k):
        log.info("Choosing settings on held-out rows")
        chosen, evidence = compare(rows, space, request)
    else:
        chosen, evidence = Candidate(request.scaling, request.scorer, (int(request.k),)), {}
    if chosen.scaling != space.scaling:
        log.info("Learning the metric")
        space = fit(rows, chosen.scaling)
    vectors = space.encode(rows.table, rows.keys, rows.groups, rows.times).vectors
    evidence |= chosen.summary() | {"dimensions": space.dimensions, "sampled_rows": len(rows)}
    evidence["feature_weights"] = column_weights(space, vectors, rows.rare, rows.mass)
    sample = Sample(vectors, rows.kinds, rows.weights, rows.keys, rows.groups, rows.times)
    return Fitted(space, chosen.scorer, max(chosen.ranks), chosen.ranks, evidence, sample)


def _doubts_about_k(rows: LabelledSample, request: Request) -> Iterator[str]:
    if request.k != AUTO and int(request.k) < request.least_k:
        yield (
            f"k is {request.k}, but each common row of the thinned reference stands for {request.thinning:,}, so "
            f"scores will be coarse. Use --k {request.least_k} or more, or raise --max-reference."
        )
    if (mean := rows.weights.mean()) < 0.1:
        yield (
            f"The weights average {mean:.2g}, and k counts weight, so even k = 1 takes about {1 / mean:,.0f} rows. "
            "Scale the weights so that a row which stands for itself weighs 1."
        )
