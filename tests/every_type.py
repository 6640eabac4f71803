"""Rows with a column of every type, gaps in each, and few enough values that many rows tie at a cut."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

START = datetime(2025, 3, 29, 23, 30)  # Paris moves its clocks that night
FEATURES = {
    "small": (pa.int16(), lambda n: n - 1),
    "huge": (pa.int64(), lambda n: 2**60 * n + 1),
    "single": (pa.float32(), lambda n: n / 10),
    "double": (pa.float64(), lambda n: (-0.0, 1e-5, 2.5e8)[n]),
    "money.eur": (pa.decimal128(20, 4), lambda n: Decimal("1234567890123.4567") * n),
    "flag": (pa.bool_(), lambda n: n > 0),
    "shop name": (pa.string(), lambda n: ("", "Café 東京", "a name of more than thirty-two bytes, all told")[n]),
    "code": (pa.int32(), lambda n: 5411 + n),
    "at": (pa.timestamp("us", "UTC"), lambda n: (START + timedelta(hours=2 * n)).replace(tzinfo=UTC)),
    "clock": (pa.timestamp("us"), lambda n: START + timedelta(hours=3 * n, microseconds=1500 * n)),
    "day": (pa.date32(), lambda n: date(2025, 3, 1 + n)),
    "lags": (pa.list_(pa.float32()), lambda n: [n / 10, None if n else 1e8]),
}
OTHERS = {
    "bytes": (pa.binary(), lambda n: b"ab" * n),
    "tags": (pa.map_(pa.string(), pa.float64()), lambda n: [('say "é"\n', (1e-4, None, float("nan"))[n])]),
    "place": (
        pa.struct({"city": pa.string(), "since": pa.timestamp("us", "UTC"), "rent": pa.decimal128(6, 2)}),
        lambda n: {"city": "Lyon" if n else None, "since": START.replace(tzinfo=UTC), "rent": Decimal(n)},
    ),
}


def every_type(rows, seed=0):
    random = np.random.default_rng(seed)
    level = random.integers(3, size=rows)
    columns = {"id": pa.array(np.arange(rows) + seed * 10**6), "rare": pa.array(random.random(rows) < 0.1 + level / 4)}
    for name, (held, value) in (FEATURES | OTHERS).items():
        own, gap = np.where(random.random(rows) < 0.02, 0, level).tolist(), random.random(rows) < 0.02
        columns[name] = pa.array([None if missing else value(n) for n, missing in zip(own, gap, strict=True)], held)
    return pa.table(columns)
