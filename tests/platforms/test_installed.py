"""`rarecut demo`, installed outside the checkout."""

import os
import shutil
import sys
import venv

import pandas as pd
import pytest

from command_line import ROOT, STEP, contents, outside, succeeds

pytestmark = pytest.mark.platform
UV = [sys.executable, "-m", "uv"]


def run(command, folder):
    """With Spark's own Python daemon, as a user has it, and without the checkout on the path."""
    variables = {"SPARK_SUBMIT_OPTS": os.environ["QUICK_JVM"], "PYTHONPATH": str(ROOT / "tests/worker_path")}
    ran = outside(command, folder, **variables)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The work tree's tracked files in a repository of their own, so that what git ignores cannot help."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run(["git", "ls-files"], ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run([*git, *step], folder)
    return folder


@pytest.fixture(scope="module")
def environment(checkout, tmp_path_factory):
    """A new environment that holds the wheel, and only what the wheel says it needs."""
    folder = tmp_path_factory.mktemp("installed")
    run([*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder], checkout)
    venv.create(folder / "env", symlinks=True)
    wheel = next(folder.glob("*.whl")).as_uri()
    run([*UV, "pip", "install", "--python", folder / "env/bin/python", f"rarecut[spark] @ {wheel}"], folder)
    return folder / "env"


def test_a_git_url_installs_the_same_files_as_the_wheel(checkout, environment, tmp_path):
    install = [*UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path]
    run([*install, f"rarecut @ git+{checkout.as_uri()}"], tmp_path)
    from_wheel = contents(next(environment.glob("lib/*/site-packages/rarecut")))
    sources = {path: own for path, own in from_wheel.items() if "__pycache__" not in path.parts}
    assert contents(tmp_path / "rarecut") == sources
    assert (tmp_path / "bin/rarecut").exists()


def test_the_demo_from_a_wheel_leaves_scores_a_report_and_nothing_else(environment, tmp_path):
    ran = run([environment / "bin/rarecut", "demo", "--out", "demo"], tmp_path)
    scored = pd.read_parquet(tmp_path / "demo/scored")
    assert ran.stdout == ""
    assert STEP.sub("", ran.stderr).startswith("Made 50,000 raw card payments")
    assert {"Starting Spark", "Building the index", "Scoring"} <= set(STEP.findall(ran.stderr))
    assert scored[scored.flagged].fraud.mean() > 30 * scored.fraud.mean()
    assert "<svg" in (tmp_path / "demo/report.html").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]


def test_the_demo_with_no_folder_leaves_nothing_behind(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    found = succeeds("demo").summary["evaluate"]
    assert found["average_precision"] > 30 * found["positives"] / found["rows"]
    assert not list(tmp_path.iterdir())
