"""Read-only access to a model file that other processes may replace."""

from pathlib import Path
from threading import Lock
from uuid import uuid4

from viewtrace.models import file
from viewtrace.models.base import Estimator

type FileSignature = tuple[int, int, int]  # inode, timestamp in nanoseconds, size in bytes


class ModelWatcher:
    """Holds the model stored at `path`, and reloads it when the file changes.

    A revision is an opaque token that changes whenever the model does.
    """

    _snapshot: tuple[Estimator, str]  # One attribute, so that a model is never read with another's revision.
    _file_signature: FileSignature | None

    def __init__(self, path: Path, n_jobs: int | None = None) -> None:
        self.path, self._n_jobs = path, n_jobs
        self._lock = Lock()
        self._load_model(self._read_file_signature())

    @property
    def model(self) -> Estimator:
        return self.get_snapshot()[0]

    @property
    def revision(self) -> str:
        return self._snapshot[1]

    @property
    def _model(self) -> Estimator:
        return self._snapshot[0]

    def get_snapshot(self) -> tuple[Estimator, str]:
        """The model, which must not be mutated, and its revision. During a reload or a save, the old ones."""
        if self._file_signature != self._read_file_signature() and self._lock.acquire(blocking=False):
            try:
                self._reload_if_changed()
            finally:
                self._lock.release()
        return self._snapshot

    def _reload_if_changed(self) -> None:
        """If the file has been deleted, the loaded model stays in use."""
        signature = self._read_file_signature()
        if signature not in (self._file_signature, None):
            self._load_model(signature)

    def _load_model(self, signature: FileSignature | None) -> None:
        self._set_model(file.load(self.path).set_params(n_jobs=self._n_jobs), signature)

    def _set_model(self, model: Estimator, signature: FileSignature | None) -> None:
        self._snapshot, self._file_signature = (model, uuid4().hex), signature

    def _read_file_signature(self) -> FileSignature | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
