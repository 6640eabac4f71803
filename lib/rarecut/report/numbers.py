"""Figures as a person would write them. One that is undefined is a dash."""

import math

import numpy as np

UNDEFINED = "–"


def number(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but never rounding the whole part."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e-6 <= abs(value) < 1e15:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:.{digits}g}"


def percent(share: float | None, digits: int = 3) -> str:
    return UNDEFINED if share is None or math.isnan(share) else f"{number(100 * share, digits)}%"


def minute(time: str) -> str:
    return time[:16].replace("T", " ")


def count(size: float, noun: str) -> str:
    return f"{size:,.0f} {noun}{'' if size == 1 else 's'}"


def cut(score: float) -> str:
    """A score, with the digits that tell it from 1 where a model puts many scores there."""
    nines = -math.floor(math.log10(1 - score)) - 1 if 0.9 < score < 1 else 0
    return number(score, 4 + nines)
