"""Conditions against SQLite, lists against a loop, and cuts beside rules against trying every one."""

import itertools
import sqlite3
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rarecut import RarecutError
from rarecut.policies import PolicyRules, lists
from rarecut.policies.rows import PolicyArrays
from rarecut.policies.rulebook import Rulebook
from rarecut.policies.tuning import tune_policy


def book(*rules, time=None, zone="UTC", **given):
    policy = PolicyRules().revised(rules=rules, lists=dict.fromkeys(given, "elsewhere"))
    return Rulebook.read(policy, time, zone, given)


def matched(condition, rows, **given):
    return book(f"review: {condition}", **given).matches(pa.table(rows))[0].tolist()


def random_condition(random, depth):
    def one(*choices):
        return choices[random.integers(len(choices))]

    if depth:
        first, second = (random_condition(random, random.integers(depth)) for _ in range(2))
        return one(f"{first} and {second}", f"{first} OR {second}", f"not {first}", f"not ({first} or {second})")
    number = one("x", "n", "`a b`", "x + n * 2", "(x - 1) / n", "n - -1 - x")
    return one(
        f"{number} {one('<', '<=', '>', '>=', '=', '==', '!=', '<>')} {one('1', '0.5', '-1', 'n', '2e0')}",
        f"{one('x', 'n', 'shop', 'x / n')} is {one('', 'not')} null",
        f"shop {one('', 'not')} in ('a', 'it''s')",
        f"n {one('', 'not')} in (0, -1, 7)",
        f"shop {one('=', '!=')} {one('other', chr(39) + 'b' + chr(39))}",
        one("is_new", "is_new = false"),
    )


@pytest.mark.parametrize("size", [1, 40, 500])
def test_conditions_match_the_rows_that_sql_selects(size):
    random = np.random.default_rng(size)
    values = {"x": [-1.0, 0.5, 1.0, 2.5], "n": [-1, 0, 1, 2], "a b": [0.5, 2.0], "is_new": [True, False]}
    values |= {"shop": ["a", "b", "it's"], "other": ["a", "b"]}
    rows = pa.table(
        {name: pa.array([*of, None]).take(random.integers(len(of) + 1, size=size)) for name, of in values.items()}
    )
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (x REAL, n INTEGER, `a b` REAL, is_new INTEGER, shop TEXT, other TEXT)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", [tuple(row.values()) for row in rows.to_pylist()])
    for _ in range(300):
        condition = random_condition(random, 3)
        expected = [bool(holds) for (holds,) in database.execute(f"SELECT {condition} FROM t")]
        assert matched(condition, rows) == expected, condition
    database.close()


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("condition", ["shop in known", "shop in (123, '0045')", "shop = '00123' or shop = 45"])
@pytest.mark.parametrize("shops", [["00123", " 45.0", "7", ""], [123, 45, 7, None], [123.0, 45.0, 7.0, np.nan]])
def test_a_key_matches_however_it_is_stored_and_a_missing_one_never(shops, condition, copies):
    given = {"known": ["0123", 45]} if "known" in condition else {}
    assert matched(condition, {"shop": shops * copies}, **given) == [True, True, False, False] * copies
    assert matched(f"not ({condition})", {"shop": shops * copies}, **given) == [False, False, True, False] * copies


def test_long_numbers_and_times_are_compared_exactly():
    assert matched("card = 9007199254740993", {"card": [2**53, 2**53 + 1]}) == [False, True]
    times = [datetime(2026, 1, 30, hour, tzinfo=UTC) for hour in (22, 23)]
    for held in (times, [time.isoformat() for time in times]):
        assert matched("at >= '2026-01-31'", {"at": held}, zone="Europe/Paris") == [False, True]


