"""`rarecut demo`: the everyday commands on generated payments, up to a night's queue."""

from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from rarecut.commands import flags
from rarecut.commands.console import Outcome, wrapped
from rarecut.commands.jobs import run_evaluate, run_score, run_train
from rarecut.commands.session import spark_session
from rarecut.datasets import payments
from rarecut.errors import RarecutError
from rarecut.filesystem import files
from rarecut.lake.csv_queue import earlier_lines

NAMES = ("transactions.parquet", "model", "scored", "report.html", "night", "queue.html", "queue.csv")
MARK = {b"made_by": b"rarecut demo"}
FIRST_SCORED = "2025-02-10 00:00:00Z"
QUEUED_DAY = "2025-02-23"
ALERTS_PER_DAY, UNUSUAL_A_DAY = 6, 2
RULE = "review: card_count_1h >= 4"
KEEP_IT = "To keep the data, the model, a report and the queue: rarecut demo --out demo"
START = "To start on your own table: rarecut train --help"


def run_demo(settings: flags.Demo) -> Outcome:
    with ExitStack() as finish:
        folder = settings.out or finish.enter_context(TemporaryDirectory(prefix="rarecut-demo-"))
        data, model, scored, report, one_night, queue, verdicts = (files.join(folder, name) for name in NAMES)
        refuse_other_files(folder)
        finish.enter_context(spark_session(verbose=settings.verbose))
        table, sink = payments(days=100, first_day="2024-11-22"), pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata(MARK), sink)
        files.write_bytes(data, sink.getvalue().to_pybytes())

        labels = {"model": model, "id": "id", "time": "time", "group": "card", "label": "fraud"}
        trained = run_train(
            flags.Train(
                input=data,
                where=f"time < '{FIRST_SCORED}'",
                history="card,merchant",
                amount="amount",
                label_delay=7,
                constraints=f"alerts_per_day <= {ALERTS_PER_DAY}",
                confidence=0.8,
                case="card",
                rules=RULE,
                unusual=UNUSUAL_A_DAY,
                promote=True,
                **labels,
            )
        )
        extras = {"keep": ["merchant", "fraud"], "reasons": 3, "explain": 3}
        night = run_score(
            flags.Score(input=data, model=model, output=scored, where=f"time >= '{FIRST_SCORED}'", **extras)
        )
        judged = run_evaluate(
            flags.Evaluate(input=scored, top=ALERTS_PER_DAY, report=settings.out and report, **labels)
        )
        queued = run_score(flags.Score(input=data, model=model, output=one_night, date=QUEUED_DAY, report=queue))
        alerts = [line for line in earlier_lines(verdicts) if line["place"]]
    lines = [f"Made {table.num_rows:,} raw card payments over 100 days: 80 to learn from, and 20 to try it on."]
    for step in (trained, night, judged):
        lines += ["", *(line for line in step.lines if settings.out or folder not in line)]
    lines += [f"The report is {report}"] if settings.out else []
    lines += ["", f"The queue of {QUEUED_DAY}, most urgent first:"]
    for alert in alerts:
        why = f"rule {alert['rule']}" if alert["rule"] else alert["reasons"].partition(" | ")[0]
        lines += wrapped(alert["action"], f"{alert['card']} {float(alert['money']):>9,.2f}  {why}")
    lines += [f"The queue is {queue}; verdicts go in {verdicts}", ""] if settings.out else ["", KEEP_IT]
    summaries = {"train": trained.summary, "score": night.summary, "evaluate": judged.summary, "queue": queued.summary}
    return Outcome({"out": settings.out, "rows": table.num_rows, **summaries}, [*lines, START])


def refuse_other_files(folder: str) -> None:
    """An earlier demo may be replaced, but not a user's own data or model of the same name."""
    with suppress(OSError, pa.ArrowInvalid):
        system, path = files.locate(files.join(folder, NAMES[0]))
        if MARK.items() <= (pq.read_schema(path, filesystem=system).metadata or {}).items():
            return
    if taken := [name for name in NAMES if name in files.names(folder)]:
        raise RarecutError(f"{folder} already holds {taken[0]}, which no demo made. Give --out a new folder.")
