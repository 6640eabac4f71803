"""The main job on real data, through real spark-submit, with every figure taken from the published files."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score

from harness import parser, print_table, verdict

JOBS = Path(__file__).resolve().parents[1] / "jobs"
CARD_FEATURES = ",".join([*(f"V{number}" for number in range(1, 29)), "Amount"])
TEST_ROWS = 85_443
SCORERS = {
    "knn": (["--scorer", "knn", "--k", "100"], 0.785),
    "snn": (["--scorer", "snn", "--k", "5", "--subsets", "4"], 0.78),
}


def submit(job, *flags):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    command = ["spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", JOBS / f"{job}.py"]
    ran = subprocess.run([*command, *flags, "--json"], env=environment, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stdout + ran.stderr)
    return json.loads(ran.stdout)


def creditcard(data, folder, scorer):
    flags, target = SCORERS[scorer]
    shared = ["--input", data / "creditcard.parquet", "--model", folder / "model"]
    columns = ["--id", "id", "--label", "label", "--features", CARD_FEATURES, "--scaling", "standard"]
    trained = submit("train", *shared, "--where", "split = 'train'", *columns, *flags)
    submit("score", *shared, "--where", "split = 'test'", "--keep", "label", "--output", folder / "scored")
    scored = pd.read_parquet(folder / "scored")
    subsets = f", {trained['snn']['subsets']} subsets" if scorer == "snn" else ""
    name = f"creditcard, {scorer}, k = {trained['k']}{subsets}"
    precision = verdict(average_precision_score(scored.label, scored.score), at_least=target)
    return figures(name, trained, f"{len(scored):,} of {TEST_ROWS:,}", precision)


def bank(data, folder):
    """The file has no id and no split, so rows are held out by the call's length, which is no feature."""
    table = data / "bank-additional-full.csv"
    shared = ["--input", table, "--model", folder / "model"]
    trained = submit("train", *shared, "--where", "duration % 3 > 0", "--label", "y", "--exclude", "duration")
    submit("score", *shared, "--output", folder / "scored")
    scored = pd.read_parquet(folder / "scored")
    held_out = scored[scored.duration % 3 == 0]
    subscribed = held_out.y == "yes"
    precision = f"{average_precision_score(subscribed, held_out.score):.4g} (chance {subscribed.mean():.3f})"
    name = f"bank, defaults ({trained['scorer']}, k = {trained['k']}, {trained['scaling']})"
    return figures(name, trained, f"{len(scored):,} of {len(pd.read_csv(table, sep=';')):,}", precision)


def figures(name, trained, rows, precision):
    return {
        "run": name,
        "rows out": rows,
        "average precision": precision,
        "fidelity measured by train": f"{trained['search']['fidelity']:.3f}",
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--runs", nargs="+", choices=[*SCORERS, "bank"], default=[*SCORERS, "bank"])
    options = arguments.parse_args()
    results = []
    for run in options.runs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            results.append(bank(options.data, folder) if run == "bank" else creditcard(options.data, folder, run))
        print(results[-1], file=sys.stderr, flush=True)
    print_table(results)
