"""From raw transactions: rarecut with --history and otherwise default flags, beside trees on the same features."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import rarecut.spark as rs
from detection import card_precision, tree_scores
from detection_tables import Table
from harness import local_spark, parser, print_table, verdict
from rarecut import RarecutWarning
from rarecut.datasets import payments

LABEL_DELAY = 7


class Raw(NamedTuple):
    """Rows with `id`, `label` and `split`, and the names of their time, amount and keys."""

    rows: pd.DataFrame
    time: str
    amount: str
    keys: list[str]


def handbook(data):
    rows = pd.read_parquet(data / "handbook.parquet")
    return Raw(rows, "TX_DATETIME", "TX_AMOUNT", ["CUSTOMER_ID", "TERMINAL_ID"])


def generated(seed, **sizes):
    """Stolen cards spend in bursts at merchants new to them. Four weeks train, and three test after the delay."""
    rows = payments(days=96, seed=seed, **sizes).to_pandas().rename(columns={"fraud": "label"})
    day = (rows.time - rows.time.min().normalize()).dt.days
    rows["split"] = np.select([day.between(40, 67), day >= 75], ["train", "test"], None)
    return Raw(rows, "time", "amount", ["card", "merchant"])


def scores_of(spark, raw, folder):
    """Each side's scores for the test rows, which see only the labels that are a week old by their time."""
    path, test = folder / "rows.parquet", raw.rows[raw.rows.split == "test"]
    raw.rows[["id", "label", "split", raw.time, raw.amount, *raw.keys]].to_parquet(path, coerce_timestamps="us")
    table, roles = spark.read.parquet(str(path)), {"id": "id", "label": "label", "time": raw.time, "amount": raw.amount}
    history = {"history": raw.keys, "label_delay": LABEL_DELAY}

    plain = rs.train(table, where="split = 'train'", features=raw.amount, **roles)
    model = rs.train(table, where="split = 'train'", exclude="split", **roles, **history)
    found = {
        "rarecut, --history": rs.score(table.where("split = 'test'"), model, past=table),
        "rarecut, no history": rs.score(table.where("split = 'test'"), plain),
    }
    found = {name: each.select("id", "score").toPandas().set_index("id").score[test.id] for name, each in found.items()}

    featured = (
        rs.add_history(table.where("split IS NOT NULL"), past=table, **roles, **history).toPandas().set_index("id")
    )
    sides = featured[featured.split == "train"].sort_index(), featured.loc[test.id]
    found["boosted trees, same features"] = tree_scores(Table(*sides, model.summary["features"]))
    return test, {name: np.asarray(scores) for name, scores in found.items()}


def main():
    data = parser(__doc__).parse_args().data
    warnings.simplefilter("ignore", RarecutWarning)
    tables = {
        "handbook": handbook(data),
        "bursts, 2,000 a day": generated(1, per_day=2000),
        "bursts, sparse cards": generated(2, per_day=2000, cards=20_000, merchants=500),
    }
    spark, lines = local_spark(), []
    for name, raw in tables.items():
        with TemporaryDirectory() as folder:
            test, found = scores_of(spark, raw, Path(folder))
        for side, scores in found.items():
            figures = {
                "average precision": average_precision_score(test.label, scores),
                "ROC AUC": roc_auc_score(test.label, scores),
                "card precision@100": card_precision(test, scores) if name == "handbook" else np.nan,
            }
            lines.append({"table": name, "model": side} | {key: round(value, 3) for key, value in figures.items()})
    print_table(lines)
    print("handbook average precision:", verdict(lines[0]["average precision"], at_least=0.69))


if __name__ == "__main__":
    main()
