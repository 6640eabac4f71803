# Databricks notebook source
# MAGIC %md
# MAGIC # Quick start
# MAGIC Train on the earlier days of a labelled table, score the later ones, and see how the cut did.
# MAGIC
# MAGIC Leave `table` empty for made-up card payments, or name your own table and its columns. On Databricks, set
# MAGIC `folder` to a path in a volume: the workers read the model from there.

# COMMAND ----------

import rarecut.spark as rs
from rarecut.commands.notebook import Notebook
from rarecut.spark.inputs.days import day_of

notebook = Notebook(
    globals(), table="", rows="30000", id="id", time="time", group="card", label="fraud", first_scored="2025-02-10"
)
table, label, group = notebook.table(), notebook["label"], notebook["group"] or None
is_later = day_of(table, notebook["time"], "UTC") >= notebook["first_scored"]

# COMMAND ----------

# MAGIC %md
# MAGIC ## Train
# MAGIC Every other column is a feature. rarecut chooses the scorer, k and the scaling on held-out rows, then the cut
# MAGIC with the best F1. Naming the time and the group keeps a row from being scored by its own card or burst.

# COMMAND ----------

model = rs.train(
    table.where(~is_later),
    label=label,
    id=notebook["id"],
    time=notebook["time"],
    group=group,
    workspace=notebook.folder,
)
notebook.show(model)
notebook.show(model.plot(), "cut")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Score
# MAGIC Saving adds a version to the store that a nightly job reads. `explain` lists each alert's nearest known frauds.

# COMMAND ----------

print(model.save(f"{notebook.folder}/model"))
scores = rs.score(table.where(is_later), model, keep=[label], explain=3)
scores.write.parquet(f"{notebook.folder}/scored", mode="overwrite")

scored = notebook.spark.read.parquet(f"{notebook.folder}/scored")
scored.where("flagged").orderBy("score", ascending=False).show(5, truncate=60)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Evaluate
# MAGIC These days are new to the model, so these are the figures to quote. The report says what to do next.

# COMMAND ----------

result = rs.evaluate(scored, label=label, model=model, group=group, top=5, report=f"{notebook.folder}/report.html")
notebook.show(result)
notebook.show(result.plot(), "evaluation")
print(f"The report is {notebook.folder}/report.html")
