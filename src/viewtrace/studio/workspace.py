"""Transactional edits of the model file, with undo."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import override

from viewtrace.models import file
from viewtrace.models.base import Estimator
from viewtrace.models.recognizer import Recognizer
from viewtrace.runtime.errors import InputError
from viewtrace.server.model_watcher import FileSignature, ModelWatcher

MAX_UNDO_STEPS = 5


class NoChangeError(Exception):
    """Aborts an edit that changed nothing, so that it is neither saved nor put on the undo stack."""


class Workspace(ModelWatcher):
    """An edit is applied to a copy, which replaces the model once saved, so inference never blocks on it."""

    def __init__(self, path: Path, n_jobs: int | None = None, features: str = "mobilenetv3") -> None:
        """If `path` does not exist, an empty `Recognizer` with these `features` is saved there."""
        self._undo_stack: deque[tuple[str, Estimator]] = deque(maxlen=MAX_UNDO_STEPS)
        if not path.exists():
            with file.lock_model_file(path):
                if not path.exists():
                    Recognizer(features=features).learn_background([]).save(path)
        super().__init__(path, n_jobs)

    @property
    def last_change(self) -> str | None:
        """The description of the edit that `undo_edit` would revert."""
        return next((description for description, _ in reversed(self._undo_stack.copy())), None)

    @contextmanager
    def edit_model(self, description: str) -> Iterator[Estimator]:
        """Yield a copy of the model. It is saved when the block exits, or discarded if the block raises."""
        with self._lock_for_writing():
            previous_model = self._model
            draft = copy(previous_model)  # Estimators rebind their fitted state, and never mutate it.
            yield draft
            self._commit_model(draft)
            self._undo_stack.append((description, previous_model))

    def undo_edit(self) -> None:
        with self._lock_for_writing():
            if not self._undo_stack:
                raise InputError("There is nothing to undo.")
            self._commit_model(self._undo_stack[-1][1])
            self._undo_stack.pop()

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with self._lock, file.lock_model_file(self.path):
            self._reload_if_changed()
            yield

    def _commit_model(self, model: Estimator) -> None:
        model.save(self.path)
        self._set_model(model, self._read_file_signature())

    @override
    def _load_model(self, signature: FileSignature | None) -> None:
        super()._load_model(signature)
        self._undo_stack.clear()  # An undo would also revert the other process's write.
