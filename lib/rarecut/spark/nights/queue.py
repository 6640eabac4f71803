"""The queue of what a run has published. Only its alerts, and a few rows of each one's case, come to the driver."""

import json
import logging
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.checks.masking import Mask
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files
from rarecut.filesystem.reports import check_report
from rarecut.lake import Output
from rarecut.lake.csv_queue import csv_beside, earlier_lines, write_queue
from rarecut.lake.names import column, is_path
from rarecut.model.version import Model
from rarecut.scoring.columns import as_names, identity_columns, kept_names
from rarecut.scoring.decision_record import SimilarRow, indexed_rare_rows, masked_reasons, reasons_for
from rarecut.scoring.payments import DECIDED, Payment, cell_texts, owner_column, payments_of, shown_columns
from rarecut.scoring.queue import FRAUDS_SHOWN, MOST_ALERTS, MOST_PAYMENTS, REASONS_SHOWN, Entry, Queue
from rarecut.spark.alerts.added_columns import AddedColumns
from rarecut.spark.alerts.limits import as_asked
from rarecut.spark.history.night import with_night_history
from rarecut.spark.inputs.collecting import collected, plain_columns
from rarecut.spark.inputs.days import DayRange
from rarecut.spark.inputs.keys import coin_text, key_text
from rarecut.spark.nights.run import NightlyRun, StagedNight
from rarecut.spark.nights.source import Night
from rarecut.spark.nights.summary import RunSummary

_OWN = "_rarecut_queued_"
_KEY, _CASE, _ROWS, _REACHED, _MONEY = (_OWN + name for name in ("key", "case", "rows", "reached", "money"))
_URGENCY = [_OWN + name for name in ("by_action", "by_rule", "by_rank")]
log = logging.getLogger(__name__)


def check_queue_place(report: str, others: Sequence[files.Location]) -> None:
    """Raise unless the page and its CSV can be written, with no harm to the run's tables or to any verdict."""
    for name in filter(is_path, [os.fspath(other) for other in others]):
        for path in map(files.absolute, (report, csv_beside(report))):
            if files.overlap(path, place := files.absolute(name)) or fnmatchcase(path, place):
                raise RarecutError(
                    f"{option('report', report)} would write {files.base_name(path)} in {name}, which this run reads "
                    "or publishes. Give it another folder or name."
                )
    check_report(report)
    earlier_lines(csv_beside(report))


def report_queue(run: NightlyRun, nights: Sequence[StagedNight], summary: RunSummary, stop: str | None = None) -> None:
    """Write the page and its CSV. A run that was stopped gets only a page, which says why."""
    from rarecut.report.queue_page import queue_page

    log.info("Writing the queue")
    model, report = as_asked(nights[-1].model, run.settings), str(run.settings.report)
    queue, typed = Queue(model, Mask.of(model, unmask=run.settings.unmask)), 0
    if stop is None:
        for _, together in groupby(nights, lambda night: id(night.featured or night)):
            queue.add(*_Pass(run, list(together)).entries())
        typed = write_queue(csv_beside(report), queue)
    files.write_bytes(report, queue_page(queue, summary, files.base_name(csv_beside(report)), typed, stop).encode())


