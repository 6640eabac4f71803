"""Bin numbers and order-free sums, written once for NumPy arrays and Spark columns.

`ops` supplies abs, sqrt, rint and where. IEEE 754 fixes every operation used here to the bit, as it does not fix a
logarithm, so both engines give the same answers.
"""

from collections.abc import Sequence
from typing import Any

_TAIL = 2.0**-14  # nearer than this to 0 or 1, which only the kNN scores 0 and 1 are, bins narrow steeply
_TAIL_BINS = 2.0**12
_HALF_BINS = 2.0**14  # on each side of 1/2: two or more between neighbouring kNN scores at the largest k
_ONE = 2 * (_TAIL_BINS + _HALF_BINS)
_OUTER_BINS = 2.0**15
LAST_BIN = int(_ONE + 1 + _OUTER_BINS)

_UNITS = [2.0**exponent for exponent in range(-104, 104, 26)]
LIGHTEST, HEAVIEST = 1e-12, 1e15  # the squares of these still fit the digits


def bin_position(score: Any, ops: Any) -> Any:
    """A number within ±LAST_BIN that never falls as the score rises. Its whole part is the score's bin."""

    def root(value: Any) -> Any:
        # The sixteenth root spreads sixty orders of magnitude over the bins.
        return ops.sqrt(ops.sqrt(ops.sqrt(ops.sqrt(value))))

    size = ops.abs(score)
    near_zero, above_one = size < _TAIL, size > 1.0
    spread = root(ops.where(near_zero, size / _TAIL, ops.where(above_one, 1.0 / size, (1.0 - size) / _TAIL)))
    upper = ops.where(above_one, float(LAST_BIN) - _OUTER_BINS * spread, _ONE - _TAIL_BINS * spread)
    outer = ops.where(near_zero, _TAIL_BINS * spread, upper)
    inner = _ONE / 2 + _HALF_BINS * (ops.sqrt(size) - ops.sqrt(1.0 - size))
    position = ops.where((size >= _TAIL) & (size <= 1.0 - _TAIL), inner, outer)
    return ops.where(score < 0.0, -position, position)


def to_digits(value: Any, ops: Any) -> list[Any]:
    """A float as whole numbers of 26 bits, least first. Added as int64, they give one sum in any order of rows."""
    rounded = [ops.rint(value * (1 / unit)) for unit in _UNITS]
    return [fine - coarse * 2.0**26 for fine, coarse in zip(rounded, [*rounded[1:], 0.0], strict=True)]


def from_digits(sums: Sequence[Any]) -> Any:
    """The float that summed digits stand for."""
    return sum(digit * unit for digit, unit in zip(sums, _UNITS, strict=True))
