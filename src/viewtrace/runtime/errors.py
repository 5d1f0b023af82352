"""The one exception type whose messages are written for users."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An input cannot be used. The message names it and the cause."""


def create_missing_extra_error(feature: str, extra: str) -> InputError:
    return InputError(
        f'{feature} needs the {extra} extra. In viewtrace\'s directory, run: pip install ".[{extra}]"'
    )


@contextmanager
def prefix_errors(source: object, *error_types: type[Exception]) -> Iterator[None]:
    """Raise an `InputError`, an `OSError` or one of `error_types` again as "source: cause"."""
    error_types += InputError, OSError
    try:
        yield
    except error_types as error:
        raise InputError(f"{source}: {format_cause(error)}") from error


def format_cause(error: Exception) -> str:
    """The cause of `error`, without an error number or a file name. It is never empty."""
    if isinstance(error, MemoryError):
        return f"out of memory ({error})" if str(error) else "out of memory"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def format_error(error: Exception) -> str:
    """The message for a user: the cause, after the file name if `error` has one."""
    filename = error.filename if isinstance(error, OSError) else None
    return f"{filename}: {format_cause(error)}" if filename else format_cause(error)
