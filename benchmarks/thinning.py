"""--max-reference on handbook: one negative in ten, beside the full index, at an alert budget of 0.5%."""

from pyspark.sql import functions as F
from sklearn.metrics import average_precision_score

import rarecut.spark as rs
from harness import local_spark, parser, print_table
from spark_tables import FIXED
from workloads import handbook_features

if __name__ == "__main__":
    table = local_spark().read.parquet(str(parser(__doc__).parse_args().data / "handbook.parquet"))
    history, later = table.where(F.col("TX_TIME_DAYS") < 105), table.where(F.col("TX_TIME_DAYS") >= 105)
    counts, rows = dict(history.groupBy("label").count().collect()), []
    settings = FIXED | {"features": handbook_features(table.columns), "constraints": "alert_rate <= 0.005"}
    for limit in (None, counts[1] + counts[0] // 10 + 1):
        model = rs.train(history, max_reference=limit, **settings)
        scored = rs.score(later, model, keep="label").select("label", "score", "flagged").toPandas()
        rows.append(
            {
                "m": model.summary["reference"]["thinning"],
                "index MB": round(sum(block.size for block in model.model.scorer.blocks) / 1e6),
                "average precision": f"{average_precision_score(scored['label'], scored['score']):.3f}",
                "tuned alert rate": f"{model.threshold.alert_rate:.3%}",
                "later alert rate": f"{scored['flagged'].mean():.3%}",
            }
        )
    print_table(rows)
