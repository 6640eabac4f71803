"""How far a night's rows have moved from those of training."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarecut.arrays import Floats
from rarecut.errors import DriftError
from rarecut.record import Record

# Bands narrow towards the top, where the rare class is and where deciles would see nothing.
BAND_STARTS = (0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99, 0.999)
SMALLEST_SHARE = 1e-4


class Health(Record):
    """The shares of a column's values that are missing, and that are categories the model has not seen."""

    null_rate: float
    unseen_rate: float

    def shares(self) -> tuple[float, float, float]:
        return self.null_rate, self.unseen_rate, max(0.0, 1 - self.null_rate - self.unseen_rate)


class Profile(Record):
    """A table in brief. `edges` cut its scores into bands, each with its upper edge; `shares` has one more entry.

    Shares are of all `rows`, so what they lack of 1 is the rows without a score.
    """

    rows: int
    edges: tuple[float, ...]
    shares: tuple[float, ...]
    alert_rate: float
    columns: dict[str, Health] = {}  # noqa: RUF012 (pydantic copies defaults)
