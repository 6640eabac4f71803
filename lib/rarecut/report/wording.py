"""Figures as a person would write them, and what training found and what made a version, in plain words.

A fact is a heading and a sentence. The commands print them, and the pages list them.
"""

import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rarecut.errors import SINGULAR_FLAGS, flag_of, option
from rarecut.model.origin import InputTable
from rarecut.policies.policy import PASS, RuleFigures
from rarecut.scoring.payments import Payment

Facts = Iterator[tuple[str, str]]
Summary = Mapping[str, Any]

UNDEFINED = "–"
FEATURES_SHOWN, WEIGHTIEST_SHOWN, SEGMENTS_SHOWN = 40, 5, 8
HELD_BACK = {"same_case": "same case", "quiet": "kept quiet", "capped": "capped", "control": "let through"}
SCORERS = {"knn": "a vote of neighbours", "snn": "distance to each class", "stacked": "distances and values together"}
SCALES = {"standard": "scaled to equal spread", "learned": "scaled by how much they tell", "none": "left unscaled"}
PROMOTIONS = {
    "first": "as the store's first version",
    "requested": "on request",
    "trained": "as newly trained",
    "gain": "as it did better on rows that it was not tuned on",
    "constraint_restored": "as the old cut broke a constraint",
    "policy_changed": "as its rules were new",
}
REFUSALS = {
    "no_gain": "no clear gain",
    "too_few_labels": "too few labels were known yet",
    "held": "the store was on hold",
    "failed": "it failed",
}


