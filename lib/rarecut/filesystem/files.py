"""Files on a disk, a mount or an object store, named by a path or by a URI as Spark spells it."""

import errno
import hashlib
import os
import re
import uuid
from contextlib import suppress
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from rarecut.errors import RarecutError

Location = str | os.PathLike[str]


def absolute(uri: Location) -> str:
    """The spelling that means the same place in every process: a URI, or a path with its links followed."""
    text = os.fspath(uri)
    if not text:
        raise RarecutError("The path '' is empty. Name a file or a folder.")
    text = re.sub(r"^file:(//)?|^dbfs:(?=/Volumes/)", "", text)
    text = re.sub(r"^dbfs:/+", "/dbfs/", text)
    return str(Path(text).expanduser().resolve()) if is_local(text) else text.rstrip("/")


def is_local(uri: str) -> bool:
    return not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", uri)


def join(uri: Location, *names: str) -> str:
    return "/".join([os.fspath(uri).rstrip("/"), *names])


def parent(uri: str) -> str:
    return uri.rpartition("/")[0] or "/"


def base_name(uri: str) -> str:
    return uri.rstrip("/").rpartition("/")[2]


def locate(uri: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a URI, and the path within it."""
    uri = absolute(uri)
    if is_local(uri):
        return LocalFileSystem(auto_mkdir=True), uri
    try:
        # A cached listing would hide what another writer has just added.
        return fsspec.url_to_fs(uri, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise RarecutError(f"Cannot open {uri}: {error}. The driver and the workers all need its package.") from error


def exists(uri: Location) -> bool:
    system, path = locate(uri)
    return system.exists(path)


def names(folder: Location) -> list[str]:
    """The sorted names directly inside a folder; none if it is absent or a file."""
    system, path = locate(folder)
    try:
        return sorted(base_name(entry) for entry in system.ls(path, detail=False) if entry.rstrip("/") != path)
    except (FileNotFoundError, NotADirectoryError):
        return []


def sizes(folder: Location) -> dict[str, int]:
    """The size in bytes of every file under a folder, by relative path, in order."""
    system, path = locate(folder)
    found = sorted(system.find(path, detail=True).items())
    # Object stores mark folders with empty keys that end in a slash.
    return {name[len(path) + 1 :]: info["size"] for name, info in found if not name.endswith("/") and name != path}


def read_bytes(uri: Location) -> bytes:
    system, path = locate(uri)
    return system.cat_file(path)


def write_bytes(uri: Location, data: bytes) -> None:
    """Write a file, so that a reader finds the old content or the new."""
    system, path = locate(uri)
    if not isinstance(system, LocalFileSystem):
        system.pipe_file(path, data)
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    _replace_file(Path(path), data)


def write_in_folder(uri: str, data: bytes) -> bool:
    """As `write_bytes`, but False where another writer has moved the folder away."""
    try:
        if is_local(uri):
            _replace_file(Path(uri), data)
        else:
            write_bytes(uri, data)
    except FileNotFoundError:
        return False
    return True


def _replace_file(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def rename_folder(source: str, target: str) -> bool:
    """Move a local folder in one step, unless it is gone or the target holds something."""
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
    if not isinstance(system, LocalFileSystem):
        try:
            system.pipe_file(path, data, mode="create")
        except FileExistsError:
            # A request that was sent again, after its answer was lost, collides with itself.
            return system.cat_file(path) == data
        return True
    # Renaming a file replaces its target, and many mounts have no hard links. Renaming a folder does neither.
    write_bytes(join(draft_folder, base_name(path)), data)
    Path(path).parents[1].mkdir(parents=True, exist_ok=True)
    try:
        return rename_folder(draft_folder, parent(path))
    finally:
        remove(draft_folder)


def copy(source: str, target: str) -> None:
    """Copy one file within a file system."""
    system, path = locate(source)
    system.cp_file(path, locate(target)[1])


def remove(uri: Location) -> None:
    """Remove a file, or a folder with all that it holds. Absent is fine."""
    system, path = locate(uri)
    with suppress(FileNotFoundError):
        if isinstance(system, LocalFileSystem):
            system.rm(path, recursive=True)
        else:
            # One by one, because `rm` takes brackets and stars in a name for a pattern.
            for name in system.find(path):
                system.rm_file(name)


def damaged(uri: str, reason: str) -> RarecutError:
    return RarecutError(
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
