"""Bin numbers and order-free sums, written once for NumPy arrays and Spark columns.

`ops` supplies abs, sqrt, rint and where. IEEE 754 fixes every operation used here to the bit, as it does not fix a
logarithm, so both engines give the same answers.
"""

from collections.abc import Sequence
from typing import Any

_TAIL = 2.0**-6  # within this distance of 0 or 1, bins narrow towards the end
_TAIL_BINS = 2.0**13
_EVEN_BINS = 2.0**15  # three or more between neighbouring kNN scores at the largest k
_ONE = 2 * _TAIL_BINS + _EVEN_BINS
LAST_BIN = int(_ONE + 1 + _EVEN_BINS)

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
    beyond_even = ops.where(above_one, float(LAST_BIN) - _EVEN_BINS * spread, _ONE - _TAIL_BINS * spread)
    uneven = ops.where(near_zero, _TAIL_BINS * spread, beyond_even)
    position = ops.where((size >= _TAIL) & (size <= 1.0 - _TAIL), _TAIL_BINS + _EVEN_BINS * size, uneven)
    return ops.where(score < 0.0, -position, position)


def to_digits(value: Any, ops: Any) -> list[Any]:
    """A float as whole numbers of 26 bits, least first. Added as int64, they give one sum in any order of rows."""
    rounded = [ops.rint(value * (1 / unit)) for unit in _UNITS]
    return [fine - coarse * 2.0**26 for fine, coarse in zip(rounded, [*rounded[1:], 0.0], strict=True)]


def from_digits(sums: Sequence[Any]) -> Any:
    """The float that summed digits stand for."""
    return sum(digit * unit for digit, unit in zip(sums, _UNITS, strict=True))
