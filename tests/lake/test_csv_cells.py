import pyarrow as pa
import pytest

from rarecut import RarecutError
from rarecut.lake.csv_cells import CellForms, column_type


def type_of(cells, decimal=None):
    tally = CellForms()
    for cell in cells:
        tally.add(pa.array([cell], pa.string()), decimal)
    return column_type(tally, "amount", "table.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "+3", None, "NA"], "bigint"),
        (["9223372036854775807", "9007199254740993.0", "3.0"], "bigint"),
        (["3.0", "4"], "double"),
        (["9223372036854775808", "1"], "string"),
        (["123456789012345678901234567890"], "string"),
        (["007", "12"], "string"),
        (["0", "10"], "bigint"),
        (["1", "2.5", "1e-3", ".5", "NaN", "-inf", "?"], "double"),
        ([None, "", "NA"], "double"),
        (["NA", "DE"], "string"),
        (["1d", "2f"], "string"),
        (["a1b2", "12e4", "ffff"], "string"),
        (["555-1234", "555-4321"], "string"),
        (["True", "FALSE"], "boolean"),
        (["yes", "no"], "string"),
        (["2024-02-29", "2026/03/01", "1 Mar 2026", "01-DEC-2026", "September 30, 2026"], "date"),
        (["31 Jan 2024 10:00"], "timestamp_ntz"),
        (["2025-01-01", "2025-01-01 9:30"], "timestamp_ntz"),
        (["2025-01-01T10:00:00.5Z", "2025-01-01 10:00:00"], "timestamp"),
    ],
)
def test_a_column_takes_the_type_that_holds_every_cell(cells, expected):
    assert type_of(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12,5", "3"], "'12,5'.*Use `csv_options={'locale': 'de-DE'}"),
        (["1,234.5", "3.5"], "'1,234.5'.*Use `csv_options={'locale': 'en-US'}"),
        (["$12.50", "$3"], "unit or an unusual sign"),
        (["12.5 kg", "3.0 kg"], "unit or an unusual sign"),
        (["(1.5)", "2"], "unit or an unusual sign"),
        (["−1.5", "2"], "unit or an unusual sign"),
        (["1.5", "2", "about 3"], "'about 3', among numbers.*'text': 'amount'"),
        (["1", "2", "#DIV/0!"], "among numbers"),
        (["1", "2", "Total"], "delete its row"),
        (["1", "2", "amount"], "delete its row"),
        (["31/01/2024"], "'dateFormat'"),
        (["31 Feb 2024", "1 Mar 2024"], "'2024-02-31', among dates"),
        (["31 Jan 24 10:00"], "'timestampFormat'"),
        (["2025-02-28", "2025-02-30"], "'2025-02-30', among dates"),
    ],
)
def test_numbers_and_dates_never_turn_into_text_unannounced(cells, message):
    with pytest.raises(RarecutError, match=message):
        type_of(cells)


def test_a_decimal_point_is_refused_under_a_locale_of_decimal_commas():
    assert type_of(["1.234", "12,5"], decimal=",") == "double"
    with pytest.raises(RarecutError, match="one style only"):
        type_of(["12.5", "12,5"], decimal=",")
