"""A CSV file with a row for each box, as labelling tools and spreadsheets save it."""

import csv
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

lazy import charset_normalizer

from viewtrace.media.annotations.records import (
    Annotation,
    FloatBox,
    ImageRecord,
    parse_number,
    parse_size,
    prefix_parse_errors,
)
from viewtrace.media.file_types import read_file_start
from viewtrace.runtime.errors import InputError

# Each field's column names in order of preference, in lower case and without punctuation.
_COLUMN_NAMES = {
    "file": (
        "file",
        "filename",
        "filepath",
        "imagepath",
        "imagefile",
        "imagename",
        "image",
        "path",
        "imageid",
    ),
    "label": ("label", "labelname", "classname", "class", "categoryname", "category", "name"),
    "left": ("left", "xmin", "x1", "bboxx", "x"),
    "top": ("top", "ymin", "y1", "bboxy", "y"),
    "right": ("right", "xmax", "x2"),
    "bottom": ("bottom", "ymax", "y2"),
    "width": ("bboxwidth", "width", "w"),
    "height": ("bboxheight", "height", "h"),
    "image_width": ("imagewidth",),
    "image_height": ("imageheight",),
    "split": ("split", "subset"),
}
_CORNER_FIELDS, _EXTENT_FIELDS = ("left", "top", "right", "bottom"), ("left", "top", "width", "height")
_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class _Header(NamedTuple):
    delimiter: str
    row_number: int
    cells: list[str]
    columns: dict[str, int]  # by field
    box_fields: tuple[str, ...]


def select_table_files(files: Sequence[Path]) -> list[Path]:
    return [
        file
        for file in files
        if file.suffix.lower() in (".csv", ".tsv") and _find_header(read_file_start(file))
    ]


def read_table(file: Path) -> list[ImageRecord]:
    with prefix_parse_errors(file, csv.Error):
        header = _find_header(text := _read_text(file))
        if header is None:
            raise InputError(
                "no row names the columns file, label, left, top, right and bottom (or width and height)"
            )
        names = list(map(_normalize_name, header.cells))
        for column in header.columns.values():
            if names.count(names[column]) > 1:
                raise InputError(f"row {header.row_number}: two columns are named {header.cells[column]!r}")
        rows = list(csv.reader(StringIO(text, newline=""), delimiter=header.delimiter))
    records: dict[str, ImageRecord] = {}
    for number, cells in islice(enumerate(rows, start=1), header.row_number, None):
        if "".join(cells).strip() and cells != header.cells:  # Concatenated files repeat the header.
            with prefix_parse_errors(location := f"{file}: row {number}"):
                record = _read_row(file, location, cells, header)
            if (first := records.setdefault(record.names[0], record)) is not record:
                first.annotations.extend(record.annotations)
    return list(records.values())


def _read_text(file: Path) -> str:
    match = charset_normalizer.from_path(file, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV UTF-8")
    if match.encoding == "cp1252" and not match.raw.isascii():
        warnings.warn(
            f"{file} was read as Windows-1252. If labels are garbled, save it as UTF-8.", stacklevel=1
        )
    return str(match)


def _normalize_name(cell: str) -> str:
    """Without a unit in parentheses, as in "Left (px)"."""
    return re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower())


def _find_header(text: str) -> _Header | None:
    """The first row that names the required columns. Rows above it are titles."""
    for delimiter in _DELIMITERS:
        rows = csv.reader(StringIO(text, newline=""), delimiter=delimiter)
        with suppress(csv.Error):
            for number, cells in enumerate(islice(rows, _MAX_HEADER_ROW), start=1):
                names = list(map(_normalize_name, cells))
                columns = {
                    field: names.index(name)
                    for field, aliases in _COLUMN_NAMES.items()
                    for name in reversed(aliases)
                    if name in names
                }
                for box_fields in _CORNER_FIELDS, _EXTENT_FIELDS:
                    if columns.keys() >= {"file", "label", *box_fields}:
                        return _Header(delimiter, number, cells, columns, box_fields)
    return None


def _read_row(file: Path, location: str, cells: list[str], header: _Header) -> ImageRecord:
    if "".join(cells[len(header.cells) :]).strip():
        raise InputError(f"it has {len(cells)} cells, but the header has {len(header.cells)}")
    cells = cells + [""] * len(header.cells)
    values = {field: cells[column].strip() for field, column in header.columns.items()}
    if not values["file"]:
        raise InputError("the file name is empty")
    has_box = values["label"] or any(values[field] for field in header.box_fields)
    return ImageRecord(
        file,
        location,
        [values["file"]],
        [Annotation(values["label"], _read_box(values, header), location)] if has_box else [],
        _read_image_size(values, header),
        splits=frozenset([values.get("split", "").lower()]),
    )


def _read_image_size(values: dict[str, str], header: _Header) -> tuple[float, float] | None:
    if values.get("image_width") and values.get("image_height"):
        return parse_size(*(_parse_cell(values, field, header) for field in ("image_width", "image_height")))
    return None


def _read_box(values: dict[str, str], header: _Header) -> FloatBox:
    left, top, third, fourth = numbers = [_parse_cell(values, field, header) for field in header.box_fields]
    if 0 < max(numbers) <= 1.01 and min(numbers) > -1:
        raise InputError("the coordinates are in 0…1, but must be in pixels")
    return (
        (left, top, third, fourth)
        if header.box_fields == _CORNER_FIELDS
        else (left, top, left + third, top + fourth)
    )


def _parse_cell(values: dict[str, str], field: str, header: _Header) -> float:
    """A number with a decimal point or comma."""
    text, name = values[field], header.cells[header.columns[field]].strip()
    # No image has 100,000 pixels on a side. Only files with semicolons have points between thousands.
    if re.fullmatch(rf"[1-9]\d?[,{'.' * (header.delimiter == ';')}]\d{{3}}", text):
        raise InputError(f"{name} is {text!r}, which is ambiguous: save numbers without thousands separators")
    return parse_number(re.sub(r"^(-?\d*),(\d+)$", r"\1.\2", text), name)
