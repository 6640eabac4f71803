import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from rarecut import RarecutError, ScoreHistogram, tune_threshold
from rarecut.spark import score, score_histogram, tune
from rarecut.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")


@pytest.fixture
def table(spark, tmp_path):
    def write(**columns):
        pd.DataFrame(columns).to_parquet(tmp_path / "table.parquet")
        return spark.read.parquet(str(tmp_path / "table.parquet"))

    return write


def test_spark_and_numpy_build_the_same_histogram_to_the_bit(table):
    random = np.random.default_rng(0)
    edge_cases = [0.0, 0.0, -0.0, 1e-200, 1.0, 2**-14, 1 - 2**-14, 5e-324, np.inf, -np.inf, np.nan, np.nan]
    spread = random.choice([-1, 1], 1000) * 10 ** random.uniform(-80, 80, 1000)
    scores = np.concatenate([edge_cases, spread, random.random(988).round(2), 1 - 10 ** random.uniform(-16, 0, 1000)])
    labels, weights = random.choice([0, 1, np.nan], 3000), 10 ** random.uniform(-9, 9, 3000)
    amounts, days = random.lognormal(size=3000), np.datetime64("2025-01-01") + random.integers(0, 5, 3000)
    labels[:4] = 0, 1, 0, 0
    frame = table(**{"the.score": scores}, label=labels, weight=weights, amount=amounts, day=days.astype(str))
    frame = frame.withColumn("the.score", F.coalesce("`the.score`", F.when(F.col("weight") > 1, np.nan)))

    for rows in (frame, frame.repartition(3)):  # a plain scan counts its zeros another way
        assert score_histogram(rows, "the.score", "label") == ScoreHistogram.from_arrays(scores, labels)
    weighted = score_histogram(frame, "the.score", "label", weight="weight", amount="amount", time="day")
    assert weighted == ScoreHistogram.from_arrays(scores, labels, weights, amounts=amounts, days=days)


def test_knn_scores_are_read_once(spark):
    reads = spark.sparkContext.accumulator(0)

    def counted(batches):
        for batch in batches:
            reads.add(batch.num_rows)
            yield batch

    # Multiples of 1 / 1000, and here and there a share of a tied place.
    share = (F.floor(1000 * F.rand(0) ** 4) + F.when(F.rand(1) < 0.02, 1 / 3).otherwise(0)) / 1000
    frame = spark.range(50_000).select(share.alias("score")).withColumn("label", F.rand(2) < F.col("score"))
    tuned = tune(frame.mapInArrow(counted, frame.schema), score="score", label="label", measure="gmean")
    assert (reads.value, tuned.summary["passes"], tuned.threshold.gap) == (50_000, 1, 0)


def test_one_and_seventeen_partitions_in_any_order_give_the_threshold_of_one_machine(table):
    random = np.random.default_rng(0)
    labels, weights, amounts = random.random(4000) < 0.1, random.lognormal(0, 2, 4000), random.lognormal(3, 1, 4000)
    scores = (0.7 + 1e-5 * (random.normal(size=4000) + labels)).astype(np.float32)
    frame = table(score=scores, label=labels, weight=weights, amount=amounts)
    goal = {"measure": "savings(2)", "constraints": ["alert_rate <= 0.02"]}
    expected = tune_threshold(scores, labels, weights=weights, amounts=amounts, **goal)
    assert 0 < expected.p < 1
    for rows in (frame.coalesce(1), frame.repartition(17).sortWithinPartitions(F.desc("amount"))):
        assert tune(rows, score="score", label="label", weight="weight", amount="amount", **goal).threshold == expected


def test_more_rows_in_one_bin_than_the_driver_takes_are_tuned_exactly(table):
    random = np.random.default_rng(0)
    labels = random.random(100_000) < 0.05
    scores = 0.3 + 1e-9 * (random.normal(size=100_000) + labels)
    tuned = tune(table(score=scores, label=labels), score="score", label="label")
    assert tuned.threshold == tune_threshold(scores, labels)
    assert tuned.summary["passes"] == 3
    assert len(tuned.histogram.low) < 20_000


def test_budgets_count_unlabelled_rows_and_only_days_that_have_rows(table, tmp_path):
    rows = np.arange(200)
    labels, days = np.where(rows % 2, np.nan, rows >= 100), np.where(rows % 4 < 2, "2025-01-01", "2025-01-09")
    frame = table(id=rows, p=rows / 200, label=labels, day=days)
    settings = {"score": "p", "label": "label", "time": "day", "id": "id", "model": tmp_path / "model"}
    tuned = tune(frame, constraints=["alerts_per_day <= 20"], **settings)
    assert (tuned.threshold.t, tuned.threshold.tp, tuned.threshold.alerts_per_day) == (0.8, 20, 20)
    assert (tuned.summary["version"], tuned.summary["promoted"], tuned.summary["reason"]) == (1, True, "first")
    assert tune(frame, **settings).summary["reason"] == "not_requested"
    stored = Store(tmp_path / "model").load()
    assert (stored.threshold, stored.scorer, stored.roles.score) == (tuned.threshold, None, "p")


def test_score_applies_a_stored_cut_to_an_outside_column_coin_included(table, tmp_path):
    ids, scores = np.arange(600), np.arange(600) % 3 / 2
    frame = table(id=ids, p=scores, label=np.random.default_rng(0).random(600) < scores)
    settings = {"score": "p", "label": "label", "id": "id", "seed": 5, "model": tmp_path / "model"}
    cut = tune(frame, constraints=["alert_rate <= 0.5"], **settings).threshold
    assert (cut.t, cut.p) == (0.5, 0.5)
    scored = score(frame.drop("label"), tmp_path / "model").orderBy("id").collect()
    assert [row.flagged for row in scored] == cut.flag(scores, ids, seed=5).tolist()


def test_bad_columns_are_refused(table):
    frame = table(score=[0.1, 0.5, 0.9], label=[0, 1, 1], three=[0, 1, 2], ones=[1, 1, 1], text=list("abc"))
    frame = frame.withColumn("endless", F.when(F.col("label") == 1, np.inf))
    for settings, message in [
        ({"score": "scroe"}, "Did you mean 'score'"),
        ({"score": "text"}, "holds string, not numbers"),
        ({"label": "three"}, "holds '2'"),
        ({"label": "ones"}, "only one class"),
        ({"constraints": ["alerts_per_day <= 1"], "time": "three"}, "date or timestamp"),
    ]:
        with pytest.raises(RarecutError, match=message):
            tune(frame, **{"score": "score", "label": "label"} | settings)
    with pytest.raises(RarecutError, match="has no rows"):
        tune(frame.limit(0), score="score", label="label")
    with pytest.raises(RarecutError, match="holds '2'"):
        score_histogram(frame, "score", "three")
    with pytest.raises(RarecutError, match="One weight is nan"):
        score_histogram(frame, "score", "label", weight="endless")
