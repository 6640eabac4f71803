"""Running commands as a user does, in this process or in another."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from rarecut.commands import main

ROOT = Path(__file__).parents[1]
STEP = re.compile(r"^\[\d+:\d\d\] (.*)\n", re.MULTILINE)


@dataclass
class Ran:
    status: int
    summary: dict
    said: str
    steps: list[str]


def rarecut(*arguments):
    """Run with --json, holding standard output to be one object whose status is the exit status."""
    output, said, status = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(output), redirect_stderr(said):
        try:
            assert main([*arguments, "--json"]) is None
        except SystemExit as ending:
            status = ending.code
            assert status != 0
    summary = json.loads(output.getvalue())
    assert summary["status"] == status
    return Ran(status, summary, STEP.sub("", said.getvalue()), STEP.findall(said.getvalue()))


def succeeds(*arguments):
    ran = rarecut(*arguments)
    assert ran.status == 0, ran.summary.get("traceback", ran.said)
    return ran


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def outside(command, folder, **variables):
    """Run in a process of its own, with this Python's programs first on the PATH and none of this process's Spark."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")}
    environment = inherited | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
