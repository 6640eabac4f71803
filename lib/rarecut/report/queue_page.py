"""The page on a night's queue."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files

from rarecut.errors import option
from rarecut.explaining.examples import has_reasons
from rarecut.explaining.wording import row_noun
from rarecut.report.night_facts import run_facts, run_title
from rarecut.report.page import TEMPLATES
from rarecut.report.wording import count
from rarecut.scoring.payments import owner_column
from rarecut.scoring.queue import Queue
from rarecut.spark.nights.summary import RunSummary


def queue_page(queue: Queue, run: RunSummary, csv: str, typed: int, stop: str | None = None) -> str:
    """`typed` counts the lines of the `csv` that people had filled in. `stop` says why nothing was published."""
    model, mask, entries = queue.model, queue.mask, queue.entries
    days = run.backfill or run.nights[0].date
    when = f" for {str(days).replace('..', ' to ')}" if days else ""
    size = count(len(entries) + queue.left_out, "alert") if entries else "No alerts"
    script = files("rarecut.report").joinpath("templates/queue.js").read_text("utf-8")
    money = [entry.money for entry in entries if entry.money is not None]
    facts = [(name, mask.text(text)) for name, text in run_facts(run) if text]
    return TEMPLATES.get_template("queue.html").render(
        title=f"Nothing was published{when}" if stop else f"{size}{when}",
        model=model,
        noun=row_noun(model),
        owner=owner_column(model),
        entries=entries,
        actions=Counter(entry.action for entry in entries),
        money=sum(money) if money else None,
        run=run,
        scored=run_title(run),
        facts=facts,
        drift=dict(facts).get("drift"),
        faults=[(fault, mask.text(fault.message)) for fault in run.faults],
        stop=stop and mask.text(stop),
        cautions=[] if stop else list(_cautions(queue)),
        csv=csv,
        typed=typed,
        is_masked=mask.is_on,
        unmask=option("unmask"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _cautions(queue: Queue) -> Iterator[str]:
    if queue.left_out:
        yield (
            f"The queue has reached its limit: this page and its CSV hold the {len(queue.entries):,} most urgent "
            f"alerts. The other {queue.left_out:,} are flagged in the scored table."
        )
    if queue.model.scorer is None:
        yield "This model only cuts an outside score, so it has no reasons or similar frauds to give."
    elif not has_reasons(queue.model):
        yield "This version was trained before rarecut stored what reasons need. Train again to get them."
    if queue.model.roles.id is None:
        yield f"This model has no id column, so verdicts cannot be read back. Train it with {option('id')}."
