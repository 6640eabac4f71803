"""One decision, flagged or not, with all that led to it."""

import logging
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.checks.findings import Gate
from rarecut.columns import keys
from rarecut.columns.times import wall_clock
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.explaining.examples import Examples, require_examples
from rarecut.explaining.normal_rows import NormalRows
from rarecut.explaining.odd_values import odd_values
from rarecut.explaining.reasons import RESEMBLES, reasons_of
from rarecut.features.arrow_inputs import space_inputs
from rarecut.filesystem import files
from rarecut.filesystem.uris import Location
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.scoring.columns import as_names
from rarecut.scoring.decision_record import (
    DecisionRecord,
    FeatureText,
    SimilarRow,
    SimilarRows,
    cuts_applied,
    described_rows,
    indexed_rare_rows,
    toss_of,
)
from rarecut.scoring.plans import choose_plan
from rarecut.scoring.unusual import Unusual
from rarecut.settings.jobs import ExplainSettings, ScoreSettings
from rarecut.settings.options import job
from rarecut.spark.alerts.limits import AlertLimits
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.columns import require_columns, require_dataframe
from rarecut.spark.inputs.days import DayRange, as_arrived, row_day, time_of
from rarecut.spark.inputs.keys import KEY_TYPES, key_text
from rarecut.spark.inputs.rules import rulebook_of
from rarecut.spark.nights.source import Night, Source
from rarecut.spark.search.scored_table import scored_table
from rarecut.spark.search.similar_rows import DISTANCE, IS_RARE, similar_rows
from rarecut.spark.workspace import collect_table
from rarecut.store import Store
from rarecut.store.versions import version_record
from rarecut.training.trained import TrainedModel, as_trained

SIMILAR_ROWS = 5
DECISION = ("score", "probability", "expected_loss", "novelty", "flagged", "action", "rule", "score_status")
_PREFIX = "_rarecut_explained_"
log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Explanation:
    """`summary` holds all that the page shows, as JSON values."""

    result: DecisionRecord

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.result.model_dump(exclude_unset=True)

    def write_report(self, path: Location) -> None:
        """Write the self-contained HTML page."""
        from rarecut.report.decision_page import decision_page

        files.write_bytes(path, decision_page(self.result).encode())

    def __repr__(self) -> str:
        return "Explanation(row={row!r}, flagged={flagged}, score={score})".format(**self.summary)

    def _repr_html_(self) -> str:
        from rarecut.report.decision_page import decision_page
        from rarecut.report.page import framed

        return framed(decision_page(self.result))


