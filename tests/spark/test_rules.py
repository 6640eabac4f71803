"""Rules and unusual rows through the jobs, against pandas and the predictor."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import rarecut.spark as rs
from rarecut import DriftError, Predictor, RarecutError, RarecutWarning
from rarecut.commands.lines import backtest_lines, evaluate_lines, explain_lines, retune_lines
from rarecut.datasets import payments, transactions
from rarecut.explaining.normal_rows import NormalRows
from rarecut.features.arrow_inputs import space_inputs
from rarecut.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
RULES = ["pass: card in trusted", "block: amount > 600", "review: minutes_since_last < 8 and channel = 'online'"]
FEATURES = ["amount", "times_usual", "km_from_home", "hour", "merchant"]
QUICK = {"id": "id", "label": "fraud", "time": "time", "scorer": "knn", "k": 5, "scaling": "standard"}
TRUSTED, LATER = [f"card-{number:04}" for number in range(0, 300, 20)], "time >= '2025-01-21T00:00:00Z'"


def rule_of(rows):
    matches = [rows.card.isin(TRUSTED), rows.amount > 600, (rows.minutes_since_last < 8) & (rows.channel == "online")]
    return pd.Series(np.select(matches, RULES, None), rows.index)


def saved(rows, path):
    rows.to_parquet(path, coerce_timestamps="us")
    return str(path)


def in_order(scored):
    return scored.toPandas().set_index("id", drop=False).rename_axis(None).sort_index()


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    """A model with rules and three unusual rows a day, and the twenty days after its own."""
    folder = tmp_path_factory.mktemp("rules")
    rows = transactions(days=40, per_day=300, cards=300).to_pandas().set_index("id", drop=False).rename_axis(None)
    rows.loc[rows.index[(rows.amount > 600) & ~rows.card.isin(TRUSTED)][-1], "km_from_home"] = np.inf
    (folder / "trusted.txt").write_text("\n".join(TRUSTED))
    table, policy = saved(rows, folder / "rows.parquet"), {"rules": RULES, "lists": {"trusted": folder / "trusted.txt"}}
    goal = {"constraints": "alerts_per_day <= 8", "unusual": 3, "where": f"NOT ({LATER})"}
    rs.train(table, model=folder / "model", features=FEATURES, **QUICK, **policy, **goal)
    rs.score(
        spark.read.parquet(table), folder / "model", date="2025-01-21..2025-02-09", keep=["fraud"], reasons=2
    ).write.parquet(str(folder / "scored"))
    return folder, rows, in_order(spark.read.parquet(str(folder / "scored")))


def farthest(folder, rows, is_open, count, case=None):
    normal = NormalRows.read(Store(folder / "model").load())
    inputs = space_inputs(pa.table(rows[is_open]), normal.space, "UTC")
    rows = rows[is_open].assign(
        far=cdist(normal.novelty.space.points(normal.space, inputs).T, normal.points).min(axis=1)
    )
    rows = rows.sort_values("far", ascending=False).assign(day=rows.time.dt.date)
    return sorted((rows.drop_duplicates([case, "day"]) if case else rows).groupby("day").head(count).id)


def test_a_night_and_the_predictor_decide_as_pandas_does(lake):
    folder, rows, scored = lake
    later, model = rows.loc[scored.id], Store(folder / "model").load()
    expected, live = rule_of(later), Predictor.load(folder / "model").predict(later)
    ruled, by_cut = expected.notna(), expected.isna() & (scored.action != "unusual") & (live.action != "unusual")
    for decided in (scored, live):
        assert decided.rule.fillna("").tolist() == expected.fillna("").tolist()
        assert decided.action[ruled].tolist() == expected[ruled].str.partition(":")[0].tolist()
        assert decided.flagged.equals(decided.action != "pass")
    assert scored.flagged[by_cut].equals(live.flagged[by_cut]) and scored.flagged[by_cut].any()
    assert scored.action[scored.score.isna()].tolist() == ["block"]
    assert [rule.rows for rule in model.policy.by_rule] == rule_of(rows.drop(scored.id)).value_counts()[RULES].tolist()
    assert model.threshold.alerts_per_day <= 8 + 1e-9


def test_each_days_farthest_undecided_rows_are_unusual_under_any_plan(spark, lake):
    folder, rows, scored = lake
    later, unusual = rows.loc[scored.id], scored[scored.action == "unusual"]
    assert unusual.id.tolist() == farthest(folder, later, scored.rule.isna() & (scored.action != "review"), 3)
    assert scored.novelty.count() == len(unusual) == 60
    assert all("similar normal rows" in reasons[0]["text"] for reasons in unusual.reasons)
    frame = spark.read.parquet(str(folder / "rows.parquet")).where(LATER).repartition(3)
    sharded = in_order(rs.score(frame, folder / "model", plan="sharded", index_memory="200KB"))
    pd.testing.assert_frame_equal(sharded[["action", "rule", "novelty"]], scored[["action", "rule", "novelty"]])


def test_a_cap_keeps_the_rules_alerts_first_and_undoes_no_block(spark, lake):
    folder, _, scored = lake
    frame = spark.read.parquet(str(folder / "rows.parquet")).where(LATER)
    blocks = (scored.action == "block").sum()
    capped = in_order(rs.score(frame, folder / "model", max_alerts=blocks - 1))
    assert capped.action[capped.flagged].tolist() == ["block"] * (blocks - 1)
    assert (capped.action == "block").sum() == blocks


def test_exact_alerts_have_their_reasons_and_neighbours(spark, lake):
    folder, rows, *_ = lake
    frame = spark.read.parquet(str(folder / "rows.parquet"))
    exact = in_order(rs.score(frame, folder / "model", date="2025-01-22", exact_alerts=40, reasons=2, explain=1))
    assert exact.flagged.sum() == 40 and exact.reasons.notna().equals(exact.flagged)
    assert not exact.flagged[exact.rule == RULES[0]].any() and (exact.action == "unusual").sum() == 3
    model, filled = Store(folder / "model").load(), exact[exact.score_status == "filled"]
    flags_all = model.model_copy(update={"policy": model.policy.model_copy(update={"shared": ((-1.0, 1.0),)})})
    live = Predictor(flags_all).predict(rows.loc[filled.id], reasons=2, explain=1)
    for name, part in (("reasons", "text"), ("neighbors", "id")):
        ours, theirs = ([[each[part] for each in row] for row in side[name]] for side in (filled, live))
        assert ours == theirs and any(ours)


def test_late_rows_keep_to_the_days_number_and_each_night_reads_its_list(spark, lake, tmp_path):
    folder, rows, *_ = lake
    late = rows[rows.time.dt.date == date(2025, 1, 21)][:4].assign(id=lambda rows: -rows.id, hour=99, amount=5.0)
    table = saved(pd.concat([rows, late.astype({"hour": "int32"})]), tmp_path / "rows.parquet")
    night = table, folder / "model", tmp_path / "scored"
    rs.score_to_table(str(folder / "rows.parquet"), *night[1:], date="2025-01-21", unusual=2)
    with pytest.raises(RarecutError, match="'trusted' cannot be read"):
        rs.score_to_table(*night, date="2025-01-22", lists={"trusted": tmp_path / "trusted.txt"})
    (tmp_path / "trusted.txt").write_text("")
    summary = rs.score_to_table(*night, date="2025-01-22", lists={"trusted": tmp_path / "trusted.txt"}, reasons=1)
    second = in_order(spark.read.parquet(str(tmp_path / "scored")).where("score_date = '2025-01-22'"))
    assert (
        second.reasons.notna().equals(second.flagged)
        and summary["rules"][RULES[2]] == (second.rule == RULES[2]).sum() > 0
    )
    by_the_cut = ((second.action == "review") & second.rule.isna()).sum()
    assert summary["drift"]["alert_rate"]["now"] * len(second) == pytest.approx(by_the_cut)
    assert summary["rules"][RULES[0]] == 0 and summary["actions"]["unusual"] == 3
    first = in_order(spark.read.parquet(str(tmp_path / "scored")).where("score_date = '2025-01-21'"))
    assert np.sign(first.id[first.action == "unusual"]).tolist() == [-1, 1, 1]
    with pytest.raises(DriftError, match="amount"):
        rs.score_to_table(
            saved(rows.assign(amount=np.nan), tmp_path / "broken.parquet"), *night[1:], date="2025-01-23", late_days=0
        )


def test_evaluate_says_what_each_rule_alone_caught(spark, lake, tmp_path):
    folder, rows, scored = lake
    later, cut = rows.loc[scored.id], Store(folder / "model").load().threshold
    asked = {"model": folder / "model", "prevents": "none", "report": tmp_path / "report.html"}
    evaluation = rs.evaluate(spark.read.parquet(str(folder / "scored")), **asked)
    summary, is_fraud = evaluation.summary, scored.fraud == 1
    by_cut = cut.flag(scored.score.fillna(-1).to_numpy(), scored.id.tolist())
    is_large, is_quick = later.amount > 600, (later.minutes_since_last < 8) & (later.channel == "online")
    passed, blocked, reviewed = (scored.rule == rule for rule in RULES)
    alone = [passed & (by_cut | is_large | is_quick), blocked & ~by_cut & ~is_quick, reviewed & ~by_cut]
    assert [rule["alone"] for rule in summary["rules"]] == [(rows & is_fraud).sum() for rows in alone]
    assert [rule["precision"] for rule in summary["rules"]] == [
        None,
        is_fraud[blocked].mean(),
        is_fraud[reviewed].mean(),
    ]
    assert summary["rules"][0]["spared"] == alone[0].sum() and summary["rules"][2]["alone"] > 0
    assert (summary["alerts"], summary["unusual"]["alerts"]) == (scored.flagged.sum() - 60, 60)
    assert "error" not in summary["comparison"]
    assert "amount &gt; 600" in (tmp_path / "report.html").read_text()
    assert sum("nothing else caught" in line for line in evaluate_lines(evaluation.figures)) == 3


def test_explain_names_the_rule_or_what_is_odd(lake, tmp_path):
    folder, _, scored = lake
    asked = {"scored": folder / "scored", "reasons": 2, "report": tmp_path / "row.html"}
    blocked, odd = scored[scored.score.isna()].iloc[0], scored[scored.action == "unusual"].iloc[0]
    first, second = (
        rs.explain(folder / "rows.parquet", folder / "model", row=row.id, **asked) for row in (blocked, odd)
    )
    assert first.summary["rule"] == RULES[1] and RULES[1] in " ".join(explain_lines(first.result))
    assert (second.summary["action"], second.summary["novelty"]) == ("unusual", odd.novelty)
    assert [reason["text"] for reason in second.summary["reasons"]] == [reason["text"] for reason in odd.reasons]


def test_retune_changes_and_clears_rules_and_segments(spark, lake, tmp_path):
    folder, rows, scored = lake
    store, later = shutil.copytree(folder / "model", tmp_path / "model"), rows.loc[scored.id]
    again = rs.retune(
        folder / "scored", store, source=tmp_path / "not needed", prevents="none", dry_run=True
    ).model.policy
    assert [rule.rows for rule in again.by_rule] == scored.rule.value_counts()[RULES].tolist()
    with pytest.raises(RarecutError, match="tells the outcome"):
        rs.retune(folder / "scored", store, rules="block: fraud = 1")
    with pytest.raises(RarecutError, match="Did you mean 'times_usual'"):
        rs.retune(folder / "scored", store, rules="block: time_usual > 9")
    retuned = rs.retune(folder / "scored", store, rules="review: times_usual > 15", segment="channel", unusual=0)
    assert retuned.summary["reason"] == "policy_changed" and any(
        "times_usual > 15" in line for line in retune_lines(retuned)
    )
    live = Predictor.load(store).predict(later)
    assert live.rule.notna().equals(later.times_usual > 15)
    assert (
        live.flag_probability.sum() == pytest.approx(retuned.threshold.alerts_per_day * 20)
        and retuned.threshold.alerts_per_day <= 8 + 1e-9
    )
    cleared = rs.retune(folder / "scored", store, rules="none", segment="merchant")
    assert cleared.promoted and {part.segment for part in cleared.model.policy.segments} == {*later.merchant}
    assert "rule" not in Predictor.load(store).predict(later)


def test_verdicts_on_unusual_alerts_teach_an_update(spark, lake, tmp_path):
    folder, rows, *_ = lake
    store, random = shutil.copytree(folder / "model", tmp_path / "model"), np.random.default_rng(0)
    attack = rows[(rows.time.dt.date > date(2025, 2, 5)) & ~rows.card.isin(TRUSTED)].sample(12, random_state=0)
    attack = attack.assign(
        id=-attack.id, amount=random.uniform(0.01, 0.012, 12), times_usual=1.0, minutes_since_last=900.0, fraud=0
    )
    table = saved(pd.concat([rows, attack.astype({"fraud": "int32"})]), tmp_path / "rows.parquet")
    scored = in_order(rs.score(spark.read.parquet(table), store, date="2025-02-06..2025-02-09"))
    found = scored[(scored.action == "unusual") & (scored.id < 0)][:6]
    verdicts = saved(found[["id"]].assign(fraud=1), tmp_path / "verdicts.parquet")
    assert rs.update(table, store, label_table=verdicts).summary["added"] == 6
    assert (Predictor.load(store).predict(attack[~attack.id.isin(found.id)]).action == "review").mean() > 0.8


def test_cases_bands_and_control_decide_alike_on_spark_and_in_the_predictor(spark, lake, tmp_path, on_executors):
    folder, rows, *_ = lake
    table, store = str(folder / "rows.parquet"), tmp_path / "model"
    bands = ["block: alerts_per_day <= 4", "review: alerts_per_day <= 8"]
    policy = {
        "rules": RULES,
        "lists": {"trusted": folder / "trusted.txt"},
        "bands": bands,
        "control": 0.5,
        "case": "card",
    }
    trained = rs.train(table, model=store, features=FEATURES, where=f"NOT ({LATER})", quiet_days=2, **QUICK, **policy)
    early = rows[rows.time.dt.date < date(2025, 1, 21)]
    alerting = early[rule_of(early).isin(RULES[1:])]
    assert (
        sum(rule.alerts for rule in trained.model.policy.by_rule)
        == alerting.groupby(["card", alerting.time.dt.date]).ngroups
    )
    summary = rs.score_to_table(table, store, tmp_path / "scored", date="2025-01-21..2025-01-24", unusual=3)
    scored = in_order(spark.read.parquet(str(tmp_path / "scored")))
    later, others = rows.loc[scored.id], scored.action != "unusual"
    live, shown = Predictor.load(store).predict(later), ["flagged", "action", "rule", "score_status"]
    assert scored[shown][others].fillna("").equals(live[shown][others].fillna(""))
    assert {"control", "quiet", "same_case"} <= {*scored.score_status}
    assert not (scored.score_status[scored.rule.notna()] == "control").any()
    is_decided = (
        ((live.action != "pass") | (live.score_status == "control"))
        .groupby([later.card, later.time.dt.date])
        .transform("any")
    )
    assert scored.id[~others].tolist() == farthest(tmp_path, later, ~is_decided & live.rule.isna(), 3, "card")
    assert summary["flagged"] == scored.flagged.sum()
    at_once = in_order(rs.score(spark.read.parquet(table), store, date="2025-01-21..2025-01-24", unusual=3))
    assert at_once[shown].fillna("").equals(scored[shown].fillna(""))
    exact = in_order(rs.score(spark.read.parquet(table), store, date="2025-01-21", unusual=3, exact_alerts=150))
    assert exact.flagged.sum() == exact.card[exact.flagged].nunique() == 150
    assert (exact.action[exact.flagged] == "unusual").sum() == 3


def test_a_backtest_dates_a_list_and_agrees_with_the_predictor_on_a_rule_of_history(spark, tmp_path):
    rows = payments(days=16, per_day=600).to_pandas().set_index("id", drop=False).rename_axis(None)
    shop, table = rows.merchant.value_counts().index[0], saved(rows, tmp_path / "rows.parquet")
    (tmp_path / "closed.csv").write_text(f"merchant,from\n{shop},2025-01-16\n")
    (tmp_path / "trusted.txt").write_text("card-0001")
    rules = ["block: merchant in closed", "review: card_count_1h >= 3", "pass: card in trusted"]
    lists = {name: next(tmp_path.glob(f"{name}.*")) for name in ("closed", "trusted")}
    policy = {"rules": rules, "lists": lists}
    policy |= {"history": "card", "windows": "1h,2d", "label_delay": 1, "features": ["amount", "card_count_2d"]}
    policy |= {"constraints": "alerts_per_day <= 40", "unusual": 2, "accept": "chance", **QUICK}
    with pytest.warns(RarecutWarning, match="'trusted' has no dates"):
        replayed = rs.backtest(
            table,
            date="2025-01-15..2025-01-16",
            decisions=tmp_path / "decisions",
            report=tmp_path / "report.html",
            **policy,
        )
    decided = in_order(spark.read.parquet(str(tmp_path / "decisions")))
    later = rows.loc[decided.id]
    recent = [
        ((rows.card == row.card) & rows.time.between(row.time - pd.Timedelta("1h"), row.time, "left")).sum()
        for row in later.itertuples()
    ]
    matches = [(later.merchant == shop) & (later.time.dt.day == 16), np.array(recent) >= 3, later.card == "card-0001"]
    expected = np.select(matches, rules, "").tolist()
    assert decided.rarecut_rule.fillna("").tolist() == expected and {*rules[:2]} <= {*expected}
    assert [rule["rows"] for rule in replayed.summary["rules"]] == list(map(expected.count, rules))
    assert replayed.summary["unusual"]["alerts"] == 4 and any(
        rules[1] in line for line in backtest_lines(replayed.result)
    )
    assert "card_count_1h" not in decided
    store, policy = tmp_path / "model", policy | {"rules": None, "lists": None, "unusual": None}
    rs.train(table, as_of="2025-01-08", model=store, **policy)
    scored = rs.score(spark.read.parquet(table), store, date="2025-01-08..2025-01-16", keep="fraud", accept="past")
    scored.write.parquet(str(tmp_path / "scored"))
    assert rs.retune(tmp_path / "scored", store, rules=rules, lists=lists, accept="chance").promoted
    assert Predictor.load(store, past=rows).predict(later).rule.fillna("").tolist() == expected


def test_rules_stand_beside_an_outside_score(spark, lake, tmp_path):
    _, rows, *_ = lake
    frame = spark.read.parquet(saved(rows.assign(risk=1 / (1 + rows.minutes_since_last)), tmp_path / "rows.parquet"))
    asked = {"score": "risk", "label": "fraud", "id": "id", "amount": "amount", "rank_by": "expected_loss"}
    tuned = rs.tune(frame, rules=RULES[1], constraints="alert_rate <= 0.02", **asked)
    scored = in_order(rs.score(frame, tuned.model))
    assert (scored.action == "block").equals(rows.amount > 600)
    assert (
        scored.flag_probability.mean() == pytest.approx(tuned.threshold.alert_rate)
        and tuned.threshold.alert_rate <= 0.02
    )
    with pytest.raises(RarecutError, match="only cuts an outside score"):
        rs.score(frame, tuned.model, unusual=1)
