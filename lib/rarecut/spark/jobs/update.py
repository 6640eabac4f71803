"""The frauds confirmed since training join the current version, with no new index."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Fault, Gate
from rarecut.checks.soundness import as_promoted
from rarecut.columns.working import DAY, KIND, MATURED, RULE
from rarecut.errors import DataNotReadyError, RarecutError, option
from rarecut.filesystem.uris import Location
from rarecut.lake.names import column
from rarecut.lake.reading import current_state
from rarecut.model.origin import Origin
from rarecut.model.version import Model
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.columns import as_names, deciding_names
from rarecut.scoring.plans import choose_plan
from rarecut.settings.jobs import ScoreSettings
from rarecut.settings.options import job
from rarecut.settings.update import UpdateSettings
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.collecting import collected
from rarecut.spark.inputs.columns import require_columns, require_dataframe, require_features
from rarecut.spark.inputs.days import DayRange, row_day, time_of, today
from rarecut.spark.inputs.keys import key_text
from rarecut.spark.inputs.label_join import label_settings
from rarecut.spark.inputs.labels import LabelReading, Tally
from rarecut.spark.inputs.rules import rulebook_of
from rarecut.spark.nights.source import Night, Source
from rarecut.spark.search.scored_table import scored_table
from rarecut.store import Store
from rarecut.training.update import (
    CASE,
    IN_A_REGION,
    IS_FRAUD,
    IS_ORDINARY,
    MARKS,
    RECENT_DAY,
    ROW,
    Sample,
    updated,
)

ORDINARY_DAYS, RECENT_DAYS = 14, 7
FEWEST_ORDINARY = 200
SAMPLED_ROWS = 50_000  # of each of the two samples, and of the frauds
# With fewer alerts than the first, a sample cannot show what a region adds. Spark then looks through more rows.
FEWEST_ALERTS, RECOUNTED_ALERTS = 200, 2000
_WAS_ADDED, _PREFIX = "_rarecut_update_was_added", "_rarecut_updated_"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Updated:
    """`model` is the new version, or the current one if nothing has changed."""

    model: Model
    summary: dict[str, Any]

    @property
    def version(self) -> int | None:
        return self.summary["version"]

    def __repr__(self) -> str:
        return "Updated(version={version}, added={added}, withdrawn={withdrawn})".format(**self.summary)


@job
def update(input: DataFrame | Location, model: str | os.PathLike[str], settings: UpdateSettings) -> Updated:
    """Add the frauds confirmed since training to a store's current version, and take out those that were withdrawn.

    Rows like them then reach the last band's cut. Under a budget of alerts, that cut rises to make room.

    Parameters
    ----------
    input : pyspark.sql.DataFrame, str or path
        The rows as they are given for scoring, best from two weeks before training's last day. A fraud counts as
        soon as it has its label, whatever the delay.
    model : str or path
        The model store. The new version becomes current, unless the store is on hold.

    Returns
    -------
    Updated
        Its `summary` has the frauds "added" and "withdrawn", the "version", whether it was "promoted", and the
        "reason".

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(400).selectExpr("id", "id % 100 AS x", "id % 100 >= 90 AS fraud")
    >>> _ = rs.train(rows, id="id", label="fraud", scorer="knn", k=3, scaling="none").save("update_example")
    >>> attack = spark.range(400, 405).selectExpr("id", "-id AS x", "true AS fraud")
    >>> rs.update(rows.union(attack), "update_example")
    Updated(version=2, added=5, withdrawn=0)
    >>> rs.score(attack, "update_example").where("flagged").count()
    5
    """
    if not isinstance(input, str | os.PathLike):
        require_dataframe(input, "update", "rarecut.sklearn.AutoClassifier, fitted again")
    if not isinstance(model, str | os.PathLike):
        raise RarecutError(f"update takes a model store's path, not a {type(model).__name__}. Save the model first.")
    store, gate = Store(model), Gate(settings.strict, settings.accept)
    current = require_updatable(as_promoted(store.load(check_index=False), store))
    source = Source(input, settings.where, settings.csv_options, past=settings.past)
    origin = Origin.of_job("update", settings, current_state(source.spark, source.name) if source.is_named else None)

    with source.repeatable(settings.workspace) as source:
        reading = _labels(source, current, settings)
        labelled = reading.checked(reading.tally(), both_classes=False, usual_rate=current.positive_rate)
        # Verdicts on a few alerts are enough here, so days without any are no fault.
        faults = [fault for fault in labelled.faults if fault.kind != "stale_labels"]
        rows = _Rows.of(source, current, reading, labelled.tally)
        rows = replace(rows, rulebook=rulebook_of(reading.rows, current, settings.lists))
        log.info("Reading the confirmed frauds")
        night = rows.drawn(SAMPLED_ROWS, with_frauds=True)
        faults += _past_faults(night, current, store)
        notes = {name: note for name, note in labelled.notes.items() if name != "stale_days"}
        notes |= {"version": None, "promoted": False, "previous_version": current.version, "dry_run": settings.dry_run}
        notes |= gate.enforce(faults, notes)

        sizes = [part.rows for part in (rows.ordinary, rows.recent) if part.rows > SAMPLED_ROWS]
        is_too_small = bool(sizes) and current.alerts_per_row * SAMPLED_ROWS < FEWEST_ALERTS
        new, figures = updated(current, rows.sample(night.rows, SAMPLED_ROWS), rows.recount if is_too_small else None)

    if daily := figures["alerts_per_day"]:
        share = rows.recent.share(rows.recounted if is_too_small else SAMPLED_ROWS)
        figures["alerts_per_day"] = {when: round(float(alerts) / share, 2) for when, alerts in daily.items()}
    summary = notes | figures | new.cut_summary()
    if new.model_dump(include={"scorer", "policy"}) == current.model_dump(include={"scorer", "policy"}):
        return Updated(current, summary | {"reason": "unchanged"})
    origins = (*(earlier for earlier in current.origins if earlier.job != origin.job), origin)
    new = new.model_copy(update={"origins": origins, "evidence": new.evidence | {"update": figures}})
    if settings.dry_run:
        return Updated(new, summary | {"reason": "held" if store.held() else "updated"})
    new = store.add(new)
    assert new.version is not None
    promoted = store.promote(new.version, "updated", instead_of=current.version)
    return Updated(
        new, summary | {"version": new.version, "promoted": promoted, "reason": "updated" if promoted else "held"}
    )


def require_updatable(model: Model) -> Model:
    if model.scorer is None:
        raise RarecutError("update compares rows' features, but this model only cuts an outside score. Retune it.")
    if model.roles.id is None:
        raise RarecutError(f"This model has no id column, so no fraud can be named. Train it with {option('id')}.")
    return model


def _labels(source: Source, model: Model, settings: UpdateSettings) -> LabelReading:
    """Of the rows from training's last days on. Label settings that are given hold for this run alone."""
    given = settings.given
    roles = model.roles.model_copy(update={"label": given.get("label", model.roles.label), "weight": None})
    labels, listed = label_settings(**{name: given.get(name, stored) for name, stored in model.labels})
    frame = source.read(model, None, [roles.label]).rows
    if days := model.trained_days:
        first = max(days[0], days[1] - timedelta(ORDINARY_DAYS - 1))
        frame = frame.where(time_of(frame, roles).within(first, settings.as_of or today(model.timezone)))
    return LabelReading.of(frame, roles.model_copy(update={"amount": None}), labels, listed, settings.as_of)


