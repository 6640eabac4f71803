"""A backtest of raw handbook beside LightGBM on the same history features, and a backfill beside its nights."""

import warnings
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from lightgbm import LGBMClassifier

import rarecut.spark as rs
from harness import local_spark, parser, print_table, timed, verdict
from rarecut import RarecutWarning

FIRST_DAY, DELAY, TRAIN_DAYS, CARDS_A_DAY = date(2018, 8, 1), 7, 28, 100
RAW = ["id", "label", "TX_DATETIME", "TX_AMOUNT", "CUSTOMER_ID", "TERMINAL_ID"]
HISTORY = {"time": "TX_DATETIME", "amount": "TX_AMOUNT", "history": RAW[-2:], "label": "label", "label_delay": DELAY}
TRAINING = HISTORY | {"id": "id", "case": "CUSTOMER_ID", "constraints": f"alerts_per_day <= {CARDS_A_DAY}"}
NEWEST = FIRST_DAY - timedelta(DELAY + 1)
OLDEST = NEWEST - timedelta(TRAIN_DAYS - 1)


def write_raw(data, path, days):
    """From as early as the training days' history reaches."""
    rows = pd.read_parquet(data / "handbook.parquet", columns=RAW)
    rows = rows[rows.TX_DATETIME.dt.date.between(OLDEST - timedelta(30 + DELAY), FIRST_DAY + timedelta(days - 1))]
    rows.to_parquet(path, coerce_timestamps="us", row_group_size=50_000)
    return rows


def tree_scores(spark, path):
    """By id. The trees learn from the days that rarecut learns from."""
    rows = spark.read.parquet(str(path))
    featured = rs.add_history(rows.where(f"TX_DATETIME >= '{OLDEST}'"), past=rows, **HISTORY)
    featured.write.parquet(str(folder := path.with_name("featured")))
    featured = pd.read_parquet(folder).set_index("id").sort_index()
    features, known = (
        featured.drop(columns=RAW[1:], errors="ignore").join(featured.TX_AMOUNT),
        featured.TX_DATETIME.dt.date <= NEWEST,
    )
    trees = LGBMClassifier(n_estimators=200, num_leaves=31, learning_rate=0.05, reg_lambda=10, verbose=-1)
    trees.fit(features[known], featured.label[known])
    return pd.Series(trees.predict_proba(features)[:, 1], featured.index)


def beside_lightgbm(spark, data, folder, days):
    rows = write_raw(data, raw := folder / "raw.parquet", days)
    rows["lightgbm"] = rows.id.map(tree_scores(spark, raw))
    rows.to_parquet(both := folder / "both.parquet", coerce_timestamps="us", row_group_size=50_000)
    span = FIRST_DAY, FIRST_DAY + timedelta(days - 1)
    cadence = {"train_days": TRAIN_DAYS, "retune_every": 7, "window": 28}
    seconds, result = timed(lambda: rs.backtest(both, date=span, against="lightgbm", **cadence, **TRAINING))
    summary, sides = result.summary, ("total", "rarecut", "against", "only_rarecut", "only_against")
    print_table(
        [
            {"caught": name}
            | {side: f"{summary[side][name]:,.0f}" for side in sides}
            | {"difference": "{:+,.0f} ({:+,.0f} to {:+,.0f})".format(gain["value"], *gain["interval"])}
            for name, gain in summary["difference"].items()
        ]
    )
    print_table([{name: summary["rarecut"][name] for name in ("alerts_per_day", "busiest_day", "days_over_budget")}])
    print_table(summary["steps"])
    print(f"{summary['rows']:,} rows of {summary['days']} days, replayed in {seconds:.0f} s")


def beside_nights(spark, data, folder, days):
    write_raw(data, raw := folder / "raw.parquet", days)
    period = f"TX_DATETIME >= '{OLDEST}' AND TX_DATETIME < '{NEWEST + timedelta(1)}'"
    rs.train(raw, where=period, **TRAINING).save(store := folder / "model")
    each = [FIRST_DAY + timedelta(later) for later in range(days)]
    rs.score_to_table(raw, store, folder / "warm-up", date=each[0])
    backfill, _ = timed(lambda: rs.score_to_table(raw, store, folder / "backfill", date=(each[0], each[-1])))
    nights, _ = timed(lambda: [rs.score_to_table(raw, store, folder / "nights", date=day) for day in each])
    tables = [pd.read_parquet(folder / name).sort_values("id", ignore_index=True) for name in ("backfill", "nights")]
    pd.testing.assert_frame_equal(*tables)
    ratio = verdict(backfill / nights, at_most=0.2)
    print_table([{"rows": len(tables[0]), "backfill, s": round(backfill), "nights, s": round(nights), "ratio": ratio}])


if __name__ == "__main__":
    parts = {"lightgbm": (beside_lightgbm, 60), "backfill": (beside_nights, 30)}
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    given, session = arguments.parse_args(), local_spark(**{"spark.sql.session.timeZone": "UTC"})
    warnings.simplefilter("ignore", RarecutWarning)
    for run, length in map(parts.__getitem__, given.parts):
        with TemporaryDirectory() as scratch:
            run(session, given.data, Path(scratch), length)
