"""COIL-100 (Nene, Nayar & Murase 1996): 100 objects on a turntable, 72 views each."""

import os
import re
from collections.abc import Iterable

import numpy as np

from viewtrace.datasets.archive import Archive, list_numbered_files
from viewtrace.datasets.collection import Collection
from viewtrace.media.images import as_frame
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.parallel import thread_map

ARCHIVE = Archive(
    "http://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-100/coil-100.zip",
    "sha256:fcb4b8b01c0778f416d8d7a09f45082c4f7075cc74743dcddd5c44307bd4afe7",
    "coil-100",
)
_NAME = re.compile(r"obj(\d+)__(\d+)")
_DEGREES_PER_STOP = 5


def load_coil100(
    directory: str | os.PathLike | None = None,
    *,
    objects: Iterable[int] | None = None,
    n_jobs: int | None = None,
) -> Collection:
    """128×128 images on dark grey. Each object, numbered from 1, is its own category.

    Args:
        directory: the dataset's root or its parent. By default it is downloaded (for non-commercial
            research only).
        objects: the numbers of the objects to load; by default all.
    """
    directory = ARCHIVE.locate(directory)
    selected = set(() if objects is None else objects)
    files = list_numbered_files(directory.iterdir(), _NAME)
    views = [(*key, path) for key, path in files if not selected or key[0] in selected]
    if not views:
        raise InputError(f"{directory}: no COIL-100 images, such as obj1__0.png")
    numbers, azimuths, paths = zip(*views, strict=True)
    images = np.array(list(thread_map(as_frame, paths, n_jobs)))
    return Collection(images, np.array(numbers), np.array(numbers), np.array(azimuths) // _DEGREES_PER_STOP)
