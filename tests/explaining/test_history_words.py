"""Every sentence on a history feature is read back, and held against the raw rows."""

import math
import re
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from rarecut.columns.working import KIND
from rarecut.explaining.history_words import HistoryWords
from rarecut.explaining.usual_values import Feature
from rarecut.explaining.wording import Candidate, Wording
from rarecut.history.events import MICROS
from rarecut.history.in_memory import history_features
from rarecut.history.recipe import Recipe

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
DAY, LONGEST = 86_400, 7 * 86_400
RECIPE = Recipe.of("card,shop", time="ts", amount="amount", windows="1h,1d,7d", label_delay=1).beside([], ["channel"])
WORDS = HistoryWords(RECIPE, "payment")
PARTS = {
    "K": r"this (?P<key>card|shop)",
    "W": r"(?P<span>in the last (?:\d+ )?\w+|when last seen)",
    "L": "in the last 7 days",
    "N": r"(?P<n>(?:over )?[\d,.]+%?|none)",
    "M": r"(?P<m>[\d,.]+)",
    "D": r"(?P<gap>\d+) (?P<unit>[a-z]+?)s?",
    "O": r"(?P<other>card|shop|channel)s?",
    "P": "payments?",
}


def near(text, truth):
    """To the digits that are written."""
    if text.startswith("over"):
        return 0.99 < truth < 1
    text, truth = text.replace(",", "").replace("none", "0"), truth * (100 if text.endswith("%") else 1)
    return abs(float(text.rstrip("%")) - truth) <= 0.501 * 10.0 ** -len(text.rstrip("%").partition(".")[2])


def mean(rows):
    return fmean(row.amount for row in rows)


def log_mean(rows):
    return fmean(math.log(row.amount) for row in rows)


def same(rows, row, name):
    return sum(getattr(other, name) == getattr(row, name) for other in rows)


def new(c):
    return len({getattr(row, c.other) for row in c.recent} - {getattr(row, c.other) for row in c.rest})


def had_recent_fraud(c, row):
    return any(x.fraud and x.shop == row.shop and row.time - DAY <= x.time + DAY < row.time for x in c.rows)


def habit(c, row):
    return near(c.n, same(c.past, row[0], row[1]) / (1 if c.m else len(c.past))) and (not c.m or near(c.m, len(c.past)))


CLAIMS = {
    "{K}'s first {P} {W}": lambda c: not c.recent,
    "{K} had {N} earlier {P} {W}; usually": lambda c: near(c.n, len(c.recent)),
    "{N} earlier {P} {W}; {K} had no other {L}": lambda c: near(c.n, len(c.recent)) and not c.rest,
    "{N} earlier {P} {W}; {K} usually has {M} a day": lambda c: (
        near(c.n, len(c.recent)) and near(c.m, len(c.rest) * DAY / (LONGEST - c.length))
    ),
    "{D} after {K}'s previous {P}": lambda c: near(c.gap, (c.row.time - c.past[-1].time) / SECONDS[c.unit]),
    r"(?:only )?{N} (?:times|of) {K}'s usual amount \(a mean of {M} {W}\)": lambda c: (
        near(c.n, c.row.amount / mean(c.recent)) and near(c.m, mean(c.recent))
    ),
    "(?:only )?{N} (?:times|of) {K}'s usual amount {W}": lambda c: near(c.n, c.row.amount / mean(c.recent)),
    "amount is (?:much )?(?P<side>higher|lower) than {K}'s usual {L}": lambda c: (
        (c.row.amount > mean(c.past)) == (c.side == "higher")
    ),
    "amount is (?:much )?(?P<side>larger|smaller) than {K}'s usual {L}": lambda c: (
        (log_mean([c.row]) > log_mean(c.past)) == (c.side == "larger")
    ),
    "{N} of {K}'s outcomes that became known {W} were fraud": lambda c: near(
        c.n, fmean(row.fraud for row in c.known if row.time + DAY >= c.row.time - c.length)
    ),
    "{K} had a fraud confirmed {D} earlier": lambda c: near(
        c.gap, min(c.row.time - row.time - DAY for row in c.known if row.fraud) / SECONDS[c.unit]
    ),
    "{K}'s last (?:known outcome was|{N} known outcomes were all) fraud": lambda c: all(
        row.fraud for row in c.known[-int(c.n or 1) :]
    ),
    "{K}'s first {P} with this {O} {L}": lambda c: not same(c.past, c.row, c.other),
    "(?:only )?{N} of {K}'s (?:{M} )?earlier {P} {L} came at this time of day": lambda c: habit(c, (c.row, "quarter")),
    "(?:only )?{N} of {K}'s (?:{M} )?earlier {P} {L} had this {O}": lambda c: habit(c, (c.row, c.other)),
    "{N} of {K}'s {P} {L} came {W}": lambda c: near(c.n, len(c.recent) / len(c.past)),
    "{K}'s earlier {P} {W} add up to {N} in amount": lambda c: near(c.n, mean(c.recent) * len(c.recent)),
    "{K}'s {P} {W} averaged {N} in amount": lambda c: near(c.n, mean(c.recent)),
    "{K}'s {P} {W} were (?P<side>larger|smaller) than its usual amount": lambda c: (
        (log_mean(c.recent) > log_mean(c.rest)) == (c.side == "larger")
    ),
    "{K}'s {P} {W} came at times of day that are rare for it": lambda c: (
        fmean(same(c.rest, row, "quarter") for row in c.recent) <= len(c.rest) / 8
    ),
    "{K} had at least {N} earlier {P} {W}": lambda c: int(c.n) <= len(c.recent),
    "{K} had {N} new {O} {W}": lambda c: int(c.n) == new(c),
    "{N} of {K}'s {P} {W} had a new {O}": lambda c: near(c.n, new(c) / len(c.recent)),
    "{K}'s previous {P} had a {O} that was new to it": lambda c: not same(c.past[:-1], c.past[-1], c.other),
    "{K} had {N} {O} {W}; usually": lambda c: int(c.n) == len({getattr(row, c.other) for row in c.recent}),
    "{W} {K} had a shop with recent fraud": lambda c: any(had_recent_fraud(c, row) for row in c.recent),
}


