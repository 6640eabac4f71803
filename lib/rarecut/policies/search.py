"""The best cuts for bands and segments, from one histogram that is counted again where it leaves the answer open."""

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from rarecut.arrays import Bools, Floats
from rarecut.errors import RarecutError, option
from rarecut.policies.bands import PolicyProblem, SegmentBounds, SharedCuts, shared_cuts
from rarecut.policies.cells import MOST_SCORES, Recount, SegmentHistogram
from rarecut.policies.policy import Cuts, HeldOutGain, Policy, PolicyRules
from rarecut.policies.ruled import Ruled
from rarecut.policies.segments import SegmentSearch, held_out_gain
from rarecut.thresholds import Goal
from rarecut.thresholds.bins import POSITIVE, ROWS
from rarecut.thresholds.measures import Outcomes
from rarecut.thresholds.sweep import sweep_curve
from rarecut.thresholds.trust import FEW_POSITIVES


@dataclass(frozen=True)
class Solution:
    """`shares` are those of each band with the bands before it. `gain` is None where no segment could have its own."""

    cells: SegmentHistogram
    posed: PolicyProblem
    shared: SharedCuts
    shares: list[Floats]
    gap: float = 0.0
    gain: HeldOutGain | None = None

    def shared_cuts(self) -> Cuts:
        pooled = self.cells.pooled
        return self._staying(None, _cuts(np.array(self.shared.pooled), pooled.low, [pooled.high[0]] * len(self.shares)))

    def policy(self) -> Policy:
        """With no figures. A segment whose rows the shared cuts would flag alike has none of its own."""
        cells, shared, shares, by_segment = self.cells, self.shared_cuts(), np.array(self.shares), {}
        differs = np.abs(shares - np.array(self.shared.pooled)[:, cells.bin]).max(axis=0) > 1e-12
        for segment in np.unique(cells.segment[differs]):
            part = slice(*cells.first[segment : segment + 2])
            if (name := cells.names[segment]) is not None:
                above_all = [max(t, cells.high[part.start]) for t, _ in shared]
                by_segment[name] = _cuts(shares[:, part], cells.low[part], above_all)
        if staying := self.posed.staying:
            separate = {
                name: shared for name, cuts in staying.by_segment.items() if cuts != staying.shared
            } | by_segment
            by_segment = {name: self._staying(name, cuts) for name, cuts in separate.items()}
        return Policy(rules=self.posed.rules, shared=shared, by_segment=by_segment, over_one_cut=self.gain)

    def _staying(self, segment: str | None, found: Cuts) -> Cuts:
        """With the cuts that stay as they were, and not at the nearest of these rows' scores."""
        if not (staying := self.posed.staying):
            return found
        cuts = staying.shared if segment is None else staying.by_segment.get(segment, staying.shared)
        return (*cuts, *found[len(cuts) :])

    def keeps_bounds(self) -> bool:
        if self.posed.first_tuned == len(self.shares):
            return True
        cells, shares = self.cells, self.shares[-1]
        bounds = SegmentBounds.of(cells, cells.steps, self.posed, len(self.shares) - 1)
        within = np.allclose(bounds.up_to(shares * (1 + 1e-12)), shares, rtol=0, atol=1e-9)
        return within and self.posed.allows(list(map(cells.flagged, self.shares)))


def _cuts(shares: Floats, lows: Floats, above_all: list[float]) -> Cuts:
    """For each band, from (bands, cells). One that flags nothing has p = 0 at its entry of `above_all`."""
    ends = (shares > 0).sum(axis=1) - 1
    cuts = zip(shares, ends, above_all, strict=True)
    return tuple((float(lows[end]), float(band[end])) if end >= 0 else (float(top), 0.0) for band, end, top in cuts)


def best_cuts(
    cells: SegmentHistogram,
    goal: Goal,
    rules: PolicyRules,
    recount: Recount | None,
    seed: int,
    dispersion: float = 1.0,
    staying: Policy | None = None,
    ruled: Ruled | None = None,
) -> Solution:
    """Without a `recount`, the best that these cells can tell apart."""
    posed = PolicyProblem.of(goal, rules, cells, dispersion, staying, ruled)
    if recount and rules.segment and 0 < cells.pooled.rows[cells.pooled.mixed].sum() <= MOST_SCORES:
        cells = cells.recounted(cells.pooled.mixed, recount)
    shared = shared_cuts(cells, cells.steps, posed)
    free = (cells.by_segment(cells.sums[ROWS, POSITIVE]) >= FEW_POSITIVES) & [name is not None for name in cells.names]
    gain = held_out_gain(cells, posed, free, seed) if free.any() and len(free) > 1 else None
    if gain and (gain.is_gain or shared.unmet):
        separate = _with_segment_cuts(Solution(cells, posed, shared, shared.shares), free, gain, recount)
        if separate.gain:
            return separate
        cells, shared = separate.cells, separate.shared

    while recount and (open_bins := shared.open_bins | _beside_bounds(cells, posed)).any():
        cells = cells.recounted(open_bins, recount)
        shared = shared_cuts(cells, cells.steps, posed)
    solution = Solution(cells, posed, shared, shared.shares, max(swept.gap for swept in shared.sweeps))
    if shared.unmet or not solution.keeps_bounds():
        raise RarecutError(_why_not(solution, recount))
    if not rules.segment:
        return solution
    gap = SegmentSearch(cells, cells.steps, posed, shared.shares, free).gap(shared.shares)
    return replace(solution, gap=gap, gain=gain and gain.model_copy(update={"is_gain": False}))


