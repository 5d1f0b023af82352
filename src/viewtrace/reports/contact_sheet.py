"""Rows of small images under headings; above all, the views that a model learned."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from viewtrace.media.thumbnails import pad_to_square
from viewtrace.reports.fonts import draw_text
from viewtrace.reports.text import format_count

COLUMNS = 10
MAX_OBJECTS = 200

_SIDE, _GAP, _HEADING_HEIGHT, _FONT_SIZE = 96, 6, 26, 15


class ContactSheet:
    """A row for each object, spread over all its views. Pass `add` as the `on_view` of `fit_clips`."""

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self._thumbnails: dict[Any, list[Image.Image]] = {}

    def add(self, label: Any, image: np.ndarray) -> None:
        index = self.counts[label]
        self.counts[label] += 1
        if label not in self._thumbnails and len(self._thumbnails) == MAX_OBJECTS:
            return
        # Every second, fourth, ... view is kept as their number doubles, so that memory stays flat.
        stride = 1 << (index // (2 * COLUMNS)).bit_length()
        if index % stride == 0:
            thumbnails = self._thumbnails.setdefault(label, [])
            if len(thumbnails) == 2 * COLUMNS:
                del thumbnails[1::2]
            thumbnails.append(pad_to_square(Image.fromarray(image), _SIDE))

    def add_sheet(self, other: ContactSheet) -> None:
        """Append the rows of `other`, whose labels must be new."""
        self.counts.update(other.counts)
        self._thumbnails.update(islice(other._thumbnails.items(), MAX_OBJECTS - len(self._thumbnails)))

    def draw(self) -> Image.Image:
        rows = []
        for label, thumbnails in self._thumbnails.items():
            selected = np.linspace(0, len(thumbnails) - 1, min(COLUMNS, len(thumbnails))).round().astype(int)
            rows.append(
                (
                    f"{label}: {format_count(self.counts[label], 'view')}",
                    [thumbnails[index] for index in selected],
                )
            )
        if len(self.counts) > len(rows):
            rows.append((f"and {format_count(len(self.counts) - len(rows), 'more object')}", []))
        return draw_rows(rows, _SIDE)


def draw_rows(rows: Sequence[tuple[str, Sequence[Image.Image]]], side: int) -> Image.Image:
    """Each heading over its row of square images."""
    columns = max([4, *(len(images) for _, images in rows)])
    heights = [_HEADING_HEIGHT + (side + _GAP) * bool(images) for _, images in rows]
    sheet = Image.new("RGB", (_GAP + columns * (side + _GAP), sum(heights) + _GAP), "#27272a")
    draw, top = ImageDraw.Draw(sheet), 0
    for (heading, images), height in zip(rows, heights, strict=True):
        draw_text(draw, (_GAP, top + 4), heading, _FONT_SIZE, "white", sheet.width - 2 * _GAP)
        for column, image in enumerate(images):
            sheet.paste(image, (_GAP + column * (side + _GAP), top + _HEADING_HEIGHT))
        top += height
    return sheet
