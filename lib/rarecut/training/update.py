"""A version that also knows the frauds confirmed since its training, and raises no more alerts than its budget."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Floats, Ints, Vectors
from rarecut.batching import numbers
from rarecut.columns.keys import key_texts
from rarecut.features.arrow_inputs import space_inputs
from rarecut.lookalikes.fitting import MOST_REGIONS, Frauds, Traffic, fit_regions
from rarecut.lookalikes.plain_space import PlainSpace
from rarecut.lookalikes.regions import Lookalikes
from rarecut.model.version import Model, TunedCut
from rarecut.policies.rows import case_numbers
from rarecut.scoring.columns import identity_columns
from rarecut.scoring.decisions import Decided, Decisions
from rarecut.scoring.scorers import NeighborScorer, scorer_of
from rarecut.store.index_files import IndexCache, StoredIndex
from rarecut.thresholds.goal import BUDGETS

# A row's id and case as text, whether it is a confirmed fraud, and whether it is in the sample of ordinary rows. In
# that of recent rows it has the number of its day.
MARKS = ROW, CASE, IS_FRAUD, IS_ORDINARY, RECENT_DAY = [
    f"_rarecut_update_{name}" for name in ("row", "case", "is_fraud", "is_ordinary", "recent_day")
]
MOST_FRAUDS = 2000
SPARE_ROWS = 3  # of a sample that is too small to settle a region's limit
IN_A_REGION = 2.0  # above any scorer's scores


class Sample(NamedTuple):
    """Rows with the model's columns, MARKS and any RULE. The counts are of the two samples, before any was left out."""

    rows: pa.Table
    ordinary: float
    recent: float
    days: int


Recount = Callable[[Model], Sample]  # a larger sample's rows that this model may flag, or scores IN_A_REGION


def without_update(model: Model) -> Model:
    """With its scorer as it was trained, and its cut as it was last tuned."""
    assert model.scorer is not None
    changes = {"scorer": model.scorer.model_copy(update={"lookalikes": None}), "tuned_cut": None}
    is_retuned = not model.origins or model.origins[-1].job != "update"
    return model.model_copy(update=changes | ({} if is_retuned else dict(model.tuned_cut or {})))


