"""One decision, flagged or not, with all that led to it."""

import logging
import warnings
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.checks.findings import Gate
from rarecut.checks.masking import Mask
from rarecut.columns import keys
from rarecut.columns.times import wall_clock
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.explaining.wording import row_noun
from rarecut.features.arrow_inputs import space_inputs
from rarecut.filesystem import files
from rarecut.filesystem.uris import Location
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.scoring.columns import as_names
from rarecut.scoring.decision_record import (
    DecisionRecord,
    SimilarRow,
    SimilarRows,
    cuts_applied,
    described_rows,
    indexed_rare_rows,
    masked_reasons,
    reasons_for,
    toss_of,
)
from rarecut.scoring.payments import Payment, cell_texts, owner_column, payments_of, shown_columns
from rarecut.scoring.plans import choose_plan
from rarecut.scoring.unusual import Unusual
from rarecut.settings.jobs import ExplainSettings, ScoreSettings
from rarecut.settings.options import job
from rarecut.spark.alerts.limits import AlertLimits
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.collecting import collected, plain_columns
from rarecut.spark.inputs.columns import require_columns, require_dataframe
from rarecut.spark.inputs.days import DayRange, as_arrived, row_day, time_of
from rarecut.spark.inputs.keys import KEY_TYPES, key_text
from rarecut.spark.inputs.rules import rulebook_of
from rarecut.spark.nights.source import Night, Source
from rarecut.spark.search.scored_table import scored_table
from rarecut.spark.search.similar_rows import DISTANCE, IS_RARE, similar_rows
from rarecut.spark.search.timeline import Timeline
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
    """Explain one row's decision: the row, its score and cut, the reasons, its card's recent rows and similar ones.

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
    scored = None if settings.scored is None else Source(settings.scored).whole()
    published = None if scored is None else _published(scored, id, row, settings.prefix)
    if published and settings.version is None and published["model_version"] != trained.version:
        trained = as_trained(model, published["model_version"])
    chosen = trained.model

    log.info("Scoring the row")
    own, day, timeline, recent, faults = _decided(source, chosen, settings, trained.store)
    decided, mask = recent[:1], Mask.of(chosen, own, unmask=settings.unmask)
    decision = {name: decided[_PREFIX + name][0].as_py() for name in DECISION if _PREFIX + name in decided.column_names}
    if published and published["model_version"] != chosen.version:
        published = None  # another version's decision
    if published:
        decision = _as_published(decision, published)
    days, rules, has_score, reasons = chosen.trained_days, chosen.policy.rules, decision["score"] is not None, None
    if has_score:
        (reasons,) = reasons_for(chosen, decided, np.array([decision.get("novelty") is not None]), settings.reasons)
    if decision.get("rule"):
        decision["rule"] = mask.text(decision["rule"])
    segment, cuts = cuts_applied(chosen, decided, decision[rules.rank_by])
    if segment and segment.value:
        segment = segment.model_copy(update={"value": mask.cell(segment.column, segment.value)})
    payments, alert = _recent(timeline, recent, scored if published else None, settings.prefix, mask)
    version = version_record(chosen, Store(trained.store) if trained.store else None)
    for made_with in (origin["settings"] for origin in version["origins"]):
        made_with.update({"where": mask.text(made_with["where"])} if made_with.get("where") else {})
        made_with.update({"rules": list(map(mask.text, made_with["rules"]))} if made_with.get("rules") else {})
    record = DecisionRecord(
        row=cell_texts(decided, id, chosen, mask)[0],
        id=id,
        day=str(day) if day else None,
        label=chosen.roles.label,
        noun=row_noun(chosen),
        payment={name: cell_texts(own, name, chosen, mask)[0] for name in own.column_names},
        owner=timeline.owner if timeline else None,
        timeline=payments,
        alert=alert,
        is_published=bool(published),
        is_trained_on=bool(chosen.scorer and day and days and days[0] <= day <= days[1]),
        rank_by=rules.rank_by,
        segment=segment,
        case=rules.case,
        cuts=cuts,
        toss=toss_of(chosen, decided),
        reasons=reasons and masked_reasons(reasons, mask),
        features=described_rows(chosen, decided, mask)[0],
        nearest=_nearest(source, chosen, decided, mask) if has_score else None,
        **decision,
        **faults,
        **version,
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


def _published(frame: DataFrame, id: str, row: object, prefix: str) -> dict[str, Any]:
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


class _Decided(NamedTuple):
    """`own` is the row as it came. `recent` has it first, and then its timeline's, with features and decisions."""

    own: pa.Table
    day: date | None
    timeline: Timeline | None
    recent: pa.Table
    faults: dict[str, Any]


