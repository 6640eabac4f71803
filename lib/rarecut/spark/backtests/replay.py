"""A range of days lived again by the real jobs, in a store and a scored table of their own."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.checks.soundness import require_sound
from rarecut.errors import DataNotReadyError, RarecutError, RarecutWarning, option
from rarecut.filesystem import files
from rarecut.lake import read_table
from rarecut.lake.names import column, literal_path, spark_path
from rarecut.model.csv_reading import CsvReading
from rarecut.model.version import Model
from rarecut.policies.policy import NOTHING, PolicyRules, asked_policy
from rarecut.record import Record
from rarecut.settings.jobs import BacktestSettings, NightSettings, TrainSettings
from rarecut.settings.options import A_DATAFRAME
from rarecut.settings.values import is_frame
from rarecut.spark.backtests.known import KnownLabels
from rarecut.spark.inputs.days import DayRange, within_own_days
from rarecut.spark.inputs.prevented import PREVENTED, marked
from rarecut.spark.jobs.retune import retune
from rarecut.spark.jobs.score import run_nights
from rarecut.spark.jobs.train import new_version
from rarecut.spark.jobs.update import update
from rarecut.spark.nights.source import too_few_rows
from rarecut.spark.nights.summary import NightSummary
from rarecut.store import Store
from rarecut.training.trained import publish

PREFIX = "rarecut_"  # a rival's column may well be called "score"
# These say which rows one run took, and when. A backtest has its own.
OF_ONE_RUN = ("where", "as_of", "strict", "accept", "scored")
OF_EVERY_NIGHT = ("where", "accept", "plan", "index_memory", "max_alerts", "exact_alerts", "lists")
Replayed = TypeVar("Replayed", bound=BacktestSettings)
log = logging.getLogger(__name__)


class Stretch(NamedTuple):
    """Days that one version decides, and the first job that runs on their eve."""

    job: Literal["train", "retune", "update"]
    first: date
    last: date


class Upkeep(Record):
    """What a training, a retune or an update on the eve of `day` came to."""

    day: str
    job: str
    version: int | None
    promoted: bool
    reason: str
    error: str | None = None


def stretches(
    first: date, last: date, retrain_every: int, retune_every: int, update_every: int = 0
) -> Iterator[Stretch]:
    days = (last - first).days + 1
    trainings, retunes, updates = (
        range(0, days, every or days) for every in (retrain_every, retune_every, update_every)
    )
    for start, end in pairwise([*sorted({*trainings, *retunes, *updates}), days]):
        yield Stretch(
            "train" if start in trainings else "retune" if start in retunes else "update",
            first + timedelta(start),
            first + timedelta(end - 1),
        )


def with_recorded(settings: Replayed, model: Model) -> Replayed:
    """The model's settings, but for those that were given."""
    recorded = training_keywords(model)
    if settings.given.keys() & {"features", "exclude"}:
        recorded |= {"features": None, "exclude": None}
    if "lists" in recorded:  # other rules may use only some of them
        asked = PolicyRules(
            rules=() if settings.rules == (NOTHING,) else settings.given.get("rules", recorded["rules"])
        )
        kept = {name: place for name, place in recorded["lists"].items() if name in asked.list_names}
        settings = settings.replace(lists=kept | settings.lists)
    return settings.replace(**{**recorded, **settings.given})


