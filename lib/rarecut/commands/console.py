"""What a command shows: progress and warnings while it runs, and then its outcome."""

import logging
import os
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

from rarecut.credentials import redacted
from rarecut.errors import RarecutWarning

Lines = Iterator[str]


class Outcome(NamedTuple):
    """What a command gives: its summary for --json, and its lines for people."""

    summary: dict[str, Any]
    lines: Iterable[str]


def entry(name: str, text: str) -> str:
    return f"  {name:<10}{text}"


def wrapped(name: str, text: str) -> Lines:
    lines = textwrap.wrap(text, 106, break_long_words=False, break_on_hyphens=False)
    return (entry("" if place else name, line) for place, line in enumerate(lines))


def told(facts: Iterable[tuple[str, str]]) -> Lines:
    return (line for fact in facts for line in wrapped(*fact))


class Progress(logging.Handler):
    """One line that names the latest step and counts the time."""

    def __init__(self) -> None:
        from tqdm import tqdm

        super().__init__()
        # A stream of its own, because standard error is redirected while the JVM starts.
        self.stream = os.fdopen(os.dup(sys.stderr.fileno()), "w")
        self.line = tqdm(desc="Starting", bar_format="[{elapsed}] {desc} ...", leave=False, file=self.stream)
        self.finished = threading.Event()
        self.clock = threading.Thread(target=self.tick, daemon=True)
        self.clock.start()

    def tick(self) -> None:
        while not self.finished.wait(0.5):
            self.line.refresh()

    def emit(self, record: logging.LogRecord) -> None:
        self.line.set_description_str(redacted(record.getMessage()))

    def close(self) -> None:
        self.finished.set()
        self.clock.join()
        self.line.close()
        self.stream.close()
        super().close()


class ProgressLines(logging.Handler):
    """A plain line for each step, for a log. With `json_only`, this process's own streams must stay clear."""

    def __init__(self, json_only: bool) -> None:
        super().__init__()
        self.json_only, self.started = json_only, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        line = f"[{minutes:02}:{seconds:02}] {redacted(record.getMessage())}"
        if not self.json_only:
            with suppress(OSError):  # a reader that has gone must not end the job
                print(line, file=sys.stderr, flush=True)
        elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit keeps the JVM's standard error apart
            self.jvm.System.err.println(line)

    @cached_property
    def jvm(self) -> Any:
        from pyspark.java_gateway import launch_gateway

        return launch_gateway().jvm


@contextmanager
def console(*, verbose: bool, as_json: bool = False) -> Iterator[list[str]]:
    """Show progress, keep other libraries' chatter back, and gather rarecut's warnings in the list that is yielded."""
    gathered: list[str] = []
    show = warnings.showwarning

    def gather(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if isinstance(message, RarecutWarning):
            if str(message) not in gathered:
                gathered.append(str(message))
        elif verbose:
            show(redacted(str(message)), category, *place, **more)

    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("always", RarecutWarning)
        warnings.showwarning = gather
        on_terminal, steps = sys.stderr.isatty() and not verbose, logging.getLogger("rarecut")
        progress = Progress() if on_terminal else ProgressLines(json_only=as_json and streams_are_merged())
        restore.callback(progress.close)
        restore.callback(steps.removeHandler, progress)
        restore.callback(steps.setLevel, steps.level)
        steps.addHandler(progress)
        steps.setLevel(logging.INFO)
        yield gathered


def streams_are_merged() -> bool:
    """spark-submit, for one, pipes standard error into standard output."""
    with suppress(OSError, ValueError):
        return not sys.stdout.isatty() and os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False
