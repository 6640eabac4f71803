"""The coin that settles rows scored exactly t. It is a hash, so a row's decision never changes."""

import hashlib
from collections.abc import Iterable

import numpy as np

from rarecut.arrays import Floats

COIN_DIGITS = 13  # hexadecimal digits: 52 bits, which a float holds exactly


def coin_prefix(seed: int) -> str:
    return f"{seed}:"


def coin_tosses(identities: Iterable[object], seed: int) -> Floats:
    """A number in [0, 1) for each identity, taken as text. The row is flagged if it is below p."""
    digests = (hashlib.sha256(f"{coin_prefix(seed)}{identity}".encode()).hexdigest() for identity in identities)
    return np.array([int(digest[:COIN_DIGITS], 16) for digest in digests], dtype=np.float64) / 16**COIN_DIGITS
