"""A frame's scored table, lazily: the workers call scoring/batch.py, under either plan."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from rarecut.batching import bundles, with_added
from rarecut.columns.times import no_time_column
from rarecut.columns.working import ID
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.batch import Scoring
from rarecut.scoring.columns import identity_columns, kept_names
from rarecut.scoring.decisions import CapLeaders, no_amounts
from rarecut.scoring.neighbor_search import IndexSearch, SpaceSearch
from rarecut.scoring.plans import Plan
from rarecut.scoring.scorers import STATUSES, NeighborScorer, not_a_score
from rarecut.scoring.unusual import Unusual
from rarecut.settings.jobs import ScoreSettings
from rarecut.spark.alerts.added_columns import AddedColumns, decision
from rarecut.spark.inputs.columns import NUMBERS, numbered, require_columns, require_features
from rarecut.spark.inputs.days import DayRange, day_in_span, time_of
from rarecut.spark.inputs.keys import coin_text, require_categories
from rarecut.spark.nights.counts import FeatureSample
from rarecut.spark.search.plans import search_frame


def scoring_of(
    rows: DataFrame,
    model: Model,
    plan: Plan,
    settings: ScoreSettings,
    rulebook: Rulebook | None = None,
    unusual: Unusual | None = None,
) -> Scoring:
    kept = kept_names(rows.columns, model, settings.keep, settings.prefix, AddedColumns.of(model, settings).reserved)
    asked: dict[str, Any] = {"probability": settings.probability, "reasons": settings.reasons}
    return Scoring(model, kept, settings.explain, plan.packed, rulebook=rulebook, unusual=unusual, **asked)


def scored_table(
    rows: DataFrame,
    model: Model,
    plan: Plan,
    settings: ScoreSettings,
    span: DayRange | None = None,
    sample: FeatureSample | None = None,
    *,
    rulebook: Rulebook | None = None,
    unusual: Unusual | None = None,
) -> DataFrame:
    """If the rows' `sample` has a folder, the workers of a replicated plan count it as they score.

    With `unusual`, the rows that have a novelty are candidates, for `AlertLimits.with_unusual` to choose among.
    """
    prefix, reserved = settings.prefix, AddedColumns.of(model, settings).reserved
    names, probability = kept_names(rows.columns, model, settings.keep, prefix, reserved), settings.probability
    scoring = scoring_of(rows, model, plan, settings, rulebook, unusual)
    identity, scorer = coin_text(rows, model.roles, identity_columns(names, model)), scoring.scorer
    if isinstance(scorer, NeighborScorer):
        require_features(rows, scorer.space)
    else:
        _require_score(rows, str(model.roles.score))
    _require_policy_columns(rows, model)
    if isinstance(scorer, NeighborScorer) or probability or not model.policy.rules.is_one_cut:
        working, columns = numbered(rows, [*names, *scoring.columns])
        # A worker spells a plain id itself, and only for the few rows that are tied.
        is_plain = model.roles.id and isinstance(rows.schema[model.roles.id].dataType, T.IntegralType | T.StringType)
        coin = [identity.alias(ID)] if scoring.coin_columns and not is_plain else []
        if plan.packed and isinstance(scorer, NeighborScorer):
            scores = _sharded(rows.select(*columns, *coin), working, names, scoring, plan)
        else:
            # Under cases or rules, or over several days, a weak alert may outlast stronger ones.
            is_one_queue = not (model.policy.rules.case or rulebook or (span and span.first < span.last))
            cap = settings.max_alerts if is_one_queue and is_plain else None
            scores = _replicated(rows, [*columns, *coin], working, names, scoring, sample, cap)
        kept = [F.col(working[name]).alias(name, metadata=rows.schema[name].metadata) for name in names]
        added = {name: F.col(name) for name in scoring.schema.names}
        added["score_status"] = F.array(*map(F.lit, STATUSES))[added["score_status"].cast("int")]
    else:
        scores, kept, added = rows, list(map(column, names)), _outside_scores(model, identity)
    added["model_version"], added["scorer_version"] = (
        F.lit(n).cast("int") for n in (model.version, model.scorer_version)
    )
    scored = scores.select(*kept, *(added[name].alias(prefix + name) for name in reserved if name in added))
    if span is None:
        return scored
    return scored.withColumn(prefix + "score_date", day_in_span(scored, model.roles.time, model.timezone, span))


def _replicated(
    rows: DataFrame,
    columns: list[Column],
    working: dict[str, str],
    names: list[str],
    scoring: Scoring,
    sample: FeatureSample | None,
    cap: int | None,
) -> DataFrame:
    """The kept columns under their working names, and what `scoring` adds."""
    counter, folder = (sample.counter, sample.folder) if sample else (None, None)
    frame = rows.select(*columns, sample.drawn) if sample and folder else rows.select(*columns)
    kept, added = [working[name] for name in names], scoring.schema
    real_names = [*working, *frame.columns[len(working) :]]

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tables: Iterator[pa.Table] = (
            pa.Table.from_batches(part).rename_columns(real_names) for part in bundles(batches)
        )
        if counter and folder and (task := TaskContext.get()):
            tables = counter.watching(tables, task.partitionId(), folder)
        leaders = None if cap is None else CapLeaders(cap)
        for table in tables:
            decisions = scoring.score(table, leaders=leaders)
            yield from with_added(table.select(names).rename_columns(kept), decisions, added.names)

    return frame.mapInArrow(score, T.StructType([*frame.select(*kept).schema, *from_arrow_schema(added)]))


def _sharded(frame: DataFrame, working: dict[str, str], names: list[str], scoring: Scoring, plan: Plan) -> DataFrame:
    """As `_replicated`."""
    real_names, kept = {alias: name for name, alias in working.items()}, [working[name] for name in names]
    scorer = scoring.scorer
    assert isinstance(scorer, NeighborScorer)

    def renamed(rows: pa.Table) -> pa.Table:
        return rows.rename_columns([real_names.get(name, name) for name in rows.column_names])

    searches = [
        SpaceSearch(
            IndexSearch(index, plan.of_space(number), scorer.neighbors, space.dimensions),
            lambda rows, number=number: scorer.queries(renamed(rows), number),  # type: ignore[misc]
        )
        for number, (space, index) in enumerate(zip(scorer.spaces, scorer.indexes, strict=True))
    ]
    return search_frame(
        searches,
        frame,
        [*kept, ID] if ID in frame.columns else kept,
        lambda rows, results: scoring.finish(renamed(rows), results),
        scoring.schema,
        reads_rows=scorer.reads_rows
        or bool(scoring.reasons or scoring.explain or scoring.unusual or scoring.rules.rules),
    )


def _require_policy_columns(rows: DataFrame, model: Model) -> None:
    require_categories(rows, rules := model.policy.rules)
    if rules.case and not (time := time_of(rows, model.roles)).has_days:
        raise no_time_column(time.name, "numbers")
    if rules.ranks_by_loss:
        require_columns(rows, [amount := str(model.roles.amount)])
        if not isinstance(held := rows.schema[amount].dataType, NUMBERS):
            raise no_amounts(amount, held.simpleString())


def _require_score(rows: DataFrame, name: str) -> None:
    require_columns(rows, [name])
    if not isinstance(held := rows.schema[name].dataType, T.NumericType | T.NullType):
        raise not_a_score(name, held.simpleString())


def _outside_scores(model: Model, identity: Column) -> dict[str, Column]:
    """As OutsideScorer gives them. A comparison needs no Python worker."""
    score = F.nanvl(column(str(model.roles.score)).cast("double"), F.lit(None))
    probability, flagged = decision(score, identity, model.threshold, model.seed)
    status = F.when(score.isNull(), "missing_score").otherwise("ok")
    return {"score": score, "flag_probability": probability, "flagged": flagged, "score_status": status}
