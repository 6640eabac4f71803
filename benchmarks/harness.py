"""What every benchmark shares: the data folder, timing, and a table of figures beside their targets."""

import argparse
import os
import sys
import time
from pathlib import Path

from prettytable import PrettyTable, TableStyle


def parser(description, *, data=True):
    arguments = argparse.ArgumentParser(description=description)
    if data:
        arguments.add_argument("data", type=Path, help="the folder of data sets that docs/benchmarks.md describes")
    return arguments


def timed(call, repeats=1):
    """The least wall time of some runs, in seconds, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - start)
    return best, result


def print_table(rows):
    """Print a list of dicts as a Markdown table."""
    table = PrettyTable(list(rows[0]), align="l")
    table.set_style(TableStyle.MARKDOWN)
    table.add_rows([list(row.values()) for row in rows])
    print(table, end="\n\n", flush=True)


def verdict(value, *, at_least=float("-inf"), at_most=float("inf")):
    target = f">= {at_least:g}" if at_most == float("inf") else f"<= {at_most:g}"
    return f"{value:.4g} (target {target}: {'met' if at_least <= value <= at_most else 'MISSED'})"


def local_spark(memory="4g", **settings):
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    defaults = {
        "spark.driver.memory": memory,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "4",
    }
    session = SparkSession.builder.master("local[2]").config(map=defaults | settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session
