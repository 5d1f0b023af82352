"""Images of the worst mistakes. They are read a second time, so that evaluating need keep none."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from viewtrace.experiments.evaluation import Evaluation
from viewtrace.media.annotations.crops import TEST_MARGIN, crop_box
from viewtrace.media.annotations.records import FloatBox
from viewtrace.media.images import (
    LOCATE_MIN_SIDE,
    Box,
    DecodedFrame,
    as_decoded_frame,
    composite_on_black,
    scale_box,
)
from viewtrace.media.video import decode_video
from viewtrace.models.recognition import Recognition

MAX_SHOWN = 24
MAX_PER_PAIR = 2  # of one object with one best label, or a single bad video would fill the page

_SIDE = 256


class Origin(NamedTuple):
    """Where an image came from."""

    path: Path
    frame: int | None  # None for a photo
    box: FloatBox | None = None  # the annotated box that was cropped from the photo


class Mistake(NamedTuple):
    image: Image.Image
    origin: Origin
    label: Any
    recognition: Recognition


def select_worst_mistakes(evaluation: Evaluation, origins: Sequence[Origin]) -> list[Mistake]:
    """The worst first. `origins` has an entry for each image of the evaluation."""
    selected = list(islice(_limit_per_pair(evaluation), MAX_SHOWN))
    boxes = {origins[index]: evaluation.recognitions[index].box for index in selected}
    images = {
        origin: _draw_thumbnail(decoded, None if origin.box else boxes[origin])
        for origin, decoded in _read_frames(list(boxes))
    }
    return [
        Mistake(
            images[origins[index]], origins[index], evaluation.labels[index], evaluation.recognitions[index]
        )
        for index in selected
    ]


def _limit_per_pair(evaluation: Evaluation) -> Iterator[int]:
    pair_counts: Counter[tuple[Any, Any]] = Counter()
    for index in evaluation.list_mistakes():
        pair = evaluation.labels[index], evaluation.recognitions[index].best_label
        pair_counts[pair] += 1
        if pair_counts[pair] <= MAX_PER_PAIR:
            yield index


def _read_frames(origins: Sequence[Origin]) -> Iterator[tuple[Origin, DecodedFrame]]:
    """Each video is decoded once, and only as far as it is needed."""
    videos = defaultdict(set)
    for origin in origins:
        if origin.box:
            crop = crop_box(as_decoded_frame(origin.path, LOCATE_MIN_SIDE), origin.box, TEST_MARGIN)
            yield origin, as_decoded_frame(crop.frame)
        elif origin.frame is None:
            yield origin, as_decoded_frame(origin.path)
        else:
            videos[origin.path].add(origin.frame)
    for path, frames in videos.items():
        decoded_frames = enumerate(islice(decode_video(path), max(frames) + 1))
        yield from ((Origin(path, frame), decoded) for frame, decoded in decoded_frames if frame in frames)


def _draw_thumbnail(decoded: DecodedFrame, box: Box | None) -> Image.Image:
    """Create a thumbnail with `box` outlined."""
    image = Image.fromarray(composite_on_black(decoded.frame))
    image.thumbnail((_SIDE, _SIDE))
    if box and box != (0, 0, *decoded.size):
        outline = scale_box(box, image.width / decoded.size[0], image.height / decoded.size[1])
        ImageDraw.Draw(image).rectangle(outline, outline="#fbbf24", width=1 + max(image.size) // 200)
    return image
