"""What a model can say of one decision."""

from typing import Any

import numpy as np
import pyarrow as pa

from rarecut.columns.keys import places_among
from rarecut.explaining.examples import Examples
from rarecut.explaining.nearest_positives import nearest_rare_rows
from rarecut.explaining.usual_values import feature_values, features_of
from rarecut.features.arrow_inputs import space_inputs
from rarecut.model.version import Model
from rarecut.record import Record
from rarecut.scoring.columns import identity_columns
from rarecut.scoring.decisions import Decisions, category_texts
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
    """`usual` is None for a model that has no examples."""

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


def described_rows(model: Model, examples: Examples | None, rows: pa.Table) -> list[dict[str, FeatureText]]:
    if model.scorer is None or not len(rows):
        return [{}] * len(rows)
    space = model.scorer.space
    features = examples.features if examples else features_of(space)
    values = feature_values(space, features, space_inputs(rows, space, model.timezone)).tolist()
    return [
        {
            feature.name: FeatureText(
                value=feature.value_text(value, rows[feature.column][row]),
                usual=feature.usual_text(value, rows[feature.column][row]) if examples else None,
            )
            for feature, value in zip(features, row_values, strict=True)
        }
        for row, row_values in enumerate(values)
    ]


def indexed_rare_rows(model: Model, vector: np.ndarray, count: int) -> list[SimilarRow]:
    """The nearest rare rows by the index alone, which holds their ids and not their values."""
    scorer = scorer_of(model, IndexCache())
    assert isinstance(scorer, NeighborScorer)
    shards = explanation_shards(scorer.index, INDEX_MEMORY)
    nearest = nearest_rare_rows(scorer.cache, scorer.index, shards, vector[None], np.array([True]), count)[0].as_py()
    return [SimilarRow(**row) for row in nearest]
