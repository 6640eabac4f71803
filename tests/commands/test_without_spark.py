"""What happens before a JVM starts. These run where there is no Java, so starting one would fail."""

import sys

import pytest

from command_line import outside

TRAIN = ["train", "--input", "a.csv", "--model", "m", "--label", "y"]


def rarecut_without(modules, arguments, folder):
    program = f"import sys; sys.modules.update(dict.fromkeys({modules})); from rarecut.commands import main; main()"
    return outside([sys.executable, "-c", program, *arguments], folder, JAVA_HOME=str(folder))


def test_help_imports_nothing_heavy(tmp_path):
    ran = rarecut_without(["numpy", "pyarrow", "pyspark", "fsspec"], ["train", "--help"], tmp_path)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "--fidelity F" in ran.stdout


def test_models_needs_no_pyspark(lake):
    ran = rarecut_without(["pyspark", "pandas"], ["models", "--model", "model"], lake)
    assert ran.returncode == 0, ran.stderr
    assert ran.stderr.splitlines()[1].split()[:2] == ["1", "current"]


@pytest.mark.parametrize(
    ("missing", "flags", "message"),
    [
        (["pyspark"], [], "pip install 'pyspark>=3.5'"),
        ([], [], "Install Java 17"),
        ([], ["--k", "10001"], "from 1 to 10,000"),
    ],
)
def test_what_is_missing_or_past_a_limit_is_named_at_once(tmp_path, missing, flags, message):
    ran = rarecut_without(missing, [*TRAIN, *flags], tmp_path)
    assert (ran.returncode, ran.stdout, len(ran.stderr.splitlines())) == (2, "", 1)
    assert message in ran.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["score", "--output", "./out", "--explain", "101"], "from 0 to 100."),
        (["evaluate", "--label", "fraud", "--top", "100001"], "from 1 to 100,000."),
    ],
)
def test_the_limits_of_later_commands_are_named_at_once(lake, flags, message):
    ran = rarecut_without([], [*flags, "--input", "a.csv", "--model", "model"], lake)
    assert ran.returncode == 2
    assert message in ran.stderr
