"""Sharing rows out among threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from joblib import effective_n_jobs

LEAST_ROWS, MOST_ROWS = 256, 16_384


def in_threads(work: Callable[[slice], None], rows: int, n_jobs: int) -> None:
    """Call `work` on slices that together cover the rows."""
    n_jobs = effective_n_jobs(n_jobs)
    slices = list(_shrinking_slices(rows, n_jobs))
    if n_jobs == 1 or len(slices) == 1:  # starting a thread costs more than searching for a row
        list(map(work, slices))
        return
    with ThreadPoolExecutor(n_jobs) as threads:
        list(threads.map(work, slices))


def _shrinking_slices(rows: int, n_jobs: int) -> Iterator[slice]:
    # Some rows cost many times what others do. With short slices last, no thread is left to finish alone.
    start = 0
    while start < rows:
        end = min(start + min(max((rows - start) // (3 * n_jobs), LEAST_ROWS), MOST_ROWS), rows)
        yield slice(start, end)
        start = end
