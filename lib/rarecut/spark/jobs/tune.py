"""The best cut for another model's scores."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from pyspark.sql import DataFrame

from rarecut.checks.drift import training_profile
from rarecut.checks.findings import Gate
from rarecut.checks.soundness import chance_evidence, check_before_fitting, publish_if_sound, require_sound, with_faults
from rarecut.filesystem.uris import Location
from rarecut.lake.reading import rows_where
from rarecut.model.origin import Origin
from rarecut.model.roles import LabelRules, Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.cells import SegmentHistogram
from rarecut.policies.policy import asked_policy
from rarecut.policies.rulebook import Rulebook
from rarecut.policies.tuning import count_scores, tune_policy
from rarecut.settings.jobs import TuneSettings
from rarecut.settings.options import job
from rarecut.settings.steps import ColumnSettings
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import as_arrived, row_day
from rarecut.spark.inputs.keys import check_policy_columns
from rarecut.spark.inputs.label_join import label_kind, label_name, label_settings
from rarecut.spark.inputs.labels import Labelled, with_labels
from rarecut.spark.inputs.rules import read_rulebook, with_list_places
from rarecut.spark.inputs.sources import SourceTable, column_types, repeatable
from rarecut.spark.metrics.histogram import SparkPolicyRows, UnreadableLabelError, number_column
from rarecut.spark.nights.counts import with_amount_size
from rarecut.store import Store
from rarecut.thresholds import ScoreHistogram, Threshold
from rarecut.thresholds.bins import ROWS


@dataclass(frozen=True)
class LabelTotals:
    negatives: int
    positives: int
    unlabelled: int
    immature: int

    @classmethod
    def of(cls, scores: ScoreHistogram, immature: int) -> Self:
        negatives, positives, unlabelled = map(int, scores.sums[ROWS].sum(axis=1))
        return cls(negatives, positives, unlabelled, immature)


@dataclass(frozen=True, kw_only=True, repr=False)
class Tuned:
    """A threshold, the histogram of the rows that were read for it, and the summary that the command prints.

    `model` holds the whole policy, which `score` can apply whether or not it was stored. `findings` are the entries
    of the checks. `reason` says why the version was `promoted` or not, and is None if there was no store.
    """

    model: Model
    histogram: ScoreHistogram
    labels: LabelTotals
    findings: dict[str, Any]
    passes: int
    unscored: int
    version: int | None = None
    promoted: bool = False
    reason: str | None = None

    @property
    def threshold(self) -> Threshold:
        return self.model.threshold

    @cached_property
    def summary(self) -> dict[str, Any]:
        stored = {"version": self.version, "promoted": self.promoted, "reason": self.reason} if self.reason else {}
        counts = {"labels": asdict(self.labels), "passes": self.passes, "unscored": self.unscored}
        return {**self.model.cut_summary(), **self.findings, **counts, **stored}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(threshold={self.threshold!r}, reason={self.reason!r})"

    def plot(self) -> Any:
        """The measure against the cut, with the chosen point, as a matplotlib Figure."""
        from rarecut.report.charts import plot_cut

        return plot_cut(self.histogram, self.threshold)

    def _repr_html_(self) -> str:
        from rarecut.report.page import summary_html

        return summary_html("Tuned cut", self.summary)


@job
def tune(frame: DataFrame | Location, settings: TuneSettings) -> Tuned:
    """Find the exact best cut for a column of any model's scores.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame, str or path
        Scored rows that the model did not train on. Given a table's path or name, the version records it.

    Returns
    -------
    Tuned
        With its `threshold`, `histogram`, `summary` and `plot()`.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> scored = spark.range(400).selectExpr("id", "id / 400 AS score", "id >= 360 AS fraud")
    >>> rs.tune(scored, score="score", label="fraud").threshold.t
    0.9
    """
    instead = "rarecut.tune_threshold(scores, labels)"
    frame, table = SourceTable.of(frame, "tune", instead, settings.timezone, settings.csv_options)
    origin, as_read = Origin.of_job("tune", settings, table, frame.schema), rows_where(frame, settings.where)
    rules, goal = asked_policy(settings)
    labels, listed = label_settings(
        settings.positive, settings.label_table, settings.positives_only, settings.label_delay, settings.csv_options
    )
    named = {name: getattr(settings, name) for name in (*ColumnSettings.options, "weight", "amount", "score")}
    roles = Roles.of(
        frame.columns, label=label_name(settings.label, settings.label_table, labels.positives_only), **named
    )
    require_columns(frame, [roles.id, roles.label if settings.label_table is None else None])
    number_column(frame, settings.score)
    arrived, gate = as_arrived(as_read, roles), Gate(settings.strict, settings.accept)
    for asked in (goal, rules):
        asked.require(amounts=roles.amount is not None, days=row_day(arrived, roles) is not None)
    rules.require_unlabelled(roles.label)
    rules = with_list_places(rules)
    book, read = read_rulebook(arrived, rules, roles), [*rules.columns, *rules.rule_columns]
    store = Store(settings.model) if settings.model else None
    if store:
        goal.require_storable()

    with (
        repeatable(arrived, [*roles.among(arrived.columns), *read], settings.workspace) as frame,
        repeatable(listed, None, settings.workspace) as listed,
    ):
        text_columns = check_policy_columns(frame, rules)
        rows, counted, labelled = _count(frame, roles, labels, rules, book, listed, settings)
        immature, findings, faults = (labelled.immature, labelled.notes, labelled.faults) if labelled else (0, {}, [])
        findings = findings | check_before_fitting(gate, faults, findings)
        if not store and gate.stopping(faults):  # there is nowhere to keep the cut
            gate.enforce(faults, findings)
        tuned = tune_policy(rows, goal, rules, settings.seed, counted)

    cause = f"Check that a higher {settings.score!r} means more likely rare, and that the labels belong to these rows."
    totals = LabelTotals.of(tuned.scores, immature)
    model = Model(
        roles=roles,
        labels=labels,
        goal=goal,
        **tuned.stored(text_columns),
        seed=settings.seed,
        tuned_through=max(tuned.scores.days, default=None),
        profile=training_profile(tuned.scores, tuned.threshold),
        where=settings.where,
        evidence={**chance_evidence(tuned.without_rules, tuned.threshold, cause), **findings, "labels": asdict(totals)},
        origins=(origin.model_copy(update={"columns": column_types(as_read, [*roles.among(()), *read])}),),
    )
    model = with_faults(with_amount_size(model, arrived), gate)  # what was staged is gone by now
    stored, outcome = publish_if_sound(store, model, settings.promote) if store else (model, {})
    result = Tuned(
        model=model, histogram=tuned.histogram, labels=totals, findings=model.evidence, **tuned.notes, **outcome
    )
    if store:
        require_sound(stored, store, result.summary)
    return result


def _count(
    frame: DataFrame,
    roles: Roles,
    labels: LabelRules,
    rules: PolicyRules,
    book: Rulebook | None,
    listed: Any,
    settings: TuneSettings,
) -> tuple[SparkPolicyRows, SegmentHistogram, Labelled | None]:
    """The matured rows, their histogram, and what a pass over the labels found, if one was needed."""

    def check_labels() -> Labelled:
        return with_labels(frame, roles, labels, label_table=listed, as_of=settings.as_of)

    # A plain label column needs no pass of its own unless the histogram shows a fault, which that pass then explains.
    extras = (settings.label_table, labels.label_delay, settings.as_of, roles.weight, roles.amount, roles.time)
    if all(extra is None for extra in extras) and not labels.positives_only and len(labels.positive) < 2:
        class_index = label_kind(frame, roles.label, labels.positive)
        rows, labelled = (
            SparkPolicyRows.of(frame, settings.score, roles, rules, class_index=class_index, rule=book),
            None,
        )
    else:
        labelled = check_labels()
        rows = SparkPolicyRows.of(labelled.frame, settings.score, roles, rules, day=row_day(frame, roles), rule=book)
    try:
        counted = count_scores(rows, rules)
    except UnreadableLabelError:
        check_labels()
        raise
    if not (counted.pooled.positives.any() and counted.pooled.negatives.any()):
        check_labels()
    return rows, counted, labelled
