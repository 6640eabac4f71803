"""A new cut from recent scored days and their matured labels, with no search."""

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Fault, Gate
from rarecut.checks.promotion import (
    Comparison,
    DayRepeats,
    broken_days,
    broken_nights_fault,
    has_enough_labels,
    judge,
    repeat_faults,
    screen_caution,
    segment_faults,
)
from rarecut.checks.soundness import as_promoted, chance_evidence
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.explaining.normal_rows import require_novelty
from rarecut.filesystem.uris import Location
from rarecut.lake.days import Days, rows_of_days
from rarecut.lake.names import column
from rarecut.lake.reading import rows_where
from rarecut.model.origin import Origin
from rarecut.model.version import Model
from rarecut.policies.policy import revised_policy
from rarecut.policies.tuning import count_scores
from rarecut.scoring.columns import ADDED, named_in
from rarecut.settings.jobs import RetuneSettings
from rarecut.settings.options import job
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import row_day, time_of, today
from rarecut.spark.inputs.early_positives import days_of_early_positives
from rarecut.spark.inputs.keys import check_policy_columns, identity_text
from rarecut.spark.inputs.label_join import label_settings
from rarecut.spark.inputs.labels import with_labels
from rarecut.spark.inputs.prevented import marked
from rarecut.spark.inputs.rules import precedence_of, read_rulebook, rule_of, with_list_places
from rarecut.spark.inputs.sources import SourceTable, repeatable
from rarecut.spark.inputs.trained_rows import without_trained_rows
from rarecut.spark.jobs.scored_columns import unkept_columns, were_decided_by, with_source_columns
from rarecut.spark.jobs.tune import LabelTotals, Tuned
from rarecut.spark.metrics.histogram import SparkPolicyRows, cluster_of
from rarecut.spark.nights.counts import with_amount_size
from rarecut.store import Store
from rarecut.store.nights import night_faults


@dataclass(frozen=True, kw_only=True, repr=False)
class Retuned(Tuned):
    """With too few labels there is no `comparison`, and the model is the current one."""

    previous_version: int | None
    dry_run: bool
    days: list[str] | None
    left_out: dict[str, int]
    broken_nights: list[str]
    comparison: Comparison | None = None
    screen_outgrown: bool = False

    @cached_property
    def summary(self) -> dict[str, Any]:
        names = ("previous_version", "dry_run", "days", "left_out", "broken_nights", "screen_outgrown")
        entries = super().summary | {name: getattr(self, name) for name in names}
        return entries | {"comparison": self.comparison.model_dump()} if self.comparison else entries


