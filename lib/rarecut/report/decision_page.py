"""The page on one row's decision, and the sentences that its command prints too."""

import math
from collections.abc import Iterator
from datetime import datetime

from rarecut.errors import option
from rarecut.report.page import TEMPLATES
from rarecut.report.wording import PROMOTIONS, Facts, cut, cut_rule, minute, number, origin_facts, percent
from rarecut.scoring.decision_record import DecisionRecord
from rarecut.scoring.payments import Payment

NO_SCORE = {
    "infinite_feature": "one of its features is infinite",
    "wrong_array_length": "one of its arrays has the wrong length",
    "missing_score": "its score is missing",
    "missing_amount": "its amount is missing",
}
OVERRULED = {
    "same_case": "It reached the cut, but its {case} raises only one alert a day.",
    "quiet": "It reached the cut, but its {case} had raised an alert within the quiet days.",
    "capped": "It reached the cut, but the day's cap on alerts went to higher rows.",
    "control": "It reached the cut, but a coin let it through, so that its band's outcomes can be measured.",
    "filled": "It did not reach the cut, but was high enough to fill the day's fixed number of alerts.",
}


def decision_page(record: DecisionRecord) -> str:
    return TEMPLATES.get_template("decision.html").render(
        summary=record,
        title=decision_title(record),
        sentences=decision_sentences(record),
        cautions=decision_cautions(record),
        facts=version_facts(record),
        dots=_dots(record.timeline),
    )


def _dots(timeline: list[Payment]) -> list[tuple[Payment, float, float]]:
    """Each scored row, with how far along the time and how far up the scores it is, in percent."""
    shown = [
        (one, datetime.fromisoformat(one.time), one.score) for one in timeline if one.time and one.score is not None
    ]
    if len(shown := [dot for dot in shown if math.isfinite(dot[2])]) < 2 or not (length := shown[-1][1] - shown[0][1]):
        return []
    low, high = min(0.0, *(score for *_, score in shown)), max(1.0, *(score for *_, score in shown))
    return [
        (one, 100 * (time - shown[0][1]) / length, 100 * (score - low) / (high - low)) for one, time, score in shown
    ]


def decision_title(record: DecisionRecord) -> str:
    action = f" ({record.action})" if record.action not in (None, "pass") else ""
    verb = "was" if record.is_published else "is"
    return f"Row {record.row} {verb} {'flagged' if record.flagged else 'not flagged'}{action}"


def decision_sentences(record: DecisionRecord) -> Iterator[str]:
    """Why, from the score to the cut, the coin and what overruled them, and which row raised the case's alert."""
    yield from _sentences_of_decision(record)
    if (alert := record.alert) and alert.id == record.row:
        yield f"It raised the alert of its {record.case} that day."
    elif alert:
        yield f"Its {record.case}'s alert was raised by row {alert.id}, at {minute(alert.time or '')}."


def _sentences_of_decision(record: DecisionRecord) -> Iterator[str]:
    status = record.score_status
    if record.rule or record.novelty is not None:
        yield from _sentences_beside_cuts(record)
        return
    if status in NO_SCORE or record.score is None:
        yield f"It could not be decided, as {NO_SCORE[status]}."
        return
    chance = "" if record.probability is None else f", which stands for a chance of {percent(record.probability, 2)}"
    yield f"Its score is {cut(record.score)}{chance}."
    ranked = "scores" if record.rank_by == "score" else "expected losses"
    if ranked != "scores":
        yield f"That chance times its amount is an expected loss of {number(record.expected_loss)}."
    if segment := record.segment:
        which = "has its own cut" if segment.own_cut else "takes the shared cut"
        yield f"Its {segment.column} is {segment.value or 'missing'}, which {which}."
    for applied in record.cuts:
        name, p = f"The cut for {applied.band}" if applied.band else "The cut", applied.p
        coin = ", picked by a coin" if 0 < p < 1 else ""
        yield f"{name} flags {cut_rule(applied.t, p, ranked)}{coin}."
        if applied.is_tied and coin:
            toss = f"{record.toss:.4f}, {'under' if record.toss < p else 'not under'} {p:.4f}"
            yield f"This row is at the cut, and its coin, which is the same on every run, fell at {toss}."
    if not any(applied.is_tied and 0 < applied.p < 1 for applied in record.cuts):
        yield "No coin was needed for this row."
    if status in OVERRULED:
        yield OVERRULED[status].format(case=record.case)


def _sentences_beside_cuts(record: DecisionRecord) -> Iterator[str]:
    if record.rule:
        yield f'The rule "{record.rule}" decided it, before any cut.'
    else:
        yield f"No rule or cut decided it, but it is unusual: {number(record.novelty)} from the nearest normal row."
    if record.score is not None:
        yield f"Its score is {cut(record.score)}."
    if record.score_status in OVERRULED:
        yield OVERRULED[record.score_status].replace("It reached the cut, but", "However,").format(case=record.case)


def decision_cautions(record: DecisionRecord) -> Iterator[str]:
    if not record.is_published:
        yield f"The row was decided again, with no cap or quiet days. {option('scored')} shows what was published."
    if "score_now" in record.model_fields_set:
        yield "The row or its past has changed since it was published. The reasons and similar rows are as of now."
    if record.is_trained_on:
        yield "The model learned from this row's day, so the score may look better than a new row's would."
    yield from (fault["message"] for fault in record.faults)


def version_facts(record: DecisionRecord) -> Facts:
    state = {True: ", which is current", False: ", which is not current", None: ""}[record.is_current]
    stored = f"; stored {minute(record.created)} UTC" if record.created else ""
    yield "version", f"{record.version or 'not yet saved'}{state}{stored}"
    for event in record.promoted or ():
        why = "by a roll-back" if event["action"] == "roll_back" else PROMOTIONS.get(event["reason"], event["reason"])
        yield "promoted", f"{minute(event['time'])} UTC, {why}"
    if record.promoted == []:
        yield "promoted", "never"
    if days := record.trained_days:
        yield "learned", f"from {' to '.join(days)}; the cut from days up to {record.tuned_through}"
    yield from origin_facts([*record.origins])