def _with_segment_cuts(start: Solution, free: Bools, gain: HeldOutGain, recount: Recount | None) -> Solution:
    """After counting again once around every cut. It has no `gain` if the cuts break a bound."""
    cells, posed, shared = start.cells, start.posed, start.shared
    search = SegmentSearch(cells, cells.steps, posed, shared.shares, free, gain.shrinkage)
    ends = np.concatenate([cells.last(shares > 0) for shares in search.shares(cells.steps) or shared.shares])
    open_bins = shared.open_bins | _beside_bounds(cells, posed)
    open_bins[cells.bin[np.clip(ends[ends >= 0, None] + [-1, 0, 1], 0, len(cells.bin) - 1)]] = True
    if recount and (open_bins := open_bins & cells.pooled.mixed).any():
        cells = cells.recounted(open_bins, recount)
        shared = shared_cuts(cells, cells.steps, posed)
        search = replace(search, cells=cells, steps=cells.steps, shared=shared.shares)
    solution = Solution(cells, posed, shared, search.shares() or [])
    if not (solution.shares and solution.keeps_bounds()):
        return solution
    return replace(solution, gap=search.gap(solution.shares), gain=gain)


def _beside_bounds(cells: SegmentHistogram, posed: PolicyProblem) -> Bools:
    """The pooled bins in which a segment's own bound falls inside a cell of several scores."""
    open_bins = np.zeros(len(cells.pooled.low), bool)
    if any(posed.segments):
        least, most = SegmentBounds.of(cells, cells.steps, posed, len(posed.bands) - 1).span(np.zeros(len(cells.bin)))
        past_cap = np.maximum(cells.last(most > 0) + 1, cells.first[:-1])
        edges = np.append(past_cap[past_cap < cells.first[1:]], [end for end in cells.last(least > 0) if end >= 0])
        edges = edges.astype(np.int64)
        open_bins[cells.bin[edges[cells.mixed[edges]]]] = True
    return open_bins


def _why_not(failed: Solution, recount: Recount | None) -> str:
    """For bounds that no cut meets, say how near each can come while the others hold."""
    cells, posed, shared, rules = failed.cells, failed.posed, failed.shared, failed.posed.rules
    if not shared.unmet or rules.segment_constraints:
        return (
            "No cuts meet the bounds of every segment together with the others. "
            f"Loosen a {option('segment_constraints')}."
        )
    band = shared.unmet[0]
    problem = posed.problem(band, cells.flagged(shared.shares[band]), np.zeros(5))
    asked, applied = [*rules.band_limits[band], *posed.binding(band, posed.goal.limits)], problem.constraints

    sentences: list[str] = []
    # Where easing one constraint is not enough, explain a shorter list that is already impossible.
    for count in range(len(applied), 0, -1):
        for place, limit in enumerate(applied[:count]):
            others = [other for other in range(count) if other != place]
            kept = tuple(applied[other] for other in others)
            eased = replace(problem, objective=limit.merit, constraints=kept, monotone=True)
            while True:
                taken = shared_cuts(cells, cells.steps, posed).pooled[band - 1] if band else 0
                left = replace(cells.pooled, sums=cells.pooled.sums * (1 - taken))
                swept = sweep_curve(Outcomes.of_bins(left), left.mixed, eased)
                if not (swept.open_bins.any() and recount):
                    break
                cells = cells.recounted(swept.open_bins, recount)
            if swept.best is None:
                continue
            # Rounded the easy way, so that the figure can be used as it is printed.
            digits = Context(prec=4, rounding=ROUND_FLOOR if limit.is_minimum else ROUND_CEILING)
            nearest = float(digits.create_decimal(f"{abs(swept.best.value):.14g}"))
            surer = f" ({limit.bound:.4g} for that confidence)" if limit.bound != asked[place].bound else ""
            beside = " with " + " and ".join(str(asked[other]) for other in others) if others else ""
            sentences.append(
                f"No threshold reaches {asked[place]}{surer}{beside}: the best is {nearest:g}, on "
                f"{left.sums[ROWS, POSITIVE].sum():,.0f} positives. "
                + ("Lower the minimum." if limit.is_minimum else "Raise the cap.")
            )
        if sentences:
            break
    if shared.open_bins.any():
        sentences.append("A cut inside a bin may do it: tune_threshold looks there.")
    if posed.spent.overall.any():
        sentences.append(f"These figures count the rules' alerts too, so a narrower {option('rules')} may do it.")
    where = f"In the band {rules.band_names[band]!r}: " if rules.bands else ""
    return where + " ".join(sentences)
