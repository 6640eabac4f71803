"""What one night costs: the rows read from an input of 60 days, and the time beside 1,000 published days."""

import io
import json
import shutil
import statistics
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rarecut.spark as rs
from harness import local_spark, parser, print_table, timed, verdict
from rarecut.commands import main
from rarecut.lake import read_table

DAYS, ROWS_A_DAY, PUBLISHED_DAYS = 60, 20_000, 1_000
FIRST_DAY, NIGHT = date(2026, 1, 1), date(2026, 1, 31)
TIME_TYPES = {
    "timestamp": pa.timestamp("us", "UTC"),
    "date": pa.date32(),
    "timestamp without a zone, in nanoseconds": pa.timestamp("ns"),
}


def write_days(folder, time_type):
    """One file a day, in no partition."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for day in range(DAYS):
        seconds = np.sort(random.integers(86_400, size=ROWS_A_DAY)).astype("timedelta64[s]")
        features = random.normal(size=(4, ROWS_A_DAY))
        columns = {
            "id": day * ROWS_A_DAY + np.arange(ROWS_A_DAY),
            "time": pa.array(np.datetime64(FIRST_DAY + timedelta(day)) + seconds).cast(time_type),
            "fraud": features[0] + random.normal(size=ROWS_A_DAY) > 3,
            **{f"x{number}": values for number, values in enumerate(features)},
        }
        pq.write_table(pa.table(columns), folder / f"{day:02}.parquet")


def score(table, store, output):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        main(["score", f"--input={table}", f"--model={store}", f"--output={output}", f"--date={NIGHT}", "--json"])
    if json.loads(printed.getvalue().splitlines()[-1])["rows"] != ROWS_A_DAY:
        raise RuntimeError(f"The night failed: {printed.getvalue()}")


def rows_scanned(event_log, table):
    """The rows that Spark's scans of a folder gave, before any filter, by Spark's own metrics."""
    counters, total = set(), 0

    def note_scans(node):
        if f"{table}/" in node["metadata"].get("Location", "") or f"{table}]" in node["metadata"].get("Location", ""):
            counters.update(m["accumulatorId"] for m in node["metrics"] if m["name"] == "number of output rows")
        for child in node["children"]:
            note_scans(child)

    for event in map(json.loads, event_log.read_text().splitlines()):
        if "sparkPlanInfo" in event:
            note_scans(event["sparkPlanInfo"])
        if event["Event"] == "SparkListenerTaskEnd":
            total += sum(int(each["Update"]) for each in event["Task Info"]["Accumulables"] if each["ID"] in counters)
    return total


def seconds_beside(folder, table, store, repeats):
    """The median night beside one earlier day and beside many, which are copies of a scored day."""
    score(table, store, folder / "seed")
    outputs = {days: folder / f"beside-{days}" for days in (1, PUBLISHED_DAYS)}
    for days, output in outputs.items():
        for earlier in range(1, days + 1):
            shutil.copytree(
                folder / "seed" / f"score_date={NIGHT}", output / f"score_date={NIGHT - timedelta(earlier)}"
            )
    seconds = {days: [] for days in outputs}
    for _ in range(repeats):
        for days, output in reversed(outputs.items()):
            seconds[days].append(timed(lambda output=output: score(table, store, output))[0])
            shutil.rmtree(output / f"score_date={NIGHT}")
    return [statistics.median(times) for times in seconds.values()]


def run(folder, part, repeats):
    (events := folder / "events").mkdir()
    logged = {"enabled": "true", "dir": events.as_uri(), "compress": "false", "rolling.enabled": "false"}
    settings = {f"spark.eventLog.{key}": value for key, value in logged.items()} if part == "rows" else {}
    spark = local_spark(**settings, **{"spark.sql.maxMetadataStringLength": "1000"})
    tables = {name: folder / f"input-{number}" for number, name in enumerate(TIME_TYPES)}
    write_days(first := tables["timestamp"], TIME_TYPES["timestamp"])
    shutil.copy(first / "00.parquet", training := folder / "training.parquet")
    model = rs.train(read_table(spark, training), id="id", time="time", label="fraud", scorer="knn", k=20)
    model.save(store := folder / "model")
    if part == "time":
        one, many = seconds_beside(folder, first, store, repeats)
        spark.stop()
        ratio = verdict(many / one, at_most=1.5)
        print_table([{"beside 1 day": f"{one:.1f} s", f"beside {PUBLISHED_DAYS:,}": f"{many:.1f} s", "ratio": ratio}])
        return
    for name, table in tables.items():
        if not table.exists():
            write_days(table, TIME_TYPES[name])
        score(table, store, folder / f"scored-{table.name}")
    spark.stop()
    read = {name: rows_scanned(next(events.glob("local-*")), table) for name, table in tables.items()}
    if min(read.values()) < ROWS_A_DAY:
        raise RuntimeError(f"Some scans were not counted: {read}")
    print_table(
        [
            {"time column": name, "rows read": f"{rows:,}", "times the day's": verdict(rows / ROWS_A_DAY, at_most=3)}
            for name, rows in read.items()
        ]
    )


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("part", choices=["rows", "time"])
    arguments.add_argument("--repeats", type=int, default=3)
    chosen = arguments.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        run(Path(temporary).resolve(), chosen.part, chosen.repeats)
