"""COCO: one JSON file of images, categories and annotations."""

import json
import math
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from viewtrace.media.annotations.records import (
    Annotation,
    FloatBox,
    ImageRecord,
    bound_polygon,
    parse_number,
    parse_size,
    prefix_parse_errors,
)
from viewtrace.runtime.errors import InputError

_KEYS = "images", "categories", "annotations"


def select_coco_files(files: Sequence[Path]) -> list[Path]:
    """Those that look like COCO files, also if they are truncated."""
    files = [file for file in files if file.suffix.lower() == ".json"]
    # Beside these, captions and keypoints describe the same images again.
    files = [file for file in files if file.name.startswith("instances_")] or files
    pattern = re.compile(rf'"({"|".join(_KEYS)})"\s*:\s*\['.encode())
    return [file for file in files if len(set(pattern.findall(file.read_bytes()))) > 1]


def read_coco(file: Path) -> list[ImageRecord]:
    with prefix_parse_errors(file):
        document = json.loads(file.read_bytes())
        if not (isinstance(document, dict) and all(isinstance(document.get(key), list) for key in _KEYS)):
            raise InputError(f"it is not a COCO file, which has the lists {', '.join(_KEYS)}")
    labels: dict[Any, str] = {}
    for index, category in enumerate(document["categories"]):
        with prefix_parse_errors(f"{file}: categories[{index}]"):
            _add_entry(labels, category["id"], "" if category["name"] is None else str(category["name"]))
    records: dict[Any, ImageRecord] = {}
    for index, image in enumerate(document["images"]):
        with prefix_parse_errors(location := f"{file}: images[{index}]"):
            size = parse_size(image.get("width"), image.get("height"))
            _add_entry(records, image["id"], ImageRecord(file, location, [str(image["file_name"])], [], size))
    for index, entry in enumerate(document["annotations"]):
        with prefix_parse_errors(location := f"{file}: annotations[{index}]"):
            for key, known in ("image_id", records), ("category_id", labels):
                if entry[key] not in known:
                    raise InputError(f"{key} {entry[key]!r} is not defined")
            is_crowd = parse_number(entry.get("iscrowd") or 0, "iscrowd") != 0
            annotation = Annotation(labels[entry["category_id"]], _read_box(entry), location, is_crowd)
            records[entry["image_id"]].annotations.append(annotation)
    return list(records.values())


def _add_entry[T](entries: dict[Any, T], entry_id: Any, value: T) -> None:
    if entry_id in entries:
        raise InputError(f"the id {entry_id!r} is used twice")
    entries[entry_id] = value


def _read_box(entry: dict[str, Any]) -> FloatBox:
    bbox, polygons = entry.get("bbox"), entry.get("segmentation")
    if not any(bbox or ()) and polygons and isinstance(polygons, list):
        return bound_polygon(chain.from_iterable(polygons))
    if not (isinstance(bbox, list) and len(bbox) == 4):
        raise InputError(f"bbox must be [x, y, width, height], not {bbox!r}")
    left, top, width, height = map(parse_number, bbox)
    # CVAT stores a rotated rectangle as it was before the rotation about its centre.
    attributes = entry.get("attributes")
    degrees = attributes.get("rotation", 0) if isinstance(attributes, dict) else 0
    angle = math.radians(parse_number(degrees, "rotation"))
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    margin_x = (width * cosine + height * sine - width) / 2
    margin_y = (height * cosine + width * sine - height) / 2
    return left - margin_x, top - margin_y, left + width + margin_x, top + height + margin_y
