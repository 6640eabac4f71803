"""Measuring staged rows and the sample of their features, for the checks of a night."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

from pyspark.sql import Column, DataFrame

from rarecut.checks.columns import column_faults, number_faults
from rarecut.checks.findings import Fault
from rarecut.checks.night import alert_faults, case_faults, repeated_id_faults, unscored_faults
from rarecut.errors import RarecutWarning
from rarecut.spark.alerts.added_columns import AddedColumns
from rarecut.spark.nights.counts import HELD_BACK, FeatureSample, case_sizes, count_night, count_nights, repeated_ids
from rarecut.spark.nights.summary import AlertCounts, NightSummary

DECIDED = ("ok", "same_case", "quiet", "control")
log = logging.getLogger(__name__)


def measure_nights(
    scored: DataFrame,
    added: AddedColumns,
    day_column: Column,
    sizes: Mapping[date | None, int],
    sample: FeatureSample | None,
    blank: NightSummary,
    *,
    is_slice: bool,
) -> Iterator[tuple[NightSummary, list[Fault], int]]:
    """Each day before any cap: `blank` filled in, its faults, and its ids' checksum. A slice is a part of each day."""
    log.info("Checking the scores")
    model, prefix = added.model, added.prefix
    with ThreadPoolExecutor(2) as beside:  # short jobs, which mostly wait for Spark to plan and start them
        counting = beside.submit(count_nights, scored, model, prefix, day_column)
        repeating = beside.submit(repeated_ids, scored, model.roles.id, day_column, sizes)
        features_by_day, cases = sample.counts() if sample else {}, case_sizes(scored, model)
        counted, repeats = counting.result(), repeating.result()
    if undecided := _undecided(sum((counts.statuses for counts in counted.values()), Counter[str]())):
        causes = ", ".join(f"{count:,} {status}" for status, count in undecided.items())
        warnings.warn(f"Some rows have no score: {causes}. See {prefix}score_status.", RarecutWarning, stacklevel=3)

    for day in sorted(counted, key=str):
        counts, features = counted[day], features_by_day.get(day)
        drift = counts.drift(features, model)
        faults = column_faults(model, drift, features, is_slice=is_slice) if drift else []
        faults += number_faults(model, counts.sizes)
        faults += unscored_faults(_undecided(counts.statuses), counts.profile.total, model)
        if day in repeats:
            faults += repeated_id_faults(str(model.roles.id), *repeats[day], day)
        of_day = (figures for case_day, figures in cases.items() if day in (None, case_day))
        faults += [fault for figures in of_day for fault in case_faults(model, *figures, is_slice=is_slice)][:1]
        if drift and not any(fault.severity == "broken" for fault in faults):
            for rate in (drift["alert_rate"], *drift.get("rules", ())):
                faults += alert_faults(rate, counts.profile.rows)
        summary = replace(
            blank,
            date=day,
            rows=counts.profile.total,
            unscored=counts.profile.unscored,
            searched=features.searched / features.rows if features else None,
            alerts=AlertCounts.of(counts, model),
            repeated_ids=repeats[day].ids if day in repeats else 0,
            drift=drift,
        )
        yield summary, faults, counts.checksum


def final_alerts(decided: DataFrame, added: AddedColumns) -> AlertCounts:
    """Once a cap or quiet days have changed them. The scan skips the files that hold no alert, raised or held back."""
    counts = added["flagged"] | added["score_status"].isin(*HELD_BACK, "same_case")
    alerts = decided.where(counts | added["rule"].isNotNull() if added.model.policy.rules.rules else counts)
    return AlertCounts.of(count_night(alerts, added.model, added.prefix), added.model)


def _undecided(statuses: Counter[str]) -> dict[str, int]:
    return {status: count for status, count in statuses.items() if status not in DECIDED}