def training_keywords(model: Model) -> dict[str, Any]:
    """Those with which `train` would make this version on other days, with the goal and labels of its last retune."""
    if model.scorer is None:
        raise RarecutError(f"This model only cuts an outside score. To backtest that, give it as {option('against')}.")
    if model.training is None:
        raise RarecutError(
            f"Version {model.version} has no record of a rarecut train's settings. "
            f"Give those in place of {option('model')}."
        )
    recorded = {name: value for name, value in model.training.settings.items() if name not in OF_ONE_RUN}
    revised = model.goal.model_dump(exclude={"more_bounds"}) | model.policy.rules.model_dump()
    revised |= model.labels.model_dump() | model.roles.model_dump(include={"label", "weight", "amount"})
    if (
        "measure" not in recorded
        and model.goal.measure == model.policy.rules.goal(None, model.goal.constraints, None).measure
    ):
        del revised["measure"]  # so that another budget brings its own default
    trained_with = tuple(tables) if isinstance(tables := recorded.get("label_table"), list) else tables
    if model.history and model.history.labels.label_table and model.labels.label_table == trained_with:
        revised["label_table"] = model.history.labels.label_table  # the same, from any working folder
    revised["control"], revised["unusual"] = model.policy.rules.control or None, model.policy.rules.unusual or None
    return {name: value for name, value in (recorded | revised).items() if value not in (None, (), {}, A_DATAFRAME)}


