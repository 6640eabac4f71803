"""Names for work in progress, by which a later run can tell what a crash left from what is still being written."""

import hashlib
import os
import re
import time
import uuid
from pathlib import Path

LONGEST_RUN_SECONDS = 7 * 24 * 3600
UNIQUE_NAME = re.compile(r"(?P<started>\d{10})_(?P<machine>[0-9a-f]{12})_(?P<process>\d{1,9})_[0-9a-f]{12}$")


def unique_name() -> str:
    """A name that no other writer uses, valid for a folder or as the end of a table's name."""
    return f"{int(time.time())}_{_machine() or '0' * 12}_{os.getpid()}_{uuid.uuid4().hex[:12]}"


def is_abandoned(name: str) -> bool:
    """Whether a name ends in a unique name whose process has ended on this machine, or began over a week ago."""
    if not (parts := UNIQUE_NAME.search(name)):
        return False
    if time.time() - int(parts["started"]) > LONGEST_RUN_SECONDS:
        return True
    return parts["machine"] == _machine() and not _is_running(int(parts["process"]))


def _machine() -> str | None:
    """What two processes share exactly when a process id means the same to both. Only Linux tells."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return None
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)  # signal 0 only asks
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
