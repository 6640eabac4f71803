"""Why a row is unusual: the features in which it is farthest from the normal rows that are most like it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rarecut.explaining.normal_rows import NormalRows
from rarecut.explaining.reasons import LEAST_SHARE
from rarecut.explaining.usual_values import feature_values
from rarecut.explaining.wording import Candidate, Reason, Wording, numbers_of
from rarecut.features.arrow_inputs import space_inputs

SIMILAR_ROWS = 20


def odd_values(normal: NormalRows, rows: pa.Table, count: int, wording: Wording) -> Iterator[list[Reason]]:
    """For each row up to `count` reasons, as `reasons_of` gives them. A share is of the squared distance."""
    inputs = space_inputs(rows, normal.space, normal.timezone)
    values = feature_values(normal.space, normal.features, inputs)
    number = numbers_of(normal.space, inputs)
    for row, point in enumerate(normal.novelty.space.points(normal.space, inputs).T):
        squares = np.square(normal.points - point, dtype=np.float64)
        similar = np.argsort(squares.sum(axis=1), kind="stable")[:SIMILAR_ROWS]
        gaps = np.array([squares[similar][:, feature.axes].sum() for feature in normal.features])
        shares, candidates = (gaps / max(gaps.sum(), np.finfo(float).tiny)).round(3), []
        for place in np.argsort(-shares, kind="stable")[: (shares >= LEAST_SHARE).sum() or 1]:
            feature = normal.features[place].knowing(normal.values[similar, place])
            candidates.append(Candidate(feature, float(values[row, place]), rows[feature.column][row], shares[place]))
        reasons = wording.reasons(candidates, partial(number, row), count, is_odd=True)
        yield reasons or [candidates[0].reason(candidates[0].plainly(is_odd=True))][:count]