def test_the_first_rule_that_matches_decides():
    rules = book("review: x > 8", "pass: x > 5", "block: x > 2")
    texts = dict(zip(rules.precedences, ("review", "pass", "block"), strict=True)) | {0: None}
    assert [texts[each] for each in rules.decide(pa.table({"x": [9, 6, 3, 0]}))] == ["review", "pass", "block", None]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("amount > 5", "needs an action and a condition"),
        ("blok: amount > 5", "Did you mean 'block'"),
        ("block: amont > 5", "Did you mean 'amount'"),
        ("block: shop in trustd", "Did you mean 'trusted'"),
        ("block: amount > 10,000", "has ',' where it needs 'and'"),
        ("block: amount > 'big'", "'big' is text, where it needs a number"),
        ("block: amount = 'big'", "holds numbers, and 'big' is none"),
        ("block: shop > 5", "'shop' is text"),
        ("block: shop > 'b'", "only numbers and times have an order"),
        ("block: amount", "stands alone"),
        ("block: amount = null", "Write 'is null'"),
        ("block: 'amount' = 5", "names no column"),
        ("block: 1 < amount < 5", "needs 'and'"),
        ("block: __import__('os').getcwd()", "cannot be read from"),
        ("block: amount > 5; DROP TABLE t", "cannot be read from"),
        ("block: " + "(" * 900 + "amount > 5" + ")" * 900, "nests more than 30"),
        ("block: " + "not " * 400 + "amount > 5", "nests more than 30"),
        ("block: amount" + "+1" * 900 + " > 5", "nests more than 30"),
        ("block: " + "amount > 5 or " * 200, "the limit is 2,000"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, words):
    with pytest.raises(RarecutError, match=words):
        book(rule, "pass: shop in trusted", trusted=[]).check(pa.schema({"amount": pa.float64(), "shop": pa.string()}))


def test_a_dated_list_holds_a_row_by_its_time(tmp_path):
    random, first = np.random.default_rng(0), pd.Timestamp("2026-03-20")
    entries = pd.DataFrame({"note": "x", "shop": random.integers(30, size=60), "from": random.integers(20, size=60)})
    entries["until"] = entries["from"] + random.integers(4, size=60)
    for end in ("from", "until"):
        entries[end] = (first + pd.to_timedelta(entries[end], "D")).dt.date.mask(random.random(60) < 0.1)
    entries.to_csv(tmp_path / "bad.csv", sep=";", index=False)
    entries.to_parquet(tmp_path / "bad.parquet")
    times = first.tz_localize("UTC") + pd.to_timedelta(random.integers(24 * 24, size=2000), "h")
    rows = pd.DataFrame({"shop": random.integers(35, size=2000), "at": times})
    expected = [
        any(
            shop == key and (pd.isna(start) or start <= day) and (pd.isna(end) or day <= end)
            for _, key, start, end in entries.values
        )
        for shop, day in zip(rows.shop, times.tz_convert("Europe/Paris").date, strict=True)
    ]
    for source in (tmp_path / "bad.csv", tmp_path / "bad.parquet", entries):
        assert matched("shop in bad", rows, time="at", zone="Europe/Paris", bad=source) == expected
    with pytest.raises(RarecutError, match="has dates"):
        book("block: shop in bad", bad=entries)


def test_a_list_that_is_missing_too_long_or_headless_says_so(tmp_path, monkeypatch):
    with pytest.raises(RarecutError, match="no such file"):
        book("block: shop in bad", bad=tmp_path / "bad.csv")
    for name in ("bad.csv", "bad.txt"):
        (tmp_path / name).write_text("a\nb\nc\n")
    assert matched("shop in bad", {"shop": ["a", "d"]}, bad=tmp_path / "bad.txt") == [True, False]
    for first in ("a", "shop-0001"):
        (tmp_path / "bad.csv").write_text(f"{first}\nb\n")
        with pytest.raises(RarecutError, match="may be a header or an entry"):
            book("block: shop in bad", bad=tmp_path / "bad.csv")
    (tmp_path / "bad.csv").write_text("Shop ID\nb\n")
    assert matched("shop in bad", {"shop": ["Shop ID", "b"]}, bad=tmp_path / "bad.csv") == [False, True]
    (tmp_path / "bad.csv").write_text("shop,until\r\n  \r\nb,\r\n")
    assert matched("shop in bad", {"shop": ["a", "b"]}, bad=tmp_path / "bad.csv") == [False, True]
    (tmp_path / "bad.csv").write_text("shop,until\nb,01/02/2025\n")
    with pytest.raises(RarecutError, match="'01/02/2025' under 'until'"):
        book("block: shop in bad", bad=tmp_path / "bad.csv")
    monkeypatch.setattr(lists, "MOST_ENTRIES", 2)
    with pytest.raises(RarecutError, match="too many entries"):
        book("block: shop in bad", bad=tmp_path / "bad.txt")


def test_a_lists_credentials_are_not_stored():
    rules = PolicyRules().revised(rules="block: x in bad", lists={"bad": "s3://key:hunter22@bucket/bad.csv"})
    assert "hunter22" in rules.lists["bad"] and "hunter22" not in rules.model_dump_json()


RULES = ("pass: x = 1", "review: x = 2", "block: x = 3")
DAYS = 10


