"""CORe50 (Lomonaco & Maltoni 2017): 50 objects turned in a hand, each filmed in 11 locations."""

import os
import re
from collections.abc import Iterable
from itertools import product

import numpy as np

from viewtrace.datasets.archive import Archive, list_numbered_files
from viewtrace.datasets.collection import Collection
from viewtrace.runtime.errors import InputError

ARCHIVE = Archive(
    "http://bias.csr.unibo.it/maltoni/download/core50/core50_128x128.zip",
    "md5:745f3373fed08d69343f1058ee559e13",
    "core50_128x128",
)
TEACH_RECORDINGS, TEST_RECORDINGS = (1, 2, 4, 5, 6, 8, 9, 11), (3, 7, 10)
_NAME = re.compile(r"C_(\d+)_(\d+)_(\d+)")  # recording, object, frame


def load_core50(
    directory: str | os.PathLike | None = None,
    *,
    recordings: Iterable[int] | None = None,
    objects: Iterable[int] | None = None,
    every: int = 1,
) -> Collection:
    """The paths of 128×128 frames. `categories` are the objects' numbers, and `objects` clips like "s3/o7".

    Args:
        directory: the dataset's root or its parent. By default it is downloaded.
        recordings: the numbers of the recordings to load; by default all. The official split is
            `TEACH_RECORDINGS` and `TEST_RECORDINGS`.
        objects: the numbers of the objects to load; by default all.
        every: the frame stride.
    """
    if every < 1:
        raise InputError(f"`every` must be at least 1, not {every}.")
    directory = ARCHIVE.locate(directory)
    patterns = product(*(["*"] if selected is None else set(selected) for selected in (recordings, objects)))
    files = (path for recording, number in patterns for path in directory.glob(f"s{recording}/o{number}/*"))
    views = sorted(
        (number, recording, frame // every, path)
        for (recording, number, frame), path in list_numbered_files(files, _NAME)
        if frame % every == 0
    )
    if not views:
        raise InputError(f"{directory}: no CORe50 images, such as s1/o1/C_01_01_000.png")
    numbers, _, stops, paths = zip(*views, strict=True)
    clips = [f"s{recording}/o{number}" for number, recording, _, _ in views]
    return Collection(*map(np.array, (paths, numbers, clips, stops)))
