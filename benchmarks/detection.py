"""Average precision on test rows: rs.train and rs.score with default flags, beside boosted trees."""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

import rarecut.spark as rs
from detection_tables import generated_tables, main_tables, other_real_tables
from harness import local_spark, parser, print_table, timed, verdict
from rarecut import RarecutWarning

MOST_TREE_CATEGORIES = 250  # scikit-learn's trees take no more
PUBLISHED = {
    "logistic regression, published": (0.871, 0.606, 0.291),
    "random forest, published": (0.867, 0.658, 0.287),
    "XGBoost, published": (0.862, 0.639, 0.273),
}


def tree_scores(table):
    train, test = table.train[table.features].copy(), table.test[table.features].copy()
    for name in train.select_dtypes(object):
        known = train[name].value_counts().index[:MOST_TREE_CATEGORIES]
        train[name], test[name] = pd.Categorical(train[name], known), pd.Categorical(test[name], known)
    trees = HistGradientBoostingClassifier(
        l2_regularization=10, learning_rate=0.05, max_iter=200, early_stopping=False, random_state=0
    )
    return trees.fit(train, table.train.label).predict_proba(test)[:, 1]


def as_frame(spark, rows, names, path):
    rows[names].to_parquet(path, index=False, coerce_timestamps="us", row_group_size=50_000)
    return spark.read.parquet(str(path))


def run_rarecut(spark, table, folder, **flags):
    """The test rows' scores and the training summary. Test labels never reach Spark."""
    names = ["id", *table.features, *flags.get("time", "").split()]
    train = as_frame(spark, table.train, [*names, "label"], folder / "train.parquet")
    model = rs.train(train, id="id", label="label", **flags)
    scored = rs.score(as_frame(spark, table.test, names, folder / "test.parquet"), model).select("id", "score")
    return scored.toPandas().set_index("id").score[table.test.id].to_numpy(), model.summary


def card_precision(rows, scores, top=100):
    """The handbook's measure: each day's top cards, without those caught on earlier days."""
    caught, by_day = set(), []
    for _, day in rows.assign(score=scores).groupby("TX_TIME_DAYS"):
        cards = day[~day.CUSTOMER_ID.isin(caught)].groupby("CUSTOMER_ID")[["score", "label"]].max()
        reviewed = cards.nlargest(top, "score")
        by_day.append(reviewed.label.mean())
        caught |= set(reviewed.index[reviewed.label == 1])
    return np.mean(by_day)


def show_handbook(test, scores_by_name):
    measured = {
        name: (roc_auc_score(test.label, s), average_precision_score(test.label, s), card_precision(test, s))
        for name, s in scores_by_name.items()
    }
    headings = ("ROC AUC", "average precision", "card precision@100")
    print_table(
        [
            {"handbook": name} | dict(zip(headings, np.round(figures, 3), strict=True))
            for name, figures in (measured | PUBLISHED).items()
        ]
    )
    print("handbook average precision:", verdict(measured["rarecut"][1], at_least=0.64), end="\n\n")


def compare(spark, tables, folder):
    lines = []
    for name, table in tables:
        scores, summary = run_rarecut(spark, table, folder)
        trees = tree_scores(table)
        lines.append(
            {
                "table": name,
                "rarecut": round(average_precision_score(table.test.label, scores), 3),
                "trees": round(average_precision_score(table.test.label, trees), 3),
                "held-out figure": round(summary["held_out"]["average_precision"], 3),
                "chosen": "{scaling}, {scorer}, k = {k}".format(**summary),
                "dimensions": summary["dimensions"],
            }
        )
        print(lines[-1], file=sys.stderr, flush=True)
        if name == "handbook":
            with_time = run_rarecut(spark, table, folder, time=table.time)[0]
            show_handbook(table.test, {"rarecut": scores, "rarecut with --time": with_time, "boosted trees": trees})
    print_table(lines)
    ours, theirs = (np.mean([line[side] for line in lines]) for side in ("rarecut", "trees"))
    print(f"means: rarecut {ours:.3f}, trees {theirs:.3f}; lead {verdict(ours - theirs, at_least=-0.03)}", end="\n\n")


def time_training(spark, data, folder):
    """On creditcard, after a run that warms the JVM and the workers."""
    _, table = next(main_tables(data))
    train = as_frame(spark, table.train, ["id", *table.features, "label"], folder / "train.parquet")
    fixed, _ = timed(lambda: rs.train(train, id="id", label="label", scorer="knn", k=100, scaling="standard"), 2)
    default, _ = timed(lambda: rs.train(train, id="id", label="label"))
    print(f"train: default {default:.1f} s, fixed {fixed:.1f} s; ratio {verdict(default / fixed, at_most=5)}")


def main():
    arguments = parser(__doc__)
    parts = ["main", "real", "generated", "time"]
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--tables", nargs="+", help="only these tables of the parts")
    options = arguments.parse_args()
    warnings.simplefilter("ignore", RarecutWarning)
    spark = local_spark()
    tables = {"main": main_tables(options.data), "real": other_real_tables(), "generated": generated_tables()}
    for part in options.parts:
        with TemporaryDirectory() as folder:
            if part == "time":
                time_training(spark, options.data, Path(folder))
            else:
                wanted = (each for each in tables[part] if not options.tables or each[0] in options.tables)
                compare(spark, wanted, Path(folder))


if __name__ == "__main__":
    main()
