"""A cut for each segment, chosen together.

Each segment's curve of true alerts against alerts has a concave hull. The hulls' stretches, in order of precision, make
one curve that no choice of cuts can beat, and the usual sweep finds its best point for any measure and bounds.
"""

from dataclasses import dataclass, replace

import numpy as np

from rarecut.arrays import Bools, Floats, Ints
from rarecut.policies.bands import JointConstraint, PolicyProblem, SegmentBounds, further, shared_cuts
from rarecut.policies.cells import SegmentHistogram
from rarecut.policies.policy import HeldOutGain
from rarecut.thresholds.bins import POSITIVE, ROWS
from rarecut.thresholds.measures import ALERTS, CAUGHT, TP, Outcomes, ratio, tallies_of
from rarecut.thresholds.sweep import Problem, Rule, sweep_curve
from rarecut.thresholds.trust import overlap, paired_comparison

SHRINKAGES, SHRINKAGE_FOLDS = (300.0, 30.0, 0.0), 4  # a shrinkage is in positives
NEARBY_STRETCHES, ROUNDS = 8, 3


@dataclass(frozen=True)
class SegmentSearch:
    """The search among `steps`, in which only the `free` segments leave the shares of the `shared` cuts.

    A segment's rates are pulled towards those of all rows as if these had added `shrinkage` positives to it.
    """

    cells: SegmentHistogram
    steps: Floats
    posed: PolicyProblem
    shared: list[Floats]
    free: Bools
    shrinkage: float = 0.0

    def shares(self, ordered_by: Floats | None = None) -> list[Floats] | None:
        """For each band, or None if the bounds cannot be met.

        With `ordered_by`, those steps make the hulls, and a rule may end evenly inside a stretch, as no real one can.
        """
        by_band, taken = [], np.zeros(len(self.cells.bin))
        worth = self._shrunk(self.steps if ordered_by is None else ordered_by)
        for band, shared in enumerate(self.shared):
            if band < self.posed.first_tuned:
                by_band.append(taken := shared)
                continue
            bounds = SegmentBounds.of(self.cells, self.steps, self.posed, band)
            least, most = bounds.span(taken)
            pinned, free = np.clip(shared, least, most), self.free[self.cells.segment]
            least, most = np.where(free, least, pinned), np.where(free, most, pinned)
            problem = self.posed.problem(band, self.steps @ taken, self.steps @ (least - taken))
            places, rule = _best_on_hull(self.cells.segment, self.steps, worth, most - least, problem)
            if rule is None:
                return None
            shares = further(least, most, np.clip(rule.bin - places + rule.p, 0, 1))
            if ordered_by is None:
                whole = further(least, most, places < rule.bin + (rule.p == 1))
                nearby = further(least, most, places < rule.bin + NEARBY_STRETCHES)
                shares = self._settled(band, taken, np.maximum(least, bounds.up_to(whole)), nearby, rule.p in (0, 1))
            by_band.append(taken := shares)
        return by_band

    def gap(self, shares: list[Floats]) -> float:
        """The most that any cuts could add to one of these bands, were every mixed cell's positives at its top."""
        cells, steps, gaps = self.cells, self.steps, [0.0]
        tops = np.zeros_like(steps)
        tops[[TP, CAUGHT]], tops[-2:] = steps[[TP, CAUGHT]] * cells.mixed, steps[TP] * cells.mixed
        split = np.stack([tops, steps - tops], axis=2).reshape(5, -1)
        for band, (taken, flagged) in enumerate(zip([shares[0] * 0, *shares], shares, strict=False)):
            if band < self.posed.first_tuned:
                continue
            least, most = SegmentBounds.of(cells, steps, self.posed, band).span(taken)
            problem = self.posed.problem(band, steps @ taken, steps @ (least - taken))
            room = (most - least).repeat(2)
            rule = _best_on_hull(cells.segment.repeat(2), split, self._worth(split), room, problem)[1]
            gaps.append(
                rule.value - float(self.posed.whole.objective(self.posed.in_all(steps @ flagged))) if rule else 0.0
            )
        return max(gaps)

    def _worth(self, steps: Floats) -> Floats:
        """(2, cells): what each gains, and what it costs, which is never 0."""
        costs = steps[self.posed.cost] + 1e-9 * steps[ALERTS]
        return np.array([steps[self.posed.gain], np.maximum(costs, 1e-12 * costs.max())])

    def _shrunk(self, steps: Floats) -> Floats:
        from sklearn.isotonic import isotonic_regression  # slow to import, and scoring needs none of it

        cells, worth = self.cells, self._worth(steps)
        pooled_gains, pooled_costs = cells.by_bin(worth)
        rates = isotonic_regression(pooled_gains / pooled_costs, sample_weight=pooled_costs, increasing=False)
        pull = ratio(self.shrinkage, self.shrinkage + cells.by_segment(cells.sums[ROWS, POSITIVE]))[cells.segment]
        pull[steps[ALERTS] == 0] = 1  # a cell whose rows are all held out
        return np.array([(1 - pull) * worth[0] + pull * rates[cells.bin] * worth[1], worth[1]])

    def _settled(self, band: int, taken: Floats, shares: Floats, nearby: Floats, on_hull: bool) -> Floats:
        """No (t, p) ends evenly inside a stretch of several scores, so the segments that come next sweep their own."""
        cells, steps, posed = self.cells, self.steps, self.posed
        earlier = steps @ taken
        for _ in range(ROUNDS):
            fixed, moves = steps @ (shares - taken), []
            here = posed.problem(band, earlier, fixed)
            allowed = here.allows(posed.nothing)
            if on_hull and allowed:
                break
            for segment in np.unique(cells.segment[nearby > shares]):
                part = slice(*cells.first[segment : segment + 2])
                flagged = steps[:, part] @ shares[part] + posed.spent.by_segment[:, segment]
                totals = steps[:, part].sum(axis=1) + posed.spent.segment_totals[:, segment]
                so_far = Outcomes(flagged, totals, posed.nothing.days)
                binding = posed.segments[segment] if posed.is_last(band) else []
                limits = [JointConstraint(limit.quantity, limit.bound, so_far) for limit in binding]
                curve = Outcomes.of_steps(steps[:, part] * (nearby - shares)[part])
                if rule := sweep_curve(curve, cells.mixed[part], posed.problem(band, earlier, fixed, limits)).best:
                    moves.append((rule, part))
            if not moves:
                break
            rule, part = max(moves, key=lambda move: move[0].value)
            if allowed and rule.value <= here.objective(posed.nothing):
                break
            shares[part] = further(shares[part], nearby[part], rule.shares(part.stop - part.start))
        return shares