def number(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but never rounding the whole part."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e-6 <= abs(value) < 1e15:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:.{digits}g}"


def percent(share: float | None, digits: int = 3) -> str:
    return UNDEFINED if share is None or math.isnan(share) else f"{number(100 * share, digits)}%"


def interval(ends: Iterable[float] | None) -> str:
    return f" (95% interval {' to '.join(map(number, ends))})" if ends else ""


def rate_within(rate: float | None, ends: Iterable[float] | None) -> str:
    return f"{percent(rate)} ({' to '.join(map(percent, ends))})" if ends else percent(rate)


def prevented_facts(bands: Iterable[Summary]) -> Facts:
    for band in bands:
        known = f"{count(band['verdicts'], 'verdict')} and {band['control']:,} let through"
        figure = "no precision"
        if band["precision"] is not None:
            figure = f"precision {rate_within(band['precision'], band['interval'])}"
        yield "unseen", f"{band['band']} prevented {count(band['unknown'], 'outcome')}; {known} give {figure}"


def rule_facts(rules: Iterable[RuleFigures] | None, unusual: RuleFigures | None = None) -> Facts:
    for rule in rules or ():
        yield "rule", f"{rule.rule} gave {_rule_outcome(rule)}"
    if unusual:
        yield "unusual", _rule_outcome(unusual)


def _rule_outcome(rule: RuleFigures) -> str:
    if rule.action == PASS:
        passed = f"a pass to {count(rule.rows, 'row')}, {rule.positives:,} of them positive"
        if rule.spared is None:
            return passed
        return f"{passed}; that spared {count(rule.spared, 'alert')}, {number(rule.alone)} of them right"
    daily = rule.alerts_per_day
    alerts = count(rule.alerts, "alert") if daily is None else f"{number(daily)} alerts a day"
    alone = "" if rule.alone is None else f"; {count(rule.alone, 'positive')} that nothing else caught"
    return f"{alerts}, precision {percent(rule.precision)}{alone}"


def outcome(payment: Payment) -> str:
    """What became of a row. Empty if it simply passed."""
    words = ["alert" if payment.flagged else HELD_BACK.get(payment.score_status), payment.action]
    return ", ".join(word for word in words if word and word != PASS)


def minute(time: str) -> str:
    return time[:16].replace("T", " ")


def count(size: float, noun: str) -> str:
    return f"{size:,.0f} {noun}{'' if size == 1 else 's'}"


def cut(score: float) -> str:
    """A score, with the digits that tell it from 1 where a model puts many scores there."""
    nines = -math.floor(math.log10(1 - score)) - 1 if 0.9 < score < 1 else 0
    return number(score, 4 + nines)


def cut_rule(t: float, p: float, ranked: str) -> str:
    ties = f", and {percent(p)} of those at it" if p else ""
    return f"{ranked} of {cut(t)} and up" if p == 1 else f"{ranked} above {cut(t)}{ties}"


def training_facts(summary: Summary) -> Facts:
    """Of a model's evidence. One that only cuts an outside score has none of these."""
    if not {"search", "features", "scorer"} <= summary.keys():
        return
    yield from _feature_facts(summary)
    if imbalance := summary.get("imbalance"):
        where = "cluster together" if imbalance["r"] >= 0.5 else "are mixed in with normal rows"
        densest = percent(imbalance["r"], 2)
        yield "pattern", f"positives {where}: where they are densest, about {densest} of rows are positive"
    if compared := summary.get("compared"):
        best = {
            name: max(figures)
            for name in SCORERS
            if (figures := [tried["average_precision"] for tried in compared if tried["scorer"] == name])
        }
        reached = ", ".join(f"{figure:.3f} by {SCORERS[name]}" for name, figure in best.items())
        yield "tried", f"{count(len(compared), 'way')} to score; average precision reached {reached}"
    scales = ", and again ".join(SCALES[name] for name in (summary["scaling"], summary.get("second_scaling")) if name)
    chosen = f"{SCORERS[summary['scorer']]} ({summary['scorer']})"
    yield "scorer", f"{chosen}, from the {count(summary['k'], 'nearest row')}, with features {scales}"
    if held_out := summary.get("held_out"):
        yield "tested", held_out_test(held_out, with_interval=True)
    if screen := summary.get("screen"):
        searched = percent(screen["share"], 2)
        yield "screen", f"{count(screen['trees'], 'small tree')} look at every row; {searched} are searched"
    if blend := summary.get("blend"):
        alone = f"{number(blend['rarecut_alone'])} without {blend['column']}, {number(blend['column_alone'])} from it"
        yield "blend", f"average precision {alone} alone, {number(blend['together'])} together"
    close, rare_close = (percent(summary["search"][name], 2) for name in ("fidelity", "rare_fidelity"))
    plan = f"in {count(summary['shards'], 'shard')}" if summary["plan"] == "sharded" else "on every worker"
    yield "search", f"{close} of scores are within 2% of an exact search's ({rare_close} for positives); index {plan}"


def held_out_test(held_out: Summary, *, with_interval: bool) -> str:
    figure, chance = number(held_out["average_precision"]), number(held_out["base_rate"], 2)
    figure += interval(held_out.get("interval") if with_interval else None)
    return f"average precision {figure} on {held_out['split']} that it had not seen; guessing gives {chance}"


def _feature_facts(summary: Summary) -> Facts:
    if history := summary.get("history"):
        labels = "with the labels known at the time" if history["labels"] else "with no labels"
        yield "history", f"of {', '.join(history['keys'])}, over {', '.join(history['windows'])}, {labels}"
        if history["days_left_out"]:
            days, rows = count(history["days_left_out"], "day"), count(history["rows_left_out"], "row")
            yield "warm-up", f"left out {days} ({rows}) before {history['train_from']}, whose past is too short"
    names = summary["features"]
    more = [f"and {len(names) - FEATURES_SHOWN:,} more"] if len(names) > FEATURES_SHOWN else []
    yield "features", ", ".join(names[:FEATURES_SHOWN] + more)
    if identifiers := ", ".join(summary.get("identifiers") or ()):
        yield "left out", f"{identifiers}, which identify a row or a person; {option('features')} brings one back"
    weightiest = [f"{name} {share:.0%}" for name, share in summary.get("feature_weights", {}).items() if share >= 0.01]
    if weightiest:
        yield "main ones", ", ".join(weightiest[:WEIGHTIEST_SHOWN])


def reference_facts(summary: Summary) -> Facts:
    """The finer print, which only the report has room for."""
    if reference := summary.get("reference"):
        thinned = f", with one normal row in {reference['thinning']:,}" if reference["thinning"] > 1 else ""
        yield "known rows", f"new rows are compared with {count(reference['rows'], 'row')}{thinned}"
        if seconds := reference["time_window"]:
            apart = f"{number(seconds / 3600)} hours" if summary["is_dated"] else f"{number(seconds)} units of time"
            yield "fair test", f"to choose the cut, each row was scored without those within {apart} of it"


def origin_facts(origins: list[Summary]) -> Facts:
    for origin in origins:
        table = InputTable(**origin["input"]) if origin["input"] else "rows given in Python"
        yield "made by", f"{origin['job']} of rarecut {origin['release']}, from {table}"
        if origin["settings"]:
            yield "settings", as_flags(origin["settings"])


def as_flags(settings: Summary) -> str:
    """Keywords as they would be typed."""
    words = []
    for name, value in settings.items():
        flag = flag_of(name)
        if isinstance(value, bool):
            words.append(flag if value else flag_of(f"no_{name}"))
            continue
        if isinstance(value, dict):
            value = [f"{key}={setting}" for key, setting in value.items()]
        parts = value if isinstance(value, list) else [value]
        texts = ["+".join(part) if isinstance(part, list) else str(part) for part in parts]
        is_repeated = name in SINGULAR_FLAGS or name in ("accept", "prevents", "label_table")  # these take no commas
        for text in texts if is_repeated else [",".join(texts)]:
            words += [flag, text]
    # In double quotes a SQL condition's own stay as they are, unless the shell would expand something there.
    return " ".join(
        f'"{word}"' if re.fullmatch(r"[^$`!\"\\]*'[^$`!\"\\]*", word) else shlex.quote(word) for word in words
    )
