"""Training with a time and a group on 2 and on 20 million rows of a few distinct vectors: time, and a worker's memory.

Each size runs in a process of its own, after a small warm-up, so that neither inherits the other's memory.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import rarecut.spark as rs
from harness import local_spark, parser, print_table, verdict
from spark_tables import FIXED, ROWS_A_FILE, measured

FEATURES, DAYS, ROWS_A_CARD = 4, 90, 20
SETTINGS = FIXED | {"time": "time", "group": "card", "index_memory": "16MB"}


def write_repeated(rows, vectors, folder):
    """Each vector is as likely as any other and has a rare share of its own, 1% on average."""
    random = np.random.default_rng(0)
    points, risks = random.normal(size=(vectors, FEATURES)), random.exponential(0.01, vectors)
    folder.mkdir()
    for first in range(0, rows, ROWS_A_FILE):
        count = min(ROWS_A_FILE, rows - first)
        which, microseconds = random.integers(vectors, size=count), random.integers(DAYS * 86_400 * 10**6, size=count)
        pd.DataFrame(points[which]).add_prefix("x").assign(
            id=first + np.arange(count),
            time=np.datetime64("2025-01-01", "us") + microseconds,
            card=random.integers(rows // ROWS_A_CARD, size=count),
            label=(random.random(count) < risks[which]).astype(int),
        ).to_parquet(folder / f"part-{first:010}.parquet")
    return str(folder)


def train(table):
    spark, models = local_spark(**{"spark.sql.shuffle.partitions": "8"}), []
    frame = spark.read.parquet(table)
    rs.train(frame.where("id < 20000"), **SETTINGS)
    result = measured(spark, f"{int(Path(table).name):,} rows", lambda: models.append(rs.train(frame, **SETTINGS)))
    summary = models[0].summary
    spark.stop()
    return result | {"plan": summary["plan"], "shards": summary["shards"]}


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--rows", type=int, default=20_000_000)
    arguments.add_argument("--vectors", type=int, default=50)
    given, results = arguments.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (given.rows // 10, given.rows):
            table = write_repeated(rows, given.vectors, Path(scratch) / str(rows))
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(train, table).result())
            print_table(results)
    print("ten times the rows:", verdict(results[1]["seconds"] / results[0]["seconds"], at_most=12))
    print("largest worker, MiB:", verdict(max(result["worker MiB"] for result in results), at_most=1024))
