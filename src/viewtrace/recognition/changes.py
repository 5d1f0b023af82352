"""Where a stream's frame differs from an earlier one, on a grid of cells."""

import math

import numpy as np
lazy import cv2

from viewtrace.ops.views import Box

_CELL_SIDE, _MIN_CHANGE = 8, 10  # pixels; and the grey levels by which such a cell must change
UNSET = -256  # a cell that differs from every level


def reduce_frame(frame: np.ndarray) -> np.ndarray:
    """int16: each cell's mean colour."""
    height, width = (math.ceil(length / _CELL_SIDE) for length in frame.shape[:2])
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA).astype(np.int16)


def find_changes(before: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """bool (rows, columns)"""
    return np.abs(before - cells).max(axis=2) > _MIN_CHANGE


def select_cells(box: Box) -> tuple[slice, slice]:
    """The rows and columns of the cells that a box touches."""
    left, top, right, bottom = (max(0, edge / _CELL_SIDE) for edge in box)
    return np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


def bound_cells(is_selected: np.ndarray) -> Box:
    left, top, width, height = (_CELL_SIDE * each for each in cv2.boundingRect(is_selected.view(np.uint8)))
    return left, top, left + width, top + height
