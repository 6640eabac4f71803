"""A night's rows with the history features that its model was trained on."""

import warnings
from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Any

from rarecut.checks.findings import NOTHING_ACCEPTED, Accepted, Fault
from rarecut.checks.past import past_faults
from rarecut.errors import RarecutWarning
from rarecut.lake.names import column
from rarecut.model.roles import no_past, unused_past
from rarecut.model.version import Model
from rarecut.scoring.columns import deciding_names, kept_names
from rarecut.spark.history.past import with_past
from rarecut.spark.inputs.days import DayRange, time_column
from rarecut.spark.inputs.prevented import decisions_in
from rarecut.spark.nights.source import Night, Source
from rarecut.store.nights import nights_since


def with_night_history(
    night: Night,
    source: Source,
    model: Model,
    span: DayRange | None,
    keep: Sequence[str],
    *,
    checks_ids: bool = False,
    scratch: str | None = None,
) -> Night:
    """The features are lazy, and only those that are used or kept. A model without history gets the night as it is.

    A caller that `checks_ids` finds the repeats among the night's own rows itself. A `scratch` folder must
    outlast the features' computing.
    """
    if (history := model.history) is None or model.scorer is None:
        if source.past is not None:
            raise unused_past()
        return night
    rows, recipe = night.rows, history.recipe
    recipe.require_free_names(rows.columns)
    needed = {*kept_names([*rows.columns, *recipe.names], model, keep, "_rarecut_"), *deciding_names(model)}
    history = history.model_copy(update={"recipe": recipe.narrowed(needed)})
    rows = rows.select(*(column(name) for name in rows.columns if name in {*needed, *history.columns}))

    is_whole = source.past is None and span is None and not source.where
    read_past = None if is_whole else partial(source.read_past, model)
    counted = night.sizes if source.past is None else None
    decisions = decisions_in(
        source.scored if history.recipe.uses_labels else None, rows, model.roles.id, model.policy.rules.prevents
    )
    featured = with_past(
        rows,
        read_past,
        history,
        model.roles.id,
        decisions=decisions,
        counted=counted,
        has_unique_ids=checks_ids,
        scratch=scratch,
        read_parquet=partial(source.parquet_past, model),
    )
    if span is None and (count := rows.where(time_column(rows, recipe.time, recipe.timezone).is_undated).count()):
        warnings.warn(no_past(count, recipe.time), RarecutWarning, stacklevel=3)
        return Night(featured.rows, count, featured)
    return night._replace(rows=featured.rows, past=featured)


def check_night_past(
    night: Night, model: Model, day: date | None = None, accepted: Accepted = NOTHING_ACCEPTED
) -> tuple[dict[str, Any], list[Fault]]:
    """What the past lacks for one of the rows' days, or for them all: the entry for the summary, and the faults."""
    if not (model.history and (past := night.past) and past.days):
        return {}, []
    first, last, counts = day or past.days[0], day or past.days[-1], past.counts
    if day:  # as a run of that day alone would see it, which counts that day's repeated ids itself
        begins = model.history.recipe.first_day_seen(day)
        counts = {seen: count for seen, count in counts.items() if seen >= begins}
        counts[day] = counts[day]._replace(repeated=0)
    findings, faults = past_faults(model.history, counts, first, last, labelled=past.labelled, accepted=accepted)
    return {"history": findings}, faults


def accepted_in(store: str | None, model: Model, first: date | None, output: str | None = None) -> Accepted:
    """What was accepted on the nights from `first`, and on those whose past they share."""
    if store is None:
        return NOTHING_ACCEPTED
    if first and model.history:
        first = model.history.recipe.first_day_seen(first)
    return Accepted.of(nights_since(store, first or date.min, output))
