"""A goal and its bands, posed as one sweep after another: each band adds to the alerts of those before it.

Here and in the modules that search, a rule is its `shares`: of each cell, the part that is flagged. Within a segment
they are 1, then perhaps a fraction, and then 0. One cut is one band without bounds of its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats
from rarecut.policies.cells import SegmentHistogram
from rarecut.policies.policy import REVIEW, Policy, PolicyRules
from rarecut.policies.ruled import Ruled
from rarecut.thresholds.goal import BUDGETS, Constraint, Goal
from rarecut.thresholds.measures import ALERTS, CAUGHT, REVIEWS, TP, Outcomes, parse_measure
from rarecut.thresholds.sweep import Problem, Rule, Sweep, sweep_curve
from rarecut.thresholds.trust import promised

NO_CAP = 1e30


@dataclass(frozen=True)
class JointConstraint(Constraint):
    """A constraint on some alerts together with those that are `fixed`, among the rows that `fixed` has totals of."""

    fixed: Outcomes

    def fraction(self, outcomes: Outcomes) -> tuple[Floats, Floats]:
        return self.fixed.plus(outcomes).fraction(self.quantity)


class Spent(NamedTuple):
    """The tallies of the rules' alerts: of all, (5, bands) and (5, segments). Last, of each segment's ruled rows."""

    overall: Floats
    by_band: Floats
    by_segment: Floats
    segment_totals: Floats

    @classmethod
    def of(cls, ruled: Ruled | None, bands: int, segments: Sequence[str | None]) -> Self:
        if ruled is None:
            return cls(np.zeros(5), np.zeros((5, bands)), *np.zeros((2, 5, len(segments))))
        of_bands = np.array([ruled.with_action(name) for name in ruled.rules.band_names or [REVIEW]]).T
        of_segments = np.array([ruled.in_segment(name) for name in segments]).T
        chosen = ruled.alerting, of_bands, of_segments & ruled.alerting[:, None], of_segments
        return cls(*map(ruled.tallies, chosen))


@dataclass(frozen=True)
class PolicyProblem:
    """`whole` is the problem of all bands together. The bounds of `bands` and `segments` are as confidence leaves them.

    `gain` and `cost` name the tallies by whose ratio segments share the alerts. `staying` has the cuts of the first
    bands, if those are not to be tuned. The cells lack the `ruled` rows, which every bound and figure counts.
    """

    goal: Goal
    rules: PolicyRules
    whole: Problem
    bands: list[tuple[Constraint, ...]]
    segments: list[list[Constraint]]
    nothing: Outcomes
    gain: int
    cost: int
    spent: Spent
    staying: Policy | None = None
    ruled: Ruled | None = None

    @classmethod
    def of(
        cls,
        goal: Goal,
        rules: PolicyRules,
        cells: SegmentHistogram,
        dispersion: float = 1.0,
        staying: Policy | None = None,
        ruled: Ruled | None = None,
    ) -> Self:
        histogram = ruled.around(cells.pooled) if ruled else cells.pooled
        whole = Problem.pose(goal, histogram)
        limits = iter(promised([*goal.limits, *sum(rules.band_limits, ())], goal.confidence, histogram, dispersion))
        whole = replace(whole, constraints=tuple(next(limits) for _ in goal.limits))
        bands = [tuple(next(limits) for _ in band) for band in rules.band_limits]
        # A segment has too few rows to promise a rate.
        daily = {limit for _, limit in rules.segment_limits if limit.quantity == "alerts_per_day"}
        surer = {limit: promised([limit], goal.confidence, histogram, dispersion)[0] for limit in daily}
        segments = [[surer.get(limit, limit) for limit in rules.limits_of(name)] for name in cells.names]
        gain = CAUGHT if parse_measure(goal.measure).needs_amounts else TP
        cost = ALERTS if any(limit.quantity in BUDGETS for limit in (*goal.limits, *rules.limits)) else REVIEWS
        nothing, spent = Outcomes.of_bins(histogram)[0], Spent.of(ruled, len(bands), cells.names)
        if ruled:
            ruled.require_room("", ruled.alerting, nothing, goal.limits, whole.constraints)
            for name, asked, kept in zip(rules.band_names, rules.band_limits, bands, strict=False):
                ruled.require_room(f" in the band {name!r}", ruled.with_action(name), nothing, asked, kept)
            totals = (cells.by_segment(cells.steps) + spent.segment_totals).T
            for segment, bounds, total in zip(cells.names, segments, totals, strict=True):
                if bounds:
                    own, where = replace(nothing, totals=total), f" in the segment {segment!r}"
                    ruled.require_room(where, ruled.in_segment(segment), own, rules.limits_of(segment), bounds)
        return cls(goal, rules, whole, bands, segments, nothing, gain, cost, spent, staying, ruled)

    @property
    def first_tuned(self) -> int:
        """The first band whose cut is to be found."""
        return len(self.staying.shared) if self.staying else 0

    def binding(self, band: int, overall: Iterable[Constraint]) -> list[Constraint]:
        """A cap on all bands binds each in turn; a minimum can wait for the last."""
        return [limit for limit in overall if self.is_last(band) or not limit.is_minimum]

    def is_last(self, band: int) -> bool:
        return band == len(self.bands) - 1

    def outcome(self, flagged: Floats) -> Outcomes:
        return replace(self.nothing, flagged=flagged)

    def in_all(self, flagged: Floats) -> Outcomes:
        """Of the cuts' alerts and the rules' together."""
        return self.outcome(flagged + self.spent.overall)

    def problem(self, band: int, earlier: Floats, fixed: Floats, more: Iterable[Constraint] = ()) -> Problem:
        """What to add to a band that has `fixed` already, after bands that flag `earlier`. Both are tallies."""
        alone, together = self.outcome(fixed + self.spent.by_band[:, band]), self.in_all(earlier + fixed)
        constraints = [JointConstraint(limit.quantity, limit.bound, alone) for limit in self.bands[band]]
        overall = self.binding(band, self.whole.constraints)
        constraints += [JointConstraint(limit.quantity, limit.bound, together) for limit in overall]
        objective = self.whole.objective
        return replace(
            self.whole, objective=lambda added: objective(together.plus(added)), constraints=(*constraints, *more)
        )

    def allows(self, flagged: list[Floats]) -> bool:
        """Whether each band, given the tallies of it and those before, keeps its bounds and the overall ones."""
        starts = [np.zeros(5), *flagged[:-1]]
        problems = (self.problem(band, start, np.zeros(5)) for band, start in enumerate(starts))
        added = (self.outcome(end - start).leniently() for start, end in zip(starts, flagged, strict=True))
        allowed = [problem.allows(outcome) for problem, outcome in zip(problems, added, strict=True)]
        return all(allowed[self.first_tuned :])


@dataclass(frozen=True)
class SegmentBounds:
    """A rule may end in a cell at a share from `least` to `greatest`. `floor` is what a minimum recall needs."""

    cells: SegmentHistogram
    least: Floats
    greatest: Floats
    floor: Floats

    @classmethod
    def of(cls, cells: SegmentHistogram, steps: Floats, posed: PolicyProblem, band: int) -> Self:
        """Caps bind every band with those before it, and minima only all bands together."""
        least, greatest, floor = np.zeros(len(cells.bin)), np.ones(len(cells.bin)), np.zeros(len(cells.bin))
        bounded = {limit.quantity: limit.is_minimum for limits in posed.segments for limit in limits}
        if not bounded:
            return cls(cells, least, greatest, floor)
        ends = np.hstack([part.cumsum(axis=1) for part in np.split(steps, cells.first[1:-1], axis=1)])
        starts = np.roll(ends, 1, axis=1)
        starts[:, cells.first[:-1]] = 0
        totals = ends[:, cells.first[1:] - 1][:, cells.segment]
        if posed.ruled:
            spent, ruled = (each[:, cells.segment] for each in (posed.spent.by_segment, posed.spent.segment_totals))
            starts, ends, totals = starts + spent, ends + spent, totals + ruled
        start, end = (Outcomes(flagged, totals, posed.nothing.days) for flagged in (starts, ends))
        divisible: Bools = ~cells.mixed & posed.whole.coin
        for quantity, is_minimum in bounded.items():
            if is_minimum and not posed.is_last(band):
                continue
            given = ({limit.quantity: limit.bound for limit in limits} for limits in posed.segments)
            bounds = np.array([named.get(quantity, 0 if is_minimum else NO_CAP) for named in given])[cells.segment]
            limit = Constraint(quantity, np.where(end.totals[0] > 0, bounds, 0) if quantity == "recall" else bounds)  # type: ignore[arg-type]
            lower, upper = limit.interval(start, end)
            lower, upper = np.where(divisible, lower, np.ceil(lower)), np.where(divisible, upper, np.floor(upper))
            least, greatest = np.maximum(least, lower), np.minimum(greatest, upper)
            floor = np.minimum(lower, 1) if quantity == "recall" else floor
        return cls(cells, least, greatest, floor)

    def up_to(self, shares: Floats) -> Floats:
        """The most that each segment may flag without passing these shares. It may always flag nothing."""
        allowed = np.minimum(shares, self.greatest)
        last = self.cells.last((allowed > 0) & (self.least <= allowed))[self.cells.segment]
        places = np.arange(len(shares))
        return np.where(places == last, allowed, places < last)

    def span(self, taken: Floats) -> tuple[Floats, Floats]:
        """The least and the most that a band can flag, with the bands before it."""
        least = np.maximum(taken, self.floor)
        return least, np.maximum(least, self.up_to(np.ones(len(taken))))


class SharedCuts(NamedTuple):
    """For each band, the shares of the cells and of the pooled bins, and the sweep that found them."""

    shares: list[Floats]
    pooled: list[Floats]
    sweeps: list[Sweep]

    @property
    def open_bins(self) -> Bools:
        return np.logical_or.reduce([swept.open_bins for swept in self.sweeps])

    @property
    def unmet(self) -> list[int]:
        """The bands that no cut suits. They are empty."""
        return [band for band, swept in enumerate(self.sweeps) if swept.best is None]


def shared_cuts(cells: SegmentHistogram, steps: Floats, posed: PolicyProblem, *, real: bool = True) -> SharedCuts:
    """One cut for each band, shared as far as the segments' bounds allow. Unless `real`, it may end inside any bin."""
    bins = len(cells.pooled.low)
    cuts, taken, pooled = SharedCuts([], [], []), np.zeros(len(cells.bin)), np.zeros(bins)
    if posed.staying:
        cuts = _staying(cells, posed.staying)
        taken, pooled = cuts.shares[-1], cuts.pooled[-1]
    for band in range(posed.first_tuned, len(posed.bands)):
        bounds = SegmentBounds.of(cells, steps, posed, band)
        least, most = bounds.span(taken)
        problem = posed.problem(band, steps @ taken, steps @ (least - taken))
        curve = Outcomes.of_steps(cells.by_bin(steps * (most - least)))
        swept = sweep_curve(curve, cells.pooled.mixed & real, problem if real else replace(problem, coin=True))
        if swept.best is not None:
            added = swept.best.shares(bins)
            taken = np.maximum(least, bounds.up_to(further(least, most, added[cells.bin])))
            pooled = further(pooled, np.ones(bins), added)
        cuts.shares.append(taken)
        cuts.pooled.append(pooled)
        cuts.sweeps.append(swept)
    return cuts


def _staying(cells: SegmentHistogram, policy: Policy) -> SharedCuts:
    """A bin stays open while one of these cuts lies inside it."""
    segments = pa.array(cells.names, pa.string()).take(cells.segment)
    shares, pooled = policy.chances(cells.low, segments), policy.chances(cells.pooled.low)
    open_bins = (pooled != policy.chances(cells.pooled.high)).any(axis=0)
    open_bins[cells.bin[(shares != policy.chances(cells.high, segments)).any(axis=0)]] = True
    unchanged = Rule(0, 0.0, 0.0)
    return SharedCuts(list(shares), list(pooled), [Sweep(unchanged, unchanged, open_bins, 0.0)] * len(shares))


def further(least: Floats, most: Floats, part: Floats | Bools) -> Floats:
    """This part of the way from one rule's shares to another's."""
    return np.where(part == 1, most, least + (most - least) * part)
