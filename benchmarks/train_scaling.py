"""Training on 1 and on 10 million handbook-like rows: time, and the memory of the driver and of a worker.

Each size runs in a process of its own, after a small warm-up, so that neither inherits the other's memory.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import rarecut.spark as rs
from harness import local_spark, parser, print_table, verdict
from spark_tables import FIXED, handbook_halves, measured, write_handbook_like


def train(table, plan):
    spark, models = local_spark(**{"spark.sql.shuffle.partitions": "8"}), []
    frame = spark.read.parquet(table)
    rs.train(frame.where("id < 20000"), **FIXED)
    result = measured(spark, f"{Path(table).name} rows", lambda: models.append(rs.train(frame, plan=plan, **FIXED)))
    summary = models[0].summary
    spark.stop()
    return result | {
        "plan": summary["plan"],
        "shards": summary["shards"],
        "fidelity": round(summary["search"]["fidelity"], 3),
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    arguments.add_argument("--plan", default="sharded")
    given, results = arguments.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (given.rows // 10, given.rows):
            table = write_handbook_like(handbook_halves(given.data)[0], rows, Path(scratch) / str(rows))
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(train, table, given.plan).result())
            print_table(results)
    print("ten times the reference:", verdict(results[1]["seconds"] / results[0]["seconds"], at_most=16))
    print("largest worker, MiB:", verdict(results[1]["worker MiB"], at_most=1024))