@job
def retune(scored: DataFrame | Location, model: str | os.PathLike[str], settings: RetuneSettings) -> Retuned:
    """Tune a store's current cut again on scored days, and promote the result if it gains or restores a constraint.

    Settings left as None are the current version's. A constraint replaces only one on the same quantity.

    Parameters
    ----------
    scored : pyspark.sql.DataFrame, str or path
        A scored table. Rows that another scorer scored, that this one trained on, or that were published from a
        broken feed, are left out. A row whose outcome its action prevented has no label, unless a verdict gives one.
    model : str or path
        The model store.

    Returns
    -------
    Tuned
        Its `summary` says whether it was "promoted", and the "reason". With too few labels it has the current cut.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> scored = spark.range(400).selectExpr("id", "id / 400 AS score", "id >= 360 AS fraud")
    >>> _ = rs.tune(scored, score="score", label="fraud", id="id", model="retune_example")
    >>> night = rs.score(scored, "retune_example", keep="fraud")
    >>> rs.retune(night, "retune_example", constraints="alert_rate <= 0.05").summary["reason"]
    'constraint_restored'
    """
    scored, table = SourceTable.of(scored, "retune", "rarecut.tune_threshold(scores, labels)")
    if not isinstance(model, str | os.PathLike):
        raise RarecutError(f"retune takes a model store's path, not a {type(model).__name__}. Save the model first.")
    store, gate, prefix = Store(model), Gate(settings.strict, settings.accept), settings.prefix
    current = as_promoted(store.load(check_index=False), store)
    rules, goal = revised_policy(current.policy.rules, current.goal, settings)
    goal.require_storable()
    revised, listed = _revised(current, settings, Origin.of_job("retune", settings, table))
    roles, earlier, rules = revised.roles, current.policy.rules, with_list_places(rules)
    rules.require_unlabelled(roles.label, current.history.recipe.label_time if current.history else None)
    if rules.unusual:
        require_novelty(current)

    scored, faults = rows_where(scored, settings.where), _segment_faults(scored, current, settings)
    require_columns(scored, [prefix + "score", prefix + "scorer_version", roles.time], "The scored table")
    day = row_day(scored, roles)
    for asked in (goal, rules):
        asked.require(amounts=roles.amount is not None, days=day is not None)
    added = [prefix + name for name in (*ADDED, "action", "rule", "control_band")]
    read = [*added, *rules.columns, *rules.rule_columns, earlier.segment]
    needed = [
        *roles.model_copy(update={"score": None}).among(scored.columns),
        *(n for n in read if n in scored.columns),
    ]
    with (
        repeatable(scored, needed if roles.id else None, settings.workspace) as scored,
        repeatable(listed, None, settings.workspace) as listed,
        ExitStack() as cleanup,
    ):
        recent, left_out = _recent_rows(scored, revised, day, settings)
        recent, repeats, broken_nights = _without_broken_nights(recent, roles.id, day, store, gate)
        if gate.stopping(faults := [*faults, *repeats]):  # now, as repeated ids cannot be joined to labels
            _enforce(gate, faults, {"broken_nights": broken_nights})
        published, is_as_published = (
            rule_of(recent, prefix),
            not rules.rules or were_decided_by(recent, rules, store, prefix),
        )
        unkept = set() if is_as_published else unkept_columns(recent, rules.rule_columns, day)
        unkept |= {*rules.columns} - {*recent.columns}
        recent, past_faults = cleanup.enter_context(
            with_source_columns(recent, sorted(unkept), current, store, settings)
        )
        text_columns = check_policy_columns(recent, rules, f"The scored table (see {option('keep')})")
        text_columns += tuple(sorted({*current.policy.text_columns} & ({*rules.rule_columns} - {*recent.columns})))
        rule = precedence_of(published, rules) if is_as_published else read_rulebook(recent, rules, roles)
        faults += past_faults
        labelled = with_labels(
            marked(recent, prefix, rules.prevents), roles, revised.labels, label_table=listed, as_of=settings.as_of,
            both_classes=False, usual_rate=current.policy.unprevented_rate,
        )  # fmt: skip
        labelled, trained_on = without_trained_rows(labelled, current, prefix)
        left_out["in_sample"] += trained_on
        so_far = {**labelled.notes, "broken_nights": broken_nights, "left_out": left_out}
        findings = labelled.notes | _enforce(gate, [*labelled.faults, *faults], so_far)
        prevented = labelled.prevented(roles, rules)

        seen = prevented, prefix + "score", roles
        cluster, as_before = cluster_of(recent, revised, rules), None
        rows, unweighted = SparkPolicyRows.with_controls(*seen, rules, day, cluster, rule)
        if (earlier.precedences, earlier.segment) != (rules.precedences, rules.segment) or (
            rules.rules and earlier.bands != rules.bands
        ):
            # The current rules decided as was published, and their lists may be gone.
            segment = earlier.segment if earlier.segment in recent.columns else None
            units = earlier.model_copy(update={"case": rules.case, "segment": segment})
            as_before, _ = SparkPolicyRows.with_controls(*seen, units, day, cluster, precedence_of(published, earlier))
        counted = count_scores(rows, rules)
        result = Retuned(
            model=current,
            histogram=counted.pooled,
            labels=LabelTotals.of(counted.pooled, labelled.immature),
            findings=findings | prevented.notes,
            passes=1,
            unscored=counted.pooled.unscored,
            reason="too_few_labels",
            previous_version=current.version,
            dry_run=settings.dry_run,
            days=[str(end) for end in labelled.days] if labelled.days else None,
            left_out=left_out,
            broken_nights=broken_nights,
        )
        if not has_enough_labels(counted.pooled):
            return result

        tuned, comparison = judge(rows, counted, current, goal, rules, prevented.bands, unweighted, as_before)
        through = labelled.days and labelled.days[1]
        revised = revised.model_copy(update={**tuned.stored(text_columns), "goal": goal, "tuned_through": through})
        if caution := screen_caution(revised):
            warnings.warn(caution, RarecutWarning, stacklevel=3)
        result = replace(
            result,
            model=revised,
            histogram=tuned.histogram,
            passes=tuned.passes,
            reason="held" if store.held() else comparison.verdict,
            comparison=comparison,
            screen_outgrown=bool(caution),
        )
        return _stored(result, store, gate, labelled.frame)


