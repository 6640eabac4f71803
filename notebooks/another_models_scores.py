# Databricks notebook source
# MAGIC %md
# MAGIC # Tune another model's scores
# MAGIC Keep your model, and let rarecut find and apply its cut.
# MAGIC
# MAGIC Name a `table` of scores for rows that your model was **not** fitted on. Left empty, a logistic regression is
# MAGIC fitted to half of some made-up payments and scores the other half. On Databricks, set `folder` to a path in a
# MAGIC volume.

# COMMAND ----------

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import rarecut.spark as rs
from rarecut import best_threshold
from rarecut.commands.notebook import Notebook

notebook = Notebook(globals(), table="", rows="60000", id="id", score="risk", label="fraud", amount="amount", cost="20")
table = notebook.table()
columns = {name: notebook[name] for name in ("score", "label", "amount")}

if not notebook["table"]:
    payments = table.toPandas()
    features = np.log1p(payments[["times_usual", "km_from_home", "minutes_since_last"]].fillna(0))
    half = len(payments) // 2
    regression = LogisticRegression().fit(features[:half], payments.fraud[:half])
    table = notebook.spark.createDataFrame(payments[half:].assign(risk=regression.predict_proba(features[half:])[:, 1]))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Compare goals
# MAGIC One pass builds a histogram of the scores, and each goal is then solved on the driver. A measure can be a name,
# MAGIC a price for each mistake, or your own arithmetic.

# COMMAND ----------

histogram = rs.score_histogram(table, **columns)
savings = f"savings(review_cost={float(notebook['cost'])})"
cuts = [best_threshold(histogram, measure) for measure in ("f1", "f2", "gmean", "cost(fp=1, fn=20)", savings)]
cuts.append(best_threshold(histogram, "recall", constraints=["fpr <= 0.01"], confidence=0.95))
notebook.show(pd.DataFrame(cut.summary() for cut in cuts)[["measure", "t", "alert_rate", "precision", "recall"]])

# COMMAND ----------

# MAGIC %md
# MAGIC ## Store the exact cut, and apply it
# MAGIC Here the goal is the value of the fraud caught, less `cost` for each review. `rs.tune` looks inside the
# MAGIC histogram's bins until the cut is exact. `rs.score` then adds the decisions to any table with that score column.

# COMMAND ----------

store = f"{notebook.folder}/cut"
tuned = rs.tune(table, **columns, measure=savings, id=notebook["id"], model=store, promote=True)
notebook.show(tuned.threshold)
notebook.show(tuned.plot(), "savings")

flagged = rs.score(table, store, prefix="cut_").where("cut_flagged").count()
print(f"{flagged:,} rows are flagged.")

# COMMAND ----------

# MAGIC %md
# MAGIC ## What to do next
# MAGIC A cut belongs to the model that it was tuned on. Tune again whenever you refit yours.
