"""The nightly job's one path, for a day, a range or a whole table: score to staging, check, publish."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import reduce
from itertools import groupby

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Fault, Gate
from rarecut.checks.night import decision_faults, widening_faults
from rarecut.credentials import without_credentials
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.filesystem import files
from rarecut.filesystem.uris import Location
from rarecut.history.day_counts import day_spans
from rarecut.lake import Output
from rarecut.lake.names import column
from rarecut.lake.tables import STAGED_ALERT, STAGED_DAY, Staged
from rarecut.model.version import Model
from rarecut.scoring.batch import Scoring
from rarecut.scoring.columns import named_in
from rarecut.scoring.plans import choose_plan
from rarecut.scoring.unusual import Unusual
from rarecut.settings.jobs import NightSettings
from rarecut.settings.values import is_frame
from rarecut.spark.alerts.explained import with_explanations
from rarecut.spark.alerts.limits import AlertLimits, as_asked
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.days import DayRange, day_in_span, today
from rarecut.spark.inputs.prevented import PREVENTED, marked
from rarecut.spark.inputs.rules import rulebook_of
from rarecut.spark.inputs.sources import computed_once
from rarecut.spark.nights.arrivals import Arrivals
from rarecut.spark.nights.counts import FeatureSample
from rarecut.spark.nights.measuring import final_alerts, measure_nights
from rarecut.spark.nights.published import Published, read_days, replacing, survey_table
from rarecut.spark.nights.source import Night, Source, refuse_trained_days, too_few_rows
from rarecut.spark.nights.summary import NightSummary, RunSummary
from rarecut.spark.search.scored_table import scored_table, scoring_of
from rarecut.spark.workspace import has_workspace, scratch_folder, staged
from rarecut.store import Store
from rarecut.store.nights import nights_since, record_night
from rarecut.training.trained import TrainedModel, load

log = logging.getLogger(__name__)


@dataclass
class StagedNight:
    """A night that is scored and waits to be published. `checksum` is that of its ids.

    `featured` has the rows of its whole pass with their history, and `scoring` explains them, if the run needs either.
    """

    summary: NightSummary
    limits: AlertLimits
    staged: Staged | None = None
    faults: list[Fault] = field(default_factory=list)
    checksum: int = 0
    featured: DataFrame | None = None
    scoring: Scoring | None = None

    @property
    def day(self) -> date | None:
        return self.summary.date

    @property
    def model(self) -> Model:
        return self.limits.added.model


def _learns_of_decisions(model: Model) -> bool:
    """Whether its history has labels that its own actions may prevent. Only an id can tell which."""
    return bool(
        model.history and model.history.recipe.uses_labels and model.roles.id and model.policy.rules.prevents_outcomes
    )


@dataclass(frozen=True)
class NightlyRun:
    """`span` is None for a table without days.

    The days that `may_grow` keep the rows that they were published with, and gain any new ones. Others are replaced.
    """

    source: Source
    store: str
    output: Location
    settings: NightSettings
    span: DayRange | None
    may_grow: Sequence[date]
    _staging: str | None = None
    _targets: dict[date | None, Output] = field(default_factory=dict)
    _decided: dict[date, DataFrame] = field(default_factory=dict)  # the days that this run has staged whole
    _cleanup: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def opened(self) -> Iterator["NightlyRun"]:
        """Ready to stage. The output's guards run first, and whatever was staged goes at the end."""
        days: Sequence[date | None] = self.span.days if self.span else [None]
        self._targets.update({day: self._open(day) for day in days})
        with self._cleanup as cleanup:
            if beside := self._first_target.staging_folder():
                cleanup.callback(files.remove_if_empty, beside)  # unless another run is using it
            staging = self.settings.staging or beside
            yield replace(self, source=cleanup.enter_context(self.source.repeatable(staging)), _staging=staging)

    @property
    def gate(self) -> Gate:
        return Gate(self.settings.strict, self.settings.accept)

    def stage(self, version: int | None) -> list[StagedNight]:
        """Score and check every day that has new rows, in order. A day keeps the version that first scored it."""
        if self.span is None:
            return self._stage_table(load(self.store, version))
        nights, may_grow, faults, keep = [], self.may_grow, list[Fault](), self.settings.keep
        for trained, stretch in self._stretches(self.span, version):
            arrivals = Arrivals.of(self.source, self._first_target, trained.model, stretch, may_grow, keep)
            nights += self._stage_days(trained, arrivals)
            faults += arrivals.closed_faults()
            if self.span.first < self.span.last:
                faults += arrivals.empty_day_faults()
            may_grow = ()
        if all(map(self.is_late, nights)):
            raise too_few_rows(self.source.name, self.span)
        nights[-1].faults += faults
        accepted = accepted_in(self.store, nights[0].model, nights[0].day, self._first_target.place)
        for night in nights:
            night.faults = self.gate.marked(accepted.carried_over(night.day, night.faults))
        return nights

    def summary(self, nights: Sequence[StagedNight], *, published: bool) -> RunSummary:
        """It has each fault once. Where a run has several days, the message begins with those that have it."""
        backfill = self.span if isinstance(self.settings.date, tuple) else None
        asked, late, faults = list[NightSummary](), list[NightSummary](), []
        days_of_fault: dict[tuple[Fault, bool], list] = {}
        for night in nights:
            (late if self.is_late(night) else asked).append(replace(night.summary, faults=tuple(night.faults)))
            for fault in night.faults:
                days_of_fault.setdefault((fault, self.is_late(night)), []).append(night.day)
        for (fault, is_late), days in days_of_fault.items():
            if is_late or (backfill and fault.kind != "empty_days"):
                fault = fault._replace(
                    message=f"{'Late rows of ' if is_late else ''}{day_spans(days)}: {fault.message}"
                )
            faults.append(fault)
        output = without_credentials(os.fspath(self.output))
        return RunSummary(tuple(asked), tuple(late), backfill, tuple(faults), output, published)

    def publish(self, night: StagedNight, *, after_others: bool) -> None:
        """Quiet days follow from the alerts that are published, so the nights of one run take them in turn."""
        if night.staged is None:
            return
        log.info(f"Publishing {night.day}" if night.day else "Publishing")
        target, limits, earlier = self._targets.get(night.day) or self._open(night.day), night.limits, None
        if after_others and night.day and limits.quiet_days:
            before = DayRange(night.day - timedelta(limits.quiet_days), night.day - timedelta(1))
            earlier = self._open(night.day).days(before.days)
        waiting = night.staged
        if earlier is not None or limits.count is not None or limits.seeks_unusual:
            rows = limits.with_unusual(waiting.part(STAGED_ALERT, True).rows, with_quiet_days=night.day is None)
            if night.day and limits.seeks_unusual:
                lasting = self._lasting(
                    DayRange(night.day, night.day), limits, night.summary.added, self._open(night.day)
                )
                rows = limits.beside(rows, lasting)
            rows = limits.limited(limits.beside(rows, earlier))
            if night.featured and night.scoring and (late := limits.chosen_late) is not None:
                rows = with_explanations(rows, late, night.featured, night.scoring, limits.added)
            waiting = self._revised(waiting, rows)
            night.summary = replace(night.summary, alerts=final_alerts(waiting.rows, limits.added))
        # A record of faults comes before its rows and goes after them, so that a crash hides none.
        if night.faults:
            self._record(night)
        if night.summary.added:
            target.add(waiting.rows, night.model.timezone)
        else:
            target.publish(waiting, night.model.timezone)
        if not (night.faults or night.summary.added):
            self._record(night)

    @property
    def _first_target(self) -> Output:
        return next(iter(self._targets.values()))

    def _stretches(self, span: DayRange, version: int | None) -> Iterator[tuple[TrainedModel, DayRange]]:
        """Days that one pass can score: one version's, and too few for a prevented outcome to reach their history."""
        for number, grouped in groupby(span.days, lambda day: version or self._targets[day].version_of_day()):
            trained, days = load(self.store, number), list(grouped)
            history, step = trained.model.history, len(days)
            delay = history.recipe.label_delay if history else None
            if delay is not None and _learns_of_decisions(as_asked(trained.model, self.settings)):
                step = max(delay, 1)
            for start in range(0, len(days), step):
                yield trained, DayRange(days[start], days[start : start + step][-1])

    def _earlier_decisions(self, model: Model, span: DayRange | None) -> DataFrame | None:
        """The ids and actions of the prevented rows in these days' past: as this run staged them, or as published."""
        if not (span and model.history and _learns_of_decisions(model)):
            return None
        prefix, id = self.settings.prefix, str(model.roles.id)
        days = DayRange(model.history.recipe.first_day_seen(span.first), span.first - timedelta(1)).days

        def prevented(rows: DataFrame) -> DataFrame | None:
            if (
                id not in rows.columns
                or PREVENTED not in (rows := marked(rows, prefix, model.policy.rules.prevents)).columns
            ):
                return None
            return rows.where(F.col(PREVENTED).isNotNull())

        def by_first_day(rows: DataFrame) -> dict[date, DataFrame]:
            """It reads them, so that a damaged day shows now."""
            found = prevented(rows)
            first = found and found.agg(F.min(column(prefix + "score_date"))).collect()[0][0]
            return {first: found} if found and first else {}

        parts = read_days(self._first_target, [day for day in days if day not in self._decided], by_first_day)
        if damaged := sorted(day for day, part in parts.items() if day and isinstance(part, Fault)):
            message = f"The decisions of {day_spans(damaged)} cannot be read, so history takes their prevented rows"
            warnings.warn(f"{message} for normal. Score those days again.", RarecutWarning, stacklevel=5)
        parts |= {day: prevented(self._decided[day]) for day in days if day in self._decided}
        action = column(prefix + "action").alias("action")
        frames = [part.select(column(id), action) for part in parts.values() if is_frame(part)]
        return reduce(lambda first, second: first.union(second), frames) if frames else None

    def _open(self, day: date | None) -> Output:
        settings, inputs = self.settings, (*self.source.places(), self.store)
        guards: dict = {"format": settings.output_format, "overwrite": settings.overwrite, "inputs": inputs}
        return Output(self.source.spark, self.output, date=day, prefix=settings.prefix, **guards)

    def is_late(self, night: StagedNight) -> bool:
        return bool(self.span and night.day and night.day < self.span.first)

    def _stage_table(self, trained: TrainedModel) -> list[StagedNight]:
        night, min_rows = self.source.read(trained.model, None, self.settings.keep), self.settings.min_rows
        if (rows := night.rows.count()) < (min_rows or 1):
            raise too_few_rows(self.source.name, None, rows, min_rows)
        if not self.settings.allow_in_sample:
            refuse_trained_days(night.rows, trained, None)
        (scored,) = self._score(trained.model, night, None, {None: rows})
        self._check_replacing(scored, survey_table(self._first_target, trained.model).get(None))
        scored.faults = self.gate.marked(scored.faults)
        return [scored]

    def _stage_days(self, trained: TrainedModel, arrivals: Arrivals) -> list[StagedNight]:
        model, night, nights, min_rows = trained.model, arrivals.night(), [], self.settings.min_rows
        for day in arrivals.span.days:
            if arrivals.rows(day) < (min_rows or 0):
                raise too_few_rows(self.source.name, day, arrivals.rows(day), min_rows)
        whole = [day for day in arrivals.span.days if arrivals.rows(day) and day not in arrivals.open_days]
        for day in () if self.settings.allow_in_sample else whole:
            refuse_trained_days(night.rows, trained, day)

        for day, published in arrivals.grown_days():
            nights += self._stage_addition(model, arrivals, day, published)
        sizes: dict[date | None, int] = {day: arrivals.rows(day) for day in whole}
        for scored in self._score(model, night, arrivals.span, sizes) if whole else ():
            assert scored.day is not None
            self._check_replacing(scored, arrivals.published.get(scored.day))
            # A rerun that drops rows says so already.
            if not (scored.day in self.may_grow or (scored.summary.replaced and scored.summary.replaced.dropped)):
                scored.faults += arrivals.volume_faults(scored.day)
            nights.append(scored)
            if scored.staged:
                self._decided[scored.day] = scored.staged.rows
        if (day := arrivals.span.last) in arrivals.open_days and not any(other.day == day for other in nights):
            if isinstance(unreadable := arrivals.published[day], Fault):
                way_out = f"Score {day} again by its date, with {option('accept', ['rerun'])}."
                raise RarecutError(f"{unreadable.message} {way_out}")
            nothing_new = replace(self._blank(model, night, is_addition=True), date=day)
            nights.append(StagedNight(nothing_new, AlertLimits.of(model, self.settings, day_by_day=True)))
        return nights

    def _stage_addition(self, current: Model, arrivals: Arrivals, day: date, published: Published) -> list[StagedNight]:
        """The rows that came after their day was published. The day's own version decides them, unless it is pruned."""
        version, is_late = published.counts.version, day < arrivals.span.first
        is_another = is_late and version != current.version and version in Store(self.store).versions()
        model = load(self.store, version).model if is_another else current
        log.info(f"Looking for new rows of {day}")
        try:
            unpublished = arrivals.unpublished(day, model, self.settings.keep)
            rows = self._cleanup.enter_context(computed_once(unpublished, self._staging))
            if not (size := rows.count()):
                return []
            (scored,) = self._score(model, Night(rows), DayRange(day, day), {day: size}, is_addition=True)
        except RarecutError as error:
            way_out = f" To leave them out, give {option('late_days', 0)}." if is_late else ""
            raise type(error)(f"Version {model.version} cannot add the new rows of {day}. {error}{way_out}") from error
        assert scored.staged is not None
        scored.limits = scored.limits.after(published.rows, published.counts.alerts)
        scored.faults += widening_faults(self._open(day).columns_to_widen(scored.staged.rows))
        return [scored]

    def _blank(self, model: Model, night: Night, *, is_addition: bool) -> NightSummary:
        plan = choose_plan(model.scorer, self.settings.plan, self.settings.index_memory)
        return NightSummary(model.version, plan, night.undated, is_addition)

    def _score(
        self,
        model: Model,
        night: Night,
        span: DayRange | None,
        sizes: Mapping[date | None, int],
        is_addition: bool = False,
    ) -> list[StagedNight]:
        """One pass for all the days, which counts their features too. Their scores are measured where they wait."""
        model = as_asked(model, self.settings)
        limits = AlertLimits.of(model, self.settings, day_by_day=span is not None)
        rulebook = rulebook_of(night.rows, model, self.settings.lists)
        # The first rows of a day must not spend all of its unusual alerts.
        is_part = is_addition or bool(span and span.last in self.may_grow)
        rows_a_day = min(sizes.values()) if span else None
        unusual = Unusual.of_some_rows(model) if is_part else Unusual.of_whole_days(model, rows_a_day)
        source = replace(self.source, scored=self._earlier_decisions(model, span))
        blank, spill, tallies = self._blank(model, night, is_addition=is_addition), None, None
        if model.scorer and has_workspace(self.source.spark, self._staging):
            spill, tallies = (
                self._cleanup.enter_context(scratch_folder(source.spark, self._staging)) for _ in range(2)
            )
        if model.history:
            log.info("Making history features")
        night = with_night_history(night, source, model, span, self.settings.keep, checks_ids=True, scratch=spill)
        explains_later = bool(self.settings.reasons or self.settings.explain) and limits.chosen_late is not None
        is_read_again = explains_later or bool(self.settings.report)
        if model.history and (is_read_again or blank.plan.packed or not tallies):
            night = night._replace(rows=self._cleanup.enter_context(computed_once(night.rows, self._staging)))
        sample = FeatureSample.of_night(
            night.rows, model, sizes, self.source.where, None if blank.plan.packed else tallies
        )

        scored = scored_table(
            night.rows, model, blank.plan, self.settings, span, sample, rulebook=rulebook, unusual=unusual
        )
        scoring = (
            scoring_of(night.rows, model, blank.plan, self.settings, rulebook, unusual) if explains_later else None
        )
        scored, partitions = limits.settled(scored, with_quiet_days=span is None), {}
        if span:
            scored = limits.beside(scored, self._lasting(span, limits, is_addition, self._first_target))
        if span and span.first < span.last:
            partitions[STAGED_DAY] = limits.added["score_date"]
        if (few := limits.may_change) is not None:  # so that only those are written again
            partitions[STAGED_ALERT] = few
        log.info("Scoring")
        scored = scored.withColumns(partitions) if partitions else scored
        waiting = self._stage(scored.drop(self.settings.prefix + "score_date"), list(partitions))

        accepted, nights = accepted_in(self.store, model, span and span.first, self._first_target.place), []
        day_column = day_in_span(waiting.rows, model.roles.time, model.timezone, span)
        is_slice = is_addition or self._is_slice(model, span)
        measured = measure_nights(waiting.rows, limits.added, day_column, sizes, sample, blank, is_slice=is_slice)
        featured = night.rows if is_read_again else None
        for summary, faults, checksum in measured:
            past, past_faults = check_night_past(night, model, summary.date, accepted.before(summary.date))
            summary, of_day = replace(summary, history=past.get("history")), waiting.part(STAGED_DAY, summary.date)
            nights.append(StagedNight(summary, limits, of_day, faults + past_faults, checksum, featured, scoring))
        if spill:  # now, as a long backfill would pile them up
            files.remove(spill)
        return nights

    def _stage(self, rows: DataFrame, partitions: Sequence[str] = ()) -> Staged:
        target = self._first_target
        if target.is_folder or not has_workspace(rows.sparkSession, self._staging):
            return self._cleanup.enter_context(target.staged(rows, partitions))
        return Staged(self._cleanup.enter_context(staged(rows, self._staging, partitions)))

    def _revised(self, waiting: Staged, revised: DataFrame) -> Staged:
        """With `revised` in place of the alerts, if those were staged apart, and else of all the rows."""
        if (others := waiting.part(STAGED_ALERT, False)) is waiting:
            return self._stage(revised)
        if others.work:
            return self._first_target.extended(others, revised)
        return Staged(others.rows.union(self._stage(revised).rows))

    def _lasting(self, span: DayRange, limits: AlertLimits, is_addition: bool, output: Output) -> DataFrame | None:
        """The published days whose alerts bear on those of the span, and that this run leaves standing."""
        assert self.span is not None
        quiet, replaced = timedelta(limits.quiet_days), {*self.span.days} - {*self.may_grow}
        days = (
            {*DayRange(span.first - quiet, span.last + quiet).days}
            - replaced
            - (set() if is_addition else {*span.days})
        )
        return output.days(days) if limits.added.model.policy.rules.case else None

    def _is_slice(self, model: Model, span: DayRange | None) -> bool:
        """Whether these are only some of a day's rows: it is not over, or `where` picks a segment, unlike training."""
        if span and (span.last in self.may_grow or span.first >= today(model.timezone)):
            return True
        columns = {*model.column_types, *model.policy.rules.columns} - {str(model.roles.time)}
        return bool(named_in(self.source.where, columns) - named_in(model.where, columns))

    def _check_replacing(self, night: StagedNight, published: Published | Fault | None) -> None:
        assert night.staged is not None
        rows, model = night.staged.rows, night.model
        replaced, faults = replacing(published, rows, model, night.day, (night.summary.rows, night.checksum))
        if replaced:
            night.summary = replace(night.summary, replaced=replaced)
            events = Store(self.store).history() if model.version != replaced.version else ()
            faults += decision_faults(replaced, model.version, {event.version for event in events}, night.limits.count)
        night.faults += [*faults, *widening_faults(self._targets[night.day].columns_to_widen(rows))]

    def _record(self, night: StagedNight) -> None:
        """For later nights, retunes and reports. A job that may only read the store keeps no record."""
        if night.day is None:
            return
        place = self._first_target.place
        faults = self.gate.entry(fault for fault in night.faults if fault.kind != "rerun" or fault.accepted)["faults"]
        if night.summary.added:
            fresh = {(fault["kind"], fault["column"], fault["severity"]) for fault in faults}
            records = nights_since(self.store, night.day, place)
            earlier = (fault for record in records if record["day"] == str(night.day) for fault in record["faults"])
            faults += [old for old in earlier if (old["kind"], old.get("column"), old.get("severity")) not in fresh]
        try:
            record_night(self.store, night.day, place, faults)
        except OSError as error:
            if any(fault.get("accepted") for fault in faults):
                message = "What was accepted cannot be recorded in the store, so later nights may stop over it"
                warnings.warn(f"{message}: {error}", RarecutWarning, stacklevel=3)
