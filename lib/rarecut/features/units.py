"""Powers of two that bring numbers in an extreme unit into the range of floating point. They change no digit."""

from collections.abc import Iterable

import numpy as np

from rarecut.arrays import Floats

LARGEST = 1e200  # of a rescaled value that is far beyond those of training


def column_exponent(values: Floats) -> int:
    """For a column that is scaled by itself, in float64. It is 0 for any ordinary unit."""
    peak = float(np.fmax.reduce(np.abs(values), initial=0))
    # The peak stays large, to leave room below it: it may be a placeholder such as 1e308 among ordinary values.
    return 0 if peak == 0 or 1e-100 < peak < 1e100 else 300 - int(np.frexp(peak)[1])


def shared_exponent(columns: Iterable[Floats]) -> int:
    """For columns that keep a shared unit, whose differences must be squared in float32. It is 0 for ordinary ones."""
    spread = max(map(_typical_deviation, columns), default=0.0)
    return 0 if spread == 0 or 1e-9 < spread < 1e12 else (30 if spread > 1 else 0) - int(np.frexp(spread)[1])


def rescaled(values: Floats, exponent: int | np.ndarray) -> Floats:
    if not np.any(exponent):
        return values
    with np.errstate(over="ignore"):
        return np.ldexp(values, exponent, dtype=np.float64).clip(-LARGEST, LARGEST)


def _typical_deviation(values: Floats) -> float:
    halves = values[~np.isnan(values)].astype(np.float64) / 2
    deviations = np.abs(halves - np.quantile(halves, 0.5, method="lower")) if len(halves) else halves
    return float(np.quantile(deviations[deviations > 0], 0.5, method="lower")) if deviations.any() else 0.0
