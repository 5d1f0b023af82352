"""Boxes, poses and warps. Pixel (row, column) covers x in column…column+1 and y in row…row+1."""

import cmath
import math
from typing import NamedTuple

import numpy as np
lazy import cv2

Box = tuple[float, float, float, float]

VIEW_SIDE = 128  # of the views that the learned backbone and a user's function get
OPPONENT_AXES = np.array([[1 / 3, 1, 0.5], [1 / 3, -1, 0.5], [1 / 3, 0, -1]], np.float32)
_MAX_STEP = 1.5  # frame pixels between bilinear samples; more would alias
# By a pixel's brightest channel: black is raised a little, or a masked black object would lose its outline.
_BLACK_LIFT = ((48 - np.arange(256).clip(0, 48)) // 3).astype(np.uint8)


class Pose(NamedTuple):
    """A similarity transform from a view to a frame. Points are complex numbers, x + iy.

    The view's point p, measured from its centre, is the frame's point `centre + step * p`:
    so abs(step) is the frame's pixels per view pixel, and its phase is the roll.
    """

    centre: complex
    step: complex

    @classmethod
    def around(cls, box: Box, size: int) -> Pose:
        """The smallest upright square of `size` view pixels that contains `box`."""
        left, top, right, bottom = box
        side = max(right - left, bottom - top)
        return cls(complex(left + right, top + bottom) / 2, complex(side / size))

    def then(self, inner: Pose) -> Pose:
        """The composition with `inner`, which is a pose within this view."""
        return Pose(self.centre + self.step * inner.centre, self.step * inner.step)

    def invert(self) -> Pose:
        return Pose(-self.centre / self.step, 1 / self.step)

    def changed(self, zoom: float = 1, roll: float = 0) -> Pose:
        """A pose that magnifies by `zoom` and rotates by `roll` degrees."""
        return Pose(self.centre, self.step * cmath.rect(1 / zoom, math.radians(roll)))


class MaskedObject(NamedTuple):
    """An object without its surroundings."""

    pixels: np.ndarray  # uint8 RGBA (height, width, 4) of the box, transparent black off the object
    box: tuple[int, int, int, int]

    @classmethod
    def of(cls, frame: np.ndarray, mask: np.ndarray, box: tuple[int, int, int, int]) -> MaskedObject:
        left, top, right, bottom = box
        channels = cv2.split(frame[top:bottom, left:right])[:3]
        lift = _BLACK_LIFT[np.maximum.reduce(channels)]
        pixels = cv2.merge([*(channel + lift for channel in channels), np.full_like(lift, 255)])
        return cls(cv2.copyTo(pixels, mask[top:bottom, left:right].astype(np.uint8)), box)

    def pose(self, roll: float = 0, side: int = VIEW_SIDE) -> Pose:
        """The smallest view of `side` pixels that contains the object."""
        height, width, _ = self.pixels.shape
        if roll:
            return find_tight_pose(self.pixels, roll, side=side)
        return Pose.around((0, 0, width, height), side)


def compute_overlap(first: Box, second: Box, of_smaller: bool = False) -> float:
    """The area of the intersection, over that of the union (IoU) or of the smaller box."""
    width, height = (max(0, min(first[i + 2], second[i + 2]) - max(first[i], second[i])) for i in (0, 1))
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (first, second)]
    return width * height / max(1, min(areas) if of_smaller else sum(areas) - width * height)


def warp_view(frame: np.ndarray, pose: Pose, height: int, width: int, stretch: complex = 0) -> np.ndarray:
    """The uint8 RGBA view (height, width, 4) of an RGB or RGBA frame; transparent black outside the frame.

    With `stretch`, the view's point p is read from p + stretch · conj(p).
    """
    x_axis, y_axis = pose.step * (1 + stretch), pose.step * 1j * (1 - stretch)
    origin = pose.centre - (x_axis * width + y_axis * height) / 2
    corners = origin + np.array([0, x_axis * width, y_axis * height, x_axis * width + y_axis * height])
    low, high = (np.array([each(corners.real), each(corners.imag)]) for each in (np.min, np.max))
    padding, frame_size = 1 + abs(pose.step), frame.shape[1::-1]
    (left, top), (right, bottom) = np.clip([low - padding, high + padding], 0, frame_size).astype(int)
    if left == right or top == bottom:
        return np.zeros((height, width, 4), np.uint8)

    # Against aliasing, a large region is first reduced by an integer, and the rest is supersampled.
    region = frame[top:bottom, left:right]
    reduction = max(1, min(int(abs(pose.step) / _MAX_STEP), *region.shape[:2]))
    if reduction > 1:
        region = cv2.resize(region, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)
    region = cv2.cvtColor(region, cv2.COLOR_RGB2RGBA) if region.shape[2] == 3 else region
    taps = 1 if abs(pose.step) <= _MAX_STEP else 2
    first_sample = origin - complex(left, top) + (x_axis + y_axis) / (2 * taps)
    columns = np.array([x_axis / taps, y_axis / taps, first_sample]) / reduction - [0, 0, 0.5 + 0.5j]
    matrix, size = np.array([columns.real, columns.imag]), (taps * width, taps * height)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(region, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    if (low < 0).any() or (high > frame_size).any():
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        view = cv2.copyTo(
            view, cv2.warpAffine(np.ones(region.shape[:2], np.uint8), matrix, size, flags=flags)
        )
    return view if taps == 1 else cv2.resize(view, (width, height), interpolation=cv2.INTER_AREA)


def resize_view(view: np.ndarray, side: int) -> np.ndarray:
    """A square RGBA view at another size."""
    if len(view) == side:
        return view
    return warp_view(view, Pose.around((0, 0, len(view), len(view)), side), side, side)


def remove_colour(image: np.ndarray) -> np.ndarray:
    """An RGB or RGBA image with its luma in all three colour channels."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.dstack([grey, grey, grey, image[..., 3:]])


def compute_log_opponents(colours: np.ndarray) -> np.ndarray:
    """Brightness and two opponent colours of RGB (..., 3), on a scale where light is an offset."""
    return np.log(colours + np.float32(25)) @ OPPONENT_AXES


def is_colourless(colours: np.ndarray) -> bool:
    """Whether RGB `colours` (..., 3) come from a monochrome camera."""
    return bool(np.abs(np.diff(colours[..., :3].astype(np.float32))).max() <= 1)


def find_tight_pose(pixels: np.ndarray, roll: float, stretch: complex = 0, side: int = VIEW_SIDE) -> Pose:
    """The smallest rolled and stretched view that contains the opaque part of an RGBA image."""
    rotation, is_opaque = cmath.rect(1, math.radians(roll)), pixels[..., 3] >= 128
    rows = np.flatnonzero(is_opaque.any(axis=1))
    # The two ends of each row include every extreme point.
    ends = np.array(
        [is_opaque[rows].argmax(axis=1), pixels.shape[1] - 1 - is_opaque[rows, ::-1].argmax(axis=1)]
    )
    points = ((ends + 1j * rows if len(rows) else np.zeros(1)) + 0.5 + 0.5j) / rotation
    points = (points - stretch * points.conj()) / (1 - abs(stretch) ** 2)
    box = points.real.min() - 0.5, points.imag.min() - 0.5, points.real.max() + 0.5, points.imag.max() + 0.5
    centre, step = Pose.around(box, side)
    return Pose(rotation * (centre + stretch * centre.conjugate()), rotation * step)
