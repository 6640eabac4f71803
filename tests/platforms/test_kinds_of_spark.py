import json
import os
import socket
import subprocess
import sys
import time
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
    assert results["night"] == {"rows": 1500, "flagged": 10}
    return results


def environment():
    return os.environ | {"SPARK_HOME": str(HOME), "SPARK_SCALA_VERSION": SCALA}


def whole_job_on(kind, folder, *arguments):
    command = [sys.executable, whole_job.__file__, kind, folder, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "results.json").read_text())


@pytest.fixture
def connect_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        "spark.sql.shuffle.partitions": 3,
        "spark.ui.enabled": "false",
    }
    command = [
        HOME / "bin/spark-submit",
        "--master",
        "local[2]",
        *(f"--conf={key}={own}" for key, own in settings.items()),
    ]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=log, stderr=log)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.3)
        assert server.poll() is None, (tmp_path / "server.log").read_text()
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark ships a Connect server from version 4")
def test_spark_connect_gives_the_same_results(on_local_spark, connect_server, tmp_path):
    assert whole_job_on("connect", tmp_path, connect_server) == on_local_spark


def test_separate_executors_give_the_same_results_though_two_are_killed_in_mid_job(on_local_spark, tmp_path):
    assert whole_job_on("cluster", tmp_path) == on_local_spark
    assert {path.name for path in tmp_path.glob("killed-*")} == {"killed-before", "killed-after"}
