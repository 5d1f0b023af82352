"""An object's box in the frame, from its taught outline and from the crop's own map of it."""

from dataclasses import replace

import numpy as np

from viewtrace.backbones.base import BackboneConfig
from viewtrace.ops.views import Box
from viewtrace.recognition.alignment import Alignment, align_to_view
from viewtrace.recognition.evidence import Evidence
from viewtrace.recognition.view import WEIGHT, View

_MIN_OUTLINE_WEIGHT = 0.3 * 255
_RECALL_RANGE = 0.5, 0.72  # over which the taught outline takes over from the map


def estimate_box(config: BackboneConfig, evidence: Evidence, fit: Alignment) -> Box:
    """A closely fitting view gives the best box. The map spills onto neighbours, but suits any side."""
    crop = evidence.crop
    if crop.mask_box:
        return crop.mask_box
    points = _map_outline(config, fit)
    boxes = (
        crop.find_object_box(evidence.extent),
        crop.bound_points(crop.pose.centre + crop.pose.step * points),
    )
    share = np.interp(fit.recall, _RECALL_RANGE, (0, 1))
    left, top, right, bottom = np.average(boxes, axis=0, weights=(1 - share, share)).tolist()
    return left, top, right, bottom


def transfer_box(config: BackboneConfig, annotated: View, previous: View, view: View) -> View:
    """`view` with the box of the `annotated` view, or else of the `previous` one, if either fits it.

    A tracked box creeps onto the hand that holds the object, so it is only ever reduced.
    """
    for reference in annotated, previous:
        if (fit := align_to_view(config, reference, view)).recall > np.mean(_RECALL_RANGE):
            points = _map_outline(config, fit) / config.side + (0.5 + 0.5j)
            box = np.array([points.real.min(), points.imag.min(), points.real.max(), points.imag.max()])
            box = np.rint(255 * box).clip(view.box[:2] * 2, view.box[2:] * 2)
            return replace(view, box=tuple(box.astype(int).tolist()))
    return view


def _map_outline(config: BackboneConfig, fit: Alignment) -> np.ndarray:
    """Complex points of the view's object in the crop, stretched to fill the box that was taught."""
    view, cells = fit.view, slice(fit.view.full_size_count)
    weights = view.cells[cells, WEIGHT]
    centres = view.points[cells][weights >= min(_MIN_OUTLINE_WEIGHT, weights.max())]
    points = (centres[:, None] + np.array([1, 1j, -1, -1j]) * (0.5 / config.grid_side)).ravel()
    if any(view.box):
        (left, top, right, bottom), x, y = np.array(view.box) / 255 - 0.5, points.real, points.imag
        points = np.interp(x, (x.min(), x.max()), (left, right)) + 1j * np.interp(
            y, (y.min(), y.max()), (top, bottom)
        )
    return fit.map_points(points * config.side)
