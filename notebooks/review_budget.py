# Databricks notebook source
# MAGIC %md
# MAGIC # A cut under a review budget
# MAGIC The team can review `budget` alerts a day. Which cut catches the most fraud, and what would more reviewers buy?
# MAGIC
# MAGIC Leave `table` empty for made-up card payments, or name your own table and its columns. On Databricks, set
# MAGIC `folder` to a path in a volume.

# COMMAND ----------

import pandas as pd

import rarecut.spark as rs
from rarecut import best_threshold
from rarecut.commands.notebook import Notebook

notebook = Notebook(globals(), table="", rows="30000", id="id", time="time", group="card", label="fraud", budget="5")
budget = float(notebook["budget"])

# COMMAND ----------

# MAGIC %md
# MAGIC ## Train under the budget
# MAGIC Under a budget the measure is recall. A kNN score takes few values, so the budget seldom ends between two of
# MAGIC them: the rule flags a share `p` of the rows that score exactly `t`.

# COMMAND ----------

model = rs.train(
    notebook.table(),
    label=notebook["label"],
    id=notebook["id"],
    time=notebook["time"],
    group=notebook["group"] or None,
    scorer="knn",
    constraints=[f"alerts_per_day <= {budget}"],
    workspace=notebook.folder,
)
notebook.show(model)
notebook.show(model.plot(), "budget")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Try other budgets
# MAGIC The model keeps the histogram of its tuning scores, so other goals need no further pass over the table.

# COMMAND ----------


def outcome(alerts):
    constraints = [f"alerts_per_day <= {alerts}"]
    cut = best_threshold(model.histogram, constraints=constraints)
    plain = best_threshold(model.histogram, constraints=constraints, coin=False)
    low, high = cut.intervals["recall"]
    return {
        "budget": alerts,
        "alerts a day": cut.alerts_per_day,
        "precision": cut.precision,
        "recall": cut.recall,
        "95% interval": f"{low:.2f} to {high:.2f}",
        "recall without the coin": plain.recall,
    }


budgets = pd.DataFrame([outcome(budget * factor) for factor in (0.5, 1, 2, 4)])
notebook.show(budgets.round(3))

# COMMAND ----------

# MAGIC %md
# MAGIC ## What to do next
# MAGIC Ask for more reviewers only where recall rises by more than its interval. The budget is a mean over days, so if
# MAGIC a busy day must not pass it, also give `rs.score` a `max_alerts`. `model.save(path)` stores the cut with its
# MAGIC budget, and later retunes keep to it.
