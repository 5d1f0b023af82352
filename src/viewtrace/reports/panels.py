"""The small images that make up an explanation. Lines are antialiased by supersampling."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from viewtrace.reports.fonts import draw_text, measure_text_width

PANEL_COLOUR, TEXT_COLOUR, MUTED_COLOUR = "#18181b", "#fafafa", "#a1a1aa"
SERIES_COLOURS = ("#38bdf8", "#fbbf24", "#f472b6", "#4ade80", "#a78bfa")

_COLOUR_MAP = np.array([[24, 24, 27], [120, 28, 109], [237, 105, 37], [252, 245, 150]])
_SUPERSAMPLING = 3


def draw_heatmap(values: np.ndarray) -> np.ndarray:
    """RGB colours for values in 0…1, from dark through red to yellow."""
    stops = np.linspace(0, 1, len(_COLOUR_MAP))
    return np.stack([np.interp(values, stops, channel) for channel in _COLOUR_MAP.T], axis=-1).astype(
        np.uint8
    )


def normalize_to_peak(values: np.ndarray) -> np.ndarray:
    """Relative to the largest."""
    return values / values.max() if values.max() > 0 else values


def draw_evidence_panel(view: np.ndarray, evidence: np.ndarray, side: int) -> Image.Image:
    """The view in grey, glowing where it gave evidence."""
    grey = ImageOps.contain(Image.fromarray(view).convert("L"), (side, side)).convert("RGB")
    smooth = Image.fromarray(normalize_to_peak(evidence).astype(np.float32)).resize(
        grey.size, Image.Resampling.BICUBIC
    )
    return Image.blend(grey, Image.fromarray(draw_heatmap(np.asarray(smooth))), 0.65)


def draw_activity_panel(activities: np.ndarray, row_count: int, side: int) -> Image.Image:
    """A sublayer (nodes, winners): each node's strongest activity, or a bar a winner if it has one node."""
    values = normalize_to_peak(activities)
    if len(values) > 1:
        grid = draw_heatmap(values[:, 0].reshape(row_count, -1))
        return Image.fromarray(grid).resize((side, side), Image.Resampling.NEAREST)
    panel = Image.new("RGB", (side, side), PANEL_COLOUR)
    draw, active = ImageDraw.Draw(panel), np.sort(values[0, values[0] > 0])[::-1][: side // 4]
    step = side // max(8, len(active))
    for index, (value, colour) in enumerate(
        zip(active, draw_heatmap(0.3 + 0.7 * active).tolist(), strict=True)
    ):
        draw.rectangle((index * step, side * (1 - value), (index + 1) * step - 2, side), tuple(colour))
    return panel


def draw_hypotheses_panel(hypotheses: Mapping[Any, float], width: int, height: int) -> Image.Image:
    panel = Image.new("RGB", (width, height), PANEL_COLOUR)
    draw, step, bar_width = ImageDraw.Draw(panel), (height - 20) // len(SERIES_COLOURS), width - 32
    for rank, (label, confidence) in enumerate(hypotheses.items()):
        top, percent = 16 + rank * step, f"{confidence:.0%}"
        draw_text(draw, (16, top), label, 16, TEXT_COLOUR, bar_width - 56)
        draw_text(
            draw, (16 + bar_width - measure_text_width(percent, 16), top), percent, 16, MUTED_COLOUR, 56
        )
        draw.rectangle((16, top + 26, 16 + bar_width, top + 34), "#3f3f46")
        draw.rectangle((16, top + 26, 16 + bar_width * confidence, top + 34), SERIES_COLOURS[rank])
    return panel


def draw_history_panel(history: Sequence[Mapping[Any, float]], width: int, height: int) -> Image.Image:
    """Confidence over time: the last frame's hypotheses in their colours, and all others in grey."""
    canvas = Image.new("RGB", (width * _SUPERSAMPLING, height * _SUPERSAMPLING), PANEL_COLOUR)
    draw, margin = ImageDraw.Draw(canvas), 12 * _SUPERSAMPLING
    xs = np.linspace(4 * margin, canvas.width - margin, len(history))

    def get_y(confidence: float) -> float:
        return margin + (1 - confidence) * (canvas.height - 2 * margin)

    for level in (0, 0.5, 1):
        draw.line((xs[0], get_y(level), xs[-1], get_y(level)), "#3f3f46", _SUPERSAMPLING)
        draw_text(
            draw, (margin / 2, get_y(level) - 0.7 * margin), f"{level:.0%}", margin, MUTED_COLOUR, 4 * margin
        )
    colours = dict.fromkeys(
        (label for frame in history for label in frame if label not in history[-1]), MUTED_COLOUR
    )
    colours |= reversed(list(zip(history[-1], SERIES_COLOURS, strict=False)))
    for label, colour in colours.items():
        points = [(x, get_y(frame.get(label, 0))) for x, frame in zip(xs, history, strict=True)]
        draw.line(points, colour, 2 * _SUPERSAMPLING, "curve")
    return canvas.reduce(_SUPERSAMPLING)
