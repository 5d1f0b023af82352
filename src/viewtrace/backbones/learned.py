"""The small backbone that ships in the package: filters learned from the project's own rendered objects."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from viewtrace.backbones.base import Backbone, BackboneConfig, FeatureMap, HeadConfig, normalize
from viewtrace.backbones.convolution import Filters, run_layers
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.global_descriptor import (
    IDENTITY_TONES,
    LENGTH,
    MIN_WEIGHT,
    compute_balancing_tones,
    compute_global_descriptor,
)
from viewtrace.backbones.learned_layers import DESCRIPTOR_LENGTH, LAYERS, STRIDE
from viewtrace.ops.views import VIEW_SIDE, is_colourless, remove_colour
from viewtrace.runtime.compiled import gil_kernel
from viewtrace.runtime.parallel import locked_cached_property

_GREY_HEAD = 2
_COLOUR_FRACTION = 0.14  # of a local descriptor's squared length
# Radians per grey level, along lightness and two opponent colours, each at two frequencies.
_OPPONENT_AXES = np.array([[1, 1, 1], [1.2, -1.2, 0], [0.7, 0.7, -1.4]], np.float32).T / 3**0.5
_COLOUR_FREQUENCIES = np.hstack([_OPPONENT_AXES / 70, _OPPONENT_AXES / 22])


class LearnedBackbone(Backbone):
    """Its global descriptors are of the view as it is, with its mean colour made grey, and without colour."""

    kind = "learned"
    config = BackboneConfig(
        side=VIEW_SIDE,
        stride=STRIDE,
        granularity=STRIDE,
        reduced_sides=(88, 64, 48),
        null_similarity=0.72,
        duplicate_similarity=0.975,
        heads=(HeadConfig(2, 0), HeadConfig(0, 4), HeadConfig(1, 0)),
        grey_head=_GREY_HEAD,
        max_effort=2.4,
    )

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        self.filters = Filters.pack(
            *([arrays[f"{name}{depth}"] for depth in range(len(LAYERS))] for name in ("weights", "biases"))
        )

    @property
    def source(self) -> ExternalFeatures | str:
        return "learned"

    @property
    def descriptor_lengths(self) -> tuple[int, ...]:
        return DESCRIPTOR_LENGTH + 2 * _COLOUR_FREQUENCIES.shape[1], LENGTH, LENGTH, LENGTH

    def describe(self, view: np.ndarray) -> FeatureMap:
        return LearnedFeatures(view, STRIDE, self.filters)


@dataclass(eq=False)
class LearnedFeatures(FeatureMap):
    """Layers are computed on demand: a global descriptor needs only the first three."""

    filters: Filters

    @locked_cached_property
    def descriptors(self) -> np.ndarray:  # type: ignore[override]
        depths = np.full(self.colours.shape[:2], len(LAYERS), np.uint8)
        last_layer = run_layers(self.view, IDENTITY_TONES, self.filters, depths)[2]
        return append_colours(last_layer.astype(np.float32), self.colours[..., :3])

    def pool(self, weights: np.ndarray, head: int) -> np.ndarray:
        if head == _GREY_HEAD:
            return LearnedFeatures(remove_colour(self.view), self.stride, self.filters).pool(weights, 1)
        tones = compute_balancing_tones(self.colours, weights) if head else IDENTITY_TONES
        textures = run_layers(self.view, tones, self.filters, _select_depths(weights))[:2]
        return compute_global_descriptor(self.view, tones, textures, weights, 4.0 if head else 7.0)


def append_colours(outputs: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Local descriptors from the last layer, which ignores the light, and Fourier features of the RGB."""
    phases = np.einsum("...c,cf->...f", colours.astype(np.float32), _COLOUR_FREQUENCIES)
    fourier_features = np.concatenate([np.cos(phases), np.sin(phases)], axis=-1)
    if colours.size and is_colourless(colours):  # or a grey image would match grey objects best
        fourier_features *= np.resize([1, 0, 0], fourier_features.shape[-1]).astype(np.float32)
    gain = (_COLOUR_FRACTION / (1 - _COLOUR_FRACTION) / phases.shape[-1]) ** 0.5
    return normalize(np.concatenate([normalize(outputs), gain * fourier_features], axis=-1))


@gil_kernel
def _select_depths(weights: np.ndarray) -> np.ndarray:
    """Three layers at the cells that have weight, and two next to them."""
    rows, columns = weights.shape
    depths = np.zeros((rows, columns), np.uint8)
    for row in range(rows):
        for column in range(columns):
            if weights[row, column] > MIN_WEIGHT:
                for y in range(max(row - 1, 0), min(row + 2, rows)):
                    for x in range(max(column - 1, 0), min(column + 2, columns)):
                        depths[y, x] = max(depths[y, x], 2)
                depths[row, column] = 3
    return depths
