import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lib" / "rarecut"
ORDER = [
    "filesystem",
    "thresholds",
    "neighbors",
    "snn",
    "features",
    "model",
    "store",
    "runtime",
    "sklearn",
    "lake",
    "spark",
    "report",
    "commands",
]


def imports(folder):
    """Each imported name in a folder, with its file, and whether a function holds the import."""
    for path in (PACKAGE / folder).rglob("*.py"):
        tree = ast.parse(path.read_text())
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        inside = {child for function in functions for child in ast.walk(function)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.name, (parent + name.name).split("."), node in inside) for name in node.names)


def test_every_folder_has_a_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_earlier_ones_and_report_only_inside_a_call(folder):
    later = ORDER[ORDER.index(folder) + 1 :]
    wrong = [
        (file, name)
        for file, name, in_call in imports(folder)
        if name[0] == "rarecut" and name[1] in later and not (name[1] == "report" and in_call)
    ]
    assert not wrong


def test_only_three_folders_import_pyspark():
    users = {folder for folder in ORDER for _, name, _ in imports(folder) if name[0] in ("pyspark", "py4j")}
    assert users == {"lake", "spark", "commands"}
