"""The manual's examples print what it shows, its links lead somewhere, and it stays short.

Each page runs top to bottom in its own copy of a folder where `rarecut demo --out demo` has run, with `spark` defined.

- A `python` block is executed, and must print what the `output` block after it shows, or else nothing.
- In a `console` block, each `$ rarecut` command is run, and must print what is shown under it, if anything is. It must
  succeed, unless a line of that begins `Error:`.
- A `toml` block whose first line is `# NAME.toml` is saved under that name.

In what is shown, `...` stands for any text, line breaks do not matter, and a figure may be off by `TOLERANCE`.
With REWRITE_DOCS=1, the pages are given today's outputs instead; read the difference before you commit it.
"""

import math
import os
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from rarecut.commands import main

ROOT = Path(__file__).parents[1]
MANUAL = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
PAGES = {name: (ROOT / name).read_text(encoding="utf-8") for name in [*MANUAL, "CHANGELOG.md"]}
MOST_PAGES, MOST_WORDS = 15, 20_000
REWRITE = bool(os.environ.get("REWRITE_DOCS"))
# Processors round differently, which moves a fitted model a little.
TOLERANCE = 0.02

BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$(?:\n```output\n(?P<shown>.*?)^```$)?", re.M | re.S)
COMMAND = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.M)
RUNNABLE = re.compile(r"^(```python|\$ rarecut)", re.M)
PROGRESS = re.compile(r"^\[\d\d:\d\d\] .*\n", re.M)
# Not the digits of a name, a date or a release.
FIGURE = r"(?<![\w.,-])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?)(?![\w-]|[.,]\d)"


def agrees(shown, printed, tolerance=TOLERANCE):
    """Whether the words are the same and the figures close."""
    pieces = [re.split(FIGURE, " ".join(piece.split())) for piece in shown.split("...")]
    pattern = ".*?".join(FIGURE.join(map(re.escape, piece[::2])) for piece in pieces)
    match = re.fullmatch(pattern, " ".join(printed.split()))
    figures = [figure for piece in pieces for figure in piece[1::2]]
    return bool(match) and all(
        math.isclose(float(ours.replace(",", "")), float(theirs.replace(",", "")), rel_tol=tolerance)
        for ours, theirs in zip(figures, match.groups(), strict=True)
    )


def entries(text):
    """Lines, each with the deeply indented ones that continue it."""
    return re.split(r"\n(?! {3})", text.rstrip())


def rewritten(shown, printed):
    """Today's text of the lines that are shown, each known by its first word. A lone `...` asks for them all."""
    if agrees(shown, printed, tolerance=0) and shown.strip() != "...":
        return shown
    wanted = [entry for entry in entries(shown) if entry.strip() != "..."]
    abridged = 0 < len(wanted) < len(entries(shown))
    lines = []
    for entry in entries(printed):
        old = next((old for old in wanted if old.split()[:1] == entry.split()[:1]), None)
        if old is not None:
            wanted.remove(old)
        if old is not None and agrees(old, entry, tolerance=0):
            lines.append(old)
        elif old is not None or not abridged:
            lines.append(entry if "\n" in entry else textwrap.fill(entry, 120, subsequent_indent="    "))
        elif lines[-1:] != ["  ..."]:
            lines.append("  ...")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("Scored 1,500 rows of 2025-02-10 with version 1.\n  recall    0.60, or 60%", True),
        ("Scored 1,510 rows of ... with version 1.\n  recall 0.61,\n    or 61%", True),
        ("Scored 1,500 rows ...\n  ...", True),
        ("Scored 1,600 rows ...", False),
        ("Scored 1,500 rows of 2025-02-11 ...", False),
        ("... with version 2. ...", False),
        ("... recall 0.58, or 60%", False),
        ("... precision 0.60, or 60%", False),
        ("Scored 1,500 rows of 2025-02-10 with version 1.", False),
    ],
)
def test_only_a_small_change_in_a_figure_is_forgiven(shown, same):
    assert agrees(shown, "Scored 1,500 rows of 2025-02-10 with version 1.\n  recall    0.60, or 60%\n") == same