def _past_faults(night: Night, model: Model, store: Store) -> list[Fault]:
    """Training's first days may have had no whole past either, and are not asked for one now."""
    if not (night.past and model.history and model.trained_days):
        return []
    began, first_day_seen = model.history.began or date.max, model.history.recipe.first_day_seen
    days = [day for day in night.past.days if day > model.trained_days[1] or first_day_seen(day) >= began]
    accepted = accepted_in(store.uri, model, min(days, default=None))
    return check_night_past(night._replace(past=night.past._replace(days=days)), model, None, accepted)[1]


class _Part(NamedTuple):
    """Some of the rows, and how many they are."""

    holds: Column
    rows: int

    def share(self, most: float) -> float:
        return min(most / max(self.rows, 1), 1.0)


@dataclass(frozen=True)
class _Rows:
    """The labelled `frame`, with the rows of each of its days, and the parts that samples are drawn from."""

    source: Source
    model: Model
    frame: DataFrame
    sizes: dict[date, int]
    frauds: _Part
    ordinary: _Part
    recent: _Part
    recent_days: int
    rulebook: Rulebook | None = None

    @classmethod
    def of(cls, source: Source, model: Model, reading: LabelReading, tally: Tally) -> "_Rows":
        def part(holds: Column, counts: Callable[[Any], Any]) -> _Part:
            return _Part(F.coalesce(holds, F.lit(False)), sum(group["rows"] for group in tally if counts(group)))

        sizes, kind = Counter[date](), F.col(KIND)
        frauds, recent, days = part(kind > 0, lambda group: group[KIND]), part(F.lit(True), bool), [date.min]
        # Later rows may hide an attack that nobody has confirmed, so they are ordinary only for want of better.
        choices = [
            part((kind == 0) & reading.checks[MATURED], lambda group: group[KIND] == 0 and group[MATURED]),
            part(~frauds.holds, lambda group: not group[KIND]),
        ]
        if model.trained_days and (day := row_day(reading.rows, model.roles)) is not None:
            for group in tally:
                sizes[group[DAY]] += group["rows"]
            last = model.trained_days[1]
            days = sorted(later for later in sizes if later > last)[-RECENT_DAYS:]
            recent = part(day >= F.lit(days[0]) if days else F.lit(False), lambda group: group[DAY] in days)
            trained = part(~frauds.holds & (day <= F.lit(last)), lambda group: not group[KIND] and group[DAY] <= last)
            choices.insert(0, trained)
        ordinary = next((choice for choice in choices if choice.rows >= FEWEST_ORDINARY), None)
        if ordinary is None:
            raise (RarecutError if tally else DataNotReadyError)(
                f"{source.name} has {choices[-1].rows:,} rows that are no fraud, from training's last days on, and "
                f"update needs {FEWEST_ORDINARY} to tell what sets a fraud apart. Give {option('input')} all the rows, "
                f"and any list of frauds as {option('label_table')}."
            )
        return cls(source, model, reading.rows, dict(sorted(sizes.items())), frauds, ordinary, recent, len(days))

    @property
    def columns(self) -> list[str]:
        roles, rules = self.model.roles, self.model.policy.rules
        names = [roles.id, roles.time, roles.amount if rules.ranks_by_loss else None, *rules.columns]
        return as_names([*filter(None, names), *deciding_names(self.model), *MARKS])

    @property
    def recounted(self) -> float:
        return RECOUNTED_ALERTS / max(self.model.alerts_per_row, 1e-12)

    def drawn(self, most: float, *, with_frauds: bool) -> Night:
        """About so many rows of each part, with MARKS and any history."""
        model, frame, id = self.model, self.frame, str(self.model.roles.id)
        assert model.scorer is not None
        case, keys = model.policy.rules.case, model.history.recipe.key_columns if model.history else ()
        require_columns(frame, [group := next(filter(None, [case, model.roles.group, *keys, id]))])
        # A case is drawn whole, as its rows share an alert.
        drawn_by = F.coalesce(key_text(frame, case or id), key_text(frame, id))
        draw = F.pmod(F.xxhash64(drawn_by, F.lit(model.seed)), F.lit(2**30)) / 2**30
        frauds, ordinary, recent = (
            part.holds & (draw < part.share(most)) for part in (self.frauds, self.ordinary, self.recent)
        )
        day = row_day(frame, model.roles) if self.sizes else None
        marks = {
            ROW: key_text(frame, id),
            CASE: F.coalesce(key_text(frame, group), key_text(frame, id)),
            IS_FRAUD: self.frauds.holds & column(id).isNotNull(),
            IS_ORDINARY: ordinary,
            RECENT_DAY: F.when(recent, F.lit(0) if day is None else F.unix_date(day)),
        }
        rows, wanted = frame.withColumns(marks), (ordinary | recent | frauds if with_frauds else ordinary | recent)
        if with_frauds and (earlier := model.scorer.lookalikes):
            ids = F.explode(F.from_json(F.lit(json.dumps(earlier.frauds)), "array<string>"))
            added = frame.sparkSession.range(1).select(ids.alias(ROW), F.lit(True).alias(_WAS_ADDED))
            rows, wanted = rows.join(F.broadcast(added), ROW, how="left"), wanted | F.col(_WAS_ADDED)
        span = DayRange(min(self.sizes), max(self.sizes)) if self.sizes else None
        night = Night(rows.where(wanted).drop(KIND), sizes=self.sizes or None)
        night = with_night_history(night, self.source, model, span, MARKS)
        require_features(night.rows, model.scorer.space)
        require_columns(night.rows, self.columns)
        return night

    def sample(self, rows: DataFrame, most: float) -> Sample:
        table = collected(rows.select(*map(column, self.columns)))
        counts = (min(part.rows, most) for part in (self.ordinary, self.recent))
        if self.rulebook:
            table = table.append_column(RULE, [self.rulebook.decide(table)])
        return Sample(table, *counts, self.recent_days)  # type: ignore[arg-type, call-arg]

    def recount(self, trial: Model) -> Sample:
        log.info("Counting the rows like them")
        rows = replace(self, model=trial).drawn(self.recounted, with_frauds=False).rows
        settings = ScoreSettings(keep=self.columns, prefix=_PREFIX)
        scored = scored_table(rows, trial, choose_plan(trial.scorer), settings, rulebook=self.rulebook)
        matters = (F.col(_PREFIX + "flag_probability") > 0) | (F.col(_PREFIX + "score") >= IN_A_REGION)
        return self.sample(scored.where(matters), self.recounted)