def _revised(current: Model, settings: RetuneSettings, origin: Origin) -> tuple[Model, Any]:
    """The current version with the given columns and labels, and the label table if it came as a DataFrame."""
    given = settings.given
    roles = current.roles.model_copy(
        update={role: given[role] for role in ("label", "weight", "amount") if role in given}
    )
    labels, listed = label_settings(**{name: given.get(name, stored) for name, stored in current.labels})
    origins = (*(earlier for earlier in current.origins if earlier.job != origin.job), origin)
    changes = {"roles": roles, "labels": labels, "where": settings.where, "origins": origins}
    return current.model_copy(update=changes), listed


def _stored(result: Retuned, store: Store, gate: Gate, rows: DataFrame) -> Retuned:
    """Add the new version, unless this is a dry run, and promote it if the verdict allows."""
    model, promotes = result.model, result.reason not in ("held", "no_gain")
    cause = "Check that the labels belong to these rows, or train again."
    chance = [Fault("chance", text) for text in chance_evidence(result.histogram, result.threshold, cause).values()]
    if promotes:
        _enforce(gate, chance, result.summary)
    of_the_cut = gate.entry(chance)["faults"]  # which a later promotion by hand must know of
    result = replace(result, findings=result.findings | {"faults": [*result.findings["faults"], *of_the_cut]})
    if result.dry_run:
        return result
    record = {name: result.summary[name] for name in ("labels", "days", "broken_nights", "comparison", "faults")}
    record |= {"prevented": result.findings["prevented"]} if "prevented" in result.findings else {}
    evidence = model.evidence | {"faults": [*model.evidence.get("faults", ()), *of_the_cut], "retune": record}
    model = store.add(with_amount_size(model.model_copy(update={"evidence": evidence}), rows))
    assert model.version is not None
    # The store declines if it was held, or another version became current, while this ran.
    promoted = promotes and store.promote(model.version, str(result.reason), instead_of=result.previous_version)
    reason = "held" if promotes and not promoted else result.reason
    return replace(result, model=model, version=model.version, promoted=promoted, reason=reason)


def _enforce(gate: Gate, faults: list[Fault], summary: dict[str, Any]) -> dict[str, Any]:
    """The reason in the summary of a run that is stopped is its first fault's kind."""
    reason = next((fault.kind for fault in gate.stopping(faults)), None)
    return gate.enforce(faults, summary | {"version": None, "promoted": False, "reason": reason})


def _segment_faults(scored: DataFrame, current: Model, settings: RetuneSettings) -> list[Fault]:
    """A store that was tuned under the same condition serves only those rows."""
    if (where := settings.where) is None or where == current.where:
        return []
    added = (settings.prefix + name for name in ("score_date", "model_version", "scorer_version"))
    return segment_faults(where, named_in(where, scored.columns), {current.roles.time, *added})


