"""The one function behind `rarecut`, `python -m rarecut`, the launchers and a Databricks wheel task."""

import re
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rarecut import errors
from rarecut.commands.console import Outcome, console, streams_are_merged
from rarecut.commands.flags import Common
from rarecut.commands.parser import read_outlets, read_settings
from rarecut.commands.session import require_pyspark
from rarecut.credentials import public_json, redacted, remember_secrets, without_credentials
from rarecut.errors import RarecutError, on_command_line

UNFINISHED = {"status": 1, "error": "The run has not finished: it is still going, or it was killed."}
# What a Python worker raises reaches the driver as text, inside one of Spark's exceptions.
RAISED_IN_WORKER = re.compile(r"^rarecut\.errors\.(\w+Error): (.*(?:\n(?![\s]|$).*)*)", re.MULTILINE)
# SQL's class 22 is a fault in the data, such as text that --where compares with a number.
DATA_FAULT = re.compile(r"\[[A-Z_.]+\] .*?(?=\s*SQLSTATE: 22\w{3})", re.MULTILINE)
CAUSE = re.compile(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception)\b.*)", re.MULTILINE)


@on_command_line()
def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. Success returns, because even `sys.exit(0)` fails a Databricks job.

    Parameters
    ----------
    argv : list of str, optional
        The command and its flags; by default those of this process.

    Raises
    ------
    SystemExit
        On failure, with the status: 2 for a mistake, 3 for data that is not there yet, 4 for drift, and otherwise 1.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("scores.csv").write_text("p,fraud\\n" + "0.9,1\\n0.2,0\\n" * 50)
    >>> main(["tune", "--input", "scores.csv", "--score", "p", "--label", "fraud", "--json"])
    {"command": "tune", "status": 0, ..."t": 0.9, ...}
    """
    arguments = sys.argv[1:] if argv is None else [str(argument) for argument in argv]
    started = time.monotonic()
    outlets: Common | None = None
    warned: list[str] = []
    lines: Iterable[str] = ()
    try:
        for argument in arguments:
            remember_secrets(argument)
        outlets = settings = read_settings(arguments)
        for name, value in settings.given.get("spark_conf", {}).items():  # a settings file may give them
            remember_secrets(f"{name}={value}")
        # Finds a bad path before the work, and leaves no earlier run's success behind if this one is killed.
        write_summary(settings.summary, UNFINISHED)
        with console(verbose=settings.verbose, as_json=settings.json) as warned:
            result, lines = run(arguments[0], settings)
        result = {"status": 0, **result}
    except (Exception, KeyboardInterrupt) as error:
        result = failure(error)
    summary = {"command": arguments[0], **result, "warnings": warned, "seconds": round(time.monotonic() - started, 1)}
    if status := announce(summary, lines, outlets or read_outlets(arguments)):
        sys.exit(status)


def run(name: str, settings: Any) -> Outcome:
    """Imports wait until here, so that --help is quick and `models` needs no pyspark."""
    if name == "models":
        from rarecut.commands.models import run_models

        return run_models(settings)
    require_pyspark()
    from rarecut.commands import demo, jobs

    action = demo.run_demo if name == "demo" else getattr(jobs, f"run_{name}")
    if settings.given.get("mlflow"):
        from rarecut.commands.tracking import tracked

        return tracked(name, action, settings)
    return action(settings)


def announce(summary: dict[str, Any], lines: Iterable[str], outlets: Common) -> int:
    """Give the summary to schedulers and to people, and return the exit status."""
    try:
        write_summary(outlets.summary, summary)
    except RarecutError as error:
        summary = summary if summary["status"] else summary | {"status": 1, "error": str(error)}
    if not (outlets.json and streams_are_merged()):
        said = without_credentials(list(for_people(summary, lines, outlets.verbose)))
        print(*said, sep="\n", file=sys.stderr, flush=True)
    if outlets.json:
        print(public_json(summary), flush=True)
    return summary["status"]


def for_people(summary: dict[str, Any], lines: Iterable[str], verbose: bool) -> Iterator[str]:
    if summary["status"] == 0:
        yield from lines
        if summary.get("report"):
            page = {"explain": "page", "score": "queue"}.get(summary["command"], "report")
            yield f"The {page} is {summary['report']}" + (
                f"; verdicts go in {summary['verdicts']}" if page == "queue" else ""
            )
        if "mlflow" in summary and "error" not in summary["mlflow"]:
            yield f"Logged to MLflow as run {summary['mlflow']['run_id']}"
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    if "traceback" in summary:
        yield summary["traceback"] if verbose else "rarecut failed; --verbose or --summary gives the traceback."
    if summary["status"]:
        yield f"Error: {summary['error']}"


def write_summary(uri: str | None, summary: dict[str, Any]) -> None:
    if uri:
        from rarecut.filesystem.files import write_bytes

        try:
            write_bytes(uri, public_json(summary).encode() + b"\n")
        except OSError as error:
            raise RarecutError(f"Cannot write the summary to {uri}: {error}. Give --summary another file.") from error


def failure(error: BaseException) -> dict[str, Any]:
    """The summary of a failed run. Only what is not a user's mistake has a traceback."""
    if isinstance(error, RarecutError):
        return {"status": error.exit_status, "error": str(error), **getattr(error, "summary", {})}
    if isinstance(error, KeyboardInterrupt):
        return {"status": 1, "error": "Interrupted. Run the command again to complete it."}
    if isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError):
        return failure(RarecutError(f"Cannot use a path: {error}. Check it and its permissions, or name another."))
    text = str(error)
    if raised := RAISED_IN_WORKER.search(text):
        return failure(getattr(errors, raised[1], RarecutError)(raised[2]))
    if fault := DATA_FAULT.search(text):
        return failure(RarecutError(f"Spark could not read the data: {fault[0]}"))
    outermost = ": ".join([type(error).__name__, *text.strip().splitlines()[:1]])
    return {
        "status": 1,
        "error": redacted([outermost, *CAUSE.findall(text)][-1]),
        "traceback": redacted("".join(traceback.format_exception(error))),
    }
