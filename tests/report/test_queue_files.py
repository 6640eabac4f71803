import csv

import pyarrow as pa
import pytest

from queues import made_up_page, made_up_queue
from rarecut import RarecutError
from rarecut.checks.masking import Mask
from rarecut.columns.keys import lists_bare_ids
from rarecut.lake.csv_queue import write_queue


def read(path, sep=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=sep))


def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_takes(tmp_path):
    hostile = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a;"=1', "a\n=1"]
    write_queue(str(path := tmp_path / "queue.csv"), made_up_queue([*hostile, "-7"], hostile))
    cells = [cell.strip(' "') for sep in ",;" for row in read(path, sep) for cell in row]
    assert ({cell for cell in cells if cell.startswith(tuple("=+-@\t"))}, len(read(path))) == ({"-7"}, 11)


@pytest.mark.parametrize(("sep", "title"), [(",", ""), (";", "sep=;\r\n"), ("\t", "")])
def test_writing_again_keeps_all_that_was_typed(tmp_path, sep, title):
    write_queue(str(path := tmp_path / "queue.csv"), made_up_queue("abcd"))
    header, *rows = read(path)
    rows[0][1], rows[1][2], rows[3][1] = "yes", "rang\nher; no answer", "no"
    with path.open("w", newline="") as file:
        file.write(title)
        csv.writer(file, delimiter=sep).writerows([[*header, "by"], *([*row, row[1] and "Ann"] for row in rows[::-1])])
    for _ in range(2):
        assert write_queue(str(path), made_up_queue("abc")) == 3
        assert [[*row[:4], row[-1]] for row in read(path)[1:]] == [
            ["1", "yes", "", "a", "Ann"],
            ["2", "", "rang her; no answer", "b", ""],
            ["3", "", "", "c", ""],
            ["", "no", "", "d", "Ann"],
        ]


@pytest.mark.parametrize("held", [b"id,verdict\n1,yes\n", b"verdict,rarecut_alert\nyes,caf\xe9\n", b"PK\x03\x04\xff"])
def test_a_file_that_is_no_readable_queue_is_left_alone(tmp_path, held):
    (path := tmp_path / "queue.csv").write_bytes(held)
    with pytest.raises(RarecutError, match="could be lost"):
        write_queue(str(path), made_up_queue("a"))
    assert path.read_bytes() == held


def test_a_queue_is_never_a_list_of_frauds():
    assert not lists_bare_ids(["id", "Verdict"], "fraud", True, ())


def test_the_page_names_its_limit(monkeypatch):
    monkeypatch.setattr("rarecut.scoring.queue.MOST_ALERTS", 3)
    page = made_up_page(5)[1]
    assert "the 3 most urgent alerts. The other 2 are" in page and "5 alerts for 2025-03-01" in page


def test_only_numbers_that_identify_are_masked():
    model, rows = made_up_queue("").model, pa.table({"customer_id": [1], "email": ["a@b.org"], "memo": [""]})
    mask = Mask.of(model, rows)
    cells = {
        ("card", "4000 1234 5678 9010"): "****9010",
        ("card", "card-0042"): "card-0042",
        ("customer_id", "12345678"): "****5678",
        ("email", "ann@b.org"): "a****",
        ("memo", "paid by 4111-1111-1111-1111, order 12345678"): "paid by ****1111, order 12345678",
    }
    assert {cell: mask.cell(*cell) for cell in cells} == cells
    assert mask.text("block: card in ('4000123456789010', 77001234)") == "block: card in ('****9010', ****1234)"
    for text in ("block: amount > 10000000", "'card' broke on 2025-01-31 in 1,234,567 rows, by 0.12345678"):
        assert mask.text(text) == text
    reason = {"feature": "card", "value": "77,001,234", "usual": "10,000,000 to 90,000,000", "text": "card 77,001,234"}
    assert mask.reason(reason)["text"] == "card ****1234, usually ****"
    assert Mask.of(model, rows, unmask=True).cell("card", "4111111111111111") == "4111111111111111"
