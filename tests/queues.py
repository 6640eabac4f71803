"""A queue of made-up alerts, so that its page and its CSV can be tested without Spark."""

from datetime import date

import numpy as np

from rarecut.checks.masking import Mask
from rarecut.report.queue_page import queue_page
from rarecut.scoring.decision_record import SimilarRow
from rarecut.scoring.payments import Payment
from rarecut.scoring.plans import choose_plan
from rarecut.scoring.queue import Entry, Queue
from rarecut.spark.nights.summary import NightSummary, RunSummary
from reports import scored_rows, tuned

REASONS = ["6 earlier payments in the last hour; this card usually has 1 a day"] * 3


def made_up_queue(ids, reasons=REASONS):
    model, random, entries = tuned(*scored_rows(0, size=2000))["model"], np.random.default_rng(0), []
    model = model.model_copy(update={"roles": model.roles.model_copy(update={"id": "id", "group": "card"})})
    for place, id in enumerate(ids):
        values, action = (
            {"amount": "12.50", "merchant": "shop-0001", "channel": "online"},
            ("block", "review")[place % 2],
        )
        decided = {"score": 0.9, "flagged": True, "action": action, "score_status": "ok", "is_published": True}
        alert = Payment(id=id, time="2025-03-01 09:30:00", values=values, **decided)
        payments = [alert, *[alert.model_copy(update={"flagged": False})] * 3]
        case = 4, 4, random.random() * 1000, payments, reasons, [SimilarRow(id="812", distance=0.4)] * 3
        entries.append(Entry(f"2025-03-01#{place}", (place,), f"card-{place:04}", alert, None, None, False, *case))
    queue = Queue(model, Mask.of(model))
    queue.add(entries, 0)
    return queue


def made_up_page(alerts):
    queue = made_up_queue(map(str, range(alerts)))
    night = NightSummary(1, choose_plan(None), 0, False, date(2025, 3, 1), rows=1_000_000)
    return queue.entries, queue_page(queue, RunSummary((night,), (), None, (), "scored", True), "queue.csv", 0)
