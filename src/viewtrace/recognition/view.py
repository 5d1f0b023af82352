"""What is stored of one teaching frame."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

CODE_SCALE = 170.0  # a code is a local descriptor times this, in 8 bits
WEIGHT, LEVEL, COLOUR = 2, 3, slice(4, 7)  # the columns of `View.cells`


class ClipRecord(NamedTuple):
    clip_id: int = 0
    source: str = ""  # the name of its file or directory, without the path


@dataclass(frozen=True, eq=False, slots=True)
class View:
    """Global descriptors are int8, in 127ths, one for each head.

    Attributes:
        codes: int8 (n, dimension), the local descriptors on the object.
        cells: uint8 (n, 7): x and y in 256ths of the view's side; WEIGHT, the objectness in 255ths;
            LEVEL, which is 0 at full size and counts the reduced sizes; and the mean COLOUR. Sorted by LEVEL.
        scenery: the codes of what lay around the object.
        global_descriptors: (length,), the mean of the samples.
        samples: (count, length), of the view and its augmentations. A large gallery drops most.
        fingerprint: of the pixels. It seeds the augmentation, and orders the views.
        is_grey: whether the frame had no colour.
        view_id: unique in a gallery. Like a clip's id it derives from pixels, and so survives a merge.
        thumbnail: a JPEG file of the masked object, or empty.
        box: of the object, in 255ths of the view's side; all zero if it is not known.
    """

    codes: np.ndarray
    cells: np.ndarray
    scenery: np.ndarray
    global_descriptors: tuple[np.ndarray, ...]
    samples: tuple[np.ndarray, ...]
    fingerprint: int
    is_grey: bool
    view_id: int = 0
    clip: ClipRecord = ClipRecord()  # noqa: RUF009
    thumbnail: bytes = b""
    box: tuple[int, ...] = (0, 0, 0, 0)

    @property
    def points(self) -> np.ndarray:
        """complex64 (n,): each cell's position from the view's centre, as shares of its side."""
        return (self.cells[:, :2] / np.float32(256) - np.float32(0.5)).view(np.complex64)[:, 0]

    @property
    def full_size_count(self) -> int:
        """The number of cells at LEVEL 0, which come first."""
        return int(self.cells[:, LEVEL].searchsorted(1))


def format_view_id(view: View) -> str:
    return f"v{view.view_id:08x}"


def format_clip_id(view: View) -> str:
    return f"c{view.clip.clip_id:08x}"


def encode_descriptors(descriptors: np.ndarray) -> np.ndarray:
    return np.rint(descriptors * np.float32(CODE_SCALE)).clip(-127, 127).astype(np.int8)


def encode_cells(
    columns: np.ndarray, rows: np.ndarray, side: Any, weights: np.ndarray, level: Any, colours: np.ndarray
) -> np.ndarray:
    """`View.cells` for cells of a grid that is `side` cells long."""
    x, y = ((index + 0.5) * 256 / side for index in (columns, rows))
    cells = np.stack(np.broadcast_arrays(x, y, 255 * weights, level, *colours.T), axis=1)
    return np.rint(cells).astype(np.uint8)


def scatter_cells(cells: np.ndarray, values: np.ndarray, grid_side: int) -> np.ndarray:
    """float32 (grid_side, grid_side, ...): the `values` of the full-size cells, and zero elsewhere."""
    is_full_size = cells[:, LEVEL] == 0
    columns, rows = cells[is_full_size, :2].T.astype(int) * grid_side // 256
    grid = np.zeros((grid_side, grid_side, *values.shape[1:]), np.float32)
    grid[rows, columns] = values[is_full_size]
    return grid
