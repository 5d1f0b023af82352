"""Reloading a model file on a background thread, so that no request waits for it or fails with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import override

from viewtrace.models import file
from viewtrace.models.base import Estimator
from viewtrace.runtime.errors import format_error, prefix_errors
from viewtrace.runtime.parallel import limit_threads
from viewtrace.server.model_watcher import FileSignature, ModelWatcher
from viewtrace.server.warmup import warm_up_inference

POLL_INTERVAL_SECONDS = 0.5


class PollingWatcher(ModelWatcher):
    """Replaces its model only with one that has loaded and run. `log` receives a line for each attempt.

    Attributes:
        load_error: why the file's current content is not in use, or None.
    """

    def __init__(self, path: Path, log: Callable[[str], None]) -> None:
        super().__init__(path, n_jobs=1)
        self.load_error: str | None = None
        self._log, self._polled_signature = log, self._file_signature

    @override
    def get_snapshot(self) -> tuple[Estimator, str]:
        return self._snapshot

    @contextmanager
    def poll_in_background(self) -> Iterator[None]:
        """Call `poll_file` periodically on another thread, until the block exits."""
        stop_event = Event()

        def poll_until_stopped() -> None:
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                self.poll_file()

        Thread(target=poll_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def poll_file(self) -> None:
        """Load a changed file once it is the same in two successive calls: `cp` may still be writing it."""
        previous_signature, signature = self._polled_signature, self._read_file_signature()
        self._polled_signature = signature
        if signature != previous_signature or signature == self._file_signature:
            return
        try:
            self._load_model(signature)
        except Exception as error:  # No failure may end the polling thread.
            self._file_signature, self.load_error = signature, format_error(error)
            self._log(f"warning: the previous model stays in use. {self.load_error}")
        else:
            self.load_error = None
            self._log(f"Reloaded {self.path}.")

    @override
    def _load_model(self, signature: FileSignature | None) -> None:
        with limit_threads(self._n_jobs):
            model = file.load(self.path).set_params(n_jobs=self._n_jobs)
            with prefix_errors(self.path):
                warm_up_inference(model)
        self._set_model(model, signature)

    @override
    def _read_file_signature(self) -> FileSignature | None:
        """With the status change time, so that an unreadable file is loaded again after `chmod`."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size