def tuned_beside_rules(seed, constraints=(), measure=None, **policy):
    random, size = np.random.default_rng(seed), 3000
    rows = pd.DataFrame({"x": random.choice(4, size, p=[0.88, 0.1, 0.012, 0.008]), "score": random.random(size)})
    rows["segment"], rows["case"] = random.choice(["a", "b"], size), random.integers(400, size=size)
    chance = rows.score ** np.where(rows.segment == "a", 3, 12) * 0.9 + 0.8 * (rows.x == 3)
    rows = rows.assign(fraud=random.random(size) < chance, day=random.integers(DAYS, size=size))
    rows.loc[np.flatnonzero(rows.x == 2)[:3], "score"] = np.nan  # a rule needs no score
    rules = PolicyRules().revised(rules=RULES, **policy)
    arrays = PolicyArrays(
        rows.score.to_numpy(),
        rows.fraud.to_numpy(float),
        days=rows.day.to_numpy().astype("datetime64[D]"),
        segments=pa.array(rows.segment) if rules.segment else None,
        cases=pa.array(rows.case),
        precedences=Rulebook.read(rules, None, "UTC").decide(pa.table(rows[["x"]])),
    )
    return rows, tune_policy(arrays, rules.goal(measure, constraints, None, coin=False), rules, seed)


def flagged_at(rows, cut):
    return (rows.x >= 2) | ((rows.x == 0) & (rows.score >= cut))


@pytest.mark.parametrize(("seed", "case"), list(itertools.product(range(2), [None, "case"])))
@pytest.mark.parametrize("measure", ["recall", "f1"])
def test_the_cut_is_the_best_that_keeps_the_budget_with_the_rules(seed, case, measure):
    rows, tuned = tuned_beside_rules(seed, "alerts_per_day <= 25", measure, case=case)
    units = (rows.case * DAYS + rows.day if case else rows.index).to_numpy()
    is_fraud = np.bincount(units, rows.fraud) > 0

    def outcome(cut):
        flagged = np.bincount(units, flagged_at(rows, cut)) > 0
        caught = (flagged & is_fraud).sum()
        return flagged.sum(), caught / is_fraud.sum() if measure == "recall" else 2 * caught / (
            flagged.sum() + is_fraud.sum()
        )

    best = max(value for alerts, value in map(outcome, rows.score.nlargest(400)) if alerts <= 25 * DAYS)
    cut = tuned.threshold
    assert outcome(cut.t) == pytest.approx((cut.alerts_per_day * DAYS, best)) and cut.value == pytest.approx(best)
    if not case:
        assert [(rule.rows, rule.positives) for rule in tuned.policy.by_rule] == [
            ((rows.x == x).sum(), rows.fraud[rows.x == x].sum()) for x in (1, 2, 3)
        ]


def test_a_rules_alerts_count_in_the_band_of_its_action():
    rows, tuned = tuned_beside_rules(0, bands=["block: alerts_per_day <= 5", "review: alerts_per_day <= 12"])
    (high, _), (low, _) = tuned.policy.shared
    blocked = (rows.x == 3) | ((rows.x == 0) & (rows.score >= high))
    reviewed = flagged_at(rows, low) & ~blocked
    assert [band.alerts for band in tuned.policy.bands] == [blocked.sum(), reviewed.sum()]
    assert 40 < blocked.sum() <= 50 and 110 < reviewed.sum() <= 120


@pytest.mark.filterwarnings("ignore:Separate cuts")
def test_a_rules_alerts_count_in_their_segment():
    policy = {"segment": "segment", "segment_constraints": "a: alerts_per_day <= 10"}
    rows, tuned = tuned_beside_rules(0, "alerts_per_day <= 25", **policy)
    flagged = (rows.x >= 2) | (
        (rows.x == 0) & (tuned.policy.chances(rows.score.to_numpy(), pa.array(rows.segment))[0] == 1)
    )
    assert [segment.alerts for segment in tuned.policy.segments] == flagged.groupby(rows.segment).sum().tolist()
    assert 95 < flagged[rows.segment == "a"].sum() <= 100 and 235 < flagged.sum() <= 250


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ({"constraints": "alerts_per_day <= 4"}, r"alone give alerts_per_day [\d.]+, which breaks alerts_per_day <= 4"),
        ({"bands": "block: alerts_per_day <= 1"}, "in the band 'block', which breaks .* 'block: x = 3' gives"),
        ({"segment": "segment", "segment_constraints": "alerts_per_day <= 1"}, "in the segment 'a'"),
    ],
)
def test_rules_that_alone_break_a_budget_are_named(goal, words):
    with pytest.raises(RarecutError, match=words):
        tuned_beside_rules(0, **goal)
