"""Recognitions or events on standard output, flushed after each row."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from itertools import chain
from typing import Any

from viewtrace.cli.terminal import format_row, measure_column_width
from viewtrace.models.recognition import EMPTY_RECOGNITION, Recognition
from viewtrace.reports.text import escape_formula
lazy from viewtrace.cli.results import EventResult, FrameResult

_WriteCells = Callable[[Iterable[Any]], None]

_CSV_COLUMNS = (
    *("source", "frame", "label", "best_label", "confidence", "left", "top", "right", "bottom"),
    *("image_width", "image_height", "timestamp", "track_id", "view_id", "angle"),
)
_EVENT_COLUMNS = "source", "frame", "timestamp", "event", "track_id", "label"


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    coco = "coco"
    yolo = "yolo"


def create_row_writer(
    output_format: Format, labels: Sequence[Any], top: int
) -> Callable[[FrameResult], None]:
    """Print the header, if any, and return the function that prints a frame's rows with `top` candidates."""
    if output_format is Format.csv:
        ranked = [f"candidate_{rank}{suffix}" for rank in range(1, top + 1) for suffix in ("", "_confidence")]
        write_cells = _create_csv_writer([*_CSV_COLUMNS, *ranked])
    elif output_format is Format.table:
        columns = {
            "label": measure_column_width(["unknown", *labels]),
            "confidence": 10,
            "box": 19,
            "frame": 5,
        }
        write_cells = _create_table_writer(columns | {"source": 0, "candidates" if top else "": 0})

    def write_rows(result: FrameResult) -> None:
        for recognition in result.recognitions or [EMPTY_RECOGNITION]:
            fields = _get_fields(result, recognition, top)
            if output_format is Format.jsonl:
                _write_json(fields)
            else:
                write_cells(
                    _get_csv_cells(fields, top) if output_format is Format.csv else _get_table_cells(fields)
                )

    return write_rows


def create_event_writer(output_format: Format, labels: Sequence[Any]) -> Callable[[EventResult], None]:
    """Print the header, if any, and return the function that prints an event."""
    if output_format is Format.csv:
        write_cells = _create_csv_writer(_EVENT_COLUMNS)
    elif output_format is Format.table:
        label_width = measure_column_width(["unknown", *labels])
        write_cells = _create_table_writer(
            {"event": 8, "label": label_width, "track": 5, "frame": 5, "timestamp": 14, "source": 0}
        )

    def write_event(result: EventResult) -> None:
        source, (kind, track_id, label, frame, timestamp) = result
        cells = source, frame, _round_optional(timestamp, 3), kind, track_id, label
        if output_format is Format.jsonl:
            _write_json(dict(zip(_EVENT_COLUMNS, cells, strict=True)))
        elif output_format is Format.csv:
            write_cells(cells)
        else:
            seconds = None if timestamp is None else f"{timestamp:.3f}"
            write_cells([kind, "unknown" if label is None else label, track_id, frame, seconds, source])

    return write_event


def _round_optional(value: float | None, digit_count: int) -> float | None:
    return None if value is None else round(value, digit_count)


def _get_fields(result: FrameResult, recognition: Recognition, top: int) -> dict[str, Any]:
    candidates = [
        {"label": label, "confidence": round(each, 4)} for label, each in recognition.candidates[:top]
    ]
    return {
        "source": result.source,
        "frame": result.frame,
        "label": recognition.label,
        "best_label": recognition.best_label,
        "confidence": round(recognition.confidence, 4),
        "box": recognition.box,
        "image_width": result.image_width,
        "image_height": result.image_height,
        "timestamp": _round_optional(result.timestamp, 3),
        "track_id": recognition.track_id,
        "view_id": recognition.view_id,
        "angle": _round_optional(recognition.angle, 1),
    } | ({"candidates": candidates} if top else {})


def _get_csv_cells(fields: dict[str, Any], top: int) -> list[Any]:
    fields = fields | dict(zip(("left", "top", "right", "bottom"), fields["box"] or [None] * 4, strict=True))
    candidates = list(chain.from_iterable(each.values() for each in fields.get("candidates", ())))
    return [*map(fields.get, _CSV_COLUMNS), *candidates, *[None] * (2 * top - len(candidates))]


def _get_table_cells(fields: dict[str, Any]) -> list[Any]:
    return [
        *(["unknown", ""] if fields["label"] is None else [fields["label"], f"{fields['confidence']:.0%}"]),
        ",".join(map(str, fields["box"] or ())),
        fields["frame"],
        fields["source"],
        ", ".join(f"{each['label']} {each['confidence']:.0%}" for each in fields.get("candidates", ())),
    ]


def _write_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields), flush=True)


def _create_csv_writer(columns: Sequence[str]) -> _WriteCells:
    writer = csv.writer(sys.stdout, lineterminator="\n")

    def write_cells(cells: Iterable[Any]) -> None:
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in cells)
        sys.stdout.flush()

    write_cells(columns)
    return write_cells


def _create_table_writer(widths: dict[str, int]) -> _WriteCells:
    def write_cells(cells: Iterable[Any]) -> None:
        print(format_row(["" if cell is None else cell for cell in cells], list(widths.values())), flush=True)

    write_cells(widths)
    return write_cells
