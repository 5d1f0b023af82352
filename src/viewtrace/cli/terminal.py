"""Terminal output. Results go to standard output; progress and messages to standard error."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
lazy from numba.core import event
lazy from PIL import Image
lazy from rich import progress
lazy from rich.progress import Progress

from viewtrace.reports.text import escape_unprintable
from viewtrace.runtime.errors import InputError, format_error
from viewtrace.runtime.parallel import limit_threads

_stderr_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
# Libraries that size their thread pools once, from these, as they are imported.
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def print_message(message: object, style: str | None = None) -> None:
    _stderr_console.print(escape_unprintable(message), style=style)


def print_warning(message: object) -> None:
    print_message(f"warning: {message}", "yellow")


def print_error(error: Exception) -> None:
    print_message(f"error: {format_error(error)}", "red")


def format_row(cells: Sequence[object], widths: Sequence[int]) -> str:
    """One line of a table. Nothing is wrapped or cut, so that names can be copied and searched for."""
    texts = map(escape_unprintable, cells)
    return "  ".join(
        text + " " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True)
    ).rstrip()


def measure_column_width(cells: Sequence[object]) -> int:
    return max(cell_len(escape_unprintable(cell)) for cell in cells)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [measure_column_width(column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(format_row(row, widths))


def create_progress_bar(enabled: bool = True) -> Progress:
    """Create a transient progress bar, disabled unless standard error is a terminal."""
    enabled = enabled and _stderr_console.is_terminal
    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=_stderr_console,
        transient=True,
        redirect_stdout=False,
        auto_refresh=enabled,
        disable=not enabled,
    )


def clamp_progress(completed: int, total: int) -> float:
    """Keep `completed` below `total`, because Rich stops the timer of a finished task."""
    return min(completed, total - 0.01)


def wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` to report input errors, warnings and JIT compilation as one-line messages."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        jobs = arguments.get("jobs")
        _set_up_process(jobs)
        try:
            with limit_threads(jobs), _report_compilation(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print_warning(message)
                command(**arguments)
        except BrokenPipeError:
            raise  # as in `| head`; Typer ends quietly
        except (InputError, MemoryError, OSError) as error:
            print_error(error)
            raise typer.Exit(1) from error

    return run


def disable_pillow_size_limit() -> None:
    Image.MAX_IMAGE_PIXELS = None  # Ours applies instead; Pillow's rejects phones' 200-megapixel photos.


def _set_up_process(jobs: int | None) -> None:
    """Global settings, which a command may change and the package may not."""
    # Garbage collection during imports and at exit takes a sixth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if jobs:
        os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(jobs)))
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They would be drawn over ours, and in logs.
    disable_pillow_size_limit()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _report_compilation() -> Iterator[None]:
    class CompilationListener(event.Listener):
        is_reported = False

        def on_start(self, event: Any) -> None:  # Numba calls this only for what is not in its cache.
            if not self.is_reported:
                self.is_reported = True
                print_message("Compiling for this machine. Each part is compiled only once.", "dim")

        def on_end(self, event: Any) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield
