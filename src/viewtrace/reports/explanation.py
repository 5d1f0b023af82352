"""An explanation as one image."""

from collections.abc import Iterator, Mapping, Sequence
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from viewtrace.media.images import DecodedFrame
from viewtrace.models.explaining import Attribution, Explanation
from viewtrace.models.groups import Group
from viewtrace.models.recognition import Recognition
from viewtrace.reports import panels
from viewtrace.reports.annotation import annotate
from viewtrace.reports.fonts import draw_text
from viewtrace.reports.text import format_count

_WIDTH, _MARGIN, _GAP, _PANEL_SIDE, _LINE_HEIGHT = 1200, 24, 12, 330, 19
_CONTENT_WIDTH = _WIDTH - 2 * _MARGIN


class _Tile(NamedTuple):
    image: Image.Image
    captions: Sequence[object] = ()


def draw_explanation(
    decoded: DecodedFrame,
    explanation: Explanation,
    history: Sequence[Mapping[Any, float]] = (),
    groups: Sequence[Group] = (),
) -> Image.Image:
    """`history` is the hypotheses of each frame so far, if the image is from a video."""
    rows = [
        _draw_row(
            format_recognition(explanation.recognition), _draw_overview(decoded, explanation, groups), size=26
        )
    ]
    if len(history) > 1:
        chart = panels.draw_history_panel(history, _CONTENT_WIDTH, 150)
        rows.append(_draw_row(f"Hypotheses over {format_count(len(history), 'frame')}", [_Tile(chart)]))
    rows.append(_draw_row("Activity on each level", list(_draw_levels(explanation.sight))))
    for number, group in enumerate(groups, start=1):
        heading = f"The temporal group at marker {number}, and the training patches that make it up"
        rows.append(_draw_row(heading, _draw_patches(group)))
    sheet, top = Image.new("RGB", (_WIDTH, sum(row.height for row in rows) + _MARGIN), "#27272a"), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def format_recognition(recognition: Recognition) -> str:
    if recognition.best_label is None:
        return "unknown: no evidence for any object"
    best = f"{recognition.best_label} ({recognition.confidence:.0%})"
    return f"unknown; the nearest is {best}" if recognition.label is None else best


def _draw_overview(decoded: DecodedFrame, explanation: Explanation, groups: Sequence[Group]) -> list[_Tile]:
    attribution, size = explanation.sight, (_PANEL_SIDE * 4 // 3, _PANEL_SIDE)
    fitted = ImageOps.contain(Image.fromarray(decoded.frame), size)
    annotated = annotate(decoded._replace(frame=np.asarray(fitted)), [explanation.recognition])
    evidence = panels.draw_evidence_panel(attribution.view, attribution.evidence, _PANEL_SIDE)
    draw, columns = ImageDraw.Draw(evidence), attribution.evidence.shape[1]
    for number, group in enumerate(groups, start=1):
        y, x = ((index + 0.5) * evidence.width / columns for index in divmod(group.node, columns))
        draw.circle((x, y), 11, "black", "white")
        draw_text(draw, (x - 4, y - 9), number, 14, "white", 20)
    hypotheses = panels.draw_hypotheses_panel(
        explanation.hypotheses, _CONTENT_WIDTH - size[0] - _PANEL_SIDE - 2 * _GAP, _PANEL_SIDE
    )
    return [
        _Tile(ImageOps.pad(annotated, size, color=panels.PANEL_COLOUR), ["The image"]),
        _Tile(
            ImageOps.pad(evidence, (_PANEL_SIDE, _PANEL_SIDE), color=panels.PANEL_COLOUR),
            ["What the network saw; evidence is bright"],
        ),
        _Tile(hypotheses, ["The likeliest objects"]),
    ]


def _draw_levels(attribution: Attribution) -> Iterator[_Tile]:
    side = (_CONTENT_WIDTH + _GAP) // max(6, len(attribution.levels)) - _GAP
    for sublayer, (name, neurons) in enumerate(attribution.levels):
        ids, activities = attribution.activity.winners(sublayer)
        rows = len(attribution.evidence) if len(ids) == attribution.evidence.size else isqrt(len(ids))
        active = f"{len(np.unique(ids[activities > 0])):,} of {neurons:,} active"
        yield _Tile(panels.draw_activity_panel(activities, rows, side), [name, active])


def _draw_patches(group: Group) -> list[_Tile]:
    side = (_CONTENT_WIDTH + _GAP) // 11 - _GAP
    captioned = [(group.patch, "this image"), *((member.patch, member.label) for member in group.members)]
    tiles = [_Tile(Image.fromarray(patch).resize((side, side)), [caption]) for patch, caption in captioned]
    ImageDraw.Draw(tiles[0].image).rectangle((0, 0, side - 1, side - 1), outline="white", width=2)
    return tiles


def _draw_row(heading: str, tiles: Sequence[_Tile], size: int = 17) -> Image.Image:
    top = _MARGIN + size + _GAP
    height = top + max(tile.image.height + 4 + _LINE_HEIGHT * len(tile.captions) for tile in tiles)
    row, left = Image.new("RGB", (_WIDTH, height), "#27272a"), _MARGIN
    draw = ImageDraw.Draw(row)
    draw_text(draw, (left, _MARGIN - 4), heading, size, panels.TEXT_COLOUR, _CONTENT_WIDTH)
    for image, captions in tiles:
        row.paste(image, (left, top))
        for line, caption in enumerate(captions):
            draw_text(
                draw,
                (left, top + image.height + 4 + line * _LINE_HEIGHT),
                caption,
                14,
                panels.MUTED_COLOUR,
                image.width,
            )
        left += image.width + _GAP
    return row
