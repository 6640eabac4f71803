"""Files on a disk, a mount or an object store, named by a path or by a URI as Spark spells it."""

import errno
import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from rarecut.credentials import safe_cause
from rarecut.errors import DamagedFileError, RarecutError
from rarecut.filesystem import hadoop
from rarecut.filesystem.uris import Location as Location
from rarecut.filesystem.uris import absolute as absolute
from rarecut.filesystem.uris import base_name as base_name
from rarecut.filesystem.uris import is_hadoop, split
from rarecut.filesystem.uris import is_local as is_local
from rarecut.filesystem.uris import join as join
from rarecut.filesystem.uris import overlap as overlap
from rarecut.filesystem.uris import parent as parent

PACKAGES = {"s3": "s3fs", "abfs": "adlfs", "gs": "gcsfs", "hdfs": "hdfs-native", "viewfs": "hdfs-native"}
NOT_OFFERED = (errno.ENOSYS, errno.EOPNOTSUPP)
_RENAMES_BY_DEVICE: dict[int, bool] = {}


def locate(uri: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a URI, and the path within it."""
    scheme, authority, path = split(uri := absolute(uri))
    if not scheme:
        return LocalFileSystem(auto_mkdir=True), uri
    spelt = f"{scheme}://{authority}{path or '/'}"
    try:
        # A cached listing would hide what another writer has just added.
        return hadoop.locate(spelt) if is_hadoop(uri) else fsspec.url_to_fs(spelt, use_listings_cache=False)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        package = PACKAGES.get(scheme, "its package")
        message = f"Cannot open {uri}: {error}. The driver and the workers all need {package}."
        raise RarecutError(message) from safe_cause(error)


@contextmanager
def _located(uri: Location) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    try:
        yield locate(uri)
    except RuntimeError as error:
        if "is not a directory" in str(error):  # HDFS's answer for a path that leads through a file
            raise NotADirectoryError(os.fspath(uri)) from error
        raise


def exists(uri: Location) -> bool:
    with suppress(NotADirectoryError), _located(uri) as (system, path):
        return system.exists(path)
    return False


def is_file(uri: Location) -> bool:
    system, path = locate(uri)
    return system.isfile(path)


def names(folder: Location) -> list[str]:
    """The sorted names directly inside a folder; none if it is absent or a file."""
    with suppress(FileNotFoundError, NotADirectoryError), _located(folder) as (system, path):
        return sorted(base_name(entry) for entry in system.ls(path, detail=False) if entry.rstrip("/") != path)
    return []


def sizes(folder: Location) -> dict[str, int]:
    """The size in bytes of every file under a folder, by relative path, in order."""
    with suppress(NotADirectoryError), _located(folder) as (system, path):
        has_folders = is_local(place := absolute(folder)) or is_hadoop(place)
        entries = dict(_walk(system, path)) if has_folders else system.find(path, detail=True)
        if isinstance(entries, dict):  # for a file, adlfs gives a list
            # Object stores mark folders with empty keys that end in a slash.
            names = (name for name in sorted(entries) if not name.endswith("/") and name != path)
            return {name[len(path.rstrip("/")) + 1 :]: entries[name]["size"] for name in names}
    return {}


def _walk(system: fsspec.AbstractFileSystem, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """fsspec's own walk takes a folder that it may not read for an empty one."""
    is_hidden = re.fullmatch(r"\..*|_[^=]*", base_name(folder))  # from Spark too, so it holds no rows
    with suppress(FileNotFoundError, PermissionError) if is_hidden else suppress(FileNotFoundError):
        for entry in system.ls(folder, detail=True):
            if entry["type"] != "directory":
                yield entry["name"], entry
            elif entry["name"].rstrip("/") != folder.rstrip("/"):
                yield from _walk(system, entry["name"])


def matches(pattern: str) -> list[str]:
    """The sorted files and folders that an absolute pattern names, spelt as it is."""
    inside = split(pattern)[2]
    wide = re.sub(r"\**\?[?*]*", "*", inside)  # some file systems take a question mark for the start of a query
    system, path = locate((root := pattern.removesuffix(inside)) + wide)
    paths = (match.removeprefix(path.removesuffix(wide)).rstrip("/") for match in system.glob(path))
    return sorted(root + match for match in paths if wide == inside or re.match(glob_translate(inside), match))


def first_bytes(uri: Location, count: int) -> bytes:
    system, path = locate(uri)
    with system.open(path) as file:
        return file.read(count)


def read_bytes(uri: Location) -> bytes:
    with _located(uri) as (system, path):
        return system.cat_file(path)


def read_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """From files of one folder, each from a start to an end. An object store is asked for all at once."""
    if not ranges:
        return []
    uris, starts, ends = map(list, zip(*ranges, strict=True))
    system, folder = locate(parent(uris[0]))
    paths = [f"{folder}/{base_name(uri)}" for uri in uris]

    def read(path: str, start: int, end: int) -> bytes:  # pyarrow's client has no ranges from the start of a file
        with suppress(OSError), system.open(path) as file:
            file.seek(start)
            return file.read(end - start)
        return b""

    parts = system.cat_ranges(paths, starts, ends) if system.async_impl else list(map(read, paths, starts, ends))
    for part, uri, start, end in zip(parts, uris, starts, ends, strict=True):
        if isinstance(part, Exception) or len(part) != end - start:
            raise RarecutError(f"A worker cannot read {uri}, which another has written. They must share that folder.")
    return parts


def write_scratch(uri: str, parts: Iterable[memoryview]) -> None:
    """Write a new file that nobody reads before it is whole, and that need not outlast a crash."""
    if not is_local(uri):
        return write_bytes(uri, b"".join(parts))
    Path(uri).parent.mkdir(parents=True, exist_ok=True)
    with Path(uri).open("wb") as file:
        return file.writelines(parts)


def write_bytes(uri: Location, data: bytes) -> None:
    """Write a file, so that a reader finds the old content or the new."""
    system, path = locate(uri)
    if isinstance(system, LocalFileSystem):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        _replace_file(Path(path), data)
    elif is_hadoop(absolute(uri)):
        hadoop.replace_file(system, path, data)
    else:
        system.pipe_file(path, data)


def write_in_folder(uri: str, data: bytes) -> bool:
    """As `write_bytes`, but False where another writer has moved the folder away."""
    try:
        if is_local(uri):
            _replace_file(Path(uri), data)
        elif is_hadoop(uri):
            hadoop.move_into_folder(*locate(uri), data)
        else:
            write_bytes(uri, data)
    except FileNotFoundError:
        return False
    return True


def has_renames(uri: str) -> bool:
    """Whether a folder there moves in one step. An object store, mounted or not, can only copy and delete."""
    return _renames_folders(Path(uri)) if is_local(uri) else is_hadoop(uri)


def make_folder(uri: str) -> None:
    system, path = locate(uri)
    if is_hadoop(uri):
        hadoop.make_folder(system, path)
    else:
        system.makedirs(path, exist_ok=True)


def remove_if_empty(folder: str) -> None:
    """An object store has no empty folders."""
    if is_hadoop(folder):
        hadoop.remove_if_empty(*locate(folder))
    elif is_local(folder):
        with suppress(OSError):
            Path(folder).rmdir()


def rename_folder(source: str, target: str) -> bool:
    """Where there are renames: move a folder in one step, unless it is gone or the target holds something."""
    if is_hadoop(source):
        return hadoop.rename_folder(*locate(source), locate(target)[1])
    try:
        Path(source).rename(target)
    except FileNotFoundError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def claim(uri: str, data: bytes, draft_folder: str) -> bool:
    """Create a file, alone in a new folder, whole or not at all. Of several writers exactly one gets True."""
    system, path = locate(uri)
    if not has_renames(uri):
        # A request that was sent again, after its answer was lost, collides with itself.
        return _create(system, path, data) or system.cat_file(path) == data
    # Renaming a file replaces its target, and many mounts have no hard links. Renaming a folder does neither.
    write_bytes(join(draft_folder, base_name(path)), data)
    make_folder(parent(parent(uri)))
    try:
        return rename_folder(draft_folder, parent(uri))
    finally:
        remove(draft_folder)


def _create(system: fsspec.AbstractFileSystem, path: str, data: bytes, tries: int = 8) -> bool:
    """Write a file unless it exists, in one step."""
    try:
        if isinstance(system, LocalFileSystem):  # whose pipe_file would look first, and then write
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with Path(path).open("xb") as file:
                file.write(data)
        else:
            system.pipe_file(path, data, mode="create")
    except FileExistsError:
        return False
    except OSError as error:
        answer = getattr(error.__cause__, "response", None)
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
        if status == HTTPStatus.PRECONDITION_FAILED:
            return False
        if status != HTTPStatus.CONFLICT or tries == 1:
            raise
        # S3's answer while a rival's write is under way. That one may yet fail, so only another try tells.
        time.sleep(10 * 2.0**-tries)
        return _create(system, path, data, tries - 1)
    return True


def copy(source: str, target: str) -> None:
    """Copy one file within a file system."""
    system, path = locate(source)
    if is_hadoop(source):  # which cannot copy by itself
        write_bytes(target, system.cat_file(path))
    else:
        system.cp_file(path, locate(target)[1])


def remove(uri: Location) -> None:
    """Remove a file, or a folder with all that it holds. Absent is fine."""
    system, path = locate(uri := absolute(uri))
    with suppress(FileNotFoundError):
        if is_local(uri) or is_hadoop(uri):
            system.rm(path, recursive=True)
        else:
            # One by one, because `rm` takes brackets and stars in a name for a pattern.
            for name in system.find(path):
                system.rm_file(name)


def damaged(uri: str, reason: str) -> DamagedFileError:
    return DamagedFileError(
        f"The model file {uri} is damaged: {reason}. Restore it from a copy, choose another version, or train again."
    )


def read_checked(uri: str, sha256: str) -> bytes:
    """The content of a model file, if it is what was written."""
    try:
        data = read_bytes(uri)
    except FileNotFoundError:
        raise damaged(uri, "it is missing, or this machine does not see its folder") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise damaged(uri, "its checksum does not match")
    return data


def write_table(folder: str, name: str, table: pa.Table) -> str:
    """Write a Parquet file and return its SHA-256."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False, write_statistics=False)
    data = sink.getvalue().to_pybytes()
    write_bytes(join(folder, name), data)
    return hashlib.sha256(data).hexdigest()


def read_table(folder: str, name: str, sha256: str) -> pa.Table:
    """Read what `write_table` wrote, on one thread, as suits a Spark task."""
    return pq.ParquetFile(pa.BufferReader(read_checked(join(folder, name), sha256))).read(use_threads=False)


def _renames_folders(path: Path) -> bool:
    """Found by trying, once for each mount, in the nearest folder above that may be written to. True if none may."""
    for folder in path.parents:
        with suppress(OSError):
            if (device := folder.stat().st_dev) not in _RENAMES_BY_DEVICE:
                _RENAMES_BY_DEVICE[device] = _try_rename(folder)
            return _RENAMES_BY_DEVICE[device]
        if os.path.ismount(folder):
            break
    return True


def _try_rename(folder: Path) -> bool:
    (trial := folder / f".{uuid.uuid4().hex}.trial").mkdir()
    try:
        trial = trial.rename(trial.with_suffix(".moved"))
    except OSError as error:
        if error.errno not in NOT_OFFERED:
            raise
        return False
    finally:
        trial.rmdir()
    return True


def _replace_file(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno not in NOT_OFFERED:
            raise
        path.write_bytes(data)  # such a mount uploads a file whole, when it is closed
    finally:
        draft.unlink(missing_ok=True)
