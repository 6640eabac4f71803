"""What is known of a band whose action keeps its rows' outcomes from being seen, as a block does a chargeback.

A verdict settles one such row. Control rows are a fair sample of the band, so they speak for all the others.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.policies.policy import Policy, PolicyRules
from rarecut.thresholds.goal import Goal
from rarecut.thresholds.trust import FEW_POSITIVES, Total, share_interval

CONTROL = "control"  # the status of a row that the coin let through


class Classes(NamedTuple):
    negative: Total = Total()
    positive: Total = Total()

    @property
    def rows(self) -> int:
        return self.negative.rows + self.positive.rows

    @property
    def weight(self) -> float:
        return self.negative.weight + self.positive.weight


@dataclass(frozen=True)
class BandOutcomes:
    """The band's rows, or its cases: those with no label, the prevented ones that have one, and the control rows."""

    band: str
    unknown: Total
    verdicts: Classes
    controls: Classes

    @property
    def weight(self) -> float:
        return self.unknown.weight + self.verdicts.weight + self.controls.weight

    @property
    def is_rule(self) -> bool:
        """A rule's rows are counted apart, under its text, as no control row stands for them."""
        return ":" in self.band

    @property
    def has_evidence(self) -> bool:
        """Verdicts that only ever confirm a fraud say nothing of the rows that they leave out."""
        most_are_judged = self.verdicts.negative.rows > 0 and self.verdicts.weight >= self.unknown.weight
        return not self.unknown.rows or most_are_judged or self.has_enough_controls

    @property
    def has_enough_controls(self) -> bool:
        return self.controls.rows >= FEW_POSITIVES

    @property
    def precision(self) -> float | None:
        if self.controls.rows:
            return self._possible(self.controls.positive.weight / self.controls.weight)
        is_one_sided = self.unknown.rows and not self.verdicts.negative.rows
        return None if is_one_sided else self.verdicts.positive.weight / self.verdicts.weight

    @property
    def interval(self) -> tuple[float, float]:
        """It holds the precision of these rows 95 times in 100. With no control row it is all that the labels allow."""
        low, high = share_interval(self.controls.positive, self.controls.negative) or (0.0, 1.0)
        return self._possible(low), self._possible(high)

    def control_weights(self) -> tuple[float, float]:
        """The rows that a negative and a positive control row stand for: itself, and a share of the unknown ones.

        With no verdicts both are the band's rows over its control rows. That is Horvitz and Thompson's weight by the
        share that did go through, which keeps the band's volume exact and needs no record of the share asked for.
        """
        negative, positive = (side.weight for side in self.controls)
        hidden = (self.precision or 0.0) * self.weight - self.verdicts.positive.weight - positive
        hidden = min(max(hidden, 0.0), self.unknown.weight)
        return 1 + (self.unknown.weight - hidden) / (negative or 1), 1 + hidden / (positive or 1)

    def summary(self) -> dict[str, Any]:
        counts = {"unknown": self.unknown.rows, "verdicts": self.verdicts.rows, "control": self.controls.rows}
        figures = {"precision": self.precision, "interval": list(self.interval), "has_evidence": self.has_evidence}
        return {"band": self.band, **counts, **figures}

    def _possible(self, precision: float) -> float:
        known = self.verdicts.positive.weight + self.controls.positive.weight
        return min(max(precision, known / self.weight), (known + self.unknown.weight) / self.weight)


def band_outcomes(band: str, totals: Mapping[tuple[bool, bool | None], Total]) -> BandOutcomes:
    """`totals` are by whether the rows were let through, and whether they are rare: None where that is unknown."""
    verdicts, controls = (
        Classes(*(totals.get((is_control, is_rare), Total()) for is_rare in (False, True)))
        for is_control in (False, True)
    )
    unknown = totals.get((False, None), Total()).plus(totals.get((True, None), Total()))
    return BandOutcomes(band, unknown, verdicts, controls)


def staying_cuts(current: Policy, goal: Goal, rules: PolicyRules, outcomes: Sequence[BandOutcomes]) -> Policy | None:
    """The current policy down to its last band that has no evidence, or None if every cut may move.

    Those rows also count in a minimum precision or recall of all bands together, so under one every cut stays.
    """
    names, earlier = rules.band_names, current.rules
    if not (unseen := [names.index(each.band) for each in outcomes if each.band in names and not each.has_evidence]):
        return None
    joint = (*goal.limits, *(limit for _, limit in rules.segment_limits))
    count = len(names) if any(limit.is_minimum for limit in joint) else max(unseen) + 1
    way_out = f"Let some through with {option('control', 0.02)}, or give verdicts in a {option('label_table')}."
    cause = f"The outcomes of the band {names[max(unseen)]!r} were prevented, and too few are known"
    if earlier.band_names[:count] != names[:count] or earlier.rank_by != rules.rank_by:
        raise RarecutError(f"{cause} to tune it anew. Its cut cannot stay under other bands or ranking. {way_out}")
    if earlier.segment != rules.segment and any(
        own[:count] != current.shared[:count] for own in current.by_segment.values()
    ):
        raise RarecutError(
            f"{cause} to tune it anew. Its cuts by {earlier.segment!r} cannot stay in other segments. {way_out}"
        )
    if earlier.band_limits[:count] != rules.band_limits[:count]:
        warnings.warn(f"{cause}, so its cut stays, whatever the new bounds. {way_out}", RarecutWarning, stacklevel=4)
    by_segment = {name: cuts[:count] for name, cuts in current.by_segment.items() if earlier.segment == rules.segment}
    return current.model_copy(update={"shared": current.shared[:count], "by_segment": by_segment})
