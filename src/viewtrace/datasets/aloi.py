"""ALOI (Geusebroek, Burghouts & Smeulders 2005): 1,000 objects, from 72 directions or in 24 lightings."""

import os
import re
from collections.abc import Iterable

import numpy as np

from viewtrace.datasets.archive import Archive, list_numbered_files
from viewtrace.datasets.collection import Collection
from viewtrace.runtime.errors import InputError

VIEWPOINT_ARCHIVE = Archive(
    "http://aloi.science.uva.nl/tars/aloi_red4_view.tar", "md5:ca29f342bb0c1fa4788e9f76f591ec59", "png4"
)
ILLUMINATION_ARCHIVE = Archive(
    "http://aloi.science.uva.nl/tars/aloi_red4_ill.tar", "md5:0f72c3acf66908e61b6f8d5bf5981193", "png4"
)
_VIEWPOINT, _ILLUMINATION = re.compile(r"(\d+)_r(\d+)"), re.compile(r"(\d+)_l(\d)c(\d)")
_DEGREES_PER_STOP, _CAMERA_COUNT = 5, 3


def load_aloi(
    directory: str | os.PathLike | None = None,
    *,
    illumination: bool = False,
    objects: Iterable[int] | None = None,
) -> Collection:
    """The paths of 192×144 images on black. Each object, numbered from 1, is its own category.

    The papers teach `split_share(0.5)`, and `split_share(0.25)` to compare with other systems.

    Args:
        directory: the dataset's root or its parent. By default it is downloaded.
        illumination: the 24 lightings instead of the 72 viewpoints. The papers give no order for them;
            here it is that of the names, l1c1, l1c2 … l8c3, so either split teaches all three cameras.
        objects: the numbers of the objects to load; by default all.
    """
    directory = (ILLUMINATION_ARCHIVE if illumination else VIEWPOINT_ARCHIVE).locate(directory)
    names = ["*"] if objects is None else set(objects)
    files = (path for name in names for path in directory.glob(f"{name}/*"))
    views = list_numbered_files(files, _ILLUMINATION if illumination else _VIEWPOINT)
    if not views:
        raise InputError(f"{directory}: no ALOI images, such as 1/1_{'l1c1' if illumination else 'r0'}.png")
    keys, paths = zip(*views, strict=True)
    numbers, *view_keys = np.transpose(keys)
    stops = (
        (view_keys[0] - 1) * _CAMERA_COUNT + view_keys[1] - 1
        if illumination
        else view_keys[0] // _DEGREES_PER_STOP
    )
    return Collection(np.array(paths), numbers, numbers, stops)
