"""What a run of `score` did, in words, for its command and its queue."""

from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from rarecut.checks.drift import real_shift
from rarecut.policies.policy import UNUSUAL
from rarecut.report.wording import SEGMENTS_SHOWN, Facts, count, percent
from rarecut.spark.nights.summary import NightSummary, RunSummary

PAST_FAULTS = {
    "days_before_past": "short",
    "missing_days": "missing",
    "days_without_positives": "without positives",
    "days_with_repeats": "with repeated ids",
}


def run_title(run: RunSummary) -> str:
    if run.backfill:
        rows, days = count(sum(night.rows for night in run.nights), "row"), count(len(run.nights), "day")
        versions = ", ".join(map(str, run.versions))
        return f"Scored {rows} of {days}, {run.backfill.first}..{run.backfill.last}, with version {versions}."
    day = f" of {night.date}" if (night := run.nights[0]).date else ""
    if not night.rows:
        return f"No row{day} is new."
    return f"Scored {count(night.rows, 'new row' if night.added else 'row')}{day} with version {night.version}."


def run_facts(run: RunSummary) -> Facts:
    """One that has nothing to list has no text."""
    yield from _backfill_facts(run) if run.backfill else _night_facts(run.nights[0])
    for late in run.late:
        rows, alerts = count(late.rows, "row"), count(late.alerts.flagged, "alert")
        yield "late", f"{rows} added to {late.date}, with {alerts}"


def _backfill_facts(run: RunSummary) -> Facts:
    alerts = [night.alerts.flagged for night in run.nights]
    capped = _capped(sum(night.alerts.capped for night in run.nights))
    yield "flagged", f"{sum(alerts):,}, or {min(alerts):,} to {max(alerts):,} a day{capped}"
    if unusual := sum((night.alerts.actions or {}).get(UNUSUAL, 0) for night in run.nights):
        yield "unusual", f"{unusual:,} of them"
    yield from _rule_facts(run.nights)
    yield "no rows", ", ".join(map(str, run.empty_days))
    if replaced := sum(night.replaced is not None for night in run.nights):
        yield "replaced", f"{count(replaced, 'day')} that had been published"


def _night_facts(night: NightSummary) -> Facts:
    if not night.rows:
        return
    alerts = night.alerts
    whose = "the cuts " if alerts.rules or UNUSUAL in (alerts.actions or ()) else ""
    tuned = f" ({whose}tuned for {percent(night.drift['alert_rate']['training'])})" if night.drift else ""
    yield "flagged", f"{alerts.flagged:,}, or {percent(alerts.flagged / night.rows)}{tuned}{_capped(alerts.capped)}"
    yield "bands", ", ".join([f"{name} {flagged:,}" for name, flagged in (alerts.actions or {}).items()])
    yield from _rule_facts([night])
    busiest = (alerts.segments or [])[:SEGMENTS_SHOWN]
    yield "segments", ", ".join([f"{'(none)' if name is None else name} {flagged:,}" for name, flagged in busiest])
    if alerts.same_case is not None:
        yield "cases", f"{count(alerts.same_case, 'row')} joined an alert; {alerts.quiet:,} kept quiet"
    if alerts.control is not None:
        yield "control", f"{count(alerts.control, 'row')} let through, to learn their outcomes"
    if alerts.filled:
        yield "filled", f"{count(alerts.filled, 'alert')} from below the cut"
    if night.searched is not None and night.searched < 1:
        yield "searched", f"{percent(night.searched)} of the rows; the screen settled the rest"
    if night.drift:
        yield from _drift_facts(night.drift)
    if night.undated:
        yield "undated", f"{count(night.undated, 'row')} with no time"
    if history := night.history:
        gaps = [f"{count(len(history[key]), 'day')} {fault}" for key, fault in PAST_FAULTS.items() if history[key]]
        yield "past", f"read back to {history['needed_from']}: {', '.join(gaps) or 'no gaps'}"
    if night.plan.packed:
        yield "search", f"index in {count(night.plan.shards, 'shard')}"
    if earlier := night.replaced:
        rows, raised = count(earlier.rows, "row"), count(earlier.alerts, "alert")
        yield "replaced", f"{rows} with {raised}, by version {earlier.version}"


def _rule_facts(nights: Iterable[NightSummary]) -> Facts:
    decided = Counter[str]()
    for night in nights:
        decided.update(night.alerts.rules or {})
    yield from (("rule", f"{rule} decided {count(rows, 'row')}") for rule, rows in decided.items())


def _capped(alerts: int) -> str:
    return f"; {alerts:,} more capped" if alerts else ""


def _drift_facts(drift: dict[str, Any]) -> Facts:
    """Shifts are given less what chance explains, so that a small night is not called shifted."""
    columns, shifts = drift["columns"], {"scores": real_shift(drift["scores"])}
    by_column = {name: max(real_shift(column), column.get("value_shift", 0)) for name, column in columns.items()}
    name, worst = max(by_column.items(), key=itemgetter(1), default=("", 0))
    shifts |= {f"column {name!r}": worst} if worst >= 0.01 else {}
    verdict = ("steady", "some shift", "shifted")[sum(max(shifts.values()) > line for line in (0.1, 0.25))]
    if faulty := [f"{name} ({column['fault']})" for name, column in columns.items() if "fault" in column]:
        yield "drift", ", ".join(faulty)
    elif verdict == "steady" and drift["scores"]["chance"] > 1:
        yield "drift", "too few rows to tell"
    else:
        changes = ", ".join(f"{what} {shift:.2f}" for what, shift in shifts.items())
        yield "drift", f"{verdict} (change since training: {changes}; 0.25 is large)"
    if columns and not drift["values_checked"]:
        yield "", "the features' values cannot be checked, as this version has no profile of them; train again"
