"""Pascal VOC: an XML file for each image."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from xml.etree import ElementTree

from viewtrace.media.annotations.records import (
    Annotation,
    FloatBox,
    ImageRecord,
    bound_polygon,
    parse_number,
    parse_size,
    prefix_parse_errors,
)
from viewtrace.media.file_types import read_file_start
from viewtrace.runtime.errors import InputError


def select_voc_files(files: Sequence[Path]) -> list[Path]:
    root_pattern = re.compile(r"[^<]*(<[?!][^>]*>\s*)*<annotation[\s>]")
    return [
        each for each in files if each.suffix.lower() == ".xml" and root_pattern.match(read_file_start(each))
    ]


def read_voc(file: Path) -> list[ImageRecord]:
    with prefix_parse_errors(file, ElementTree.ParseError, LookupError):
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise InputError(f"it is not Pascal VOC: its root element is <{root.tag}>, not <annotation>")
        size = parse_size(_get_text(root, "size/width"), _get_text(root, "size/height"))
    annotations = []
    for number, element in enumerate(root.iterfind("object"), start=1):
        with prefix_parse_errors(location := f"{file}: object {number}"):
            is_difficult = _get_text(element, "difficult").lower() in ("1", "true")
            annotations.append(
                Annotation(_get_text(element, "name"), _read_box(element), location, is_difficult)
            )
    # The stem has priority, because <filename> is stale after both files have been renamed.
    filename = _get_text(root, "filename")
    names = file.stem + PurePath(filename).suffix, file.stem, _get_text(root, "path"), filename
    return [ImageRecord(file, str(file), list(filter(None, names)), annotations, size)]


def _get_text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _read_box(element: ElementTree.Element) -> FloatBox:
    if element.find("bndbox") is None and (polygon := element.find("polygon")) is not None:
        return bound_polygon(each.text for each in polygon.iter() if re.fullmatch(r"[xy]\d*", each.tag))
    left, top, right, bottom = (
        parse_number(_get_text(element, f"bndbox/{tag}"), f"<{tag}>")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    return left, top, right, bottom
