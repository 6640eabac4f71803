"""Which rows go on to the search, and the log-odds of those that do not."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats
from rarecut.features import FeatureSpace, input_name
from rarecut.features.inputs import Statuses, category_codes
from rarecut.features.space import Signals
from rarecut.record import Record
from rarecut.screen.trees import Trees

ROOM_FOR_ALERTS = 2  # searched rows for each alert, so that neighbours have some to choose from


class Screened(NamedTuple):
    """A row that cannot be scored, whose status is not 0, never passes."""

    log_odds: Floats
    passes: Bools
    statuses: Statuses


class Screen(Record):
    """A row passes if its log-odds, from the trees and any blended score, reach the `cut`. `share` of training's did.

    So does a row unlike any in training: with a value out of range, or with a new category in one of the
    `closed_inputs`, of which training had seen all there were. With no cut the trees are only a term of the stack.
    """

    trees: Trees
    closed_inputs: tuple[int, ...]
    trees_weight: float
    blend_weight: float
    intercept: float
    cut: float | None = None
    share: float = 1.0

    @property
    def dismisses(self) -> bool:
        return self.cut is not None

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted({*self.closed_inputs, *(bins.input for bins in self.trees.bins)}))

    def has_room_for(self, alert_rate: float) -> bool:
        return not self.dismisses or alert_rate * ROOM_FOR_ALERTS <= self.share

    def log_odds(self, of_trees: Floats, of_blend: Floats) -> Floats:
        return self.trees_weight * of_trees + self.blend_weight * of_blend + self.intercept

    def sift(self, space: FeatureSpace, inputs: pa.Table, signals: Signals | None = None) -> Screened:
        """Give the `signals` of training rows, which know their folds."""
        signals = signals or space.signals(inputs)
        binned = self.trees.binned(signals)
        log_odds = self.log_odds(self.trees.quick_log_odds(binned), space.blend_log_odds(signals))
        passes = (log_odds >= (-np.inf if self.cut is None else self.cut)) | self.trees.out_of_range(binned)
        for position in self.closed_inputs:
            categories = space.inputs[position].categories
            assert categories is not None
            passes |= categories.positions(category_codes(inputs[input_name(position)])) < 0
        return Screened(log_odds, passes & (signals.status == 0), signals.status)

    def dismissed_log_odds(self, values: Floats) -> Floats | None:
        """Of one row with no blended score and no new category, from its values for the trees. None if it passes."""
        binned = self.trees.binned_row(values)
        log_odds = self.log_odds(self.trees.quick_log_odds(binned), np.zeros(1))
        return None if self.cut is None or log_odds[0] >= self.cut or self.trees.out_of_range(binned)[0] else log_odds

    def summary(self) -> dict[str, Any]:
        return {"share": round(self.share, 6), "trees": self.trees.rounds}


def row_terms(space: FeatureSpace, screen: Screen | None, signals: Signals) -> Floats:
    """(3, n): the stack's terms that need no search. One that the model lacks is 0."""
    of_trees = screen.trees.log_odds(screen.trees.binned(signals)) if screen else np.zeros(len(signals.status))
    return np.vstack([space.curve_log_odds(signals), of_trees, space.blend_log_odds(signals)])
