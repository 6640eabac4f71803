"""`rarecut demo`, installed outside the checkout."""

import re
import shutil
import sys
import venv

import pandas as pd
import pytest

from command_line import ROOT, outside

pytestmark = pytest.mark.platform


def run(command, folder):
    ran = outside(command, folder)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@pytest.fixture
def checkout(tmp_path):
    """The work tree's tracked files in a repository of their own, so that what git ignores cannot help."""
    folder = tmp_path / "checkout"
    for name in run(["git", "ls-files"], ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run([*git, *step], folder)
    return folder


def installed(source, folder):
    """The command, in a new environment that holds only what rarecut says it needs."""
    venv.create(folder / "env", symlinks=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", folder / "env/bin/python"]
    run([*install, f"rarecut[spark] @ {source}"], folder)
    # Without cached bytecode, every Spark worker would compile its libraries again.
    return ["env", "-u", "PYTHONDONTWRITEBYTECODE", folder / "env/bin/rarecut"]


def test_the_demo_from_a_wheel_leaves_scores_and_a_report(checkout, tmp_path):
    run([sys.executable, "-m", "uv", "build", "--wheel", "--python", sys.executable], checkout)
    rarecut = installed(next(checkout.glob("dist/*.whl")).as_uri(), tmp_path)
    shutil.rmtree(checkout)
    ran = run([*rarecut, "demo", "--out", "demo"], tmp_path)
    scored = pd.read_parquet(tmp_path / "demo/scored")
    assert ran.stdout == ""
    assert ran.stderr.startswith("Made 30,000 card payments")
    assert scored[scored.flagged].fraud.mean() > 0.5 > 10 * scored.fraud.mean()
    assert "<svg" in (tmp_path / "demo/report.html").read_text()


def test_the_demo_from_a_git_url_leaves_nothing_behind(checkout, tmp_path):
    rarecut = installed(f"git+{checkout.as_uri()}", tmp_path)
    shutil.rmtree(checkout)
    (empty := tmp_path / "empty").mkdir()
    ran = run([*rarecut, "demo"], empty)
    assert float(re.search(r"ranking +average precision ([\d.]+)", ran.stderr)[1]) > 0.5
    assert not list(empty.iterdir())
