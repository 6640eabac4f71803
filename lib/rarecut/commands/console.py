"""What people see on standard error while a command runs: progress on a terminal, and warnings."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rarecut.errors import RarecutWarning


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
        self.line.set_description_str(record.getMessage())

    def close(self) -> None:
        self.finished.set()
        self.clock.join()
        self.line.close()
        self.stream.close()
        super().close()


@contextmanager
def console(*, verbose: bool) -> Iterator[list[str]]:
    """Show progress, keep other libraries' chatter back, and gather rarecut's warnings in the list that is yielded."""
    gathered: list[str] = []
    show = warnings.showwarning

    def gather(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if isinstance(message, RarecutWarning):
            if message.with_flags not in gathered:
                gathered.append(message.with_flags)
        elif verbose:
            show(message, category, *place, **more)

    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("always", RarecutWarning)
        warnings.showwarning = gather
        if sys.stderr.isatty() and not verbose:
            steps, progress = logging.getLogger("rarecut"), Progress()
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
