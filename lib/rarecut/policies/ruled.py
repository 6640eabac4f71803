"""The rows that rules decide, as tuning counts them: their alerts are spent before any cut is chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats
from rarecut.errors import RarecutError, option
from rarecut.policies.policy import PASS, Policy, PolicyRules, RuleFigures
from rarecut.policies.rows import PolicyRows, Trial
from rarecut.thresholds.bins import POSITIVE, ROWS, BinSums, ScoreRanges
from rarecut.thresholds.goal import Constraint
from rarecut.thresholds.histogram import ScoreHistogram, histogram_of, side_by_side
from rarecut.thresholds.measures import ALERTS, REVIEWS, TP, Outcomes, tallies_of


@dataclass(frozen=True)
class Ruled:
    """Cells of rows, or cases, that share a rule, a segment and a class. A cell's `low` is its rule's precedence."""

    rules: PolicyRules
    cells: BinSums
    segments: Sequence[str | None]

    @classmethod
    def of(cls, rows: PolicyRows, rules: PolicyRules) -> Self:
        """From the second of `parted` rows."""
        cells, segments = rows.recount(ScoreRanges([(-np.inf, np.inf)], None), bool(rules.segment))
        return cls(rules, cells, [None] * len(cells.bin) if segments is None else segments.to_pylist())

    @property
    def alerting(self) -> Bools:
        return self.cells.low > 0

    @property
    def sums(self) -> Floats:
        """(5, 3, cells), as a histogram's."""
        return self.cells.sums[:, None] * (self.cells.label == np.arange(3)[:, None])

    def tallies(self, chosen: Bools) -> Floats:
        return tallies_of(self.sums) @ chosen

    def with_action(self, action: str) -> Bools:
        return np.isin(
            self.cells.low, [self.rules.precedences[r.text] for r in self.rules.parsed if r.action == action]
        )

    def in_segment(self, name: str | None) -> Bools:
        return np.array([segment == name for segment in self.segments], bool)

    def around(self, left: ScoreHistogram) -> ScoreHistogram:
        """The rows that rules leave, with the rules' alerts above every score, and their passes below."""
        ends = np.where(self.alerting, np.inf, -np.inf)
        ruled = histogram_of(self.cells._replace(bin=self.alerting.astype(np.int64), low=ends, high=ends))
        return replace(side_by_side(ruled, left), unscored=left.unscored - int(self.cells.sums[ROWS].sum()))

    def figures(self, days: int) -> Iterator[RuleFigures]:
        for rule in self.rules.parsed:
            own = self.cells.low == self.rules.precedences[rule.text]
            counts, flagged = self.sums[ROWS] @ own, self.tallies(own & self.alerting)
            yield RuleFigures(
                rule=rule.text,
                rows=int(counts.sum()),
                positives=int(counts[POSITIVE]),
                alerts=flagged[ALERTS],
                alerts_per_day=flagged[ALERTS] / days if days and rule.action != PASS else None,
                precision=flagged[TP] / flagged[REVIEWS] if flagged[REVIEWS] else None,
            )

    def require_room(
        self, where: str, chosen: Bools, totals: Outcomes, asked: Sequence[Constraint], kept: Sequence[Constraint]
    ) -> None:
        """Raise if the alerts of the `chosen` cells alone break a cap. A confidence makes `kept` of `asked`."""
        outcome = replace(totals, flagged=self.tallies(chosen & self.alerting))
        for limit, surer in zip(asked, kept, strict=True):
            if not (limit.is_minimum or surer.holds(outcome)):
                own = {
                    rule: self.tallies(chosen & (self.cells.low == at))
                    for rule, at in self.rules.precedences.items()
                    if at > 0
                }
                rates = {rule: float(replace(totals, flagged=own[rule]).rate(limit.quantity)) for rule in own}
                worst = max(rates, key=rates.__getitem__)
                tightened = f" ({surer.bound:.4g} for that confidence)" if surer.bound != limit.bound else ""
                raise RarecutError(
                    f"The rules alone give {limit.quantity} {float(outcome.rate(limit.quantity)):.4g}{where}, which "
                    f"breaks {limit}{tightened}; {worst!r} gives {rates[worst]:.4g} of that. Narrow a "
                    f"{option('rules')}, or raise the cap."
                )


def all_alerts(rows: PolicyRows, trials: Sequence[Trial], by: str) -> pa.Table:
    """As `rows.alerts`, with those of the rules, which the trials share. One whose action is no band's has band -1."""
    rules = trials[0].policy.rules
    if not rules.rules:
        return rows.alerts(trials, by)
    left, ruled = rows.parted()
    alerting = sorted(((rules.precedences[rule.text], rule.action) for rule in rules.parsed), reverse=True)
    if not (alerting := [(precedence, action) for precedence, action in alerting if precedence > 0]):
        return left.alerts(trials, by)
    each_a_band = Policy(shared=tuple((precedence, 1.0) for precedence, _ in alerting))
    spent = ruled.alerts([Trial(each_a_band, trial.fold) for trial in trials], by)
    bands = pa.array([rules.band_names.index(action) if action in rules.band_names else -1 for _, action in alerting])
    spent = spent.set_column(spent.column_names.index("band"), spent.field("band"), bands.take(spent["band"]))
    return pa.concat_tables([left.alerts(trials, by), spent])