def test_a_rewritten_output_leaves_out_what_it_left_out():
    printed = "Scored 7 rows.\n  drift  steady\n  past   whole\n  cases  3 joined\nPublished to /tmp/x\n"
    shown = "Scored 5 rows.\n  ...\n  cases  1 joined\nPublished to ...\n"
    assert rewritten(shown, printed) == "Scored 7 rows.\n  ...\n  cases  3 joined\nPublished to ...\n"
    assert rewritten("...\n", printed) == printed


@pytest.fixture(scope="module")
def demo(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    main(["demo", "--out", str(folder / "demo")])
    return folder


@pytest.mark.slow
def test_the_demo_leaves_its_data_model_scores_and_report(demo):
    assert [path.name for path in demo.iterdir()] == ["demo"]
    assert {path.name for path in (demo / "demo").iterdir()} == {
        "transactions.parquet",
        "model",
        "scored",
        "report.html",
        "night",
        "queue.html",
        "queue.csv",
    }
    assert "<svg" in (demo / "demo/report.html").read_text("utf-8")


def run_command(command):
    program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
    assert program == "rarecut"
    try:
        main(arguments)
    except SystemExit as exit:
        return exit.code
    return 0


def outputs(page, spark, capsys):
    """Run a page. Yields where in it each output is shown, and what was really printed."""
    text, names = PAGES[page], {"spark": spark, "__name__": "__main__"}
    for block in BLOCK.finditer(text):
        capsys.readouterr()
        if block["language"] == "toml" and (name := re.match(r"# (\S+\.toml)\n", block["body"])):
            Path(name[1]).write_text(block["body"], encoding="utf-8")
        elif block["language"] == "python":
            # The shared JVM cannot follow Python into another working folder.
            exec(compile(block["body"].replace('"demo/', f'"{Path.cwd()}/demo/'), page, "exec"), names)
            printed = capsys.readouterr().out
            if block["shown"] is None:
                assert not printed, "Show this in an `output` block."
            else:
                yield block.span("shown"), printed
        elif block["language"] == "console":
            for example in COMMAND.finditer(text, *block.span("body")):
                status = run_command(example["command"])
                printed = PROGRESS.sub("", "".join(capsys.readouterr()))
                assert bool(status) == bool(re.search(r"(?m)^Error:", example["shown"])), printed
                if example["shown"]:
                    yield example.span("shown"), printed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if RUNNABLE.search(text)])
def test_the_examples_print_what_is_shown(page, spark, demo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "work"))
    text = PAGES[page]
    for (start, end), printed in reversed(list(outputs(page, spark, capsys))):
        shown = text[start:end]
        if REWRITE:
            text = text[:start] + rewritten(shown, printed) + text[end:]
        else:
            assert agrees(shown, printed), f"{page} shows\n{shown}but this is printed:\n{printed}"
    if REWRITE:
        (ROOT / page).write_text(text, encoding="utf-8")


def anchors(text):
    """The fragments that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", text))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", PAGES[page]))
    for path, fragment in re.findall(r"\]\((?![a-z]+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not fragment or fragment in anchors(target.read_text(encoding="utf-8")), f"{path}#{fragment}"


def test_the_pages_that_code_and_settings_name_exist():
    sources = [ROOT.glob(f"{folder}/**/*.py") for folder in ("lib", "jobs", "notebooks", "benchmarks")]
    for paths in [*sources, ROOT.glob("conf/*")]:
        for path in paths:
            assert set(re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))) <= set(MANUAL), path


def test_the_manual_is_short_and_the_readme_lists_all_of_it():
    assert len(MANUAL) <= MOST_PAGES
    assert sum(len(PAGES[page].split()) for page in MANUAL) <= MOST_WORDS
    assert set(re.findall(r"docs/[\w-]+\.md", PAGES["README.md"].partition("## The manual")[2])) == set(MANUAL[1:])
