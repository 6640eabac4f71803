"""How rarecut's loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], *, inline: bool = False) -> Any:
    """Compile a loop that allocates nothing. It frees the GIL, and counts no references, which threads fight over."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    options |= {"forceinline": inline, "no_cpython_wrapper": inline}
    try:
        return numba.njit(cache=not inline, **options)(function)
    except RuntimeError:  # No folder for the cache can be written.
        return numba.njit(**options)(function)


def step(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel, which only kernels call."""
    return kernel(function, inline=True)