@dataclass(frozen=True)
class Replay:
    """`truth` has every label. The columns `set_aside` are no features."""

    frame: DataFrame
    settings: BacktestSettings
    truth: KnownLabels
    set_aside: list[str]
    folder: str

    @property
    def store(self) -> str:
        return files.join(self.folder, "model")

    @cached_property
    def prevents(self) -> bool:
        return asked_policy(self.settings)[0].prevents_outcomes

    def scored(self) -> DataFrame:
        return read_table(self.frame.sparkSession, files.join(self.folder, "scored"))

    def run(self, span: DayRange) -> tuple[list[Upkeep], list[NightSummary]]:
        """What each training, retune and update came to, and each night's summary."""
        settings, steps, nights = self.settings, list[Upkeep](), list[NightSummary]()
        for stretch in stretches(*span, settings.retrain_every, settings.retune_every, settings.update_every):
            log.info("Replaying %s", days := DayRange(stretch.first, stretch.last))
            known, age = self._known(nights), (days.first - span.first).days
            if stretch.job == "train":
                steps.append(self._upkeep("train", days.first, known, is_first=not age))
            is_new = stretch.job == "train" and steps[-1].promoted
            if nights and not is_new and _is_due(age, settings.retune_every):
                steps.append(self._upkeep("retune", days.first, known))
            if _is_due(age, settings.update_every):
                steps.append(self._upkeep("update", days.first, known))
            for part in self._parts(days):
                with suppress(DataNotReadyError):
                    nights += self._score(part, known if part.first == days.first else self._known(nights))
        if not nights:
            raise too_few_rows("The input", span)
        return steps, nights

    def _known(self, nights: list[NightSummary]) -> KnownLabels:
        """The labels, less those that the nights so far have prevented."""
        if not self.prevents:
            return self.truth
        rows, spark = self.frame.limit(0), self.frame.sparkSession
        if nights:
            rows = marked(self.scored(), PREFIX, self.settings.prevents).where(F.col(PREVENTED).isNotNull())
        # A copy, as the next nights will write to the scored table while they read this.
        path = files.join(self.folder, f"prevented-{len(nights)}")
        rows.select(column(str(self.truth.roles.id))).write.parquet(spark_path(path), mode="overwrite")
        known = self.truth.without(spark.read.parquet(literal_path(path)), files.join(self.folder, "known"))
        return known if nights else replace(known, prevented=None)

    def _parts(self, days: DayRange) -> list[DayRange]:
        """Each too short for the label of a row that it blocks to reach its own history."""
        if not (self.prevents and self.settings.history):
            return [days]
        step, each = 1 if self.settings.label_time else max(self.truth.rules.label_delay or 0, 1), days.days
        return [DayRange(each[start], each[start : start + step][-1]) for start in range(0, len(each), step)]

    def _upkeep(self, job: str, day: date, known: KnownLabels, is_first: bool = False) -> Upkeep:
        try:
            outcome = {"train": self._train, "retune": self._retune, "update": self._update}[job](day, known)
        except RarecutError as error:
            if is_first:
                raise
            # In production the job would fail, and the nights go on with the version that they had.
            warnings.warn(f"The {job} for {day} failed: {error}", RarecutWarning, 4)
            return Upkeep(day=str(day), job=job, version=None, promoted=False, reason="failed", error=str(error))
        return Upkeep(day=str(day), job=job, **{name: outcome[name] for name in ("version", "promoted", "reason")})

    def _train(self, first: date, known: KnownLabels) -> dict[str, Any]:
        settings, eve = self.settings, first - timedelta(1)
        newest = eve - timedelta(known.rules.label_delay or 0)
        frame, listed = known.before(self.frame, first) if settings.label_time else (self.frame, None)
        rows = known.hidden_in(frame.where(within_own_days(frame, known.roles, None, newest)))
        if rows.isEmpty():
            raise RarecutError(
                f"To decide {first}, a model must learn from days up to {newest}, whose labels were known by then, and "
                f"the input has none. Start {option('date')} later."
            )
        keywords = {**settings.replace(model=self.store).only(TrainSettings).given, "as_of": eve}
        keywords |= {"workspace": self.store, "strict": None, "past": self._past(known)}
        keywords["label_table"] = known.rules.label_table if listed is None else listed
        if known.prevented is not None:
            keywords["scored"] = self.scored()
        if self.prevents:
            keywords["csv_options"] = None  # the label tables are copies
        if not settings.history:
            keywords["label_time"] = None
        if not settings.features:
            keywords["exclude"] = [*settings.exclude, *self._label_columns, *self.set_aside]
        trained, store = new_version(rows, TrainSettings(**keywords)), Store(self.store)
        if history := trained.model.history:  # which takes each label from its arrival, so it may read them all
            named = history.model_copy(update={"labels": known.rules})
            trained.model = trained.model.model_copy(update={"history": named})
        outcome = publish(trained, store, promote=True, if_better=settings.promote_if_better)
        require_sound(trained.model, store, trained.summary)
        return outcome | {"reason": "trained"} if outcome["reason"] in ("first", "requested") else outcome

    def _retune(self, first: date, known: KnownLabels) -> dict[str, Any]:
        scored, listed = known.before(self.scored(), first) if self.settings.label_time else (self.scored(), None)
        asked = self._on_eve(first) | {"window": self.settings.window, "prefix": PREFIX}
        return retune(known.hidden_in(scored), self.store, label_table=listed, **asked).summary

    def _update(self, first: date, known: KnownLabels) -> dict[str, Any]:
        """Unlike the other jobs, it takes every fraud that it is shown, whatever the delay."""
        rows, listed = known.before(self.frame, first)
        asked = self._on_eve(first) | {"where": self.settings.where, "past": self._past(known)}
        return update(known.hidden_in(rows), self.store, label_table=listed, **asked).summary

    def _on_eve(self, day: date) -> dict[str, Any]:
        given = {name: getattr(self.settings, name) for name in ("accept", "lists")}
        return {"as_of": day - timedelta(1), "workspace": self.folder, **given}

    def _score(self, days: DayRange, known: KnownLabels) -> tuple[NightSummary, ...]:
        given = {name: value for name, value in self.settings.given.items() if name in OF_EVERY_NIGHT}
        settings = NightSettings(
            date=tuple(days),
            keep=self._label_columns,
            prefix=PREFIX,
            staging=self.folder,
            late_days=0,
            past=self._past(known),
            **given,
        )
        return run_nights(known.hidden_in(self.frame), self.store, files.join(self.folder, "scored"), settings).nights

    def _past(self, known: KnownLabels) -> Any:
        past = self.settings.past
        if past is None or known.prevented is None:
            return past
        if not is_frame(past):
            like = CsvReading.of(self.frame.schema)
            past = read_table(self.frame.sparkSession, past, timezone=known.roles.timezone, trained=like)
        return known.hidden_in(past)

    @property
    def _label_columns(self) -> list[str]:
        """Those of the input itself."""
        if self.truth.rules.label_table:
            return []
        return [name for name in (self.truth.roles.label, self.settings.label_time) if name]


def _is_due(age: int, every: int) -> bool:
    return bool(age and every) and age % every == 0
