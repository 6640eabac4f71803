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
MOST_LIMBS = 144  # from the rounding error of the least square to the greatest square

Exponents = NDArray[np.int32]


def window_sums(fractions: Floats, exponents: Exponents, first: Ints, end: Ints) -> tuple[Floats, Exponents]:
    """The sums of `fractions * 2**exponents` over each `first[i]:end[i]`, in the same form.

    Fractions are finite and below 1 in size, as from `np.frexp`. Neither `first` nor `end` may ever fall.
    """
    sums, _, powers = _window_sums(fractions, exponents, first, end)
    return sums, powers


def window_moments(values: Floats, first: Ints, end: Ints, later: Floats) -> tuple[Floats, Floats, Floats]:
    """Each window's mean and variance, and how far its `later` value is above that mean, in a unit of the window's own.

    Sums and products carry their rounding errors, so a variance is right down to about 1e-30 of the squared mean.
    """
    fractions, exponents = np.frexp(values)
    (squares, errors), (square_shifts, error_shifts) = np.frexp(_exact_product(fractions, fractions))
    total, total_rest, power = _window_sums(fractions, exponents, first, end)
    square, square_rest, square_power = _window_sums(squares, 2 * exponents + square_shifts, first, end)
    error, error_power = window_sums(errors, 2 * exponents + error_shifts, first, end)

    unit, counts = square_power // 2, (end - first).astype(np.float64)
    total, total_rest = np.ldexp([total, total_rest], power - unit)
    square_rest += np.ldexp(error, error_power - square_power)
    (scaled, scaled_error), (squared, squared_error) = _exact_product(counts, square), _exact_product(total, total)
    spread = (scaled - squared) + (scaled_error - squared_error + counts * square_rest - 2 * total * total_rest)
    repeated, repeated_error = _exact_product(counts, np.ldexp(later, -unit))
    gap = repeated - total
    return total / counts, spread / counts**2, (gap + np.nan_to_num(repeated_error - total_rest)) / counts


def _exact_product(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The rounded product and its error, by Dekker's split into halves whose products are exact."""

    def halves(values: Floats) -> tuple[Floats, Floats]:
        stretched = values * (2.0**27 + 1)
        high = stretched - (stretched - values)
        return high, values - high

    product, (left_high, left_low), (right_high, right_low) = left * right, halves(left), halves(right)
    error = (left_high * right_high - product) + left_high * right_low + left_low * right_high
    return product, error + left_low * right_low


def _window_sums(fractions: Floats, exponents: Exponents, first: Ints, end: Ints) -> tuple[Floats, Floats, Exponents]:
    """With what rounding left out of each sum."""
    sums, rests, powers = np.empty(len(first)), np.empty(len(first)), np.empty(len(first), np.int32)
    _slide(fractions, exponents, first, end, np.empty(MOST_LIMBS, np.int64), sums, rests, powers)
    return sums, rests, powers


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
    limbs: Ints,
    sums: Floats,
    rests: Floats,
    powers: Exponents,
) -> None:
    least = greatest = oldest = added = 0
    for exponent in exponents:
        least, greatest = min(least, exponent), max(greatest, exponent)
    lowest = (least - MANTISSA_BITS) // LIMB_BITS * LIMB_BITS
    limbs = limbs[: (greatest - MANTISSA_BITS - lowest) // LIMB_BITS + 3]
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
        total, rest, worth = 0.0, 0.0, 1.0
        for limb in range(top, -1, -1):
            rounded = float(limbs[limb])
            before, term = total, rounded * worth
            total += term
            taken = total - before
            rest += (before - (total - taken)) + (term - taken) + (limbs[limb] - int(rounded)) * worth
            worth *= 2.0**-LIMB_BITS
        sums[row], rests[row], powers[row] = total, rest, (lowest + top * LIMB_BITS if total else 0)