def _decided(source: Source, model: Model, settings: ExplainSettings, store: str | None) -> _Decided:
    row, gate, id = settings.row, Gate(settings.strict, settings.accept), str(model.roles.id)
    frame = source.read(model, None).rows
    rulebook, unusual = rulebook_of(frame, model, settings.lists), Unusual.of_some_rows(model)
    rows = frame.where(_is_row(frame, id, row))
    require_columns(frame, [model.policy.rules.case])
    owner = owner_column(model) if owner_column(model) in frame.columns else None
    days = row_day(frame, model.roles) if model.roles.time in frame.columns else None
    place = [F.lit(None).cast("string")] * 2 if days is None else [days, time_of(frame, model.roles).seconds]
    names = [name for name in plain_columns(frame) if name != model.roles.clock]
    matches = collected(rows.select(*place, key_text(frame, owner or id), *map(column, names)).limit(2))
    day, seconds, key = _only(
        list(zip(*(one.to_pylist() for one in matches.columns[:3]), strict=True)), id, row, source.name
    )
    span, timeline = day and DayRange(day, day), None
    if owner and day and key is not None:
        span = (timeline := Timeline(model, owner, key, day)).span(frame)
        rows = timeline.owned(frame).where(time_of(frame, model.roles).within(*span))

    columns = as_names([*(model.scorer.space.columns if model.scorer else []), *shown_columns(model, names)])
    night = with_night_history(Night(rows), source, model, span, columns)
    if model.history and night.past and day:  # only the row's own past must be whole
        counts = {seen: n for seen, n in night.past.counts.items() if seen >= model.history.recipe.first_day_seen(day)}
        night = night._replace(past=night.past._replace(days=[day], counts=counts))
    faults = gate.enforce(check_night_past(night, model, None, accepted_in(store, model, day))[1])
    scoring = ScoreSettings(keep=columns, probability=model.probability is not None, prefix=_PREFIX, quiet_days=0)
    scored = scored_table(night.rows, model, choose_plan(model.scorer), scoring, rulebook=rulebook, unusual=unusual)
    limits = AlertLimits.of(model, scoring, day_by_day=True)
    decided = limits.with_unusual(limits.settled(scored))
    if timeline:
        decided = timeline.nearest(decided, _is_row(decided, id, row), seconds, _PREFIX)
    return _Decided(pa.table(matches.columns[3:], names), day, timeline, collected(decided), faults)


def _recent(
    timeline: Timeline | None, rows: pa.Table, scored: DataFrame | None, prefix: str, mask: Mask
) -> tuple[list[Payment], Payment | None]:
    """The timeline's rows in order, and the one that raised the case's alert."""
    if timeline is None:
        return [], None
    model, alert = timeline.model, None
    columns = shown_columns(model, {*rows.column_names} - {*model.history_names})
    payments = [
        one.model_copy(update={"is_published": False}) for one in payments_of(rows, model, columns, _PREFIX, mask)
    ]
    if scored is not None:
        payments = timeline.as_published(payments, scored, prefix)
    if model.policy.rules.case:
        that_day = (one for one in payments if one.flagged and str(one.time).startswith(str(timeline.day)))
        alert = (
            next(that_day, None) if scored is None or payments[0].flagged else timeline.published_alert(scored, prefix)
        )
    return sorted(payments, key=lambda one: (one.time or "", one.id or "")), alert


def _nearest(source: Source, model: Model, row: pa.Table, mask: Mask) -> SimilarRows | None:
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
        return SimilarRows(positive=indexed_rare_rows(model, row, SIMILAR_ROWS)[0], normal=[])
    times = similar[time] if time else pa.nulls(len(similar))
    times = wall_clock(times, model.timezone) if pa.types.is_timestamp(times.type) else times
    times = times.cast(pa.string()).to_pylist()
    nearest = SimilarRows(positive=[], normal=[])
    for place, features in enumerate(described_rows(model, similar, mask)):
        values = {name: feature.value for name, feature in features.items()}
        distance = similar[DISTANCE][place].as_py()
        entry = SimilarRow(id=str(similar[id][place]), distance=distance, time=times[place], values=values)
        (nearest.positive if similar[IS_RARE][place].as_py() else nearest.normal).append(entry)
    return nearest
