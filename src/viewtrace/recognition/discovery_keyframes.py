"""The frames of a video that differ from their predecessors, and their embeddings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.backbones.base import Backbone, FeatureMap
from viewtrace.media.images import DecodedFrame, composite_on_black
from viewtrace.recognition.crops import crop_frame, embed_crop, find_main_object
from viewtrace.runtime.parallel import thread_map
from viewtrace.segmentation.masks import threshold_alpha

_GRID_SIZE = 32, 32
# Root mean square differences from the last keyframe on that grid, in grey levels.
_MIN_DIFFERENCE = 4  # Sensor noise averages out below this.
_MIN_EARLY_DIFFERENCE = 16  # within `_INTERVAL` of it, so that a cut or fast motion still gets a keyframe
_INTERVAL = 0.2  # seconds
_MIN_CONTRAST = 3  # grey levels: the standard deviation of a crop's cells, in some channel


class Keyframes(NamedTuple):
    embeddings: np.ndarray  # float32 (n, dimension), those of `Recognizer.transform`
    overviews: np.ndarray  # float16 (n, dimension), the same descriptor of the uncropped frame
    objectness: np.ndarray  # (n,): the maximum in the main object's crop; 0 if that has no contrast
    frame_counts: np.ndarray  # (n,): each keyframe and the near-duplicates that follow it


def describe_keyframes(backbone: Backbone, frames: Iterable[DecodedFrame]) -> Keyframes:
    """Read `frames` once. Only keyframes reach the backbone, and no pixels are retained."""
    frame_counts: list[int] = []

    def select_keyframes() -> Iterator[np.ndarray]:
        last_time, last_cells = 0.0, None
        for frame, _, time in frames:
            cells = cv2.resize(composite_on_black(frame), _GRID_SIZE, interpolation=cv2.INTER_AREA)
            is_early = time is not None and 0 < time - last_time < _INTERVAL
            difference = np.inf if last_cells is None else cv2.norm(cells, last_cells) / cells.size**0.5
            if difference < (_MIN_EARLY_DIFFERENCE if is_early else _MIN_DIFFERENCE):
                frame_counts[-1] += 1
            else:
                last_time, last_cells = time or 0, cells
                frame_counts.append(1)
                yield frame

    # `fromiter` grows one buffer, so no row is in memory twice.
    length = backbone.descriptor_lengths[-1]
    fields = [("embedding", np.float32, length), ("overview", np.float16, length), ("objectness", np.float32)]
    descriptions = thread_map(lambda frame: describe_frame(backbone, frame), select_keyframes(), None)
    rows = np.fromiter(descriptions, np.dtype(fields, align=True))
    return Keyframes(rows["embedding"], rows["overview"], rows["objectness"], np.array(frame_counts, np.intp))


def describe_frame(backbone: Backbone, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The embeddings of the main object's crop and of the overview, and the crop's objectness."""
    frame = threshold_alpha(frame)
    overview, pose = find_main_object(backbone, frame)
    crop = crop_frame(backbone, frame, pose)
    return embed_crop(backbone, crop), embed_crop(backbone, overview), _measure_objectness(crop.features)


def _measure_objectness(features: FeatureMap) -> float:
    # The backbone takes faint texture in a plain backdrop for an object.
    colours = features.colours[features.coverage == features.coverage.max(), :3]
    has_contrast = colours.std(axis=0).max() >= _MIN_CONTRAST
    return float(np.max(features.objectness * features.coverage)) if has_contrast else 0