def _without_broken_nights(
    rows: DataFrame, id: str | None, day: Column | None, store: Store, gate: Gate
) -> tuple[DataFrame, list[Fault], list[str]]:
    """Less the days that the store knows were broken, unless accepted. Also the faults of the rest, and those days."""
    by_day = _repeats(rows, id if id in rows.columns else None, day)
    broken = broken_days(night_faults(store.uri, {str(night) for night in by_day if night}))
    faults = gate.marked([broken_nights_fault(broken)]) if broken else []
    if faults and not faults[0].accepted:
        assert day is not None
        message = f"{faults.pop().message} They are left out; {option('accept', ['broken_nights'])} counts them."
        warnings.warn(message, RarecutWarning, stacklevel=4)
        rows = rows.where(F.coalesce(~day.isin(broken), F.lit(True)))
    else:
        broken = []
    faults += repeat_faults({night: by_day[night] for night in by_day.keys() - broken}, id)
    return rows, faults, list(map(str, broken))


def _repeats(rows: DataFrame, id: str | None, day: Column | None) -> dict[date | None, DayRepeats]:
    identity = identity_text(rows, None, rows.columns) if id is None else column(id)
    keys = (F.lit(None).cast("date") if day is None else day).alias("day"), identity.alias("identity")
    copies, is_known = F.col("count"), F.col("identity").isNotNull()
    totals = F.count("*"), F.count_if(is_known & (copies > 1)), F.count_if(copies == 2)
    days = rows.select(*keys).groupBy("day", "identity").count().groupBy("day").agg(*totals)
    return {night: DayRepeats(*counts) for night, *counts in days.collect()}


def _recent_rows(
    scored: DataFrame, model: Model, day: Column | None, settings: RetuneSettings
) -> tuple[DataFrame, dict[str, int]]:
    """The window's rows that this scorer scored and has not trained on, and counts of the rest."""
    window, partition = settings.window, settings.prefix + "score_date"
    same_scorer = column(settings.prefix + "scorer_version").eqNullSafe(F.lit(model.scorer_version))
    if day is None:
        if window is not None:
            raise RarecutError(
                f"{option('window')} counts days, but the model has no date or timestamp column. Use {option('where')}."
            )
        return scored.where(same_scorer), {"other_scorer": scored.where(~same_scorer).count(), "in_sample": 0}

    # A row in the index is its own nearest neighbour, so its score is too good.
    seen = F.coalesce(day.between(*model.trained_days), F.lit(False)) if model.trained_days else F.lit(False)
    if early := days_of_early_positives(model):
        seen |= F.coalesce(day.between(*early), F.lit(False))
    newest = (settings.as_of or today(model.timezone)) - timedelta(model.labels.label_delay or 0)
    usable = same_scorer & ~seen
    last_matured = F.max(F.when(usable & (day <= F.lit(newest)), day))
    totals = F.count_if(~same_scorer), F.count_if(same_scorer & seen), last_matured

    def since(first: date) -> DataFrame:
        days = Days(str(model.roles.time), first, None, model.timezone, partition)
        return rows_of_days(scored, days).where(time_of(scored, model.roles).within(first, None))

    # The window ends at the latest matured day that was scored. Look back for that in growing steps, so that an
    # ordinary week reads no more than its window.
    for days_back in (window, 8 * window, None) if window else (None,):
        rows = scored if days_back is None else since(newest - timedelta(days_back - 1))
        ((other_scorer, in_sample, last_day),) = rows.agg(*totals).collect()
        if window and last_day is not None:
            rows = since(last_day - timedelta(window - 1))
            if (last_day, days_back) != (newest, window):
                ((other_scorer, in_sample, _),) = rows.agg(*totals).collect()
            break
    return rows.where(usable), {"other_scorer": other_scorer, "in_sample": in_sample}
