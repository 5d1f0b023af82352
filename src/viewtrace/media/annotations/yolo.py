"""YOLO: a text file of normalised boxes for each image, and a file of class names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

lazy import yaml

from viewtrace.media.annotations.file_index import FileIndex, join_paths, parse_foreign_path
from viewtrace.media.annotations.records import (
    Annotation,
    FloatBox,
    ImageRecord,
    bound_polygon,
    parse_number,
    prefix_parse_errors,
)
from viewtrace.media.annotations.split_selection import read_image_list
from viewtrace.media.file_types import read_file_start
from viewtrace.runtime.errors import InputError, prefix_errors

_MAX_PARENT_COUNT = 2  # A source such as images/train/ is this far below its class names.
_LABEL_LINE = re.compile(r"\W*\d[\d.]*([ \t]+[\d.eE+-]+){4}")
_MAX_COORDINATE = 1.5  # Boxes may extend beyond the image, but larger values are pixels.


class _Config(NamedTuple):
    file: Path
    labels: dict[int, str]
    settings: dict[str, Any]  # Ultralytics' other keys


def is_class_file(path: Path) -> bool:
    """Whether a file of this name may list the classes."""
    return _is_yaml(path) or path.suffix in (".names", ".labels") or path.name.lower() == "classes.txt"


def read_yolo(index: FileIndex, class_file: Path | None = None) -> list[ImageRecord]:
    """The images of `index` that have labels. Without `class_file`, each uses the one that is nearest."""
    read_config, list_splits = cache(_read_config), cache(lambda file: _list_splits(read_config(file), index))
    top = join_paths(index.root, "../" * _MAX_PARENT_COUNT).absolute()

    @cache
    def find_class_file(directory: Path) -> Path | None:
        parent = join_paths(directory, "..")
        is_top = directory.resolve() in (top.resolve(), parent.resolve())
        return class_file or _find_class_file(directory) or (None if is_top else find_class_file(parent))

    # Given by itself, a configuration may name directories elsewhere.
    images = (list(list_splits(class_file)) if class_file else []) or index.images
    label_files = {image: _find_label_file(image) for image in images}
    labelled_directories = {image.parent for image, file in label_files.items() if file}
    class_files = {
        image: find_class_file((file or image).parent)
        for image, file in label_files.items()
        if file or image.parent in labelled_directories
    }
    # Text files beside images are often captions.
    label_starts = (
        read_file_start(file) for image, file in label_files.items() if file and class_files[image]
    )
    if not (class_file or any(map(_LABEL_LINE.match, label_starts))):
        return []
    records = []
    for image, file in class_files.items():
        annotations = []
        if label_file := label_files[image]:
            if file is None:
                raise InputError(f"{label_file}: no data.yaml or classes.txt names its classes")
            annotations = list(_read_label_file(label_file, read_config(file)))
        splits = frozenset(list_splits(file).get(image, ()) if file else ())
        source = label_file or image
        records.append(ImageRecord(source, str(source), [], annotations, None, True, splits, image))
    return records


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _find_class_file(directory: Path) -> Path | None:
    files = [file for file in directory.glob("[!.]*") if is_class_file(file) and file.is_file()]
    files.sort(key=lambda file: (not _is_yaml(file), file.stem != "data", file))
    has_names = re.compile(rb"^\W*names\W*:", re.MULTILINE).search
    return next((file for file in files if not _is_yaml(file) or has_names(file.read_bytes())), None)


def _find_label_file(image: Path) -> Path | None:
    """At the same path below labels/ as the image has below images/, or else beside the image."""
    candidates, parts = [image.with_suffix(".txt")], image.absolute().with_suffix(".txt").parts
    if "images" in parts:
        depth = parts[::-1].index("images")
        candidates.insert(0, join_paths(image.parent, Path("../" * depth, "labels", *parts[-depth:])))
    return next(filter(Path.is_file, candidates), None)


def _read_config(file: Path) -> _Config:
    with prefix_parse_errors(file, yaml.YAMLError):
        text = file.read_text(encoding="utf-8-sig")
        # BaseLoader gives strings only, so that a class called "no" or "007" keeps its name.
        settings = yaml.load(text, yaml.BaseLoader) if _is_yaml(file) else {"names": text.splitlines()}
        names = settings.get("names") if isinstance(settings, dict) else None
        if not isinstance(names, list | dict):
            raise InputError("it has no `names`, the list of a YOLO data set's classes")
        entries = names.items() if isinstance(names, dict) else enumerate(names)
        return _Config(file, {int(number): str(name) for number, name in entries}, settings)


def _list_splits(config: _Config, index: FileIndex) -> dict[Path, set[str]]:
    """The splits that the configuration assigns to each image."""
    splits = defaultdict(set)
    for split in "train", "val", "test":
        entries = config.settings.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if path := _find_entry(config, str(entry)):
                for image in FileIndex(path).images if path.is_dir() else read_image_list(path, index):
                    splits[image].add(split)
    return splits


def _find_entry(config: _Config, entry: str) -> Path | None:
    """The longest end of `entry` that exists. Roboflow writes "../train/images" for "train/images"."""
    directory, name = config.file.parent, parse_foreign_path(entry)
    parts = [part for part in name.parts if part not in ("/", "..")]
    endings = [directory.joinpath(*parts[start:]) for start in range(len(parts))]
    literal = join_paths(directory / str(config.settings.get("path", "")), name)
    return next(filter(Path.exists, [*endings[:1], literal, *endings[1:]]), None)


def _read_label_file(file: Path, config: _Config) -> Iterator[Annotation]:
    with prefix_errors(file, UnicodeError):
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    for number, line in enumerate(lines, start=1):
        if line.strip():
            with prefix_errors(location := f"{file}: line {number}"):
                class_text, *values = line.split()
                class_number = parse_number(class_text, "the class")
                if class_number not in config.labels:
                    raise InputError(f"{config.file} has no class {class_text}")
                box = _read_box(values[:4] if "kpt_shape" in config.settings else values)
            yield Annotation(config.labels[int(class_number)], box, location)


def _read_box(values: list[str]) -> FloatBox:
    if len(values) < 4:
        raise InputError(f"expected class, x, y, width and height, but there are {1 + len(values)} values")
    if len(values) > 5:
        box = bound_polygon(values)
    else:  # A fifth value is a confidence or a track id.
        x, y, width, height = map(parse_number, values[:4])
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if max(box) > _MAX_COORDINATE:
        raise InputError(f"coordinates must be in 0…1, but the box extends to {max(box):g}")
    return box
