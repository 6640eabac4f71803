"""A chosen rule, with the evidence for it."""

import json
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarecut.arrays import Bools, Floats
from rarecut.errors import RarecutError
from rarecut.record import Record
from rarecut.thresholds.coin import coin_tosses


class Threshold(Record):
    """Flag a row if its score is above t, and with probability p if it equals t.

    Counts are expected weights on the tuning rows. `gap` is the most that binning has cost. `coin_gain` is the value
    less that of the best rule without a coin, or None if only a coin meets the constraints. `intervals` are 95%
    bootstrap intervals, and `uniform_bound` is Singh and Khim's 95% bound on the error of all four shares.
    """

    t: float
    p: float
    measure: str
    value: float
    tn: float
    fp: float
    fn: float
    tp: float
    gap: float = 0.0
    coin_gain: float | None = 0.0
    precision: float = 0.0
    recall: float = 0.0
    fpr: float = 0.0
    alert_rate: float = 0.0
    alerts_per_day: float | None = None
    amount_recall: float | None = None
    unlabelled: float = 0.0
    unscored: int = 0
    intervals: dict[str, tuple[float, float]] = {}  # noqa: RUF012 (pydantic copies defaults)
    uniform_bound: float | None = None
    warnings: tuple[str, ...] = ()

    def flag_probability(self, scores: ArrayLike) -> Floats:
        """1 above t, p at t, and 0 below it or where the score is NaN."""
        scores = np.asarray(scores, dtype=np.float64)
        return np.where(scores == self.t, self.p, scores > self.t)

    def flag(self, scores: ArrayLike, ids: ArrayLike, *, seed: int = 0) -> Bools:
        """Each row's decision. Integer and text ids fall as they do on Spark under the same seed."""
        chance, ids = self.flag_probability(scores), np.asarray(ids, dtype=object)
        if ids.shape != chance.shape:
            raise RarecutError(f"The ids have shape {ids.shape} and the scores {chance.shape}. Pass one id a row.")
        flagged, tied = chance == 1, (chance > 0) & (chance < 1)
        flagged[tied] = coin_tosses(ids[tied], seed) < self.p
        return flagged

    def summary(self) -> dict[str, Any]:
        """The fields as JSON values."""
        return json.loads(self.model_dump_json())

    def _repr_html_(self) -> str:
        return import_module("rarecut.report").summary_html("Threshold", self.summary())
