"""Columns as a feature space takes them: floats are numbers, and integers stand for hashed text."""

import numpy as np
import pyarrow as pa

from rarecut.features import LabelledSample, input_name


def batch_of(columns):
    return pa.table({input_name(position): values for position, values in enumerate(columns)})


def rows_of(columns, kinds, **given):
    count = len(kinds)
    usual = {
        "weights": np.ones(count),
        "stands_for": np.ones(count),
        "keys": np.random.default_rng(0).permutation(count),
        "groups": np.zeros(count, dtype=np.int64),
        "times": np.full(count, np.nan),
    }
    return LabelledSample(batch_of(columns), np.asarray(kinds, dtype=np.int64), **usual | given)
