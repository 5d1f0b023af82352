"""ETH-80 (Leibe & Schiele 2003): 8 categories of 10 objects, each from 41 points of a hemisphere."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from natsort import natsorted
from PIL import Image

from viewtrace.datasets.archive import Archive, list_numbered_files
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.view_order import order_by_great_circles
from viewtrace.media.images import as_frame
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.parallel import thread_map

ARCHIVE = Archive(
    "https://datasets.d2.mpi-inf.mpg.de/eth80/eth80-cropped256.tgz",
    "sha256:3552a8199bbf011bcc795364496430dbf936816f89b96ddb7a28af67cc6e6c95",
    "eth80-cropped256",
)
_NAME = re.compile(r"[a-z]+\d+-(\d{3})-(\d{3})")


def load_eth80(
    directory: str | os.PathLike | None = None,
    *,
    close: bool = True,
    size: int = 128,
    objects: Iterable[str] | None = None,
    n_jobs: int | None = None,
) -> Collection:
    """Colour images with masks. Categories are like "apple", and objects like "apple1".

    Args:
        directory: the dataset's root or its parent. By default it is downloaded.
        close: the papers' "cropped close perimg": the square around each mask, on black. If false,
            whole frames on the blue cloth.
        size: the side of the images; the originals have 256.
        objects: the names of the objects to load; by default all.
    """
    directory = ARCHIVE.locate(directory)
    names = natsorted(path.name for path in directory.iterdir()) if objects is None else objects
    views = [
        (name, stop, path)
        for name in names
        for stop, path in enumerate(_list_ordered_views(directory / name))
    ]
    if not views:
        raise InputError(f"{directory}: no ETH-80 images, such as apple1/apple1-000-000.png")
    labels, stops, paths = zip(*views, strict=True)
    images, masks = zip(*thread_map(partial(_read_view, close=close, size=size), paths, n_jobs), strict=True)
    categories = [label.rstrip("0123456789") for label in labels]
    return Collection(*map(np.array, (images, categories, labels, stops, masks)))


def _list_ordered_views(directory: Path) -> list[Path]:
    paths = {(key[0], key[1]): path for key, path in list_numbered_files(directory.glob("*"), _NAME)}
    return [paths[viewpoint] for viewpoint in order_by_great_circles(paths)] if paths else []


def _read_view(path: Path, close: bool, size: int) -> tuple[np.ndarray, np.ndarray]:
    image = Image.fromarray(as_frame(path))
    mask = Image.fromarray(as_frame(path.parent / "maps" / f"{path.stem}-map.png")[..., 0])
    if close:
        left, top, right, bottom = mask.getbbox() or (0, 0, *mask.size)
        side = max(right - left, bottom - top)
        left, top = (left + right - side) // 2, (top + bottom - side) // 2
        square = left, top, left + side, top + side
        image = Image.composite(image, Image.new("RGB", image.size), mask).crop(square)
        mask = mask.crop(square)
    image, mask = (each.resize((size, size), Image.Resampling.BILINEAR) for each in (image, mask))
    return np.asarray(image), np.asarray(mask) > 127
