"""Training clips, each of which shows one object over time."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from viewtrace.media.collections import iterate_images
from viewtrace.media.images import DEFAULT_MIN_SIDE, Box, as_decoded_frame, as_frame, is_path
from viewtrace.media.video import decode_video, is_video, skip_duplicates
from viewtrace.runtime.errors import InputError, prefix_errors

Label = str | int


class AnnotatedFrame(NamedTuple):
    """A frame (H, W, 3 or 4) with the object's optional mask and box."""

    frame: np.ndarray
    mask: np.ndarray | None = None  # bool (height, width), true on the object
    box: Box | None = None  # (left, top, right, bottom), inside the frame and not empty


@dataclass(frozen=True)
class Clip:
    """One object over time. Iterating yields (frame, mask, box), decoded anew and lazily on each pass."""

    label: Any
    read: Callable[[], Iterable[AnnotatedFrame]]
    source: str = ""  # the file or directory that it comes from, for messages

    def __iter__(self) -> Iterator[AnnotatedFrame]:
        return iter(self.read())


class _Entry(NamedTuple):
    """One image or video, as the user gave it."""

    image: Any
    mask: Any
    box: Any

    def annotate_frame(self, frame: np.ndarray) -> AnnotatedFrame:
        with prefix_errors(self.image) if is_path(self.image) else nullcontext():
            return AnnotatedFrame(frame, _check_mask(self.mask, frame), _check_box(self.box, frame))


def split_clips(
    images: Any, labels: Any, sequences: Any = None, masks: Any = None, boxes: Any = None
) -> list[Clip]:
    """Check the arguments of `fit` and cut them into clips, in order of first appearance.

    A video among the images is a clip of its own; its mask or box is that of its first frame.
    """
    if is_path(images):
        raise InputError(
            "Expected many images but got a single path: wrap a file in a list, "
            "or learn a directory with `fit_clips(find_clips(directory))`."
        )
    images = list(iterate_images(images, len(labels) if isinstance(labels, Sized) else None))
    if not images:
        raise InputError("There are no images to learn from.")
    labels = check_labels(check_length(labels, "labels", len(images)))
    masks = [None] * len(images) if masks is None else check_length(masks, "masks", len(images))
    boxes = [None] * len(images) if boxes is None else check_length(boxes, "boxes", len(images))
    if sequences is None:
        sequences = accumulate((label != last for last, label in pairwise(labels)), initial=0)
    sequences = check_length(sequences, "sequences", len(images))
    groups: dict[tuple[Label, bool, Any], list[_Entry]] = {}
    for index, entry in enumerate(map(_Entry, images, masks, boxes, strict=False)):
        video = is_video(entry.image)
        groups.setdefault((labels[index], video, index if video else sequences[index]), []).append(entry)
    return [
        Clip(
            label, partial(_read_video if video else _read_images, entries), _describe_source(entries, label)
        )
        for (label, video, _), entries in groups.items()
    ]


def check_length(values: Any, name: str, count: int) -> list[Any]:
    """`values` as a list with an entry for each of `count` images."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a sequence with one entry for each image.")
    values = list(values)
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {name}.")
    return values


def check_labels(labels: Iterable[Any]) -> list[Label]:
    """Return the labels as all `str` or all `int`. Whole-number floats become `int`; text is made valid."""
    checked: list[Label] = []
    label: Any
    for label in labels:
        if isinstance(label, Real) and not isinstance(label, Integral) and not float(label).is_integer():
            raise InputError(f"Unknown label type: continuous. The label {label} is not a whole number.")
        if not isinstance(label, str | Real | np.bool_) or label == "":
            raise InputError(f"A label must be a non-empty string or an integer, not {label!r}.")
        label = escape_undecodable_bytes(str(label)) if isinstance(label, str) else int(cast(float, label))
        # NumPy drops trailing NULs, UTF-8 cannot encode surrogates, and `classes_` is int64.
        if isinstance(label, str) and re.search("[\0\ud800-\udfff]", label):
            raise InputError(f"A label must be valid Unicode text without NUL characters, not {label!r}.")
        if isinstance(label, int) and not -(2**63) <= label < 2**63:
            raise InputError(f"An integer label must fit in 64 signed bits, but {label} does not.")
        checked.append(label)
    if len(set(map(type, checked))) > 1:
        raise InputError("A model's labels must be all strings or all integers, not a mixture.")
    return checked


def migrate_labels(labels: Sequence[Any]) -> list[Any]:
    """Saved labels, with those that earlier releases accepted and `check_labels` refuses made into text."""
    if any(isinstance(label, int) and not -(2**63) <= label < 2**63 for label in labels):
        return list(map(str, labels))
    invalid = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
    return [
        invalid.sub(lambda match: ascii(match[0])[1:-1], each) if isinstance(each, str) else each
        for each in labels
    ]


def normalize_label(name: str) -> str:
    """A file name as valid text. macOS stores "é" as two characters; a label has the one that people type."""
    return unicodedata.normalize("NFC", escape_undecodable_bytes(name))


def escape_undecodable_bytes(name: str) -> str:
    r"""A file name as valid text: a byte that is not UTF-8, which Python keeps as a surrogate, is `\xNN`."""
    return re.sub("[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def _describe_source(entries: Sequence[_Entry], label: Label) -> str:
    first = entries[0].image
    source = (first if len(entries) == 1 else Path(first).parent) if is_path(first) else label
    return escape_undecodable_bytes(str(source))


def _choose_min_side(entries: Sequence[_Entry]) -> int | None:
    # Masks and boxes are in the original's pixels, and may mark an object too small to survive reduction.
    return DEFAULT_MIN_SIDE if all(entry.mask is None and entry.box is None for entry in entries) else None


def _read_images(entries: Sequence[_Entry]) -> Iterator[AnnotatedFrame]:
    min_side = _choose_min_side(entries)
    return (entry.annotate_frame(as_decoded_frame(entry.image, min_side).frame) for entry in entries)


def _read_video(entries: Sequence[_Entry]) -> Iterator[AnnotatedFrame]:
    (entry,) = entries
    for index, decoded in enumerate(skip_duplicates(decode_video(entry.image, _choose_min_side(entries)))):
        yield AnnotatedFrame(decoded.frame) if index else entry.annotate_frame(decoded.frame)


def _check_mask(mask: Any, frame: np.ndarray) -> np.ndarray | None:
    if mask is None:
        return None
    if not (isinstance(mask, np.ndarray) and mask.ndim == 2):
        mask = as_frame(mask)
        mask = mask[..., 3] if mask.shape[2] == 4 else mask.max(axis=2)
    if mask.shape != frame.shape[:2]:
        raise InputError(f"The mask has the shape {mask.shape}, but its image has {frame.shape[:2]}.")
    if not mask.max() > 0:
        raise InputError("The mask is empty: it must be true, or bright, on the object.")
    return np.ascontiguousarray(mask if mask.dtype == bool else mask > mask.max() / 2)


def _check_box(box: Any, frame: np.ndarray) -> Box | None:
    if box is None:
        return None
    try:
        left, top, right, bottom = (round(float(edge)) for edge in box)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"A box must be four numbers, (left, top, right, bottom), not {box!r}.") from None
    height, width = frame.shape[:2]
    clipped = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if clipped[0] >= clipped[2] or clipped[1] >= clipped[3]:
        raise InputError(
            f"The box (left {left}, top {top}, right {right}, bottom {bottom}) "
            f"covers nothing of its {width}×{height} image."
        )
    return clipped
