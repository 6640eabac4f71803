"""The whole `rarecut score` job beside FAISS inside mapInArrow, and beside a mapInArrow job that does nothing."""

import tempfile
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pyarrow as pa

import faiss_peer
import rarecut.spark as rs
from faiss_peer import label_mean
from harness import local_spark, parser, print_table, timed, verdict
from rarecut.commands import main
from rarecut.sklearn import KNNClassifier
from spark_tables import FIXED, handbook_halves, measured, write_handbook_like
from workloads import Workload, handbook_features

CHECKED_ROWS = 40_000


def bare_job(spark, table, output, score):
    """Parquet to mapInArrow to Parquet. `score` gives a batch's scores."""

    def work(batches):
        for batch in batches:
            yield pa.RecordBatch.from_pydict({"id": batch["id"], "score": score(batch)})

    spark.read.parquet(table).drop("label").mapInArrow(work, "id long, score double").write.parquet(str(output))


def faiss_scorer(path, nprobe, labels, vectors_of):
    held = {}

    def score(batch):
        if not held:
            faiss.omp_set_num_threads(1)
            held["index"] = faiss.read_index(path)
        return label_mean(held["index"], labels, vectors_of(batch), 100, nprobe)

    return score


def run(given, folder):
    spark, (history, later) = local_spark(), handbook_halves(given.data)
    features, store = handbook_features(history), str(folder / "model")
    history[["id", "label", *features]].to_parquet(folder / "history.parquet", row_group_size=250_000)
    large, small = (write_handbook_like(later, rows, folder / str(rows)) for rows in (given.rows, given.rows // 10))
    rs.train(spark.read.parquet(str(folder / "history.parquet")), workspace=store, **FIXED).save(store)

    def score(name, table, *flags):
        command = ["score", "--input", table, "--model", store, "--output", str(folder / name), *flags]
        return measured(spark, name, lambda: main(command))

    def idle(name):
        return measured(spark, name, lambda: bare_job(spark, large, folder / name, lambda batch: np.zeros(len(batch))))

    score("warm-up", small)
    tenth, whole = score("a tenth", small), score("rarecut", large)
    nothing = min(idle("nothing"), idle("nothing again"), key=lambda result: result["seconds"])
    shards = ("--plan", "sharded", "--index-memory", "16MB")
    sharded = [score("a tenth, sharded", small, *shards), score("sharded", large, *shards)]
    print_table([tenth, whole, nothing, *sharded])
    print("beside doing nothing:", verdict(whole["seconds"] / nothing["seconds"], at_most=8))
    print("ten times the rows:", verdict(whole["seconds"] / tenth["seconds"], at_most=11))
    print("and sharded:", verdict(sharded[1]["seconds"] / sharded[0]["seconds"], at_most=11), flush=True)
    if given.without_faiss:
        return

    mean, spread = (own.to_numpy(np.float64) for own in (history[features].mean(), history[features].std(ddof=0)))

    def vectors_of(rows):
        return ((np.column_stack([rows[name] for name in features]) - mean) / spread).astype(np.float32)

    sample, labels = pd.read_parquet(large, filters=[("id", "<", CHECKED_ROWS)]), history["label"].to_numpy(np.int8)
    workload = Workload("handbook-like", vectors_of(history), labels, vectors_of(sample), sample["label"].to_numpy())
    exact = KNNClassifier(100, scaling="none", search="exact", n_jobs=2).fit(workload.reference, labels)
    exact = exact.predict_proba(workload.queries)[:, 1]
    index, nprobe, _ = faiss_peer.fastest_knn(workload, exact, np.arange(len(exact)), given.nlist)
    faiss.write_index(index, path := str(folder / "faiss.index"))
    peer, _ = timed(lambda: bare_job(spark, large, folder / "FAISS", faiss_scorer(path, nprobe, labels, vectors_of)))
    for name in ("rarecut", "FAISS"):
        scores = pd.read_parquet(folder / name, filters=[("id", "<", CHECKED_ROWS)]).sort_values("id")["score"]
        print(
            "{}: fidelity {:.3f}, AP lost {:.4f}, qualifies: {}".format(name, *workload.judge(scores.to_numpy(), exact))
        )
    print(f"FAISS, nlist {index.nlist}, nprobe {nprobe}: {peer:.1f} s;", verdict(peer / whole["seconds"], at_least=8))


if __name__ == "__main__":
    from pyspark import cloudpickle

    cloudpickle.register_pickle_by_value(faiss_peer)  # workers do not have this folder on their path
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    arguments.add_argument("--nlist", type=int, nargs="+", help="the FAISS list counts to try")
    arguments.add_argument("--without-faiss", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.parse_args(), Path(scratch))