@job
def explain(input: DataFrame | Location, model: TrainedModel | Location, settings: ExplainSettings) -> Explanation:
    """Explain one row's decision: its score and cut, the reasons, the most similar known rows, and the version.

    Parameters
    ----------
    input : pyspark.sql.DataFrame, str or path
        The table that holds the row, as it was given for scoring.
    model : TrainedModel, str or path
        A model, or its store.

    Returns
    -------
    Explanation
        With its `summary` and `write_report(path)`. A notebook shows it as the page.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(400).selectExpr("id", "id % 100 AS x", "id % 100 >= 90 AS fraud")
    >>> model = rs.train(rows, id="id", label="fraud", scorer="knn", k=3, scaling="none")
    >>> rs.explain(rows, model, row=95).summary["reasons"][0]["text"]
    'x 95, usually 9 to 80'
    """
    source = Source(input, settings.where, settings.csv_options, past=settings.past, scored=settings.scored)
    trained, row = as_trained(model, settings.version), settings.row
    if not source.is_named:
        require_dataframe(input, "explain", "rarecut.Predictor.load(store).predict(rows, reasons=3)")
    if (id := trained.model.roles.id) is None:
        raise RarecutError(f"This model has no id column, so no row can be named. Train it with {option('id')}.")
    published = None if settings.scored is None else _published(Source(settings.scored), id, row, settings.prefix)
    if published and settings.version is None and published["model_version"] != trained.version:
        trained = as_trained(model, published["model_version"])
    chosen = trained.model

    log.info("Scoring the row")
    decided, day, faults = _decided(source, chosen, settings, trained.store)
    decision = {name: decided[_PREFIX + name][0].as_py() for name in DECISION if _PREFIX + name in decided.column_names}
    if published and published["model_version"] != chosen.version:
        published = None  # another version's decision
    if published:
        decision = _as_published(decision, published)
    examples, days, rules = Examples.read(chosen), chosen.trained_days, chosen.policy.rules
    has_score, reasons = decision["score"] is not None, None
    if decision.get("novelty") is not None:
        (reasons,) = odd_values(NormalRows.read(chosen), decided, settings.reasons)
    elif has_score and (examples or (chosen.scorer and chosen.scorer.lookalikes)):
        reasons = reasons_of(examples or require_examples(chosen), decided, np.array([True]), settings.reasons)[
            0
        ].as_py()
    segment, cuts = cuts_applied(chosen, decided, decision[rules.rank_by])
    record = DecisionRecord(
        row=str(decided[id][0]),
        id=id,
        day=day and str(day),
        label=chosen.roles.label,
        is_published=bool(published),
        is_trained_on=bool(chosen.scorer and day and days and days[0] <= day <= days[1]),
        rank_by=rules.rank_by,
        segment=segment,
        case=rules.case,
        cuts=cuts,
        toss=toss_of(chosen, decided),
        reasons=reasons,
        features=_described(chosen, examples, decided)[0],
        nearest=_nearest(source, chosen, examples, decided) if has_score else None,
        **decision,
        **faults,
        **version_record(chosen, Store(trained.store) if trained.store else None),
    )
    if settings.report:
        Explanation(record).write_report(settings.report)
    return Explanation(record)


def _is_row(frame: DataFrame, id: str, row: object) -> Column:
    """By key text. A whole number is compared as one, so that the scan can skip files."""
    require_columns(frame, [id])
    held, key = frame.schema[id].dataType, keys.key_text(str(row)) or ""
    if isinstance(held, T.IntegralType) and key.removeprefix("-").isdecimal() and len(key) < 19:
        return column(id) == int(key)
    return key_text(frame, id) == F.lit(key if isinstance(held, KEY_TYPES) else str(row))


def _only(rows: list[Any], id: str, row: object, table: str) -> Any:
    if not rows:
        raise RarecutError(f"{table} has no row whose {id!r} is {str(row)!r}. Check {option('row')}.")
    if rows[1:]:
        raise RarecutError(f"{table} has several rows whose {id!r} is {str(row)!r}. Choose one with {option('where')}.")
    return rows[0]


def _published(scored: Source, id: str, row: object, prefix: str) -> dict[str, Any]:
    frame = scored.whole()
    require_columns(frame, [prefix + "flagged", prefix + "model_version"], f"The scored table (see {option('prefix')})")
    names = [name for name in (*DECISION, "model_version") if prefix + name in frame.columns]
    rows = frame.where(_is_row(frame, id, row)).select(*(column(prefix + name).alias(name) for name in names))
    return _only(rows.take(2), id, row, "The scored table").asDict()


def _as_published(decision: dict[str, Any], published: dict[str, Any]) -> dict[str, Any]:
    now, then = decision["score"], published["score"]
    changed = (now is None) != (then is None) or (now is not None and not np.isclose(now, then, rtol=1e-5))
    if changed:
        message = (
            f"The row was published with a score of {then}, and now scores {now}, so it or its past has changed since. "
            "The reasons and the similar rows are those of the row as it is now."
        )
        warnings.warn(message, RarecutWarning, stacklevel=3)
    stale = dict.fromkeys(decision) if changed else decision
    # A run may seek more unusual rows than its version does, or none.
    if published.get("novelty") is not None or decision.get("novelty") is not None:
        decision = stale = stale | {"novelty": None, "action": None}
    return {name: published.get(name, stale[name]) for name in decision} | ({"score_now": now} if changed else {})