def context(rows, row, words):
    own = [other for other in rows if getattr(other, words["key"]) == getattr(row, words["key"])]
    past = [other for other in own if row.time - LONGEST <= other.time < row.time]
    length = LONGEST
    if (span := words.get("span")) == "when last seen":
        length = row.time - past[-1].time
    elif span:
        size, unit = re.fullmatch(r"in the last (\d+ )?(\w+?)s?", span).groups()
        length = int(size or 1) * SECONDS[unit]
    recent, rest = ([other for other in past if (other.time >= row.time - length) == side] for side in (True, False))
    known = [other for other in own if row.time - LONGEST <= other.time + DAY < row.time]
    return SimpleNamespace(rows=rows, row=row, past=past, recent=recent, rest=rest, known=known, length=length, **words)


def test_every_sentence_is_true_of_the_raw_rows():
    random, size = np.random.default_rng(0), 220
    table = {
        "time": 20_089 * DAY + np.sort(random.integers(0, 12 * 96, size)) * 900,  # so that some tie
        "card": random.choice(4, size, p=[0.6, 0.25, 0.12, 0.03]),
        "shop": random.geometric(0.15, size),
        "channel": random.choice(["web", "till"], size, p=[0.15, 0.85]),
        "amount": random.lognormal(3, 1, size).round(2),
        "fraud": (random.random(size) < 0.3).astype(np.int32),
    }
    table["quarter"] = table["time"] % DAY // 21_600
    rows = [SimpleNamespace(**row) for row in pa.table(table).to_pylist()]
    features = history_features(RECIPE, pa.table(table | {MICROS: table["time"] * 10**6, KIND: table["fraud"]}))
    patterns, seen = {re.compile(claim.format(**PARTS)): holds for claim, holds in CLAIMS.items()}, Counter()
    for row, values in zip(rows, features.to_pylist(), strict=True):
        values = {name: math.nan if value is None else value for name, value in values.items()} | {"amount": row.amount}
        for name in WORDS.made:
            # With every other feature to draw on, and with none.
            for known in (values, {name: values[name]}):
                if said := WORDS.say(name, lambda name, known=known: known.get(name, math.nan), "usually"):
                    matches = [match for pattern in patterns if (match := pattern.fullmatch(said.text))]
                    assert matches, said.text
                    assert patterns[matches[0].re](context(rows, row, matches[0].groupdict())), (name, row, said.text)
                    seen[matches[0].re] += 1
    assert [pattern.pattern for pattern in patterns if not seen[pattern]] == []


def texts(values, count=3, **usual):
    features = {
        name: Feature(name, "number", 0, None, ()).against(*usual.get(name, (np.zeros(9), np.ones(9))))
        for name in values
    }
    candidates = [Candidate(features[name], value, pa.scalar(value), 0.1) for name, value in values.items()]
    reasons = Wording(WORDS).reasons(candidates, lambda name: values.get(name, math.nan), count, is_odd=False)
    return [reason["text"] for reason in reasons]


def test_reasons_that_say_one_thing_are_said_once():
    values = {"card_amount_ratio_7d": 4.2, "card_amount_ratio_1d": 4.0, "card_amount_zscore_7d": 9.0, "amount": 132.3}
    values |= {"card_count_1h": 6.0, "card_seconds_since_last": 60.0, "card_count_7d": 13.0, "card_shop_is_new": 1.0}
    assert texts(values) == [
        "4.2 times this card's usual amount (a mean of 31.50 in the last 7 days)",
        "6 earlier payments in the last hour; this card usually has 1 a day",
        "this card's first payment with this shop in the last 7 days",
    ]


def test_a_missing_ratio_is_said_only_where_the_key_has_no_past():
    assert texts({"card_amount_ratio_1d": math.nan}) == []
    assert texts({"card_amount_ratio_1d": math.nan, "card_count_7d": 0.0}) == [
        "this card's first payment in the last 7 days"
    ]


@pytest.mark.parametrize(
    ("hour", "of_frauds", "said"),
    [
        (12.0, np.arange(24.0), []),
        (0.0, np.arange(24.0), ["made between 00:00 and 00:59; usually from 02:00 to 21:59"]),
        (
            12.0,
            np.full(9, 12.0),
            ["made between 12:00 and 12:59; such hours are 24 times as common among known frauds"],
        ),
    ],
)
def test_a_usual_hour_is_a_reason_only_if_frauds_favour_it(hour, of_frauds, said):
    assert texts({"ts_hour_of_day": hour}, ts_hour_of_day=(np.arange(24.0), of_frauds)) == said
