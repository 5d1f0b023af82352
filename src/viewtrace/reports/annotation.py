"""Draws recognitions on an image."""

import zlib
from collections.abc import Iterable

from PIL import Image, ImageDraw

from viewtrace.media.images import DecodedFrame, composite_on_black
from viewtrace.models.recognition import Recognition
from viewtrace.reports.fonts import draw_text, measure_text_width
from viewtrace.reports.text import escape_unprintable

_COLOURS = ("#4ade80", "#38bdf8", "#fbbf24", "#f472b6", "#a78bfa", "#fb923c", "#2dd4bf", "#e2f163")
_UNKNOWN_COLOUR = "#d4d4d8"


def annotate(decoded: DecodedFrame, recognitions: Iterable[Recognition]) -> Image.Image:
    """Draw a box and a caption for each recognition. A label has the same colour in every frame."""
    image = Image.fromarray(composite_on_black(decoded.frame))
    draw = ImageDraw.Draw(image)
    size = max(11, min(image.size) // 28)
    height, margin = round(1.35 * size), size // 4
    for recognition in recognitions:
        colour, caption = _get_style(recognition)
        caption = caption if recognition.track_id is None else f"#{recognition.track_id} {caption}"
        left, top = 0, 0
        if recognition.box:
            left, top, right, bottom = decoded.from_original(recognition.box)
            outline = left, top, max(left, right - 1), max(top, bottom - 1)
            draw.rectangle(outline, outline=colour, width=max(1, size // 7))
        width = min(image.width, measure_text_width(caption, size) + 2 * margin + 1)
        x, y = max(0, min(left, image.width - width)), max(0, top - height)
        draw.rectangle((x, y, x + width, y + height), colour)
        draw_text(draw, (x + margin, y), caption, size, "black", width - 2 * margin)
    return image


def _get_style(recognition: Recognition) -> tuple[str, str]:
    if recognition.label is None:
        return _UNKNOWN_COLOUR, "unknown"
    label = escape_unprintable(recognition.label)
    return _COLOURS[zlib.crc32(label.encode()) % len(_COLOURS)], f"{label} ({recognition.confidence:.0%})"