def updated(current: Model, sample: Sample, recount: Recount | None = None) -> tuple[Model, dict[str, Any]]:
    """The new version and its figures. The sample also holds the frauds, and the rows of those that were added before.

    A fraud of an earlier update stays unless its row is there and is no fraud any more.
    """
    assert current.scorer is not None
    base, earlier = without_update(current), current.scorer.lookalikes
    scorer = scorer_of(base, IndexCache())
    assert isinstance(scorer, NeighborScorer)
    space, rows = scorer.space, _in_order(sample.rows, base)
    known = earlier.frauds if earlier else ()
    present = {*rows[ROW].filter(pc.is_in(rows[ROW], pa.array(known, pa.string()))).to_pylist()}
    frauds = _Scored(base, scorer, _new_frauds(rows, scorer.index))
    ids = frauds.rows[ROW].to_pylist()
    withdrawn = present - {*rows[ROW].filter(rows[IS_FRAUD]).to_pylist()}
    absent = [id for id in known if id not in present][: MOST_FRAUDS - len(ids)]
    figures: dict[str, Any] = {
        "frauds": len(ids) + len(absent),
        "added": len({*ids} - {*known}),
        "withdrawn": len(withdrawn),
        "missed": int(frauds.passes.sum()),
    }
    if not figures["frauds"]:
        return base, figures | {"found": 0, "regions": 0, "alerts_per_day": None}

    ordinary, recent = _parts(base, scorer, rows)
    plain = (earlier.plain if earlier else PlainSpace.fit(space, ordinary)).with_categories(
        space, frauds.inputs, MOST_REGIONS
    )

    def traffic(sample: Sample, ordinary: pa.Table, recent: _Scored, spare: int) -> Traffic:
        rate, days = base.alerts_per_row, numbers(recent.rows, RECENT_DAY, np.int64)[recent.passes]
        points = plain.coordinates(space, ordinary), recent.points(plain).compress(recent.passes, axis=1)
        daily = rate * sample.recent / max(sample.days, 1)
        return Traffic(points[0], rate * sample.ordinary, points[1], days, daily, spare)

    def knowing(lookalikes: Lookalikes) -> Model:
        assert base.scorer is not None
        return base.model_copy(update={"scorer": base.scorer.model_copy(update={"lookalikes": lookalikes})})

    seen = traffic(sample, ordinary, recent, SPARE_ROWS if recount else 0)
    cases = frauds.rows[CASE].combine_chunks().dictionary_encode().indices.to_numpy()
    # A fraud that only just raised an alert needs a region too, as the weakest alerts give way to the new ones.
    alerts = recent.decided.ranks[~recent.passes & recent.is_left_to_cuts]
    weak = frauds.passes | (frauds.decided.ranks < (np.median(alerts) if len(alerts) else -np.inf))
    regions = fit_regions(Frauds(ids, frauds.points(plain), cases, weak), seen)
    # A region whose frauds are not all in this input cannot be fitted again.
    kept = [
        region
        for region in (earlier.regions if earlier else ())
        if region.frauds.keys() & absent and not region.frauds.keys() & withdrawn
    ]
    regions = seen.affordable(sorted([*kept, *regions], key=lambda region: len(region.frauds) == 1))
    lookalikes = Lookalikes(
        plain=plain, regions=(*regions,), frauds=(*ids, *absent), edge_score=IN_A_REGION, centre_score=IN_A_REGION
    )
    if recount:
        sample = recount(knowing(lookalikes))
        ordinary, recent = _parts(base, scorer, sample.rows)
        regions = traffic(sample, ordinary, recent, 0).affordable(regions)
    lookalikes = Lookalikes.model_validate(dict(lookalikes) | {"regions": regions} | _scores_in_regions(base, recent))

    def expected(model: Model) -> tuple[Floats, Floats]:
        """A lone fraud lies in the region that was drawn around it, which says nothing of tomorrow's alerts."""
        drawn = pa.array([id for region in regions if len(region.frauds) == 1 for id in region.frauds], pa.string())
        raised = lookalikes.raised(space, recent.inputs, recent.scores)
        scores = np.where(pc.is_in(recent.rows[ROW], drawn).to_numpy(), recent.scores, raised)
        return recent.by_case(recent.decided_by(model, scores))

    model, before = knowing(lookalikes), recent.by_case(recent.decided)[1].sum()
    if any(limit.quantity in BUDGETS for limit in (*base.goal.limits, *base.policy.rules.limits)):
        allowed = max(before, base.alerts_per_row * sample.recent)
        model = _within_budget(model, *expected(model), allowed)
    after = expected(model)[1].sum()
    now = frauds.decided_by(model, lookalikes.raised(space, frauds.inputs, frauds.scores))
    return model, figures | {
        "found": int((now.chances[frauds.passes] == 1).sum()),
        "regions": len(regions),
        "alerts_per_day": {"before": before / sample.days, "after": after / sample.days} if sample.days else None,
    }


@dataclass(frozen=True)
class _Scored:
    """Rows as the model without any update decides them."""

    model: Model
    scorer: NeighborScorer
    rows: pa.Table

    @cached_property
    def inputs(self) -> pa.Table:
        return self.scorer.inputs(self.rows)

    @cached_property
    def scores(self) -> Floats:
        scores = self.scorer.score(self.rows)
        return np.where(scores.statuses == 0, scores.values, np.nan)

    @cached_property
    def decided(self) -> Decided:
        return self.decided_by(self.model, self.scores)

    @property
    def passes(self) -> Bools:
        return self.decided.chances < 1

    @property
    def is_left_to_cuts(self) -> Bools:
        precedences = self.decided.precedences
        return np.ones(len(self.rows), bool) if precedences is None else precedences == 0

    def points(self, plain: PlainSpace) -> Vectors:
        return plain.coordinates(self.scorer.space, self.inputs)

    def decided_by(self, model: Model, scores: Floats) -> Decided:
        """A rule's alert ranks above all others, as no cut can take it back."""
        decided = Decisions(model, identity_columns(self.rows.column_names, model)).decide(self.rows, scores)
        if decided.precedences is None:
            return decided
        return decided._replace(ranks=np.where(decided.precedences > 0, np.inf, decided.ranks))

    def by_case(self, decided: Decided) -> tuple[Floats, Floats]:
        """The rank and the chance of each alert, highest first. A case's day raises one."""
        order: Ints = np.flatnonzero(decided.chances > 0)
        order = order[np.argsort(-decided.ranks[order], kind="stable")]
        if self.model.policy.rules.case and len(order):
            cases = case_numbers(*Decisions(self.model, []).cases(self.rows.take(order)))
            order = order[np.sort(np.unique(cases, return_index=True)[1])]
        return decided.ranks[order], decided.chances[order]


