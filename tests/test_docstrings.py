"""The docstrings' examples run, and every name in the reference's "Python names" is explained."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT / "lib").with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in sorted(ROOT.glob("lib/**/*.py"))
}
NEEDS_SPARK = re.compile(r"^ *(>>>|\.\.\.) .*((?<![\w.])spark\b|\bmain\()", re.MULTILINE)


def examples(*, on_spark):
    """Each docstring that has examples."""
    modules = [import_module(name) for name, source in SOURCES.items() if ">>> " in source]
    found = [test for module in modules for test in doctest.DocTestFinder().find(module) if test.examples]
    return [pytest.param(test, id=test.name) for test in found if bool(NEEDS_SPARK.search(test.docstring)) == on_spark]


def run(example, **names):
    """An example sees `names` and its own module's."""
    example.globs |= names
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    results = runner.run(example, out=report.append)
    assert not results.failed, "".join(report)
    assert not any(line.options.get(doctest.SKIP) for line in example.examples)


@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
@pytest.mark.parametrize("example", examples(on_spark=False))
def test_the_example_runs(example, tmp_path, monkeypatch, request):
    if ".mlflow." in example.name:
        request.getfixturevalue("tracking_store")
    monkeypatch.chdir(tmp_path)
    run(example)


@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
@pytest.mark.parametrize("example", examples(on_spark=True))
def test_the_example_runs_on_spark(example, spark, tmp_path, monkeypatch):
    """Spark's own readers and writers need absolute paths, since the JVM stays in its working folder."""
    monkeypatch.chdir(tmp_path)
    run(example, spark=spark)


def python_names():
    section = (ROOT / "docs/reference.md").read_text("utf-8").partition("## Python names")[2].partition("\n## ")[0]
    for module, names in re.findall(r"(?m)^\| `(rarecut[\w.]*)`[^|]*\|(.*)\|$", section):
        for name in re.findall(r"`(\w+)[`(.]", names):
            if name != "SystemExit":
                yield f"{module}:{name}"


def sections(documented):
    """The text under each numpydoc heading of the object's own docstring."""
    parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(documented.__doc__ or ""))
    return {"": parts[0], **dict(zip(parts[1::2], parts[2::2], strict=True))}


def explained(text):
    """The names of the entries that have a description under them."""
    entries = re.findall(r"(?m)^([\w*, ]+?)(?: :.*)?\n +\S", text)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def parameters(documented):
    if hasattr(documented, "transform") and hasattr(documented, "explainParams"):
        return {"threshold", "summary", "trained"}  # a fitted stage is never made by hand
    if hasattr(documented, "explainParams"):
        return {param.name for param in documented().params}
    if inspect.isclass(documented) and issubclass(documented, BaseException):
        return set()
    return set(inspect.signature(documented).parameters)


def test_the_reference_lists_names():
    assert {"rarecut:tune_threshold", "rarecut.spark:KNNClassifier", "rarecut.commands:main"} <= set(python_names())


@pytest.mark.parametrize("name", list(python_names()))
def test_a_public_name_explains_its_parameters_and_result_and_has_an_example(name):
    module, _, attribute = name.partition(":")
    documented = getattr(import_module(module), attribute)
    parts = sections(documented)
    assert parts[""].strip()
    assert ">>> " in parts.get("Examples", "")
    assert parameters(documented) - explained(parts.get("Parameters", "") + parts.get("Attributes", "")) == set()
    if inspect.isfunction(documented) and inspect.signature(documented).return_annotation is not None:
        assert parts.get("Returns", "").strip()
