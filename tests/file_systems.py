"""What the store and the lake ask of every file system, without Spark."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rarecut import RarecutError
from rarecut.filesystem import files
from rarecut.filesystem.uris import unique_name
from rarecut.lake import swap
from rarecut.lake.listing import ReadRequest, list_table
from rarecut.store import Store
from stored_models import INDEX, train_into


def check_files(root):
    for name, data in (("in/a1.csv", b"old"), ("in/a1.csv", b"x,y"), ("in/a22.csv", b""), ("in/b [1]/c.csv", b"12345")):
        files.write_bytes(f"{root}/{name}", data)
    assert files.names(f"{root}/in") == ["a1.csv", "a22.csv", "b [1]"]
    assert files.sizes(f"{root}/in") == {"a1.csv": 3, "a22.csv": 0, "b [1]/c.csv": 5}
    for no_folder in ("in/a1.csv", "in/a1.csv/under", "in/a", "absent"):
        assert files.exists(f"{root}/{no_folder}") == (no_folder == "in/a1.csv")
        assert (files.sizes(f"{root}/{no_folder}"), files.names(f"{root}/{no_folder}")) == ({}, [])
    assert [files.first_bytes(f"{root}/in/{name}", 4) for name in files.sizes(f"{root}/in")] == [b"x,y", b"", b"1234"]
    whole = files.absolute(root)
    for pattern, found in (("in/*.csv", ["a1.csv", "a22.csv"]), ("in/a?.csv", ["a1.csv"]), ("*/b*", ["b [1]/c.csv"])):
        assert list_table(f"{whole}/{pattern}", ReadRequest()).parts == [f"{whole}/in/{name}" for name in found]
    files.remove(f"{root}/in/b [1]")
    files.remove(f"{root}/absent")
    assert files.names(f"{root}/in") == ["a1.csv", "a22.csv"]
    with pytest.raises(RarecutError, match="is a file"):
        Store(f"{root}/in/a1.csv")


def check_store(root):
    with ThreadPoolExecutor(4) as writers:
        versions = [trained["version"] for trained in writers.map(train_into, [f"{root}/store"] * 4)]
    store = Store(f"{root}/store")
    assert sorted(versions) == store.versions() == [1, 2, 3, 4]
    scorer = Store(f"{root}/copy").add(store.load()).scorer
    assert scorer.folder.startswith(files.absolute(f"{root}/copy/"))
    assert files.read_table(scorer.folder, "index.parquet", scorer.files["index.parquet"]) == INDEX


def check_swaps(root):
    table = files.absolute(f"{root}/scored")
    for day, part in (("day=1", "part-old"), ("day=2", "part-other"), ("day=1", "part-new")):
        work = files.join(swap.staging_folder(table), unique_name())
        for name in (part, "_SUCCESS"):
            files.write_bytes(f"{work}/{swap.ROWS}/{name}", b"rows")
        swap.swap(table, work, day)
        swap.clear(table, work)
    assert files.write_in_folder(f"{table}/day=2/columns", b"")
    assert list(files.sizes(table)) == [
        *("day=1/_SUCCESS", "day=1/part-new"),
        *("day=2/_SUCCESS", "day=2/columns", "day=2/part-other"),
    ]
    assert not files.names(swap.staging_folder(table))


def check_scratch(root):
    first, second = (files.absolute(f"{root}/scratch [1]/{name}") for name in "ab")
    files.write_scratch(first, map(memoryview, [b"012", b"", b"3456"]))
    files.write_scratch(second, [memoryview(b"xyz")])
    assert files.read_ranges([(first, 2, 5), (second, 0, 3), (first, 6, 7)]) == [b"234", b"xyz", b"6"]
    files.remove(second)
    with pytest.raises(RarecutError, match="must share that folder"):
        files.read_ranges([(first, 0, 1), (second, 0, 3)])


CHECKS = [check_files, check_store, check_swaps, check_scratch]
