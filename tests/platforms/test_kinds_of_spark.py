import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pyspark
import pytest

import whole_job

pytestmark = pytest.mark.platform

HOME = Path(pyspark.__file__).parent
SCALA = next(HOME.glob("jars/spark-core_*")).name.removeprefix("spark-core_")[:4]
# /proc/self/cwd is another folder in each process, as /tmp is in each container.
TWO_FOLDERS = """
import sys, tempfile
from pyspark.sql import SparkSession
from rarecut.spark import workspace
spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
print(workspace.workspace_folder(spark, None) and "shared")
workspace._temporary_folder.cache_clear()
tempfile.tempdir = "/proc/self/cwd"
workspace.workspace_folder(spark, None)
"""


@pytest.fixture(scope="module")
def on_local_spark(spark, tmp_path_factory):
    return whole_job.run(spark, tmp_path_factory.mktemp("local"))


def test_every_job_runs_on_a_local_spark(on_local_spark):
    assert on_local_spark["replicated"] == on_local_spark["sharded"]
    assert on_local_spark["night"] == {"rows": 500, "flagged": 10}
    assert on_local_spark["shards"] > 1
    assert on_local_spark["night with history"] == on_local_spark["snn scores"][::2]
    assert all(on_local_spark["ruled and unusual"])


def environment():
    return os.environ | {"SPARK_HOME": str(HOME), "SPARK_SCALA_VERSION": SCALA}


@pytest.fixture(scope="module")
def thin_client(tmp_path_factory):
    """A Python with pyspark-client in the place of pyspark and py4j."""
    folder = tmp_path_factory.mktemp("client")
    venv.create(folder, symlinks=True)
    packages, python = next(folder.glob("lib/*/site-packages")), folder / "bin/python"
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("pyspark", "py4j")):
            (packages / package.name).symlink_to(package)
    install = ["pip", "install", "--python", python, "--no-deps", f"pyspark-client=={pyspark.__version__}"]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True, capture_output=True)
    assert b"No module named 'py4j'" in subprocess.run([python, "-c", "import py4j"], capture_output=True).stderr
    return python


def whole_job_on(kind, folder, *arguments, python=sys.executable):
    command = [python, whole_job.__file__, kind, folder, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "results.json").read_text())


def test_spark_connect_gives_the_same_results(on_local_spark, connect_server, thin_client, tmp_path):
    assert whole_job_on("connect", tmp_path, connect_server, python=thin_client) == on_local_spark


def test_a_connect_server_that_does_not_share_the_temporary_folder_needs_a_workspace(
    connect_server, thin_client, tmp_path
):
    (script := tmp_path / "two_folders.py").write_text(TWO_FOLDERS)
    ran = subprocess.run([thin_client, script, connect_server], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "shared\n", ran.stderr
    assert "needs a folder that the driver and the workers both see" in ran.stderr


def test_separate_executors_give_the_same_results_though_two_are_killed_in_mid_job(on_local_spark, tmp_path):
    results = whole_job_on("cluster", tmp_path)
    assert "night" in results
    assert results == {name: on_local_spark[name] for name in results}
    assert {path.name for path in tmp_path.glob("killed-*")} == {"killed-before", "killed-after"}
