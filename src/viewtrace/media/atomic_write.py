"""Atomic file replacement that respects the file's permissions and keeps its owner."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from viewtrace.runtime.errors import prefix_errors
from viewtrace.runtime.temporary import create_temporary_directory


@contextmanager
def replace_atomically(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` unless the block raises."""
    target = Path(path).resolve()  # A symbolic link stays one.
    _check_permissions(target)
    # A directory, so that it also contains the temporary files of the library that does the writing.
    with create_temporary_directory(target.parent) as directory:
        temporary = directory / f"output{target.suffix}"
        temporary.touch()
        status = (target if target.exists() else temporary).stat()
        yield temporary
        with temporary.open("rb+") as written:
            _copy_ownership(status, written.fileno())
            os.fchmod(written.fileno(), stat.S_IMODE(status.st_mode))
            os.fsync(written.fileno())
        temporary.replace(target)


def check_writable(path: str | os.PathLike) -> None:
    """Raise `InputError` if `replace_atomically(path)` would be denied."""
    with prefix_errors(path):
        target = Path(path).resolve()
        _check_permissions(target)
        TemporaryFile(dir=target.parent).close()


def _check_permissions(target: Path) -> None:
    """A rename needs only the directory's permission, so the file's own is checked here."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        cause = "it is a directory" if stat.S_ISDIR(mode) else "it is not a regular file"
        raise OSError(errno.EINVAL, cause, str(target))
    if not (mode & 0o222 and os.access(target, os.W_OK)):  # `access` is always true for root.
        raise PermissionError(errno.EACCES, "the file is read-only", str(target))


def _copy_ownership(status: os.stat_result, descriptor: int) -> None:
    if os.name == "posix":
        # Any member can set the group, but only root the owner.
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)
