"""Detections → COCO or YOLO. People correct these files afterwards, so none is ever replaced."""

import json
import os
import shutil
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

lazy import yaml

from viewtrace.media.images import Box
from viewtrace.runtime.errors import InputError, prefix_errors


class ScoredBox(NamedTuple):
    class_index: int
    box: Box
    confidence: float


class CocoWriter:
    """Collects a COCO document, whose file names are relative to the images' common directory."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names
        self._images: dict[Path, tuple[tuple[int, int], Sequence[ScoredBox]]] = {}

    def add_image(self, path: Path, size: tuple[int, int], boxes: Sequence[ScoredBox]) -> None:
        self._images[path.parent.resolve() / path.name] = size, boxes

    def format_document(self) -> str:
        root = os.path.commonpath([path.parent for path in self._images]) if self._images else ""
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id, (path, ((width, height), boxes)) in enumerate(self._images.items(), start=1):
            file_name = path.relative_to(root).as_posix()
            images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
            for class_index, (left, top, right, bottom), confidence in boxes:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": class_index + 1,
                        "bbox": [left, top, right - left, bottom - top],
                        "area": (right - left) * (bottom - top),
                        "segmentation": [],
                        "iscrowd": 0,
                        "score": round(confidence, 4),
                    }
                )
        categories = [
            {"id": number, "name": name, "supercategory": ""}
            for number, name in enumerate(self._class_names, 1)
        ]
        info = {"description": "Model-labelled by viewtrace"}
        return json.dumps(
            {
                "info": info,
                "licenses": [],
                "categories": categories,
                "images": images,
                "annotations": annotations,
            }
        )


class YoloWriter:
    """Writes an Ultralytics data set, with copies of the images, into a new or empty directory."""

    def __init__(self, class_names: Sequence[str], directory: Path) -> None:
        self._images, self._labels = directory / "images/train", directory / "labels/train"
        self._sources: set[Path] = set()
        self._stems: set[str] = set()
        with prefix_errors(directory):
            if directory.exists() and any(directory.iterdir()):
                raise InputError("the directory is not empty. Choose a new one, or move it.")
            self._images.mkdir(parents=True)
            self._labels.mkdir(parents=True)
            # Ultralytics requires `val`.
            settings = {"train": "images/train", "val": "images/train", "names": dict(enumerate(class_names))}
            (directory / "data.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True), "utf-8")
            lines = (" ".join(name.splitlines()) + "\n" for name in class_names)
            (directory / "classes.txt").write_text("".join(lines), "utf-8")

    def add_image(self, path: Path, size: tuple[int, int], boxes: Sequence[ScoredBox]) -> None:
        if (source := path.parent.resolve() / path.name) in self._sources:
            return
        stems = chain([path.stem], (f"{path.stem}-{number}" for number in count(2)))
        stem = next(each for each in stems if each.casefold() not in self._stems)
        self._sources.add(source)
        self._stems.add(stem.casefold())
        width, height = size
        lines = (
            f"{class_index} {(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f} "
            f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}\n"
            for class_index, (left, top, right, bottom), _ in boxes
        )
        # The labels come first: after an interruption, an image without them would count as empty.
        (self._labels / f"{stem}.txt").write_text("".join(lines), "utf-8")
        shutil.copyfile(path, self._images / f"{stem}{path.suffix}")
