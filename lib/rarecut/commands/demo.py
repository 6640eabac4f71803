"""`rarecut demo`: the three everyday commands, on generated payments."""

from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rarecut.commands import flags
from rarecut.commands.actions import run_evaluate, run_score, run_train
from rarecut.commands.session import spark_session
from rarecut.datasets import payments
from rarecut.errors import RarecutError
from rarecut.filesystem import files

NAMES = ("transactions.parquet", "model", "scored", "report.html")
MARK = {b"made_by": b"rarecut demo"}
FIRST_SCORED = "2025-02-10 00:00:00Z"
ALERTS_PER_DAY, CONFIDENCE = 6, "0.8"


def run_demo(settings: flags.Demo) -> dict[str, Any]:
    with ExitStack() as finish:
        folder = settings.out or finish.enter_context(TemporaryDirectory(prefix="rarecut-demo-"))
        data, model, scored, report = (files.join(folder, name) for name in NAMES)
        refuse_other_files(folder)
        finish.enter_context(spark_session(verbose=bool(settings.verbose)))
        table, sink = payments(days=100, first_day="2024-11-22"), pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata(MARK), sink)
        files.write_bytes(data, sink.getvalue().to_pybytes())

        shared = {"input": data, "model": model, "id": "id", "time": "time", "group": "card", "label": "fraud"}
        train = {"where": f"time < '{FIRST_SCORED}'", "constraint": f"alerts_per_day <= {ALERTS_PER_DAY}"}
        train |= {"history": "card,merchant", "amount": "amount", "label_delay": "7", "confidence": CONFIDENCE}
        score = {"where": f"time >= '{FIRST_SCORED}'", "output": scored, "keep": "merchant,fraud"}
        score |= {"reasons": "3", "explain": "3"}
        evaluate = {"input": scored, "top": ALERTS_PER_DAY, "report": settings.out and report}
        return {
            "out": settings.out,
            "rows": table.num_rows,
            "train": run_train(flags.Train.model_validate(shared | train | {"promote": True})),
            "score": run_score(flags.Score.model_validate(shared | score)),
            "evaluate": run_evaluate(flags.Evaluate.model_validate(shared | evaluate)),
        }


def refuse_other_files(folder: str) -> None:
    """An earlier demo may be replaced, but not a user's own data or model of the same name."""
    with suppress(OSError, pa.ArrowInvalid):
        system, path = files.locate(files.join(folder, NAMES[0]))
        if MARK.items() <= (pq.read_schema(path, filesystem=system).metadata or {}).items():
            return
    if taken := [name for name in NAMES if name in files.names(folder)]:
        raise RarecutError(f"{folder} already holds {taken[0]}, which no demo made. Give --out a new folder.")
