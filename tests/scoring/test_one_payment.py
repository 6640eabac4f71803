"""The short way for one payment gives what a batch of it gives, or stands aside."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rarecut.spark as rs
from rarecut import Predictor, RarecutError
from rarecut.datasets import payments
from rarecut.scoring.batch import Scoring

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")

PAYMENTS = payments(days=42, per_day=400, seed=3).to_pandas()
PAST, LATER = PAYMENTS[:-400], PAYMENTS[-400:]
CHANGES = [
    {},
    {"amount": np.nan},
    {"amount": 1e9},
    {"amount": np.inf},
    {"amount": 7},
    {"amount": np.float32(12.1)},
    {"amount": 77.5},  # which a rule blocks
    {"channel": "by post"},
    {"channel": " online"},
    {"channel": None},
    {"card": "0042"},
    {"card": 42},
    {"card": "42"},
    {"card": 42.0},
    {"card": "café"},
    {"merchant": ""},
    {"fraud": True},
    {"fraud": np.nan},
    {"id": lambda row: row.id.astype(str)},
    {"time": lambda row: row.time.dt.tz_convert("Asia/Tokyo") + pd.Timedelta(999)},
    {"time": lambda row: row.time.dt.tz_localize(None)},
    {"time": lambda row: row.time.astype(str)},
    {"channel": lambda row: row.channel.astype("category"), "id": lambda row: row.id.astype("Int32")},
]


@pytest.fixture(scope="module")
def model(spark):
    roles = {"id": "id", "label": "fraud", "time": "time", "amount": "amount", "case": "card"}
    history = {"history": "card,merchant", "windows": "1h,1d,4d", "label_delay": 0}
    asked = {"scaling": "standard", "screen": 0.1, "rules": "block: amount = 77.5 or card_count_1h > 3"}
    return rs.train(spark.createDataFrame(PAST), **roles, **history, **asked).model


def test_a_stream_of_awkward_payments_is_decided_as_batches_of_one_are(model, monkeypatch):
    short, long, batches = Predictor(model, past=PAST), Predictor(model, past=PAST), []
    score = Scoring.score
    monkeypatch.setattr(Scoring, "score", lambda *given: batches.append(1) or score(*given))
    for place in range(len(LATER)):
        row = LATER.iloc[[place]].assign(**CHANGES[place // 2 % len(CHANGES) if place % 2 else 0])
        found, table = short.predict(row), pa.Table.from_pandas(row, preserve_index=False)
        expected = long.predict(table).to_pandas().set_axis(row.index)
        kept = [name for name in found if name in row]
        pd.testing.assert_frame_equal(found[kept], row[kept])
        pd.testing.assert_frame_equal(found.drop(columns=kept), expected.drop(columns=kept), check_exact=True)
        found.iloc[0, found.columns.get_loc("flagged")] = True  # a caller's change reaches no later answer
        short.observe(row)
        long.observe(table)
    assert len(batches) - len(LATER) < 0.45 * len(LATER)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"card": "4.1E+15"}, "lost digits"),
        ({"id": 2.0**60}, "lost digits"),
        ({"amount": "12"}, "need numbers"),
        ({"fraud": 2}, "labels are 0/1"),
        ({"card_count_1h": 1}, "name of a feature"),
        ({"CARD": "x"}, "several columns"),
    ],
)
def test_what_a_batch_refuses_is_refused_after_payments_have_passed(model, change, said):
    predictor = Predictor(model, past=PAST)
    passed = [row for row in (LATER.iloc[[place]] for place in range(5)) if not predictor.predict(row).flagged.item()]
    with pytest.raises(RarecutError, match=said):
        predictor.predict(passed[0].assign(**change))
