"""One night with history and all its checks, beside SQL running sums for counts and sums alone and then CatBoost."""

import io
import shutil
import statistics
import tempfile
import warnings
from contextlib import redirect_stdout
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from catboost import CatBoostClassifier
from pyspark.sql import Window
from pyspark.sql import functions as F

import rarecut.spark as rs
from harness import local_spark, parser, print_table, verdict
from rarecut import RarecutWarning
from rarecut.commands import main
from rarecut.commands.session import NO_CALL_SITES
from rarecut.datasets import payments
from rarecut.history.recipe import DEFAULT_WINDOWS, window_seconds
from rarecut.lake.session import quick_arrow
from spark_tables import measured, spark_jobs

PER_DAY, CARDS, MERCHANTS, PAST_DAYS = 200_000, 100_000, 20_000, 38
TRAINED_DAYS, LABEL_DELAY = 55, 7
SCALE = 100  # the model learns from a feed with so many times fewer payments, cards and merchants
FIRST_DAY = date(2025, 1, 1)
NIGHT = FIRST_DAY + timedelta(TRAINED_DAYS + PAST_DAYS)
KEYS = ("card", "merchant")


def write_feed(folder, first_day, days, scale, copies=1):
    """A folder a day, with whole numbers for keys. Each copy has keys and ids of its own, and a file a day."""
    sizes = {"per_day": PER_DAY // scale, "cards": CARDS // scale, "merchants": MERCHANTS // scale}
    table = payments(days=days, first_day=str(first_day), **sizes)
    numbers = {name: pc.utf8_slice_codeunits(table[name], 5).cast(pa.int64()).to_numpy() for name in KEYS}
    numbers["id"] = table["id"].to_numpy()
    starts = np.searchsorted(table["time"].cast(pa.date32()).to_numpy(), np.datetime64(first_day) + np.arange(days + 1))
    for copy in range(copies):
        for name, values in numbers.items():
            table = table.set_column(table.column_names.index(name), name, pa.array(values + copy * 10**8))
        for day in range(days):
            (partition := folder / f"day={first_day + timedelta(day)}").mkdir(parents=True, exist_ok=True)
            pq.write_table(table[starts[day] : starts[day + 1]], partition / f"part-{copy}.parquet")


def with_running_sums(rows):
    """A window's total is the difference of two running sums, which costs the same however long the window is."""
    rows, names = rows.withColumn("seconds", F.unix_seconds("time")), []
    for key in KEYS:

        def before(total, seconds, key=key):
            order = Window.partitionBy(key).orderBy("seconds")
            return F.coalesce(total.over(order.rangeBetween(Window.unboundedPreceding, -seconds - 1)), F.lit(0))

        added = {
            f"{key}_{name}_{window}": before(total, 0) - before(total, window_seconds(window))
            for name, total in (("count", F.count("*")), ("sum", F.sum("amount")))
            for window in DEFAULT_WINDOWS
        }
        rows, names = rows.withColumns(added), [*names, *added]
    return rows, ["amount", *names]


def peer_night(spark, trees, table, output):
    past = spark.read.parquet(str(table)).where(F.col("day").between(NIGHT - timedelta(PAST_DAYS), NIGHT))
    rows, names = with_running_sums(past)

    def score(batches):
        for batch in batches:
            matrix = np.array([batch[name] for name in names], np.float32).T
            yield pa.record_batch([batch["id"], trees.predict_proba(matrix, thread_count=1)[:, 1]], ["id", "score"])

    tonight = rows.where(F.col("day") == NIGHT).select("id", *names)
    tonight.mapInArrow(score, "id long, score double").write.parquet(str(output))


def our_night(store, table, output):
    with redirect_stdout(io.StringIO()):
        places = f"--input={table}", f"--model={store}", f"--output={output}"
        main(["score", *places, f"--date={NIGHT}", "--date-partition=day", "--json"])


def run(spark, given, folder):
    if not (store := folder / "model").exists():
        write_feed(folder / "training", FIRST_DAY, TRAINED_DAYS, SCALE)
        rows = spark.read.parquet(str(folder / "training")).drop("day")
        roles = {"id": "id", "label": "fraud", "time": "time", "amount": "amount"}
        rs.train(rows, history=KEYS, label_delay=LABEL_DELAY, **roles).save(store)
        featured, names = with_running_sums(rows)
        labelled = featured.select("fraud", *names).toPandas()
        trees = CatBoostClassifier(iterations=500, verbose=False, allow_writing_files=False)
        trees.fit(labelled[names].to_numpy(), labelled.fraud).save_model(folder / "catboost.cbm")
    for copies in (1, 10) if given.large else (1,):
        if not (folder / f"times-{copies}").exists():
            write_feed(folder / f"times-{copies}", NIGHT - timedelta(PAST_DAYS), PAST_DAYS + 1, 1, copies)

    def night(name, job, copies=1):
        shutil.rmtree(output := folder / "scored", ignore_errors=True)
        earlier, line = len(spark_jobs(spark)), measured(spark, name, partial(job, folder / f"times-{copies}", output))
        if given.jobs:
            print_table(spark_jobs(spark)[earlier:])
        return line

    peer = partial(peer_night, spark, CatBoostClassifier().load_model(folder / "catboost.cbm"))
    jobs = {"rarecut": partial(our_night, store)} | ({} if given.alone else {"SQL, then CatBoost": peer})
    turns = [[night(name, job) for name, job in jobs.items()] for _ in range(given.repeats + 1)][1:]
    lines = [
        runs[0] | {"seconds": statistics.median(run["seconds"] for run in runs)} for runs in zip(*turns, strict=True)
    ]
    large = [night("rarecut, ten times the rows", jobs["rarecut"], 10)] if given.large else []
    print_table(lines + large)
    for theirs in lines[1:]:
        print("against the peer:", verdict(lines[0]["seconds"] / theirs["seconds"], at_most=0.3))
    for line in large:
        print("ten times the rows:", verdict(line["seconds"] / lines[0]["seconds"], at_most=10))
        print("largest worker, MiB:", verdict(line["worker MiB"], at_most=1024))


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--repeats", type=int, default=3, help="after one that warms the session")
    arguments.add_argument("--large", action="store_true", help="also a night of ten times the rows")
    arguments.add_argument("--alone", action="store_true", help="leave out the peer")
    arguments.add_argument("--jobs", action="store_true", help="also print the seconds of each Spark job")
    arguments.add_argument("--folder", type=Path, help="keep the tables and models here, and reuse those that it has")
    chosen, session = arguments.parse_args(), local_spark(**NO_CALL_SITES)  # as the command sets it, and here for both
    warnings.simplefilter("ignore", RarecutWarning)
    with tempfile.TemporaryDirectory() as scratch, quick_arrow(session):
        run(session, chosen, (chosen.folder or Path(scratch)).resolve())
