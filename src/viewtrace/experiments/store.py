"""A disk cache of results, keyed by a digest of their inputs."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

import viewtrace
from viewtrace.backbones.parquet import GRAPHS
from viewtrace.datasets.archive import get_cache_directory
from viewtrace.datasets.collection import Collection
from viewtrace.media.atomic_write import replace_atomically
from viewtrace.media.images import is_path
from viewtrace.runtime.errors import InputError, prefix_errors


class Store:
    """Named arrays by key. Writes are atomic, so runs may share a directory."""

    def __init__(self, directory: str | os.PathLike | None = None) -> None:
        self.directory = get_cache_directory() / "experiments" if directory is None else Path(directory)
        with prefix_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)

    def __contains__(self, key: str) -> bool:
        try:
            self[key]
        except FileNotFoundError, BadZipFile, EOFError, ValueError:  # Recompute a corrupt entry.
            return False
        return True

    def __getitem__(self, key: str) -> dict[str, np.ndarray]:
        with self._get_path(key).open("rb") as file, np.load(file) as arrays:
            return dict(arrays)

    def __setitem__(self, key: str, arrays: dict[str, Any]) -> None:
        with prefix_errors(self.directory), replace_atomically(self._get_path(key)) as temporary:
            np.savez(temporary, **arrays)

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{compute_digest(compute_source_digest(), key)}.npz"


def compute_digest(*parts: Any) -> str:
    """Hash JSON-serialisable values, and arrays by content."""

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=encode_array).encode()).hexdigest()[:32]


def compute_images_digest(dataset: Collection) -> str:
    """Hash the pixels or file contents, the labels and the clips, but no file names or timestamps."""
    images = [_compute_file_digest(image) if is_path(image) else image for image in dataset.images]
    return compute_digest(images, dataset.categories, dataset.objects)


def compute_features_digest(features: Any) -> str:
    """Return the name of built-in `features`, or the content hash of a weights directory."""
    if callable(features):
        raise InputError("A function as `features` cannot be hashed for the cache. Use `GridSearchCV`.")
    is_built_in = features in ("mobilenetv3", "learned", "dinov2", *GRAPHS)
    return features if is_built_in else _compute_directory_digest(Path(features))


@cache
def compute_source_digest() -> str:
    """Hash the source and shipped weights that affect results, so that versions share no cache entry."""
    return _compute_directory_digest(
        Path(viewtrace.__file__).parent, ("cli", "reports", "studio", "papers", "__pycache__")
    )


def _compute_directory_digest(directory: Path, excluded: tuple[str, ...] = ()) -> str:
    files = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return compute_digest(
        [
            _compute_file_digest(path)
            for path in files
            if set(excluded).isdisjoint(path.relative_to(directory).parts)
        ]
    )


def _compute_file_digest(path: Any) -> str:
    with prefix_errors(path):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
