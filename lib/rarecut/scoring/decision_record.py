"""What a model can say of one decision."""

from typing import Any

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools
from rarecut.checks.masking import Mask
from rarecut.columns.keys import places_among
from rarecut.explaining.examples import Examples, has_reasons, require_examples
from rarecut.explaining.nearest_positives import nearest_rare_rows
from rarecut.explaining.normal_rows import NormalRows
from rarecut.explaining.odd_values import odd_values
from rarecut.explaining.reasons import RESEMBLES, reasons_of
from rarecut.explaining.usual_values import Feature, every_feature, feature_values
from rarecut.explaining.wording import Reason, Wording
from rarecut.features.arrow_inputs import space_inputs
from rarecut.model.version import Model
from rarecut.record import Record
from rarecut.scoring.columns import identity_columns
from rarecut.scoring.decisions import Decisions, category_texts
from rarecut.scoring.payments import Payment
from rarecut.scoring.plans import INDEX_MEMORY, explanation_shards
from rarecut.scoring.scorers import NeighborScorer, scorer_of
from rarecut.store.index_files import IndexCache


class SegmentCut(Record):
    column: str
    value: str | None
    own_cut: bool


class AppliedCut(Record):
    band: str | None
    t: float
    p: float
    is_tied: bool


class FeatureText(Record):
    """`usual` is None where the model keeps no normal values of the feature."""

    value: str
    usual: str | None


class SimilarRow(Record):
    """A row that only the index knows has no time and no values."""

    id: str | None
    distance: float
    time: str | None = None
    values: dict[str, str] | None = None


class SimilarRows(Record):
    positive: list[SimilarRow]
    normal: list[SimilarRow]


class DecisionRecord(Record):
    """One row's decision. A field that has a default is set only where the model or its store has such a thing."""

    row: str
    id: str
    day: str | None
    label: str
    noun: str  # what a row is called
    payment: dict[str, str]  # the row's own columns
    owner: str | None
    timeline: list[Payment]  # the owner's recent rows, in order
    alert: Payment | None  # the row that raised the alert of its case
    score: float | None
    probability: float | None = None
    expected_loss: float | None = None
    flagged: bool
    action: str | None = None
    rule: str | None = None
    novelty: float | None = None  # of an unusual row, whose reasons then say what is odd
    score_status: str
    score_now: float | None = None  # set where it differs from the published score
    is_published: bool
    is_trained_on: bool
    rank_by: str
    segment: SegmentCut | None
    case: str | None
    cuts: list[AppliedCut]
    toss: float
    reasons: list[dict[str, Any]] | None  # as in a scored table
    features: dict[str, FeatureText]
    nearest: SimilarRows | None
    faults: list[dict[str, Any]]
    version: int | None
    scorer_version: int | None
    scorer: str
    trained_days: list[str] | None
    tuned_through: str | None
    origins: list[dict[str, Any]]
    created: str | None = None
    promoted: list[dict[str, Any]] | None = None
    is_current: bool | None = None


def cuts_applied(model: Model, row: pa.Table, rank: float | None) -> tuple[SegmentCut | None, list[AppliedCut]]:
    """The row's segment, and the cuts that it was held against, strictest first."""
    policy, rules = model.policy, model.policy.rules
    segment, cuts = None, policy.shared
    if rules.segment:
        texts, names = category_texts(rules.segment, row[rules.segment], as_written=True), [*policy.by_segment]
        place = places_among(texts, names)[0].as_py()
        value = texts[0].as_py() if place is None else names[place]
        segment = SegmentCut(column=rules.segment, value=value, own_cut=value in policy.by_segment)
        cuts = policy.by_segment.get(value, cuts)
    bands: list[str | None] = [*rules.band_names] or [None]
    return segment, [
        AppliedCut(band=band, t=t, p=p, is_tied=rank == t) for band, (t, p) in zip(bands, cuts, strict=True)
    ]


def toss_of(model: Model, row: pa.Table) -> float:
    return float(Decisions(model, identity_columns(row.column_names, model)).tosses(row)[0])


def reasons_for(model: Model, rows: pa.Table, is_unusual: Bools, count: int) -> list[list[Reason] | None]:
    """Each scored row's, as a scored table has them. None where the version cannot give any."""
    reasons: list[list[Reason] | None] = [None] * len(rows)
    if has_reasons(model):
        reasons = reasons_of(require_examples(model), rows, ~is_unusual, count).to_pylist()
    if is_unusual.any():
        odd = odd_values(NormalRows.read(model), rows.filter(pa.array(is_unusual)), count, Wording.of(model))
        for place, own in zip(np.flatnonzero(is_unusual), odd, strict=True):
            reasons[place] = own
    return reasons


def masked_reasons(reasons: list[Reason], mask: Mask) -> list[Reason]:
    """A confirmed fraud's id stays whole."""
    return [reason if reason["feature"] == RESEMBLES else mask.reason(reason) for reason in reasons]


def described_rows(model: Model, rows: pa.Table, mask: Mask) -> list[dict[str, FeatureText]]:
    """Every feature of each row and, for an updated version, the confirmed fraud that it resembles."""
    if model.scorer is None or not len(rows):
        return [{}] * len(rows)
    space, known = model.scorer.space, _with_usual_values(model)
    inputs = space_inputs(rows, space, model.timezone)
    features = [known.get(feature.name, feature) for feature in every_feature(space, inputs)]

    def text(feature: Feature, value: float, row: int) -> FeatureText:
        name, held = feature.name, (value, rows[feature.column][row])
        usual = mask.usual(name, feature.usual_text(*held)) if name in known else None
        return FeatureText(value=mask.cell(name, feature.value_text(*held)), usual=usual)

    described = [
        {feature.name: text(feature, value, row) for feature, value in zip(features, values, strict=True)}
        for row, values in enumerate(feature_values(space, features, inputs).tolist())
    ]
    if lookalikes := model.scorer.lookalikes:
        for own, alike in zip(described, lookalikes.resemblances(space, inputs), strict=True):
            own[RESEMBLES] = FeatureText(value=alike.fraud if alike else "none", usual="none")
    return described


def _with_usual_values(model: Model) -> dict[str, Feature]:
    features = []
    if model.scorer and model.scorer.novelty:  # whose rows also have the features that the distances leave out
        normal = NormalRows.read(model)
        features += [feature.knowing(values) for feature, values in zip(normal.features, normal.values.T, strict=True)]
    if examples := Examples.read(model):
        features += examples.features
    return {feature.name: feature for feature in features}


def indexed_rare_rows(model: Model, rows: pa.Table, count: int) -> list[list[SimilarRow]]:
    """Each row's nearest rare rows by the index alone, which holds their ids and not their values."""
    scorer = scorer_of(model, IndexCache())
    assert isinstance(scorer, NeighborScorer)
    shards, vectors = explanation_shards(scorer.index, INDEX_MEMORY), scorer.space.encode(scorer.inputs(rows)).vectors
    nearest = nearest_rare_rows(scorer.cache, scorer.index, shards, vectors, np.ones(len(rows), bool), count)
    return [[SimilarRow(**row) for row in own] for own in nearest.to_pylist()]
