"""Temporary directories that a later process removes if their owner was killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

lazy from filelock import lock_descriptor

_NAME_FORMAT, _LOCK_NAME = ".viewtrace-{}.tmp", ".lock"
# On Windows, 0o700 sets an ACL that files would keep when they are moved out.
_DIRECTORY_MODE = 0o700 if os.name == "posix" else 0o777


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private, hidden directory in `parent`, which is removed when the block exits."""
    remove_stale_directories(parent)
    directory = parent / _NAME_FORMAT.format(uuid4().hex)
    try:
        directory.mkdir(_DIRECTORY_MODE)
        with (directory / _LOCK_NAME).open("wb", buffering=0) as lock_file:
            # An empty lock file means "not locked yet", or that the file system has no locks.
            with suppress(OSError):
                lock_descriptor(lock_file.fileno())
                lock_file.write(b"\n")
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@cache
def remove_stale_directories(parent: Path) -> None:
    """Remove the temporary directories whose lock is free. Each `parent` is scanned once per process."""
    for directory in parent.glob(_NAME_FORMAT.format("[0-9a-f]" * 32)):
        with suppress(OSError):  # It belongs to another user, or its owner has just removed it.
            if (directory / _LOCK_NAME).stat().st_size:
                with (directory / _LOCK_NAME).open("rb+") as lock_file:
                    is_stale = lock_descriptor(lock_file.fileno(), blocking=False)
                if is_stale:
                    shutil.rmtree(directory)
