"""The summary of `rarecut score`, as a few lines for people."""

from rarecut.commands.console import Lines, told
from rarecut.report.night_facts import run_facts, run_title
from rarecut.spark.nights.summary import RunSummary


def score_lines(run: RunSummary) -> Lines:
    yield run_title(run)
    yield from told(run_facts(run))
    if run.nights[0].rows:
        yield f"Published to {run.output}"
