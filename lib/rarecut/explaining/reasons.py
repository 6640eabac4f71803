"""Why a row looks like a known positive: the features without which it would look most like a normal row."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats
from rarecut.explaining.examples import Examples, Points
from rarecut.explaining.usual_values import feature_values
from rarecut.explaining.wording import Candidate, numbers_of
from rarecut.features.arrow_inputs import space_inputs
from rarecut.lookalikes.regions import Resemblance

LEAST_SHARE = 0.02
RESEMBLES, COLUMNS_NAMED = "resembles", 3  # in place of a feature, in the reason that names a confirmed fraud
BLUR = 0.1  # of normal rows' mean squared distance from their centre: nearer examples than this count about alike
CELLS_AT_ONCE = 1 << 16
REASON = pa.struct(
    {"feature": pa.string(), "value": pa.string(), "usual": pa.string(), "share": pa.float64(), "text": pa.string()}
)
REASONS = pa.field("reasons", pa.list_(REASON))


def reasons_of(examples: Examples, rows: pa.Table, wanted: Bools, count: int) -> pa.Array:
    """For each wanted row up to `count` reasons, the strongest first; null for the others, which cost nothing."""
    reasons = []
    if wanted.any():
        rows = rows.select(examples.space.columns).filter(pa.array(wanted))
        inputs = space_inputs(rows, examples.space, examples.timezone)
        reasons = list(_reasons(examples, rows, inputs, count)) if examples.features else [[]] * len(rows)
        if examples.lookalikes:
            alike = examples.lookalikes.resemblances(examples.space, inputs)
            reasons = [_naming_fraud(*of_row)[:count] for of_row in zip(alike, reasons, strict=True)]
    return pa.array(reasons, REASONS.type).take(pa.array(np.cumsum(wanted) - 1, mask=~wanted))


def _naming_fraud(alike: Resemblance | None, others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A resemblance comes first, and counts as much as the other reasons together."""
    if alike is None:
        return others
    text = f"like confirmed fraud {alike.fraud} in {', '.join(alike.columns[:COLUMNS_NAMED])}"
    first = {"feature": RESEMBLES, "value": alike.fraud, "usual": "none", "share": 0.5 if others else 1.0, "text": text}
    return [first, *(reason | {"share": reason["share"] / 2} for reason in others)]


def _reasons(examples: Examples, rows: pa.Table, inputs: pa.Table, count: int) -> Iterator[list[dict[str, Any]]]:
    values = feature_values(examples.space, examples.features, inputs)
    gains = feature_gains(examples, examples.space.encode(inputs).vectors).clip(0)
    for place, feature in enumerate(examples.features):
        gains[np.isin(values[:, place], feature.ordinary), place] = 0
    shares = (gains / np.maximum(gains.sum(axis=1, keepdims=True), np.finfo(float).tiny)).round(3)
    number, features = numbers_of(examples.space, inputs), examples.features
    for row, strongest in enumerate(np.argsort(-shares, axis=1, kind="stable")):
        candidates = (
            Candidate(features[place], float(values[row, place]), rows[features[place].column][row], shares[row, place])
            for place in strongest[shares[row, strongest] >= LEAST_SHARE]
        )
        yield examples.wording.reasons(candidates, partial(number, row), count, is_odd=False)


def feature_gains(examples: Examples, vectors: np.ndarray) -> Floats:
    """(rows, features): the log-ratio of nearness to the rare and to the normal examples, less that without each.

    A feature that is odd for both classes alike gains nothing, and two that matter only together both gain.
    """
    coordinates, weights = examples.normal
    spread = (np.square(coordinates - (coordinates * weights).sum(axis=1, keepdims=True)) * weights).sum()
    unit = np.sqrt(BLUR * spread) or 1.0
    rare, normal = (_nearness_gains(examples, points, vectors, unit) for points in (examples.rare, examples.normal))
    return rare - normal


def _nearness_gains(examples: Examples, points: Points, vectors: np.ndarray, unit: float) -> Floats:
    """Nearness is the mean of (1 + squared distance) ** -4, which the few nearest examples decide."""
    axes = [axis for feature in examples.features for axis in feature.axes]
    firsts = np.cumsum([0, *(len(feature.axes) for feature in examples.features[:-1])])
    coordinates, queries = points.coordinates[axes] / unit, vectors[:, axes].astype(np.float64) / unit

    def nearness(squares: Floats) -> Floats:
        for _ in range(2):
            np.square(squares, out=squares)
        return np.divide(points.weights, squares, out=squares).sum(axis=-1)

    gains, step = np.empty((len(vectors), len(firsts))), max(CELLS_AT_ONCE // coordinates.size, 1)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):  # for a row absurdly far from every example
        for start in range(0, len(vectors), step):
            squares = np.square(queries[start : start + step, :, None] - coordinates)
            squares = squares if len(firsts) == len(axes) else np.add.reduceat(squares, firsts, axis=1)
            total = squares.sum(axis=1, keepdims=True)
            without = np.subtract(total, squares, out=squares)
            without += 1
            gains[start : start + step] = np.log(nearness(total + 1) / nearness(without))
    return np.nan_to_num(gains, posinf=0, neginf=0)
