"""The summary of `rarecut score`, as a few lines for people."""

from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from rarecut.checks.drift import real_shift
from rarecut.commands.console import SEGMENTS_SHOWN, Lines, entry, listed, told
from rarecut.policies.policy import UNUSUAL
from rarecut.report.wording import count, percent
from rarecut.spark.nights.summary import NightSummary, RunSummary

PAST_FAULTS = {
    "days_before_past": "short",
    "missing_days": "missing",
    "days_without_positives": "without positives",
    "days_with_repeats": "with repeated ids",
}


def score_lines(run: RunSummary) -> Lines:
    yield from _backfill_lines(run) if run.backfill else _night_lines(run.nights[0])
    for late in run.late:
        rows, alerts = count(late.rows, "row"), count(late.alerts.flagged, "alert")
        yield entry("late", f"{rows} added to {late.date}, with {alerts}")
    if run.nights[0].rows:
        yield f"Published to {run.output}"


def _backfill_lines(run: RunSummary) -> Lines:
    assert run.backfill is not None
    rows, days = count(sum(night.rows for night in run.nights), "row"), count(len(run.nights), "day")
    versions = ", ".join(map(str, run.versions))
    yield f"Scored {rows} of {days}, {run.backfill.first}..{run.backfill.last}, with version {versions}."
    alerts = [night.alerts.flagged for night in run.nights]
    capped = _capped(sum(night.alerts.capped for night in run.nights))
    yield entry("flagged", f"{sum(alerts):,}, or {min(alerts):,} to {max(alerts):,} a day{capped}")
    if unusual := sum((night.alerts.actions or {}).get(UNUSUAL, 0) for night in run.nights):
        yield entry("unusual", f"{unusual:,} of them")
    yield from _rule_lines(run.nights)
    yield from listed("no rows", list(map(str, run.empty_days)))
    if replaced := sum(night.replaced is not None for night in run.nights):
        yield entry("replaced", f"{count(replaced, 'day')} that had been published")


def _night_lines(night: NightSummary) -> Lines:
    day, alerts = f" of {night.date}" if night.date else "", night.alerts
    if not night.rows:
        yield f"No row{day} is new."
        return
    yield f"Scored {count(night.rows, 'new row' if night.added else 'row')}{day} with version {night.version}."
    whose = "the cuts " if alerts.rules or UNUSUAL in (alerts.actions or ()) else ""
    tuned = f" ({whose}tuned for {percent(night.drift['alert_rate']['training'])})" if night.drift else ""
    yield entry(
        "flagged", f"{alerts.flagged:,}, or {percent(alerts.flagged / night.rows)}{tuned}{_capped(alerts.capped)}"
    )
    yield from listed("bands", [f"{name} {flagged:,}" for name, flagged in (alerts.actions or {}).items()])
    yield from _rule_lines([night])
    busiest = (alerts.segments or [])[:SEGMENTS_SHOWN]
    yield from listed("segments", [f"{'(none)' if name is None else name} {flagged:,}" for name, flagged in busiest])
    if alerts.same_case is not None:
        yield entry("cases", f"{count(alerts.same_case, 'row')} joined an alert; {alerts.quiet:,} kept quiet")
    if alerts.control is not None:
        yield entry("control", f"{count(alerts.control, 'row')} let through, to learn their outcomes")
    if alerts.filled:
        yield entry("filled", f"{count(alerts.filled, 'alert')} from below the cut")
    if night.searched is not None and night.searched < 1:
        yield entry("searched", f"{percent(night.searched)} of the rows; the screen settled the rest")
    if night.drift:
        yield from _drift_lines(night.drift)
    if night.undated:
        yield entry("undated", f"{count(night.undated, 'row')} with no time")
    if history := night.history:
        gaps = [f"{count(len(history[key]), 'day')} {fault}" for key, fault in PAST_FAULTS.items() if history[key]]
        yield entry("past", f"read back to {history['needed_from']}: {', '.join(gaps) or 'no gaps'}")
    if night.plan.packed:
        yield entry("search", f"index in {count(night.plan.shards, 'shard')}")
    if earlier := night.replaced:
        rows, raised = count(earlier.rows, "row"), count(earlier.alerts, "alert")
        yield entry("replaced", f"{rows} with {raised}, by version {earlier.version}")


def _rule_lines(nights: Iterable[NightSummary]) -> Lines:
    decided = Counter[str]()
    for night in nights:
        decided.update(night.alerts.rules or {})
    yield from told(("rule", f"{rule} decided {count(rows, 'row')}") for rule, rows in decided.items())


def _capped(alerts: int) -> str:
    return f"; {alerts:,} more capped" if alerts else ""


def _drift_lines(drift: dict[str, Any]) -> Lines:
    """Shifts are given less what chance explains, so that a small night is not called shifted."""
    columns, shifts = drift["columns"], {"scores": real_shift(drift["scores"])}
    by_column = {name: max(real_shift(column), column.get("value_shift", 0)) for name, column in columns.items()}
    name, worst = max(by_column.items(), key=itemgetter(1), default=("", 0))
    shifts |= {f"column {name!r}": worst} if worst >= 0.01 else {}
    verdict = ("steady", "some shift", "shifted")[sum(max(shifts.values()) > line for line in (0.1, 0.25))]
    if faulty := [f"{name} ({column['fault']})" for name, column in columns.items() if "fault" in column]:
        yield from listed("drift", faulty)
    elif verdict == "steady" and drift["scores"]["chance"] > 1:
        yield entry("drift", "too few rows to tell")
    else:
        changes = ", ".join(f"{what} {shift:.2f}" for what, shift in shifts.items())
        yield entry("drift", f"{verdict} (change since training: {changes}; 0.25 is large)")
    if columns and not drift["values_checked"]:
        yield entry("", "the features' values cannot be checked, as this version has no profile of them; train again")
