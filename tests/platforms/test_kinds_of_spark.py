import json
import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

import whole_job

pytestmark = pytest.mark.platform

HOME = Path(pyspark.__file__).parent
SCALA = next(HOME.glob("jars/spark-core_*")).name.removeprefix("spark-core_")[:4]


@pytest.fixture(scope="module")
def on_local_spark(spark, tmp_path_factory):
    results = whole_job.run(spark, tmp_path_factory.mktemp("local"))
    assert results["replicated"] == results["sharded"]
    assert results["night"] == {"rows": 500, "flagged": 10}
    assert results["shards"] > 1
    return results


def environment():
    return os.environ | {"SPARK_HOME": str(HOME), "SPARK_SCALA_VERSION": SCALA}


def whole_job_on(kind, folder, *arguments):
    command = [sys.executable, whole_job.__file__, kind, folder, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "results.json").read_text())


def test_spark_connect_gives_the_same_results(on_local_spark, connect_server, tmp_path):
    assert whole_job_on("connect", tmp_path, connect_server) == on_local_spark


def test_separate_executors_give_the_same_results_though_two_are_killed_in_mid_job(on_local_spark, tmp_path):
    assert whole_job_on("cluster", tmp_path) == on_local_spark
    assert {path.name for path in tmp_path.glob("killed-*")} == {"killed-before", "killed-after"}
