"""Thirty nights on handbook, with labels seven days late and weekly retunes, beside a cut that is never retuned."""

import tempfile
from datetime import date, timedelta

import pandas as pd
from pyspark.sql import functions as F

import rarecut.spark as rs
from harness import local_spark, parser, print_table
from workloads import handbook_features

BUDGET, DELAY, TRAINING_DAYS = 100, 7, 28
FIRST_NIGHT = date(2018, 8, 8)  # the start of the handbook's own test week


def simulate(spark, data, folder, nights, window):
    """Each morning scores the day before, and every seventh then retunes on the labels that have come by that day."""
    table = spark.read.parquet(str(data / "handbook.parquet"))
    store, lake = f"{folder}/model", f"{folder}/scored"
    table.where("label = 1").select("id").write.parquet(chargebacks := f"{folder}/chargebacks")
    table, eve = table.drop("label"), FIRST_NIGHT - timedelta(1)
    first = rs.train(
        table.where(F.to_date("TX_DATETIME") > eve - timedelta(DELAY + TRAINING_DAYS)),
        id="id",
        time="TX_DATETIME",
        features=handbook_features(table.columns),
        label="label",
        label_table=chargebacks,
        positives_only=True,
        label_delay=DELAY,
        as_of=eve,
        constraints=[f"alerts_per_day <= {BUDGET}"],
    )
    first.save(store)
    retunes = {}
    for night in range(1, nights + 1):
        day = eve + timedelta(night)
        rs.score(table, store, date=day).write.mode("append").parquet(lake)
        if night % 7 == 0:
            retunes[day] = rs.retune(spark.read.parquet(lake), store, as_of=day, window=window).summary["reason"]
    scored = pd.read_parquet(lake)
    scored["fraud"] = scored["id"].isin(pd.read_parquet(chargebacks)["id"])
    # A retune keeps the scorer, so the first cut can be applied to the same scores, coin included.
    scored["fixed"] = first.threshold.flag(scored["score"], scored["id"], seed=first.model.seed)
    return scored, retunes


def figures(rows):
    days, found = rows["score_date"].nunique(), {}
    for name, flagged in (("retuned", rows["flagged"]), ("fixed", rows["fixed"])):
        found[f"{name}: alerts"] = f"{flagged.sum() / days:.4g}"
        found[f"{name}: precision"] = f"{rows['fraud'][flagged].mean():.3f}"
        found[f"{name}: recall"] = f"{flagged[rows['fraud']].mean():.3f}"
    return found


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--nights", type=int, default=30)
    arguments.add_argument("--window", type=int, default=14)
    settings = arguments.parse_args()
    session = local_spark()
    with tempfile.TemporaryDirectory() as temporary:
        scored, retunes = simulate(session, settings.data, temporary, settings.nights, settings.window)
    session.stop()
    by_night = [
        {"day": day, "version": rows["model_version"].max(), **figures(rows), "then retune": retunes.get(day, "")}
        for day, rows in scored.groupby("score_date")
    ]
    print_table([*by_night, {"day": "a night, over all", "version": "", **figures(scored), "then retune": ""}])
