"""Every Spark function once, for comparing one kind of Spark with another.

As a script: `whole_job.py connect|cluster FOLDER [URL]` writes the results to FOLDER/results.json.
"""

import json
import os
import sys
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import psutil
import pytest
from pyspark.sql import SparkSession

import rarecut.spark as rs
from connections import FEATURES, by_id, connections
from rarecut.commands import main
from rarecut.scoring.plans import choose_plan


def run(spark, folder, disturb=lambda frame, name: frame, only_searches=False):
    """`only_searches` ends before the jobs that read scored rows or repeat the others."""
    history, today = connections(6000), connections(1000, seed=1, first_id=20_000)
    history["day"] = [date(2025, 1, 1) + timedelta(days=row % 20) for row in range(len(history))]
    today["day"] = [date(2025, 1, 21) + timedelta(days=row % 2) for row in range(len(today))]
    history.to_parquet(folder / "history.parquet")
    payments = pd.concat([history, today], ignore_index=True)
    history = spark.read.parquet(str(folder / "history.parquet")).repartition(3)
    today = spark.createDataFrame(today).repartition(3)
    store, table, output = (str(folder / name) for name in ("model", "today", "scored"))
    common = {"id": "id", "features": FEATURES, "time": "day", "scaling": "standard", "workspace": store}

    by_host = {"history": "host", "windows": "3d", "label_delay": 1, "features": [*FEATURES, "host_count_3d"]}
    knn = rs.train(history, label="label", scorer="knn", k=20, constraints="alerts_per_day <= 30", **common)
    knn.save(store)
    with pytest.MonkeyPatch.context() as patch:  # as a large table is trained
        patch.setattr("rarecut.spark.jobs.train.driver_rows", lambda width: 0)
        snn = rs.train(history, label="kind", positive=["probe", "flood"], scorer="snn", k=3, **common | by_host)
    results = {"knn": knn.summary["threshold"], "snn": snn.summary["threshold"]}
    for name, rows in (("replicated", disturb(today, "before")), ("sharded", today)):
        scored = rs.score(
            rows, knn, keep="label", explain=2, reasons=2, plan=name, index_memory="1KB", allow_in_sample=True
        )
        (disturb(scored, "after") if name == "sharded" else scored).write.parquet(str(folder / name))
        results[name] = pd.read_parquet(folder / name).sort_values("id").to_json(orient="values", double_precision=15)
    results["shards"] = choose_plan(knn.model.scorer, "sharded", "1KB").shards
    results["snn scores"] = by_id(rs.score(today, snn, past=history))["score"].tolist()

    bands = ["block: alerts_per_day <= 5", "review: alerts_per_day <= 20"]
    beside = {"rules": "review: sent > 22 and not received = 7", "unusual": 2}
    stack = rs.train(history, label="label", screen=0.4, bands=bands, case="host", **beside, **common)
    assert stack.model.scorer.screen.dismisses
    decided = by_id(rs.score(today, stack, probability=True, plan="sharded", index_memory="1KB"))
    results["stack and policy"] = decided[["score", "probability", "action", "score_status"]].to_numpy().tolist()
    results["ruled and unusual"] = [decided["id"][decided[name].notna()].tolist() for name in ("rule", "novelty")]

    today.write.parquet(table)
    night = ["--date", "2025-01-21", "--keep", "label", "--max-alerts", "10", "--summary", str(folder / "night.json")]
    main(["score", "--input", table, "--model", store, "--output", output, *night])
    results["night"] = {key: json.loads((folder / "night.json").read_text())[key] for key in ("rows", "flagged")}
    # The workers read this night's past themselves, and leave it for each other.
    timed, snn_store = folder / "timed.parquet", str(folder / "snn")
    payments.assign(day=pd.to_datetime(payments["day"], utc=True)).to_parquet(timed, coerce_timestamps="us")
    snn.save(snn_store)
    rs.score_to_table(timed, snn_store, folder / "with history", date="2025-01-21", accept="columns")
    results["night with history"] = pd.read_parquet(folder / "with history").sort_values("id")["score"].tolist()
    if only_searches:
        return results

    scored = spark.read.parquet(str(folder / "replicated"))
    results["tune"] = rs.tune(scored, score="score", label="label", measure="gmean").summary["threshold"]
    results["retune"] = rs.retune(scored, store).summary["threshold"]
    results["average precision"] = round(rs.evaluate(scored, label="label").summary["average_precision"], 12)
    told = rs.explain(table, store, row=20_000).summary
    results["explain"] = [told[key] for key in ("score", "reasons", "nearest")]
    replay = {"date": "2025-01-18..2025-01-19", "model": store, "label_delay": 1, "against": FEATURES[0]}
    results["backtest"] = rs.backtest(history, workspace=folder, **replay).summary
    return json.loads(json.dumps(results, default=str))


def killing_an_executor(folder):
    """A step that passes rows on, but whose first task to get this far kills its own executor."""

    def disturb(frame, name):
        marker = folder / f"killed-{name}"

        def pass_on(batches):
            for batch in batches:
                yield batch
                if not marker.exists():
                    marker.touch()
                    parents = psutil.Process().parents()
                    next(jvm for jvm in parents if "CoarseGrainedExecutorBackend" in " ".join(jvm.cmdline())).kill()
                    os._exit(1)

        return frame.mapInArrow(pass_on, frame.schema)

    return disturb


if __name__ == "__main__":
    from stage_checks import check_stages

    kind, folder = sys.argv[1], Path(sys.argv[2])
    if kind == "connect":
        spark = SparkSession.builder.remote(sys.argv[3]).getOrCreate()
        results = run(spark, folder)
        (folder / "stages").mkdir()
        check_stages(spark, folder / "stages")
    else:
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "3",
            "spark.shuffle.io.maxRetries": "0",
        }
        settings["spark.executor.extraJavaOptions"] = os.environ["QUICK_JVM"]
        spark = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
        results = run(spark, folder, killing_an_executor(folder), only_searches=True)
    (folder / "results.json").write_text(json.dumps(results))
    spark.stop()
