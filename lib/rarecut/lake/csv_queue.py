"""The queue as a CSV file, into which people type their verdicts. Writing it again keeps all that they typed."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest

from rarecut.columns.keys import QUEUE_KEY, VERDICT
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files
from rarecut.lake.csv_layout import read_rows
from rarecut.scoring.payments import owner_column
from rarecut.scoring.queue import Queue

Line = dict[str, str]
TYPED = (VERDICT, "note")
OURS = ("place", "time", "action", "money", "payments", "score", "rule", "reasons", "similar_frauds", QUEUE_KEY)
# Where commas mark decimals, a spreadsheet begins a cell after each semicolon, whatever the quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NUMBER = re.compile(r"-\d+([.,]\d+)?")


def csv_beside(report: str) -> str:
    return report.rpartition(".")[0] + ".csv"


def earlier_lines(uri: str) -> list[Line]:
    """Those of the file that is there. Raises unless it is a queue that can be read whole."""
    if not files.exists(uri):
        return []
    try:
        header, *rows = read_rows(uri, [VERDICT, QUEUE_KEY]) or [[VERDICT, QUEUE_KEY]]
        header = [name.lower() if name.lower() in (*TYPED, *OURS) else name for name in header]
        problem = None if {VERDICT, QUEUE_KEY} <= {*header} else f"it lacks the column {VERDICT!r} or {QUEUE_KEY!r}"
    except (RarecutError, csv.Error, IsADirectoryError) as error:
        problem = f"it cannot be read ({str(error).partition('. ')[0]})"
    if problem:
        raise RarecutError(
            f"{uri} would be replaced by the queue, but {problem}, so what it holds could be lost. Move it, save it "
            f"as CSV UTF-8 if it is a queue, or give {option('report')} another name."
        )
    cells = (enumerate(zip_longest(header, row, fillvalue=""), 1) for row in rows)
    return [{name or f"column {place}": cell for place, (name, cell) in row if name or cell} for row in cells]


def write_queue(uri: str, queue: Queue) -> int:
    """Returns how many lines had been typed in. Those whose alerts are not in this queue go at its end."""
    named = [queue.model.roles.id, owner_column(queue.model)]
    id, owner = (name and _as_cell(f"{name}_" if name.lower() in (*TYPED, *OURS) else name) for name in named)
    header = list(dict.fromkeys(filter(None, [OURS[0], *TYPED, id, owner, *OURS[1:]])))
    written, lines = {*header} - {*TYPED}, list(_lines(queue, id, owner))
    typed = [
        old for old in earlier_lines(uri) if any(cell.strip() for name, cell in old.items() if name not in written)
    ]
    free = {line[QUEUE_KEY]: line for line in reversed(lines)}
    for old in typed:
        if line := free.pop(old[QUEUE_KEY].strip(), None):
            line |= {name: cell for name, cell in old.items() if name not in written}
        else:
            lines.append(old | {OURS[0]: ""})
    header = list(dict.fromkeys([*header, *(name for old in typed for name in old)]))
    text = io.StringIO()
    csv.writer(text).writerows(
        map(_as_cell, row) for row in [header, *([line.get(n, "") for n in header] for line in lines)]
    )
    files.write_bytes(uri, text.getvalue().encode("utf-8-sig"))  # without the mark, Excel takes it for its own encoding
    return len(typed)


def _lines(queue: Queue, id: str | None, owner: str | None) -> Iterator[Line]:
    for place, entry in enumerate(queue.entries, 1):
        alert, money = entry.alert, None if entry.money is None else f"{entry.money:.2f}"
        score = None if alert.score is None else f"{alert.score:.6g}"
        similar = " | ".join(row.id for row in entry.similar if row.id)
        cells = (
            place,
            alert.time,
            entry.action,
            money,
            entry.reached,
            score,
            entry.rule,
            " | ".join(entry.reasons),
            similar,
        )
        line = zip((owner, id, *OURS), (entry.owner, alert.id, *cells, entry.key), strict=True)
        yield {name: "" if cell is None else str(cell) for name, cell in line if name}


def _as_cell(text: str) -> str:
    """On one line, and never a formula."""
    text = re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)