@dataclass(frozen=True)
class _Pass:
    """Nights that were scored together, and so by one version."""

    run: NightlyRun
    nights: list[StagedNight]

    @cached_property
    def model(self) -> Model:
        return as_asked(self.nights[0].model, self.run.settings)

    @cached_property
    def added(self) -> AddedColumns:
        return AddedColumns.of(self.model, self.run.settings)

    @property
    def is_late(self) -> bool:
        return self.run.is_late(self.nights[0])

    @cached_property
    def output(self) -> Output:
        return Output(self.run.source.spark, self.run.output, date=self.nights[0].day, prefix=self.added.prefix)

    @cached_property
    def featured(self) -> DataFrame:
        """A day that has only grown is queued whole, so its earlier rows get their features again."""
        night, model, source, keep = self.nights[0], self.model, self.run.source, self.run.settings.keep
        if night.featured and (self.is_late or not night.summary.added):
            return night.featured
        assert night.day is not None
        if model.history and model.roles.id and model.policy.rules.prevents_outcomes:
            before = DayRange(model.history.recipe.first_day_seen(night.day), night.day - timedelta(1))
            source = replace(source, scored=self.output.days(before.days))
        span = DayRange.of(night.day)
        rows = source.narrowed(source.of_days(model, span, keep), model, span)
        return with_night_history(Night(rows), source, model, span, keep).rows

    def key(self, rows: DataFrame) -> Column:
        """The same for a row as it was scored and as it was published."""
        model, added = self.model, self.added
        kept = kept_names(self.featured.columns, model, self.run.settings.keep, added.prefix, added.reserved)
        day = F.coalesce(added.day(rows).cast("string"), F.lit("undated"))
        return F.concat_ws("#", day, coin_text(rows, model.roles, identity_columns(kept, model)))

    def entries(self) -> tuple[list[Entry], int]:
        """The most urgent, and how many more alerts there are. Of an earlier day, only the late rows' are new."""
        model, roles, days = self.model, self.model.roles, [night.day for night in self.nights if night.day]
        if (published := self.output.days(days) if days else self.output.published()) is None:
            return [], 0
        shown = shown_columns(model, plain_columns(self.featured), self.run.settings.keep)
        owner = owner_column(model) if owner_column(model) in self.featured.columns else None
        named = as_names(filter(None, [roles.id, roles.time, owner, *shown]))
        rows = self._working(published, [name for name in named if name in published.columns])
        alerts = rows.where(_OWN + "flagged")
        if self.is_late:
            alerts = alerts.join(self.featured.select(self.key(self.featured).alias(_KEY)), _KEY, how="left_semi")
        leads = collected(alerts.orderBy(*_URGENCY, _KEY).limit(MOST_ALERTS))
        if not len(leads):
            return [], 0
        left_out = alerts.count() - len(leads) if len(leads) == MOST_ALERTS else 0
        leads = leads.take(np.sort(np.unique(leads[_CASE].to_numpy(), return_index=True)[1]))
        features = model.scorer.space.columns if model.scorer else ()
        leads = self._with_columns(leads, [*named, *features])
        members = self._with_columns(_members(rows, leads), named) if model.policy.rules.case else leads

        mask = Mask.of(
            model, members.select([n for n in named if n in members.schema.names]), unmask=self.run.settings.unmask
        )
        payments, totals = defaultdict[str, list[Payment]](list), dict[str, Any]()
        of_members = members.select([_CASE, _ROWS, _REACHED, _MONEY]).to_pylist()
        for total, payment in zip(of_members, payments_of(members, model, shown, _OWN, mask), strict=True):
            payments[total[_CASE]].append(payment)
            totals[total[_CASE]] = total
        owners = cell_texts(leads, owner, model, mask) if owner else [""] * len(leads)
        raised, (reasons, similar) = payments_of(leads, model, shown, _OWN, mask), self._explained(leads, mask)
        entries = []
        for place, lead in enumerate(
            leads.select([_KEY, _CASE, _OWN + "rule", _OWN + "novelty", *_URGENCY]).to_pylist()
        ):
            total, rule = totals[lead[_CASE]], lead[_OWN + "rule"]
            entry = Entry(
                key=quote(lead[_KEY], safe="#"),
                urgency=tuple(lead[name] for name in _URGENCY),
                owner=owners[place] or None,
                alert=raised[place],
                rule=rule and mask.text(rule),
                novelty=lead[_OWN + "novelty"],
                is_late=self.is_late,
                rows=total[_ROWS],
                reached=total[_REACHED],
                money=total[_MONEY],
                payments=sorted(payments[lead[_CASE]], key=lambda payment: (payment.time or "", payment.id or "")),
                reasons=reasons[place],
                similar=similar[place],
            )
            entries.append(entry)
        return entries, left_out

    def _working(self, published: DataFrame, names: list[str]) -> DataFrame:
        """These columns, the decisions, and each row's totals as if it were alone in its case."""
        added, rules, amount = self.added, self.model.policy.rules, self.model.roles.amount
        decided = {
            name: added[name] if name in added.reserved and added.prefix + name in published.columns else F.lit(None)
            for name in (*DECIDED, "rule", "novelty")
        }
        types = {"score": "double", "novelty": "double", "flagged": "boolean"}
        columns = {_OWN + name: value.cast(types.get(name, "string")) for name, value in decided.items()}
        rank = F.coalesce(columns[_OWN + "novelty"], added.rank, F.lit(-math.inf))
        columns |= zip(_URGENCY, [added.band, -added.precedence, -rank], strict=True)
        key, reached = self.key(published), added["flagged"] | (added["score_status"] == "same_case")
        case = (
            F.concat(added.day(published).cast("string"), F.lit(" "), key_text(published, rules.case))
            if rules.case
            else key
        )
        has_money = amount in published.columns and isinstance(published.schema[amount].dataType, T.NumericType)
        money = F.nanvl(column(str(amount)).cast("double"), F.lit(None)) if has_money else F.lit(None).cast("double")
        columns |= {_KEY: key, _CASE: F.coalesce(case, key), _ROWS: F.lit(1), _REACHED: reached.cast("int")}
        columns[_MONEY] = F.when(reached, money)
        return published.select(*map(column, names), *(value.alias(name) for name, value in columns.items()))

    def _with_columns(self, rows: pa.Table, names: Sequence[str]) -> pa.Table:
        """With those of these columns that were not published, from the rows as they were scored."""
        if not (lacking := [n for n in as_names(names) if n not in rows.schema.names and n in self.featured.columns]):
            return rows
        featured = self.featured.select(self.key(self.featured).alias(_KEY), *map(column, lacking))
        found = collected(_among(featured, _KEY, rows).dropDuplicates([_KEY]))
        found = found.take(pc.index_in(rows[_KEY], found[_KEY].combine_chunks()))
        columns = [*rows.columns, *found.columns[1:], found[_KEY].is_valid()]
        return pa.table(columns, [*rows.column_names, *lacking, _OWN + "is_found"])

    def _explained(self, leads: pa.Table, mask: Mask) -> tuple[list[list[str]], list[list[SimilarRow]]]:
        """Each alert's reasons and nearest known frauds. A row with no score has neither."""
        texts: list[list[str]] = [[] for _ in range(len(leads))]
        similar: list[list[SimilarRow]] = [[] for _ in range(len(leads))]
        can_tell = leads[_OWN + "score"].is_valid().to_numpy()
        if _OWN + "is_found" in leads.schema.names:  # it may have left the input since an earlier run
            can_tell = can_tell & leads[_OWN + "is_found"].to_numpy()
        if self.model.scorer and len(rows := leads.filter(pa.array(can_tell))):
            reasons = reasons_for(self.model, rows, rows[_OWN + "novelty"].is_valid().to_numpy(), REASONS_SHOWN)
            nearest = indexed_rare_rows(self.model, rows, FRAUDS_SHOWN)
            for place, own, frauds in zip(np.flatnonzero(can_tell), reasons, nearest, strict=True):
                texts[place] = [reason["text"] for reason in masked_reasons(own or [], mask)]
                similar[place] = frauds
        return texts, similar


def _members(rows: DataFrame, leads: pa.Table) -> pa.Table:
    """The rows of these cases that matter most, each with its whole case's totals."""
    case, order = Window.partitionBy(_CASE), [F.desc(name) for name in (_OWN + "flagged", _REACHED, _OWN + "score")]
    columns = {name: F.sum(name).over(case) for name in (_ROWS, _REACHED, _MONEY)}
    rows = _among(rows, _CASE, leads).withColumn(_OWN, F.row_number().over(case.orderBy(*order, _KEY)))
    return collected(rows.withColumns(columns).where(F.col(_OWN) <= MOST_PAYMENTS))


def _among(rows: DataFrame, name: str, wanted: pa.Table) -> DataFrame:
    values = F.from_json(F.lit(json.dumps(wanted[name].unique().to_pylist())), "array<string>")
    return rows.join(
        F.broadcast(rows.sparkSession.range(1).select(F.explode(values).alias(name))), name, how="left_semi"
    )
