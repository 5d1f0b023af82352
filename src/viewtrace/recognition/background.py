"""Learning what is not an object. Such codes compete with the objects' own, and vote for nothing."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from viewtrace.backbones.base import Backbone
from viewtrace.ops.index import Index
from viewtrace.ops.views import Box
from viewtrace.recognition.crops import crop_aligned, crop_whole_frame
from viewtrace.recognition.evidence import Evidence
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.scanning import choose_coarse_step, scan_frame
from viewtrace.recognition.view import CODE_SCALE, encode_descriptors
from viewtrace.runtime.parallel import thread_map

_LONG_SIDES = 640, 420, 280, 160  # A scene is seen at many sizes, while scanning and in crops.
_MIN_FRAME_SIDE = 256
_DISTRACTOR_COUNT = 3


def describe_background(
    backbone: Backbone, frame: np.ndarray, known: Sequence[np.ndarray], mistakes: Iterable[Evidence]
) -> np.ndarray:
    """The codes of a frame, and of the crops that were `mistakes`, that repeat none of the `known` codes."""
    # A crop enlarges its object, and so may match a taught view better than the frame's own cells.
    parts = (each.crop.features.descriptors[each.cells] for each in mistakes)
    descriptors = np.concatenate([_describe_scene(backbone, frame, _LONG_SIDES), *parts])
    if known and len(descriptors):
        _, similarities = Index.from_codes(np.concatenate(known), CODE_SCALE).search(descriptors, 1)
        descriptors = descriptors[similarities[:, 0] < backbone.config.duplicate_similarity - 0.04]
    return _encode_unordered(descriptors)


def describe_surroundings(backbone: Backbone, frame: np.ndarray, box: Box) -> np.ndarray | None:
    """The codes of a frame outside the object's box; None if there is little else in it."""
    scene = _mask_out_box(frame, box)
    return None if scene is None else _encode_unordered(_describe_scene(backbone, scene, _LONG_SIDES[::2]))


def describe_distractors(gallery: Gallery, frame: np.ndarray, box: Box) -> np.ndarray | None:
    """The codes of what most resembles the gallery's object outside its box, at the size of a taught view."""
    if (scene := _mask_out_box(frame, box)) is None:
        return None
    proposals = list(
        islice(scan_frame(gallery, scene, (0,), min_step=choose_coarse_step(scene)), _DISTRACTOR_COUNT)
    )
    crops = thread_map(
        lambda each: crop_aligned(gallery.backbone, scene, each.pose).features, proposals, None
    )
    parts = [each.descriptors[(each.coverage > 0.8) & (each.weights > 0.2)] for each in crops]
    return _encode_unordered(np.concatenate(parts)) if parts else None


def _mask_out_box(frame: np.ndarray, box: Box) -> np.ndarray | None:
    """The frame as RGBA, transparent in the box and a margin."""
    (height, width), (left, top, right, bottom) = frame.shape[:2], map(round, box)
    is_mostly_object = (right - left) * (bottom - top) > 0.5 * width * height
    if frame.shape[2] == 4 or max(width, height) < _MIN_FRAME_SIDE or is_mostly_object:
        return None
    margin = max(right - left, bottom - top) // 6
    scene = np.dstack([frame, np.full((height, width), 255, np.uint8)])
    scene[max(0, top - margin) : bottom + margin, max(0, left - margin) : right + margin] = 0
    return scene


def select_novel_codes(backbone: Backbone, codes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The `codes` that resemble none of the `known`, and no earlier one of their own."""
    vectors = np.concatenate([known, codes]) / np.float32(CODE_SCALE)
    cosines = np.tril(vectors[len(known) :] @ vectors.T, len(known) - 1)
    return codes[cosines.max(axis=1, initial=0) < (1 + backbone.config.null_similarity) / 2 + 0.05]


def _describe_scene(backbone: Backbone, frame: np.ndarray, long_sides: Sequence[int]) -> np.ndarray:
    """The descriptors of the opaque cells, at each size."""
    steps = sorted({max(1, max(frame.shape[:2]) / side) for side in long_sides})
    sizes = (crop_whole_frame(backbone, frame, step).features for step in steps)
    return np.concatenate([each.descriptors[each.coverage > 0.8] for each in sizes])


def _encode_unordered(descriptors: np.ndarray) -> np.ndarray:
    """Without their positions and their order, the codes cannot be put back into an image."""
    return np.unique(encode_descriptors(descriptors), axis=0)
