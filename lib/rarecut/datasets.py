"""Made-up card payments for the demo: about 1% fraud, of three kinds that overlap with honest spending."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

FIRST_DAY = np.datetime64("2025-01-01", "s")
MERCHANTS = ("groceries", "fuel", "dining", "clothing", "travel", "electronics", "digital")
PRICE_LEVELS = np.array([1.0, 1.2, 0.7, 1.6, 4.0, 3.5, 0.3])


class Habit(NamedTuple):
    """How one kind of payer behaves. Spend is a multiple of the card's usual; distances and gaps are medians."""

    share: float
    fraud: bool
    spend: float
    km: float
    minutes: float
    hour: float
    online: float
    merchants: tuple[float, ...]


EVERYDAY = (30, 14, 22, 10, 3, 6, 15)
HABITS = {
    "everyday": Habit(0.939, False, 1.0, 6, 900, 14, 0.25, EVERYDAY),
    "holiday": Habit(0.035, False, 1.4, 500, 400, 16, 0.1, (8, 12, 40, 12, 22, 2, 4)),
    "big purchase": Habit(0.015, False, 2.5, 10, 900, 18, 0.6, (0, 0, 0, 25, 30, 45, 0)),
    "stolen card": Habit(0.003, True, 3.0, 250, 20, 22, 0.0, (5, 25, 5, 25, 0, 40, 0)),
    "account takeover": Habit(0.004, True, 4.0, 1500, 120, 2, 1.0, (0, 0, 0, 15, 30, 45, 10)),
    "card testing": Habit(0.003, True, 0.1, 2000, 4, 4, 1.0, (0, 0, 5, 0, 0, 0, 95)),
    "disputed by the holder": Habit(0.001, True, 1.0, 6, 900, 14, 0.25, EVERYDAY),
}


def transactions(days: int = 60, per_day: int = 500, cards: int = 2000, seed: int = 0) -> pa.Table:
    """Columns id, time, card, amount, times_usual, km_from_home, minutes_since_last, hour, merchant, channel, fraud."""
    random = np.random.default_rng(seed)
    rows = days * per_day
    shares, *traits = map(np.array, zip(*HABITS.values(), strict=True))
    chosen = random.choice(len(HABITS), rows, p=shares)
    fraud, spend, km, minutes, usual_hour, online, merchants = (trait[chosen] for trait in traits)

    card = random.integers(cards, size=rows)
    merchant = random.multinomial(1, merchants / 100).argmax(axis=1)
    times_usual = spend * PRICE_LEVELS[merchant] * random.lognormal(0, 0.6, rows)
    usual = random.lognormal(3.3, 0.5, cards)[card]
    hour = random.normal(usual_hour, 3.5) % 24
    seconds = random.integers(days, size=rows) * 86_400 + (hour * 3600).astype(np.int64)
    unlocated = random.random(rows) < 0.03
    table = pa.table(
        {
            "time": pa.array(FIRST_DAY + seconds).cast(pa.timestamp("us", "UTC")),
            "card": [f"card-{number:04}" for number in card],
            "amount": (usual * times_usual).round(2),
            "times_usual": times_usual.round(2),
            "km_from_home": pa.array((km * random.lognormal(0, 1.2, rows)).round(1), mask=unlocated),
            "minutes_since_last": (minutes * random.lognormal(0, 1.3, rows)).round(),
            "hour": hour.astype(np.int32),
            "merchant": np.array(MERCHANTS)[merchant],
            "channel": np.where(random.random(rows) < online, "online", "in store"),
            "fraud": fraud.astype(np.int32),
        }
    )
    return table.sort_by("time").add_column(0, "id", pa.array(np.arange(1, rows + 1)))
