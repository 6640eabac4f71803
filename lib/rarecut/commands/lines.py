"""The result of each job but scoring, as a few lines for people."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rarecut.checks.evaluation import BandAlerts, EvaluationFigures, SegmentAlerts
from rarecut.commands import flags
from rarecut.commands.console import Lines, entry, told, wrapped
from rarecut.credentials import without_credentials
from rarecut.model.version import Model
from rarecut.policies.policy import BandFigures, SegmentFigures
from rarecut.report.wording import (
    REFUSALS,
    SEGMENTS_SHOWN,
    count,
    cut,
    cut_rule,
    held_out_test,
    interval,
    number,
    outcome,
    percent,
    prevented_facts,
    rate_within,
    rule_facts,
    training_facts,
)
from rarecut.scoring.decision_record import DecisionRecord
from rarecut.spark.backtests.figures import BacktestSummary
from rarecut.spark.jobs.retune import Retuned
from rarecut.spark.jobs.tune import LabelTotals, Tuned
from rarecut.thresholds import Threshold
from rarecut.training.trained import LabelFigures, TrainingSummary

GROUPS_SHOWN = 20
GROUP_RATES = ("alert_rate", "alerts"), ("fpr", "false alerts"), ("recall", "recall")
WOULD_BE = REFUSALS | {"gain": "it does better", "constraint_restored": "the old cut broke a constraint"}
WOULD_BE["policy_changed"] = "its rules are new"
FATES = {
    "first": "It is current.",
    "requested": "It is now current.",
    "not_requested": "It is not current; when you are content: rarecut models --model DIR --promote {version}",
    "gain": "It is now current, as it does better on rows that it was not tuned on.",
    "constraint_restored": "It is now current, as the old cut broke a constraint.",
    "policy_changed": "It is now current, as its rules are new.",
    "no_gain": "It is not current, as it shows no clear gain on rows that it was not tuned on.",
    "too_few_labels": "It is not current, as too few labels are known yet of days that the current one has not seen.",
    "held": "It is not current, as the store is on hold; to end that: rarecut models --model DIR --release",
}


def train_lines(model: Model, reason: str, settings: flags.Train) -> Lines:
    """What was made, how good it is, and what to do next."""
    summary, store = TrainingSummary(**model.evidence), shlex.quote(without_credentials(settings.model))
    if summary.no_better_than_chance:
        yield summary.no_better_than_chance
    yield f"Trained on {labelled(summary.labels)}, with {count(len(summary.features), 'feature')}."
    if early := model.evidence.get("early_positives"):
        yield entry("early", f"{count(early['rows'], 'positive')} of recent days joined the index, and tuned no cut")
    yield from told(prevented_facts(model.evidence.get("prevented", ())))
    if settings.verbose or "disagreements" in model.evidence.get("label_table", ()):
        yield from label_table_lines(model.evidence.get("label_table"))
    if settings.verbose:
        yield from told(training_facts(model.evidence))
        yield from cut_lines(model)
    else:
        if summary.held_out:
            yield entry("tested", held_out_test(model.evidence["held_out"], with_interval=False))
        yield from told(rule_facts(model.policy.by_rule))
        yield entry("expect", rates(model.threshold, "case" if model.policy.rules.case else "row"))
        yield from _unusual_lines(model)
    if model.scorer and (screen := model.scorer.screen) and screen.dismisses:
        yield entry("searches", f"{percent(screen.share, 2)} of rows; small trees score the rest")
    else:
        yield entry("searches", "every row")
    if (trial := model.evidence.get("trial")) and trial["measure"]:
        new, old = percent(trial["held_out_value"]), percent(trial["current_value"])
        rival = f"against {old} for version {trial['version']} with as many alerts"
        yield entry("held back", f"{' to '.join(trial['days'])}: {trial['measure']} {new}, {rival}")
    yield from ending(model.version, reason)
    if reason in ("first", "requested", "gain"):
        yield f"To score new rows: rarecut score --model {store} --input TABLE --output ./scored"


def tune_lines(tuned: Tuned) -> Lines:
    if caution := tuned.findings.get("no_better_than_chance"):
        yield caution
    yield f"Tuned on {labelled(tuned.labels)}."
    yield from label_table_lines(tuned.findings.get("label_table"))
    yield from cut_lines(tuned.model)
    yield from ending(tuned.version, tuned.reason)


def retune_lines(retuned: Retuned) -> Lines:
    current, comparison = retuned.previous_version, retuned.comparison
    if comparison is None:
        yield f"Too few labels are known yet to retune on: {labelled(retuned.labels)}."
    else:
        days = f", from {' to '.join(retuned.days)}" if retuned.days else ""
        yield f"Retuned on {labelled(retuned.labels)}{days}."
    yield from label_table_lines(retuned.findings.get("label_table"))
    yield from told(prevented_facts(retuned.findings.get("prevented", ())))
    if rows := sum(retuned.left_out.values()):
        yield entry("left out", f"{count(rows, 'row')} that another scorer scored, or this one trained on")
    if retuned.broken_nights:
        yield entry("left out", f"{count(len(retuned.broken_nights), 'day')} published from a broken feed")
    if comparison is None:
        yield f"Nothing was written. Version {current} stays current."
        return
    yield from cut_lines(retuned.model)
    new, old = number(comparison.held_out_value), number(comparison.current_value)
    yield entry("tested", f"{new} on rows that it was not tuned on, against {old} for version {current}")
    for constraint, value in comparison.broken.items():
        yield entry("broken", f"{constraint}: version {current} gave {number(value)}, before any cap")
    if retuned.dry_run:
        would = "would not" if retuned.reason in ("no_gain", "held") else "would"
        yield f"A dry run: nothing was written. This cut {would} be promoted: {WOULD_BE[str(retuned.reason)]}."
    yield from ending(retuned.version, retuned.reason)


def evaluate_lines(figures: EvaluationFigures) -> Lines:
    days, daily = (f", over {count(len(figures.by_day), 'day')}", " a day") if figures.by_day else ("", "")
    unit, cases = ("case", f"; each is a day of one {figures.case}") if figures.case else ("row", "")
    yield f"Evaluated {labelled(figures, unit)}{days}{cases}."
    yield from label_table_lines(figures.label_table)
    yield from told(prevented_facts(figures.prevented))
    if figures.in_sample:
        yield entry("left out", f"{count(figures.in_sample, 'row')} that the model trained on")
    yield entry("ranking", f"average precision {number(figures.average_precision)}, ROC AUC {number(figures.roc_auc)}")
    if bands := figures.reliability:
        expected, seen = number(sum(band.expected for band in bands)), number(sum(band.positives for band in bands))
        yield entry("chances", f"the probabilities add up to {expected} positives, and {seen} were found")
    top = f"{figures.top:,}{daily}{f' by {figures.group}' if figures.group else ''}"
    yield entry("top", f"precision {percent(figures.precision_at_top)} among the highest {top}")
    if figures.precision_at_budget is not None:
        budget = f"{number(figures.budget)}{daily}"
        yield entry("budget", f"precision {percent(figures.precision_at_budget)} among the model's own {budget}")
    if figures.has_decisions:
        capped = f", after --max-alerts held back {figures.capped:,}" if figures.capped else ""
        yield entry("cut", rates(figures, unit) + capped)
        yield entry(
            "outcome", f"{figures.tp:,.0f} caught, {figures.fn:,.0f} missed, {count(figures.fp, 'false alert')}"
        )
    if figures.quiet:
        yield entry("quiet", f"{count(figures.quiet, 'case')} had an alert already, and count as caught")
    yield from told(rule_facts(figures.rules, figures.unusual))
    for band in figures.bands:
        yield entry("band", f"{band.band}: {_alerts(band)}")
        if actions := band.actions:
            yield entry("", f"the action of {count(actions.rows, 'row')}, {actions.positives:,} of them positive")
    if figures.segments:
        yield entry("segments", count(len(figures.segments), "value"))
        yield from _segment_lines(figures.segments)
    if figures.groups:
        yield entry("groups", f"{count(len(figures.groups), 'value')} of {figures.by}, with 95% intervals")
    for group in sorted(figures.groups, key=lambda group: -group.rows)[:GROUPS_SHOWN]:
        shown = (f"{words} {rate_within(getattr(group, name), group.intervals[name])}" for name, words in GROUP_RATES)
        yield entry("", f"{'(none)' if group.group is None else group.group}: {', '.join(shown)}")
    if len(figures.groups) > GROUPS_SHOWN:
        yield entry("", f"and {len(figures.groups) - GROUPS_SHOWN:,} more, in the summary")
    if money := figures.money:
        period = f", from {money.first_day} to {money.last_day}" if money.days else ""
        saved = f", {money.saved:,.0f} saved at {number(money.review_cost)} an alert" if money.review_cost else ""
        yield entry("money", f"{money.caught:,.0f} caught, {money.missed:,.0f} missed{saved}{period}")
    for night in figures.nights:
        faults = ", ".join(fault["kind"] for fault in night["faults"])
        yield entry("fault", f"{night['day']} was published with: {faults}")


def backtest_lines(summary: BacktestSummary) -> Lines:
    from rarecut.report.backtest_page import alert_load, in_time, rival_verdict  # which loads matplotlib

    trained, retunes, updates = (
        [step.promoted for step in summary.steps if step.job == job] for job in ("train", "retune", "update")
    )
    trainings = count(len(trained), "training") + ("" if all(trained) else f" ({sum(trained)} promoted)")
    yield f"Replayed {count(summary.days, 'day')}, {summary.date}, with {count(summary.rows, 'row')}."
    yield entry("upkeep", f"{trainings} and {count(len(retunes), 'retune')}, of which {sum(retunes)} moved the cut")
    if updates:
        yield entry("", f"{count(len(updates), 'update')}, of which {sum(updates)} changed the model")
    if stopped := summary.prevented:
        yield entry("prevented", f"the outcomes of {count(stopped.rows, 'row')}; {stopped.controls:,} were let through")
    yield entry("alerts", alert_load(summary))
    yield from told(rule_facts(summary.rules, summary.unusual))
    sides = {
        "in all": summary.total,
        "rarecut": summary.rarecut,
        "the rival": summary.against,
        "only rarecut": summary.only_rarecut,
        "only the rival": summary.only_against,
    }
    columns = {title: side.figures for title, side in sides.items() if side}
    yield entry("caught", "".join(f"{title:>16}" for title in columns))
    for name in summary.total.figures:
        yield entry(name, "".join(f"{figures[name]:>16,.0f}" for figures in columns.values()))
    for sentence in in_time(summary):
        yield from wrapped("in time", sentence)
    if summary.against:
        yield rival_verdict(summary)


def explain_lines(record: DecisionRecord) -> Lines:
    from rarecut.report.decision_page import decision_cautions, decision_sentences, decision_title, version_facts

    yield f"{decision_title(record)}."
    yield from wrapped(record.noun, ", ".join(f"{name} {text}" for name, text in record.payment.items() if text))
    yield from wrapped("why", " ".join(decision_sentences(record)))
    for place, reason in enumerate(record.reasons or ()):
        yield from wrapped("" if place else "reasons" if record.flagged else "most odd", reason["text"])
    yield from _timeline_lines(record)
    if record.nearest:
        for name, rows in (("rare", record.nearest.positive), ("normal", record.nearest.normal)):
            if rows:
                yield from wrapped(name, f"most like it: {', '.join(str(row.id) for row in rows)}")
    yield from told(fact for fact in version_facts(record) if fact[0] != "settings")
    yield from told(("note", caution) for caution in decision_cautions(record))


def _timeline_lines(record: DecisionRecord) -> Lines:
    rows = [
        [
            one.time or "",
            one.id or "",
            *one.values.values(),
            "no score" if one.score is None else f"score {cut(one.score)}",
        ]
        for one in record.timeline
    ]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for place, (payment, cells) in enumerate(zip(record.timeline, rows, strict=True)):
        notes = outcome(payment), "<- this one" if payment.id == record.row else ""
        yield entry(
            "" if place else "timeline", "  ".join([*map(str.ljust, cells, widths), *filter(None, notes)]).rstrip()
        )


def labelled(labels: LabelTotals | LabelFigures | EvaluationFigures, unit: str = "row") -> str:
    others = [
        f"{rows:,} {word}"
        for rows, word in ((labels.unlabelled, "unlabelled"), (labels.immature, "too recent"))
        if rows
    ]
    besides = f" (and {', '.join(others)})" if others else ""
    return f"{count(labels.negatives + labels.positives, unit)}, {labels.positives:,} positive{besides}"


def label_table_lines(table: Mapping[str, Any] | None) -> Lines:
    if table:
        yield entry("labels", f"from {table['name']}: {table['joined']:,} of its {count(table['rows'], 'row')} joined")
        if "disagreements" in table:
            yield entry("", f"the tables disagree on {count(table['disagreements'], 'row')}, where the later wins")


def ending(version: int | None, reason: str | None) -> Lines:
    if version and reason:
        yield f"Stored as version {version}. {FATES[reason].format(version=version)}"


def cut_lines(model: Model) -> Lines:
    threshold, policy, rules = model.threshold, model.policy, model.policy.rules
    ranked = "expected losses" if rules.ranks_by_loss else "scores"
    if rules.case:
        quiet = f", then none for {count(rules.quiet_days, 'day')}" if rules.quiet_days else ""
        yield entry("cases", f"one alert a day for each {rules.case}{quiet}")
    yield from told(rule_facts(policy.by_rule))
    shared = " (the shared cut)" if policy.by_segment else ""
    for band in policy.bands:
        yield entry("band", f"{band.band}: {cut_rule(band.t, band.p, ranked)}{shared}; {_alerts(band)}")
        if band.stays:
            yield entry("", "its cut stays, for lack of outcomes; the figures below leave the unknown ones out")
    if rules.control:
        yield entry("control", f"{percent(rules.control)} of {' and '.join(rules.preventing_bands)} is let through")
    if not policy.bands:
        yield entry("cut", f"flag {cut_rule(threshold.t, threshold.p, ranked)}{shared}")
    if policy.segments:
        separate = f"{len(policy.by_segment):,} of {len(policy.segments):,}"
        yield entry("segments", f"{separate} by {rules.segment} have cuts of their own")
        if gain := policy.over_one_cut:
            values = f"{number(gain.own_cuts)} against {number(gain.one_cut)} for one cut"
            yield entry("", f"on other rows, separate cuts give {values}{'' if gain.is_gain else ': no clear gain'}")
        yield from _segment_lines(policy.segments)
    yield entry("goal", f"{threshold.measure} = {number(threshold.value)}{interval(threshold.intervals.get('value'))}")
    yield entry("expect", rates(threshold, "case" if rules.case else "row"))
    if daily := threshold.intervals.get("alerts_in_a_day"):
        yield entry("a day", f"{daily[0]:,.0f} to {daily[1]:,.0f} alerts, on 19 days in 20")
    yield from _unusual_lines(model)


def _unusual_lines(model: Model) -> Lines:
    if unusual := model.policy.rules.unusual:
        yield entry("unusual", f"{count(unusual, 'more alert')} a day, on the rows least like any normal one")


def rates(figures: Threshold | EvaluationFigures, unit: str) -> str:
    daily = "" if figures.alerts_per_day is None else f" ({number(figures.alerts_per_day)} a day)"
    flagged = f"{percent(figures.alert_rate)} of {unit}s flagged{daily}"
    return f"precision {percent(figures.precision)}, recall {percent(figures.recall)}, {flagged}"


def _alerts(part: BandFigures | SegmentFigures | BandAlerts | SegmentAlerts) -> str:
    daily = part.alerts_per_day
    alerts = count(part.alerts, "alert") if daily is None else f"{number(daily)} alerts a day"
    return f"{alerts}, precision {percent(part.precision)}, recall {percent(part.recall)}"


def _segment_lines(segments: Sequence[SegmentFigures | SegmentAlerts]) -> Lines:
    for part in sorted(segments, key=lambda part: -part.alerts)[:SEGMENTS_SHOWN]:
        yield entry("", f"{'(none)' if part.segment is None else part.segment}: {_alerts(part)}")
    if len(segments) > SEGMENTS_SHOWN:
        yield entry("", f"and {len(segments) - SEGMENTS_SHOWN:,} more, in the summary")
