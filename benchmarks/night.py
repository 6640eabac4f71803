"""What a night's summary, drift and limits add to the one search that it needs."""

import tempfile

from pyspark.sql import functions as F

import rarecut.spark as rs
from harness import local_spark, parser, print_table, timed
from rarecut.spark.night import run_night

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--copies", type=int, default=12, help="of creditcard's 85,443 test rows")
    arguments.add_argument("--repeats", type=int, default=2)
    options = arguments.parse_args()
    spark = local_spark()
    cards = spark.read.parquet(str(options.data / "creditcard.parquet")).drop("Time")
    with tempfile.TemporaryDirectory() as folder:
        history = cards.where("split = 'train'").drop("split")
        rs.train(history, id="id", label="label", scorer="knn", k=100, scaling="standard").save(f"{folder}/model")
        # Copies follow each other whole, or Parquet would store the repeats for next to nothing.
        copies = spark.range(options.copies, numPartitions=2).select(F.col("id").alias("copy"))
        night = copies.crossJoin(F.broadcast(cards.where("split = 'test'")))
        night.withColumn("id", F.col("id") * options.copies + F.col("copy")).write.parquet(f"{folder}/night")

        def search():
            scored = rs.score(spark.read.parquet(f"{folder}/night"), f"{folder}/model")
            scored.write.mode("overwrite").parquet(f"{folder}/bare")

        def whole(**limits):
            run_night(spark, input=f"{folder}/night", model=f"{folder}/model", output=f"{folder}/scored", **limits)

        jobs = {
            "`rs.score`, written to Parquet": search,
            "`rarecut score`: the same with its guards, counts and drift": whole,
            "with a cap and a drift limit, so staged": lambda: whole(max_alerts=100, max_drift=10),
        }
        seconds = {name: timed(job, options.repeats)[0] for name, job in jobs.items()}
    bare = next(iter(seconds.values()))
    print_table([{"job": name, "seconds": f"{s:.1f}", "ratio": f"{s / bare:.2f}"} for name, s in seconds.items()])
