"""What the readers of all formats return, and its conversion to boxes in an upright image's pixels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from viewtrace.media.clips import check_labels, normalize_label
from viewtrace.media.images import read_geometry
from viewtrace.runtime.errors import InputError, prefix_errors

FloatBox = tuple[float, float, float, float]  # left, top, right, bottom

_ASPECT_RATIO_TOLERANCE = 0.02


class Annotation(NamedTuple):
    label: Any  # text, until it is converted for a model with integer labels
    box: FloatBox
    location: str = ""  # the file and the row, for messages
    is_crowd: bool = False  # a region that is neither taught nor scored


class ImageRecord(NamedTuple):
    """An image as an annotation file describes it."""

    file: Path  # the annotation file
    location: str
    names: Sequence[str]  # what the image's file may be called, in order of preference
    annotations: list[Annotation]
    size: tuple[float, float] | None = None  # the (width, height) that the boxes refer to, if it is stated
    is_normalized: bool = False  # whether the coordinates are shares of the upright image's sides
    splits: frozenset[str] = frozenset()
    path: Path | None = None  # the image's file, once it is found


class AnnotatedImage(NamedTuple):
    """An image file with validated boxes in its upright pixels."""

    path: Path
    size: tuple[int, int]
    annotations: tuple[Annotation, ...]

    @property
    def objects(self) -> list[Annotation]:
        """The annotations that are not crowds."""
        return [each for each in self.annotations if not each.is_crowd]


@contextmanager
def prefix_parse_errors(location: object, *error_types: type[Exception]) -> Iterator[None]:
    """Report a missing key, or a value of the wrong type, as an `InputError` that names `location`."""
    with prefix_errors(location, AttributeError, RecursionError, TypeError, ValueError, *error_types):
        try:
            yield
        except KeyError as error:
            raise InputError(f"{error} is missing") from None


def parse_number(value: Any, name: str = "a coordinate") -> float:
    try:
        number = float(value)
    except OverflowError, TypeError, ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a number, not {value!r}")
    return number


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None if a side is absent or 0, as some tools write it."""
    size = parse_number(width or 0, "the image's width"), parse_number(height or 0, "the image's height")
    return size if min(size) > 0 else None


def bound_polygon(coordinates: Iterable[Any]) -> FloatBox:
    """The bounding box of x1, y1, x2, y2, ..."""
    values = list(map(parse_number, coordinates))
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"a polygon needs three or more x, y pairs, but has {len(values)} values")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def resolve_record(record: ImageRecord) -> AnnotatedImage:
    """Validate `record` against its image's header."""
    with prefix_errors(record.location):
        if record.path is None:
            raise InputError(f"the image {record.names[0]!r} was not found")
        size, orientation = read_geometry(record.path)
        reference_size = (1, 1) if record.is_normalized else record.size or size
        # Tools that ignore EXIF state the stored size, which differs only after a quarter turn.
        if record.is_normalized or _has_same_aspect_ratio(reference_size, size):
            orientation = 1
        elif orientation < 5 or not _has_same_aspect_ratio(reference_size, size[::-1]):
            raise InputError(
                f"the boxes are for an image of {reference_size[0]:g}×{reference_size[1]:g}, "
                f"but {record.path} is {size[0]}×{size[1]}"
            )
    annotations = []
    for annotation in record.annotations:
        with prefix_errors(annotation.location):
            if not annotation.label.strip():
                raise InputError("the label is empty")
            (label,) = check_labels([normalize_label(annotation.label.strip())])
            box = _convert_box(annotation.box, reference_size, orientation, size)
        annotations.append(annotation._replace(label=label, box=box))
    return AnnotatedImage(record.path, size, tuple(annotations))


def _has_same_aspect_ratio(first: Sequence[float], second: Sequence[float]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=_ASPECT_RATIO_TOLERANCE)


def _convert_box(
    box: FloatBox, reference_size: tuple[float, float], orientation: int, size: tuple[int, int]
) -> FloatBox:
    """Clip `box` to `reference_size`, apply the EXIF `orientation` (1, or 5 to 8), and scale it to `size`."""
    width, height = reference_size
    left, top, right, bottom = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
    if left >= right or top >= bottom:
        edges = "left {:g}, top {:g}, right {:g}, bottom {:g}".format(*box)
        raise InputError(f"the box ({edges}) covers nothing of its {width:g}×{height:g} image")
    if orientation >= 5:
        left, top, right, bottom, width, height = top, left, bottom, right, height, width
    if orientation in (6, 7):
        left, right = width - right, width - left
    if orientation in (7, 8):
        top, bottom = height - bottom, height - top
    scale_x, scale_y = size[0] / width, size[1] / height
    return left * scale_x, top * scale_y, right * scale_x, bottom * scale_y