def _in_order(rows: pa.Table, model: Model) -> pa.Table:
    """Newest first, however Spark returned them."""
    newest = [(model.roles.time, "descending")] if model.roles.time else []
    return rows.sort_by([*newest, (ROW, "ascending")])


def _new_frauds(rows: pa.Table, index: StoredIndex) -> pa.Table:
    """Each once, and none that training indexed, however recent. Others of those same days are new."""
    frauds = rows.filter(rows[IS_FRAUD])
    for ids in index.rare_ids():
        frauds = frauds.filter(pc.invert(pc.is_in(frauds[ROW], key_texts("id", ids))))
    firsts = np.unique(frauds[ROW].to_numpy(), return_index=True)[1]
    return frauds.take(np.sort(firsts)[:MOST_FRAUDS])


def _parts(model: Model, scorer: NeighborScorer, rows: pa.Table) -> tuple[pa.Table, _Scored]:
    """The inputs of the ordinary rows, and the recent rows."""
    ordinary = space_inputs(rows.filter(rows[IS_ORDINARY]), scorer.space, model.timezone)
    return ordinary, _Scored(model, scorer, rows.filter(rows[RECENT_DAY].is_valid()))


def _scores_in_regions(model: Model, recent: _Scored) -> dict[str, float]:
    """Those of the middle half of the last band's alerts: a resemblance earns a review, and never a stricter band."""
    policy, curve = model.policy, model.probability
    cuts = np.array([policy.shared, *policy.by_segment.values()])[:, :, 0]
    alerts = recent.scores[(recent.decided.bands == policy.rules.cut_places[-1]) & recent.is_left_to_cuts]
    if policy.rules.ranks_by_loss and curve:
        least, most = 0.0, np.inf
        usual = np.interp(model.threshold.precision, curve.probabilities, curve.scores)
    else:
        least, most = np.nextafter(cuts[0, -1], np.inf), np.nextafter(cuts[:, :-1].min(initial=np.inf), -np.inf)
        usual = least
    edge, centre = np.quantile(alerts if len(alerts) else [usual], [0.25, 0.75]).clip(least, most).tolist()
    return {"edge_score": edge, "centre_score": centre}


def _within_budget(model: Model, ranks: Floats, chances: Floats, allowed: float) -> Model:
    """With the last band's cuts raised until these alerts, which are highest first, are no more than `allowed`."""
    if not len(over := np.flatnonzero(chances.cumsum() > allowed + 1e-6)):
        return model
    t, policy = float(ranks[over[0]]), model.policy
    tied = int((ranks == t).sum())
    p = float(allowed - chances[ranks > t].sum()) / tied if tied > 1 and model.goal.coin else 0.0

    def raised(cuts: Any) -> Any:
        return (*cuts[:-1], max(cuts[-1], (t, max(p, 0.0)), key=lambda cut: (cut[0], -cut[1])))

    shared, by_segment = raised(policy.shared), {name: raised(cuts) for name, cuts in policy.by_segment.items()}
    cut = dict(zip("tp", shared[-1], strict=True))
    bands = (*policy.bands[:-1], *(band.model_copy(update=cut) for band in policy.bands[-1:]))
    changes = {
        "policy": policy.model_copy(update={"shared": shared, "by_segment": by_segment, "bands": bands}),
        "threshold": model.threshold.model_copy(update=cut),
        "tuned_cut": TunedCut(threshold=model.threshold, policy=policy),
    }
    return model.model_copy(update=changes)
