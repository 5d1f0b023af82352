"""Annotated images → a crop for each box, and clips of those crops."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from viewtrace.media.annotations.records import AnnotatedImage, FloatBox
from viewtrace.media.clips import AnnotatedFrame, Clip, escape_undecodable_bytes
from viewtrace.media.images import DEFAULT_MIN_SIDE, DecodedFrame, as_decoded_frame, as_frame

# Around a box, as shares of its longer side. Segmentation needs to see the surroundings.
TRAINING_MARGIN, TEST_MARGIN = 0.5, 0.05
_MAX_CACHE_BYTES = 1_000_000_000


def create_clips(images: Iterable[AnnotatedImage]) -> list[Clip]:
    """A clip for each label, with a frame for each of its boxes."""
    images_by_label, cache = defaultdict(list), _CropCache()
    for image in images:
        for label in dict.fromkeys(each.label for each in image.objects):
            images_by_label[label].append(image)
    return [
        Clip(
            label, partial(_read_clip, label, each, cache), escape_undecodable_bytes(str(each[0].path.parent))
        )
        for label, each in images_by_label.items()
    ]


def read_crops(image: AnnotatedImage, margin: float) -> list[AnnotatedFrame]:
    """A crop for each of `image.objects`. The image is reduced as far as its smallest box allows."""
    boxes = [each.box for each in image.objects]
    if not boxes:
        return []
    min_side = math.ceil(DEFAULT_MIN_SIDE * min(image.size) / min(map(_measure_longer_side, boxes)))
    decoded = as_decoded_frame(image.path, min_side)
    return [crop_box(decoded, box, margin) for box in boxes]


def crop_box(decoded: DecodedFrame, box: FloatBox, margin: float) -> AnnotatedFrame:
    """A copy of `box`, which is in the original's pixels, and of its margin. Its box is in the copy's."""
    height, width = decoded.frame.shape[:2]
    left, top, right, bottom = decoded.from_original(box)
    left, top = min(left, width - 1), min(top, height - 1)
    right, bottom = max(right, left + 1), max(bottom, top + 1)
    padding = round(margin * _measure_longer_side((left, top, right, bottom)))
    x, y = max(0, left - padding), max(0, top - padding)
    frame = as_frame(decoded.frame[y : bottom + padding, x : right + padding].copy())
    return AnnotatedFrame(frame, box=(left - x, top - y, right - x, bottom - y))


class _CropCache:
    """Labels are taught in turn, so an image with several of them would be decoded once for each."""

    def __init__(self) -> None:
        self._crops: dict[AnnotatedImage, list[AnnotatedFrame]] = {}
        self._byte_count = 0

    def get_crops(self, image: AnnotatedImage) -> list[AnnotatedFrame]:
        if crops := self._crops.get(image):
            return crops
        crops = read_crops(image, TRAINING_MARGIN)
        # Nothing is evicted: every label scans the images in order, which defeats an LRU policy.
        if self._byte_count < _MAX_CACHE_BYTES and len({each.label for each in image.objects}) > 1:
            self._crops[image] = crops
            self._byte_count += sum(crop.frame.nbytes for crop in crops)
        return crops


def _read_clip(label: str, images: list[AnnotatedImage], cache: _CropCache) -> Iterator[AnnotatedFrame]:
    for image in images:
        pairs = zip(image.objects, cache.get_crops(image), strict=True)
        yield from (crop for annotation, crop in pairs if annotation.label == label)


def _measure_longer_side(box: FloatBox) -> float:
    return max(box[2] - box[0], box[3] - box[1])
