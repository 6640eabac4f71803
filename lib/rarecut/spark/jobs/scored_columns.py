"""The columns that a new rule, segment or case needs, and that the scored table was not asked to keep."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Fault
from rarecut.errors import RarecutError, option
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.policies import Policy, PolicyRules
from rarecut.settings.jobs import RetuneSettings
from rarecut.spark.history.night import accepted_in, check_night_past, with_night_history
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import DayRange, row_day
from rarecut.spark.inputs.keys import key_text
from rarecut.spark.inputs.rules import rule_of
from rarecut.spark.inputs.sources import computed_once
from rarecut.spark.nights.source import Source
from rarecut.store import Store

_ROW, _IS_FOUND = "_rarecut_source_row", "_rarecut_source_is_found"


def were_decided_by(scored: DataFrame, rules: PolicyRules, store: Store, prefix: str) -> bool:
    """Whether these same rules and lists decided every row. A version that is pruned is known by its rows alone."""
    if (rule := rule_of(scored, prefix)) is None or prefix + "model_version" not in scored.columns:
        return False
    stored, compared = store.versions(), {"rules", "lists"}

    def is_alike(version: int | None, texts: list[str]) -> bool:
        if version not in stored:
            return bool(texts) and {*texts} <= {*rules.rules}
        theirs = store.load(version, check_index=False).policy.rules
        return theirs.model_dump(mode="json", include=compared) == rules.model_dump(mode="json", include=compared)

    return all(
        is_alike(*row) for row in scored.groupBy(column(prefix + "model_version")).agg(F.collect_set(rule)).collect()
    )


def unkept_columns(scored: DataFrame, names: Collection[str], day: Column | None) -> set[str]:
    """Those that the table lacks, or that are empty on some whole day, as if that was scored without them."""
    if not (present := [name for name in names if name in scored.columns]):
        return {*names}
    days = (
        scored.groupBy(*([] if day is None else [day])).agg(F.array(*(F.count(column(n)) for n in present))).collect()
    )
    return {*names} - {name for place, name in enumerate(present) if all(counts[-1][place] for counts in days)}


@contextmanager
def with_source_columns(
    scored: DataFrame, names: list[str], model: Model, store: Store, settings: RetuneSettings
) -> Iterator[tuple[DataFrame, list[Fault]]]:
    """With these columns from the table that was scored, by id, and the faults of any history among them."""
    if not names:
        yield scored, []
        return
    recorded = next((origin.input.name for origin in model.origins[:1] if origin.input), None)
    table, id = recorded if settings.source is None else settings.source, model.roles.id
    lacking = f"The scored table (see {option('keep')}) has no column {names[0]!r}, on some days or on all"
    way_out = f"Give the table that was scored as {option('source')}"
    if id is None or table is None:
        require_columns(scored, [] if id else names, f"The scored table (see {option('keep')})")
        raise RarecutError(f"{lacking}. {way_out if id else 'Score those days again'}.")
    source, span = Source(table, past=settings.past, scored=scored), None
    logging.getLogger(__name__).info("Taking %s from the table that was scored", ", ".join(names))
    if (day := row_day(scored, model.roles)) is not None:
        ((first, last),) = scored.agg(F.min(day), F.max(day)).collect()
        span = first and DayRange(first, last)
    try:
        night, faults = source.read(model, span, [name for name in names if name not in model.history_names]), []
        require_columns(night.rows.withColumns(dict.fromkeys(model.history_names, F.lit(0))), [id, *names], source.name)
    except RarecutError as error:
        raise RarecutError(f"{lacking}. {error} {way_out}.") from None
    if {*names} & {*model.history_names}:
        cuts_alone = model.model_copy(
            update={
                "policy": Policy(shared=model.policy.shared, rules=PolicyRules(prevents=model.policy.rules.prevents))
            }
        )
        night = with_night_history(night, source, cuts_alone, span, names)
        faults = check_night_past(night, model, None, accepted_in(store.uri, model, span and span.first))[1]
    found = night.rows.select(key_text(night.rows, id).alias(_ROW), F.lit(True).alias(_IS_FOUND), *map(column, names))
    joined = scored.drop(*names).join(found.dropDuplicates([_ROW]), key_text(scored, id) == F.col(_ROW), how="left")
    with computed_once(joined.drop(_ROW), settings.workspace) as rows:
        if absent := rows.where(F.col(_IS_FOUND).isNull() & column(id).isNotNull()).count():
            raise RarecutError(f"{lacking}, and {source.name} lacks {absent:,} of its rows. {way_out}.")
        yield rows.drop(_IS_FOUND), faults
