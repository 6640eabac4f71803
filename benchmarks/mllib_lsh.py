"""Spark MLlib's LSH join, with a window for the nearest k, on a sample of creditcard's query rows."""

import faiss
import numpy as np
import pandas as pd
from pyspark.ml.feature import BucketedRandomProjectionLSH
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Window
from pyspark.sql import functions as F

from harness import local_spark, parser, print_table, timed
from rarecut.sklearn import KNNClassifier
from workloads import creditcard


def as_frame(spark, vectors):
    rows = spark.createDataFrame(pd.DataFrame({"row": np.arange(len(vectors)), "values": list(vectors)}))
    frame = rows.select("row", array_to_vector("values").alias("vector")).cache()
    frame.count()
    return frame


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=40)
    given = arguments.parse_args()
    spark, workload = local_spark(**{"spark.sql.execution.arrow.pyspark.enabled": "true"}), creditcard(given.data)
    sample = workload.queries[:: len(workload.queries) // given.rows][: given.rows]
    reference, queries = as_frame(spark, workload.reference), as_frame(spark, sample)
    hashing = BucketedRandomProjectionLSH(
        inputCol="vector", outputCol="hashes", bucketLength=1, numHashTables=3, seed=0
    )
    pairs = hashing.fit(reference).approxSimilarityJoin(queries, reference, float("inf"), "distance")
    pairs = pairs.select(F.col("datasetA.row").alias("query"), F.col("datasetB.row").alias("found"), "distance")
    place = F.row_number().over(Window.partitionBy("query").orderBy("distance"))
    seconds, nearest = timed(pairs.withColumn("place", place).where(F.col("place") <= workload.k).collect)
    spark.stop()

    exact = faiss.knn(sample, workload.reference, workload.k)[1]
    recall = sum(pair.found in exact[pair.query] for pair in nearest) / exact.size
    model = KNNClassifier(workload.k, scaling="none", n_jobs=2).fit(workload.reference, workload.labels)
    ours = len(workload.queries) / timed(lambda: model.predict_proba(workload.queries), repeats=3)[0]
    print_table(
        [
            {
                "MLlib rows/s": f"{len(sample) / seconds:.1f}",
                "its recall": f"{recall:.0%}",
                "rarecut rows/s": f"{ours:,.0f}",
            }
        ]
    )
