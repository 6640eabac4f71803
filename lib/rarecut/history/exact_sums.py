"""Sliding sums in fixed point, wide enough for any float64 and its square.

A sum is a row of integer limbs, each worth 2^32 times the one before. Adding a value and taking it away again leaves no
trace, so a window's sum depends on the values in it and on nothing that came earlier.
"""

import numpy as np
from numpy.typing import NDArray

from rarecut.arrays import Floats, Ints
from rarecut.compiled import kernel, step

LIMB_BITS = 32
LIMB_MASK = (1 << LIMB_BITS) - 1
MANTISSA_BITS = 53

Exponents = NDArray[np.int32]


def window_sums(fractions: Floats, exponents: Exponents, first: Ints, end: Ints) -> tuple[Floats, Exponents]:
    """The sums of `fractions * 2**exponents` over each `first[i]:end[i]`, in the same form.

    Fractions are finite and below 1 in size, as from `np.frexp`. Neither `first` nor `end` may ever fall.
    """
    lowest = (int(exponents.min(initial=0)) - MANTISSA_BITS) // LIMB_BITS * LIMB_BITS
    limbs = np.zeros((int(exponents.max(initial=0)) - MANTISSA_BITS - lowest) // LIMB_BITS + 3, np.int64)
    sums, powers = np.empty(len(first)), np.empty(len(first), np.int32)
    _slide(fractions, exponents, first, end, lowest, limbs, sums, powers)
    return sums, powers


@step
def _add(limbs: Ints, fraction: float, bit: int) -> None:
    sign, digits = (-1 if fraction < 0 else 1), int(abs(fraction) * 2.0**MANTISSA_BITS)
    limb, shift = bit >> 5, bit & 31
    low, high = (digits & LIMB_MASK) << shift, (digits >> LIMB_BITS) << shift
    # Nothing is carried: a limb has room for 2^30 values.
    limbs[limb] += sign * (low & LIMB_MASK)
    limbs[limb + 1] += sign * ((low >> LIMB_BITS) + (high & LIMB_MASK))
    limbs[limb + 2] += sign * (high >> LIMB_BITS)


@kernel
def _slide(
    fractions: Floats,
    exponents: Exponents,
    first: Ints,
    end: Ints,
    lowest: int,
    limbs: Ints,
    sums: Floats,
    powers: Exponents,
) -> None:
    oldest = added = 0
    for row in range(len(first)):
        if first[row] >= added:
            for limb in range(len(limbs)):
                limbs[limb] = 0
            oldest = added = first[row]
        for leaving in range(oldest, first[row]):
            _add(limbs, -fractions[leaving], exponents[leaving] - MANTISSA_BITS - lowest)
        for entering in range(added, end[row]):
            _add(limbs, fractions[entering], exponents[entering] - MANTISSA_BITS - lowest)
        oldest, added = first[row], end[row]

        top = len(limbs) - 1
        while top > 0 and limbs[top] == 0:
            top -= 1
        total, worth = 0.0, 1.0
        for limb in range(top, -1, -1):
            total += limbs[limb] * worth
            worth *= 2.0**-LIMB_BITS
        sums[row], powers[row] = total, (lowest + top * LIMB_BITS if total else 0)
