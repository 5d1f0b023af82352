"""Regions of a frame, resampled and described by the backbone."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
lazy import cv2

from viewtrace.backbones.base import Backbone, FeatureMap, normalize
from viewtrace.ops.views import Box, MaskedObject, Pose, warp_view
from viewtrace.runtime.parallel import locked_cached_property
lazy from viewtrace.segmentation.single_image import isolate_object

OBJECT_LEVEL = 0.4  # the share of the highest objectness from which a cell is part of the object
OVERVIEW_SIDE = 224  # A smaller one frames objects less exactly, which costs 2 points on real photos.
MARGIN = 1.1  # a crop's side, over that of its object


@dataclass(eq=False)
class Crop:
    """Points are complex numbers x + iy, in the crop's pixels from its centre.

    Attributes:
        pose: where the crop lies in the frame.
        mask_box: if the object was cut out of the frame, its box there.
        kind: how its object was chosen. It is "salient" by the backbone's objectness, "aligned" with a taught
            view, "outlined" by a mask, or the "whole" frame.
    """

    features: FeatureMap
    pose: Pose
    frame_size: tuple[int, int]  # width, height
    has_alpha: bool  # whether the frame has
    mask_box: Box | None = None
    kind: Literal["salient", "aligned", "outlined", "whole"] = "salient"

    @locked_cached_property
    def points(self) -> np.ndarray:
        """complex64 (rows, columns): the centres of the cells."""
        y, x = (np.arange(count) - (count - 1) / 2 for count in self.features.coverage.shape)
        return (self.features.stride * (x + 1j * y[:, None])).astype(np.complex64)

    def find_object_box(self, weights: np.ndarray) -> Box:
        """The bounds, in the frame, of the connected region that has the most weight."""
        zoom = 4
        smooth = cv2.resize(weights, None, fx=zoom, fy=zoom)
        is_object = smooth >= OBJECT_LEVEL * smooth.max()
        regions = cv2.connectedComponents(is_object.view(np.uint8))[1].astype(np.intp)
        rows, columns = np.nonzero(regions == 1 + np.bincount(regions.ravel(), smooth.ravel())[1:].argmax())
        points = (columns + 1j * rows + 0.5 + 0.5j - complex(*smooth.shape[::-1]) / 2) / zoom
        return self.bound_points(self.pose.centre + self.pose.step * self.features.stride * points)

    def bound_points(self, points: np.ndarray) -> Box:
        """The box of points in the frame's pixels: inside the frame, and not empty."""
        width, height = self.frame_size
        left, top = min(max(points.real.min(), 0), width - 1), min(max(points.imag.min(), 0), height - 1)
        right = min(max(points.real.max(), left + 1), width)
        bottom = min(max(points.imag.max(), top + 1), height)
        return float(left), float(top), float(right), float(bottom)


def frame_box(box: Box, frame_size: tuple[int, int], side: int) -> Pose:
    """The pose of an upright crop of `side` pixels around a box, with a margin if the frame has room."""
    centre, step = Pose.around(box, side)
    return Pose(centre, min(abs(step) * MARGIN, max(frame_size) / side) + 0j)


def crop_frame(
    backbone: Backbone, frame: np.ndarray, pose: Pose, shape: tuple[int, int] | None = None
) -> Crop:
    """`shape` is (height, width); by default the backbone's square."""
    view = warp_view(frame, pose, *shape or (backbone.config.side,) * 2)
    return create_crop(backbone.describe(view), pose, frame)


def create_crop(features: FeatureMap, pose: Pose, frame: np.ndarray) -> Crop:
    return Crop(features, pose, (frame.shape[1], frame.shape[0]), frame.shape[2] == 4)


def find_main_object(backbone: Backbone, frame: np.ndarray) -> tuple[Crop, Pose]:
    """An overview of the whole frame, and the pose of an upright crop around what its objectness marks."""
    overview = crop_whole_frame(backbone, frame, side=OVERVIEW_SIDE)
    box = overview.find_object_box(overview.features.weights)
    return overview, frame_box(box, overview.frame_size, backbone.config.side)


def crop_main_object(backbone: Backbone, frame: np.ndarray) -> Crop:
    return crop_frame(backbone, frame, find_main_object(backbone, frame)[1])


def mask_main_object(frame: np.ndarray) -> MaskedObject:
    """Without objectness: what alpha or a plain backdrop outlines, or else the whole frame."""
    height, width = frame.shape[:2]
    return isolate_object(frame) or MaskedObject.of(
        frame, np.ones((height, width), bool), (0, 0, width, height)
    )


def crop_aligned(backbone: Backbone, frame: np.ndarray, pose: Pose) -> Crop:
    """At the pose of a taught view."""
    return replace(crop_frame(backbone, frame, pose), kind="aligned")


def crop_masked_object(
    backbone: Backbone, masked_object: MaskedObject, frame: np.ndarray, roll: float = 0
) -> Crop:
    side = backbone.config.side
    pose = masked_object.pose(roll, side)
    features = backbone.describe(warp_view(masked_object.pixels, pose, side, side))
    origin, (height, width) = Pose(complex(*masked_object.box[:2]), 1), frame.shape[:2]
    is_whole = masked_object.box == (0, 0, width, height) and masked_object.pixels[..., 3].all()
    return Crop(
        features,
        origin.then(pose),
        (width, height),
        frame.shape[2] == 4,
        masked_object.box,
        "whole" if is_whole else "outlined",
    )


def crop_whole_frame(
    backbone: Backbone, frame: np.ndarray, step: float | None = None, roll: float = 0, side: int | None = None
) -> Crop:
    """At about `step` frame pixels to a crop pixel; by default, with the area of a square of `side`."""
    config, (height, width) = backbone.config, frame.shape[:2]
    cosine, sine = abs(math.cos(math.radians(roll))), abs(math.sin(math.radians(roll)))
    lengths = height * cosine + width * sine, width * cosine + height * sine
    step = step or max(math.sqrt(lengths[0] * lengths[1]), max(lengths) / 1.5) / (side or config.side)
    rows, columns = (
        max(1, round(length / step / config.granularity)) * config.granularity for length in lengths
    )
    pose = Pose(complex(width, height) / 2, max(lengths[0] / rows, lengths[1] / columns)).changed(roll=roll)
    return crop_frame(backbone, frame, pose, (rows, columns))


def embed_frame(backbone: Backbone, frame: np.ndarray) -> np.ndarray:
    """`embed_crop` of the main object."""
    if backbone.config.estimates_objectness:
        return embed_crop(backbone, crop_main_object(backbone, frame))
    return embed_crop(backbone, crop_masked_object(backbone, mask_main_object(frame), frame))


def embed_crop(backbone: Backbone, crop: Crop) -> np.ndarray:
    """Its global descriptor that ignores the light, at unit length."""
    features = crop.features
    return normalize(features.pool(features.weights, backbone.config.light_invariant_head) + np.float32(1e-9))
