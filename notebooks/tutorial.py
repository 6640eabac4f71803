# Databricks notebook source
# MAGIC %md
# MAGIC # From raw payments to a backtested nightly job
# MAGIC A team can review six alerts a day, and today it reviews the largest payments. We train a model on made-up raw
# MAGIC payments, find out whether it would have done better, and run it for a night.
# MAGIC
# MAGIC On Databricks, set `folder` to a path in a volume: the workers read the model from there.

# COMMAND ----------

import rarecut.spark as rs
from rarecut.commands.notebook import Notebook
from rarecut.datasets import payments
from rarecut.lake import read_table

notebook = Notebook(globals(), per_day="500", budget="6", replayed="2025-01-10..2025-02-06")
table, store, alerts = (f"{notebook.folder}/{name}" for name in ("payments", "model", "alerts"))
made_up = payments(days=100, per_day=int(notebook["per_day"]), first_day="2024-11-22")
notebook.spark.createDataFrame(made_up.to_pandas()).write.parquet(table, mode="overwrite")

# COMMAND ----------

# MAGIC %md
# MAGIC ## 1. Train
# MAGIC A label is known a week after its payment. `history` compares each payment with its card's and its merchant's
# MAGIC last hour, day and week, and `case` makes one alert cover a card's whole day. The model gives each payment a
# MAGIC score, and flags those from the *cut* up: the threshold that catches most within the budget.

# COMMAND ----------

model = rs.train(
    table,
    where="time < '2025-02-10'",
    id="id",
    time="time",
    amount="amount",
    label="fraud",
    label_delay=7,
    history="card,merchant",
    windows="1h,1d,7d",
    case="card",
    constraints=f"alerts_per_day <= {notebook['budget']}",
    workspace=notebook.folder,
)
model.save(store, promote=True)
notebook.show(model)

# COMMAND ----------

# MAGIC %md
# MAGIC ## 2. Backtest
# MAGIC This takes the model's settings, trains only on what was known before the first day, and lives through the days.
# MAGIC The old rule gets as many alerts. If the interval on the difference holds 0, replay more days.

# COMMAND ----------

result = rs.backtest(
    table, model=store, date=notebook["replayed"], retune_every=14, against="amount", workspace=notebook.folder
)
result.write_report(f"{notebook.folder}/backtest.html")
notebook.show(result)

# COMMAND ----------

# MAGIC %md
# MAGIC ## 3. Score a night
# MAGIC Running a night again replaces that night alone. The team's queue is the rows that are `flagged`,
# MAGIC and `report` writes it as a page, with a CSV for verdicts.

# COMMAND ----------

queue = f"{notebook.folder}/queue.html"
night = rs.score_to_table(table, store, alerts, date="2025-02-10", keep="fraud", reasons=3, max_alerts=12, report=queue)
scored = read_table(notebook.spark, alerts).orderBy("score", ascending=False)
scored.where("flagged").select("id", "card", "score", "reasons.text").show(truncate=False)

explanation = rs.explain(table, store, row=scored.first().id, scored=alerts)
notebook.show(explanation)

# COMMAND ----------

# MAGIC %md
# MAGIC ## 4. Put it on a schedule
# MAGIC Run `rs.score_to_table` for yesterday every night, `rs.retune(alerts, store)` every week to keep the cut within
# MAGIC the budget, and every month `rs.train` without its `where`, saved with `promote=True`, to learn the new frauds.
# MAGIC `conf/databricks.yml` has the first two as jobs.
