"""A `Recognizer` of format 1 or 2 as today's gallery. Those files hold descriptors, and no images."""

from collections.abc import Mapping

import numpy as np

from viewtrace.backbones.base import scale_global_descriptor
from viewtrace.backbones.external import USER_FUNCTION, ExternalFeatures
from viewtrace.backbones.format2 import Format2Backbone
from viewtrace.backbones.learned import LearnedBackbone, append_colours
from viewtrace.backbones.registry import check_backbone_arrays
from viewtrace.ops.views import is_colourless
from viewtrace.recognition.calibration import Calibration, load_shipped_calibration
from viewtrace.recognition.evidence import GLOBAL_KIND
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.storage import assemble_gallery, select_prefix, split_rows
from viewtrace.recognition.view import View, encode_cells, encode_descriptors

# The bytes of a stored cell, and the side of its grid for each value of _SIZE.
_DESCRIPTOR, _COLOUR, _COVERAGE, _SIZE, _ROW, _COLUMN = slice(0, 32), slice(32, 35), 35, 36, 37, 38
_GRID_SIDES = np.array([16, 11, 8, 6])
# The releases relied more on the training light than today's calibration does, and rejected fewer images.
# These restore that, so that a saved model keeps its predictions (`benchmarks/migration.py`).
_EXTRA_WEIGHTS = {"gated head 0 class": 2.0, "aligned peaks": 0.4}
_DINOV2_WEIGHT, _FUNCTION_WEIGHT = 7.0, 2.5  # of the external backbone's head
_OFFSETS = {"outlined": 1.8, "aligned": 0.9, "whole": -0.3}
_HEAD_COUNT = 3


def migrate_gallery(arrays: Mapping[str, np.ndarray], external_features: ExternalFeatures | None) -> Gallery:
    filters = select_prefix("level0", arrays)
    check_backbone_arrays(filters, LearnedBackbone.kind)
    backbone = Format2Backbone(filters, external_features) if external_features else LearnedBackbone(filters)
    # The user's background was stored without positions, after generated scenes that every model had.
    records = arrays["background"]
    generated_count = np.flatnonzero(records[:, _ROW] | records[:, _COLUMN]).max(initial=-1) + 1
    common_background, background = (
        (_encode_records(part),) if len(part) else () for part in np.split(records, [generated_count])
    )
    empty = Gallery(backbone, (), background, common_background)
    if "view_counts" not in arrays:
        return empty

    code_counts, background_counts, *sample_counts = arrays["row_counts"].T
    global_descriptors = [arrays["signatures"][:, head] for head in range(_HEAD_COUNT)]
    samples = [split_rows(arrays[f"samples{head}"], sample_counts[head]) for head in range(_HEAD_COUNT)]
    if external_features:
        tokens = scale_global_descriptor(arrays["token_signatures"].astype(np.float32))
        global_descriptors.append(np.rint(127 * tokens).astype(np.int8))
        samples.append(list(global_descriptors[-1][:, None]))
    records_by_view = split_rows(arrays["prototypes"], code_counts)
    views = map(
        View,
        map(_encode_records, records_by_view),
        map(_convert_cells, records_by_view),
        split_rows(_encode_records(arrays["scenery"]), background_counts),
        zip(*global_descriptors, strict=True),
        zip(*samples, strict=True),
        arrays["fingerprints"].tolist(),
        (is_colourless(each[:, _COLOUR]) for each in records_by_view),
        strict=True,
    )
    return assemble_gallery(empty, list(views), arrays)


def migrate_calibration(external_features: ExternalFeatures | None) -> Calibration:
    calibration = dict(load_shipped_calibration(LearnedBackbone.kind))
    extra_weights = dict(_EXTRA_WEIGHTS)
    if external_features:
        extra_weights["head 2 class"] = (
            _FUNCTION_WEIGHT if external_features.name == USER_FUNCTION else _DINOV2_WEIGHT
        )
    if external_features:  # The learned descriptor must not decide without the external one.
        del calibration[GLOBAL_KIND]
    for kind in calibration.keys() - {GLOBAL_KIND}:
        models = calibration[kind]
        total = sum(models["identity"].values())
        for name, weight in extra_weights.items():
            models["identity"][name] = models["identity"].get(name, 0) + weight
        # Larger weights widen every margin, which must not raise the confidence.
        models["known"]["margin"] = (
            models["known"].get("margin", 0) * total / sum(models["identity"].values())
        )
        models["offset"] = _OFFSETS[kind]
    return calibration


def _encode_records(records: np.ndarray) -> np.ndarray:
    descriptors = records[:, _DESCRIPTOR].astype(np.int8).astype(np.float32)
    return encode_descriptors(append_colours(descriptors, records[:, _COLOUR]))


def _convert_cells(records: np.ndarray) -> np.ndarray:
    columns, rows, sizes, coverages = records[:, [_COLUMN, _ROW, _SIZE, _COVERAGE]].T
    return encode_cells(columns, rows, _GRID_SIDES[sizes], coverages / 255, sizes, records[:, _COLOUR])
