"""What the checks for a broken feed add to the `score` job. They are timed alone, as two jobs differ more by chance."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import functions as F

import rarecut.spark as rs
from harness import local_spark, parser, print_table, timed, verdict
from rarecut.spark.metrics.drift import count_features
from rarecut.spark.metrics.repeats import repeated_ids
from rarecut.spark.session_settings import QUICK_ARROW
from spark_tables import FIXED, handbook_halves, write_handbook_like
from workloads import handbook_features


def run(given, folder):
    spark, (early, later) = local_spark(**QUICK_ARROW), handbook_halves(given.data)
    early[["id", "label", *handbook_features(early)]].to_parquet(folder / "reference.parquet", row_group_size=250_000)
    table = write_handbook_like(later, given.rows, folder / "rows")
    trained = rs.train(spark.read.parquet(str(folder / "reference.parquet")), **FIXED)
    trained.save(folder / "model")
    job, _ = timed(lambda: rs.score_to_table(table, trained, folder / "scored"))

    model, rows, scored = trained.model, spark.read.parquet(table), spark.read.parquet(str(folder / "scored"))

    def features(profiles):
        return timed(lambda: count_features(rows, given.rows, model.scorer.space, profiles, model.roles, "UTC"), 2)[0]

    seconds = {
        "the whole job": job,
        "nulls and categories alone": features({}),
        "with the values": features(model.profile.values),
        "repeated ids": timed(lambda: repeated_ids(scored, "id", F.lit(None), {None: given.rows}), 2)[0],
    }
    print_table([{"step": step, "seconds": round(own, 2)} for step, own in seconds.items()])
    added = max(seconds["with the values"] - seconds["nulls and categories alone"], 0) + seconds["repeated ids"]
    print("added to the job:", verdict(added / (job - added), at_most=0.1))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    with TemporaryDirectory() as scratch:
        run(arguments.parse_args(), Path(scratch))
