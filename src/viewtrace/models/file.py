"""Loading a model file, and updating one under a lock."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, lock_descriptor

from viewtrace.backbones.external import FINGERPRINT_KEY
from viewtrace.media.atomic_write import check_writable
from viewtrace.models.base import Estimator
from viewtrace.models.container import Contents, check_signature, read_contents
from viewtrace.models.methods import get_estimator_class
from viewtrace.runtime.errors import InputError, prefix_errors


def load(
    path: str | os.PathLike, features: Any = None, estimator: type[Estimator] | None = None
) -> Estimator:
    """Read a model that `save` wrote. Its results are exactly those of the saved model.

    `features` is your own function, if the model was taught with one, or the new directory of its weights.
    `estimator` is the subclass to return. A file holds no code, so by default a built-in class is returned.
    """
    with prefix_errors(path):
        contents = read_contents(Path(path))
        estimator_class = _select_class(path, contents, estimator)
        if features is not None:
            if FINGERPRINT_KEY not in contents.arrays and contents.metadata.get("backbone") != "mobilenetv3":
                raise InputError("it was taught with built-in features, so leave `features` out")
            contents.parameters["features"] = features
        if contents.subclass or estimator:  # The two constructors may have different parameters.
            for name in contents.parameters.keys() - estimator_class._get_defaults().keys():
                del contents.parameters[name]
        try:
            model = estimator_class._restore(contents)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"its contents do not fit this version of viewtrace ({error!r})") from error
        if features is not None:
            model._check_features()  # or a mistyped directory could be saved instead of the right one
        return model


@contextmanager
def updating(path: str | os.PathLike, estimator: type[Estimator] | None = None) -> Iterator[Estimator]:
    """Load a model to change, and save it unless the block raises. Updates of one file are serialised."""
    with prefix_errors(path):
        check_signature(Path(path))  # before a lock file is created beside another kind of file
    with lock_model_file(path):
        model = load(path, estimator=estimator)
        yield model
        model.save(path)


@contextmanager
def lock_model_file(path: str | os.PathLike) -> Iterator[None]:
    """Check that `path` is writable, and exclude other writers. Readers need no lock."""
    check_writable(path)
    target = Path(path).resolve()
    lock_path = target.with_name(f".{target.name}.lock")
    with ExitStack() as stack:
        with prefix_errors(f"{lock_path} (a lock file, which can be deleted when no writer is running)"):
            try:
                stack.enter_context(FileLock(lock_path, mode=0o666))
            except PermissionError:  # Another user owns it. Read access is enough for the same lock.
                lock_descriptor(stack.enter_context(lock_path.open("rb")).fileno())
        yield


def _select_class(
    path: str | os.PathLike, contents: Contents, estimator: type[Estimator] | None
) -> type[Estimator]:
    base_class = get_estimator_class(contents.estimator)
    if estimator is not None:
        if not (isinstance(estimator, type) and issubclass(estimator, base_class)):
            raise InputError(f"`estimator` must be a subclass of {base_class.__name__}, not {estimator!r}")
        return estimator
    if contents.subclass:
        warnings.warn(
            f"{path} stores the subclass {contents.subclass}. It is loaded as {base_class.__name__}, "
            "without the subclass's methods and parameters. Use `load(path, estimator=...)` to keep them.",
            stacklevel=3,
        )
    return base_class