def _decided(
    source: Source, model: Model, settings: ExplainSettings, store: str | None
) -> tuple[pa.Table, Any, dict[str, Any]]:
    """The row with its features and its decision, its day, and the faults of its past."""
    row, gate = settings.row, Gate(settings.strict, settings.accept)
    id, time, case = str(model.roles.id), model.roles.time, model.policy.rules.case
    frame = source.read(model, None).rows
    rulebook, unusual = rulebook_of(frame, model, settings.lists), Unusual.of_some_rows(model)
    rows = frame.where(_is_row(frame, id, row))
    days = row_day(frame, model.roles) if time in frame.columns else None
    require_columns(frame, [case])
    matches = rows.select(F.lit(None) if days is None else days, key_text(frame, case or id)).take(2)
    day, row_case = _only(matches, id, row, source.name)
    if case and day and row_case is not None:  # whose highest row alone raises the alert
        rows = frame.where((key_text(frame, case) == F.lit(row_case)) & time_of(frame, model.roles).within(day, day))

    columns = as_names(model.scorer.space.columns if model.scorer else [])
    night = with_night_history(Night(rows), source, model, day and DayRange(day, day), columns)
    faults = gate.enforce(check_night_past(night, model, None, accepted_in(store, model, day))[1])
    scoring = ScoreSettings(keep=columns, probability=model.probability is not None, prefix=_PREFIX, quiet_days=0)
    scored = scored_table(night.rows, model, choose_plan(model.scorer), scoring, rulebook=rulebook, unusual=unusual)
    limits = AlertLimits.of(model, scoring, day_by_day=True)
    decided = limits.with_unusual(limits.settled(scored))
    return collect_table(decided.where(_is_row(decided, id, row))), day, faults


def _described(model: Model, examples: Examples | None, rows: pa.Table) -> list[dict[str, FeatureText]]:
    """Each row's features and, for an updated version, the confirmed fraud that it resembles."""
    described = described_rows(model, examples, rows)
    if not (model.scorer and (lookalikes := model.scorer.lookalikes)):
        return described
    alike = lookalikes.resemblances(model.scorer.space, space_inputs(rows, model.scorer.space, model.timezone))
    texts = (FeatureText(value=each.fraud if each else "none", usual="none") for each in alike)
    return [features | {RESEMBLES: text} for features, text in zip(described, texts, strict=True)]


def _nearest(source: Source, model: Model, examples: Examples | None, row: pa.Table) -> SimilarRows | None:
    if model.scorer is None:
        return None
    log.info("Looking for similar rows")
    space, id, time = model.scorer.space, str(model.roles.id), model.roles.time
    vector = space.encode(space_inputs(row, space, model.timezone)).vectors[0]
    frame = replace(source, where=None).read(model, None).rows
    past = None if source.past is None else Source(source.past, csv_options=source.csv_options).whole(model)
    past = past and as_arrived(past, model.roles)
    similar = similar_rows(frame, past, model, vector, row[id][0].as_py(), SIMILAR_ROWS)
    if similar is None:
        return SimilarRows(positive=indexed_rare_rows(model, vector, SIMILAR_ROWS), normal=[])
    times = similar[time] if time else pa.nulls(len(similar))
    times = wall_clock(times, model.timezone) if pa.types.is_timestamp(times.type) else times
    times = times.cast(pa.string()).to_pylist()
    nearest = SimilarRows(positive=[], normal=[])
    for place, features in enumerate(_described(model, examples, similar)):
        values = {name: feature.value for name, feature in features.items()}
        distance = similar[DISTANCE][place].as_py()
        entry = SimilarRow(id=str(similar[id][place]), distance=distance, time=times[place], values=values)
        (nearest.positive if similar[IS_RARE][place].as_py() else nearest.normal).append(entry)
    return nearest