def _best_on_hull(
    segment: Ints, steps: Floats, worth: Floats, room: Floats, problem: Problem
) -> tuple[Ints, Rule | None]:
    """The place of each cell's stretch on the joint hull, and the best point there. Only `room` is at stake."""
    from sklearn.isotonic import isotonic_regression  # slow to import, and scoring needs none of it

    places, cells = np.zeros(len(segment), np.int64), np.flatnonzero(room > 0)
    if len(cells):
        gains, costs = worth[:, cells]
        slopes, apart = gains / costs, 2.0 * segment[cells]  # which lets one regression serve all segments
        hull = isotonic_regression(
            slopes / (slopes.max() or 1) - apart, sample_weight=costs * room[cells], increasing=False
        )
        starts = np.diff(hull, prepend=np.inf) != 0
        order = np.argsort(-(hull + apart)[starts], kind="stable")
        places[cells] = np.argsort(order)[starts.cumsum() - 1]
    stretches = np.array([np.bincount(places, tally * room) for tally in steps], float)
    mixed = np.zeros(stretches.shape[1], bool)
    return places, sweep_curve(Outcomes.of_steps(stretches), mixed, replace(problem, coin=True)).best


def held_out_gain(cells: SegmentHistogram, posed: PolicyProblem, free: Bools, seed: int) -> HeldOutGain:
    """What segments' own cuts gain over one, under the best shrinkage. Each cell's rows are dealt into folds at random.

    The other folds put the segments' stretches in order. Both sides then go as far as the bounds allow on the fold
    itself, so that neither can gain by breaking one.
    """
    random, left = np.random.default_rng(seed % 2**64), cells.sums[ROWS].astype(np.int64)
    groups = np.zeros((len(SHRINKAGES), 5, 3, 4))
    for fold in range(SHRINKAGE_FOLDS):
        rows = random.binomial(left, 1 / (SHRINKAGE_FOLDS - fold))
        left, held_out = left - rows, cells.sums * ratio(rows, cells.sums[ROWS])
        fold_steps = tallies_of(held_out)
        # Scaled up to the whole, so that a budget of alerts a day keeps its meaning.
        steps, others = fold_steps * SHRINKAGE_FOLDS, np.maximum(cells.steps - fold_steps, 0)
        shared = shared_cuts(cells, steps, posed, real=False).shares
        tried = (
            SegmentSearch(cells, steps, posed, shared, free, pull).shares(ordered_by=others) for pull in SHRINKAGES
        )
        groups += [held_out @ overlap(shared[-1], (shares or shared)[-1]) for shares in tried]

    if ruled := posed.ruled:
        groups += ruled.sums @ overlap(*[ruled.alerting.astype(np.float64)] * 2)
    gains = []
    for shrinkage, sums in zip(SHRINKAGES, groups, strict=True):
        before, after, is_gain = paired_comparison(sums, posed.whole.objective, posed.nothing.days, seed)
        old, new = (float(posed.whole.objective(outcome)) for outcome in (before, after))
        gains.append(HeldOutGain(shrinkage=shrinkage, one_cut=old, own_cuts=new, is_gain=is_gain, gain=new - old))
    return max(gains, key=lambda gain: (gain.is_gain, gain.own_cuts))
