"""The MobileNetV3 backbone's global descriptors as a graph."""

import numpy as np

from viewtrace.recognition.export.crops import Crop, flatten_cells, normalize
from viewtrace.recognition.export.tensor import Tensor, concatenate

_BRIGHTNESS_BINS, _HUE_BINS = 4, 20  # as in `backbones.global_descriptor`
_CHROMA_GAIN = 7


def pool_descriptors(crop: Crop, weights: Tensor, head: int) -> Tensor:
    """(1, length): `FeatureMap.pool`, for `weights` (1, cells) with a maximum of 1."""
    coarse_weights = flatten_cells(crop.to_grid(weights).downsample(2))
    parts = [
        (1, (flatten_cells(crop.last_block).maximum(0) * coarse_weights).sum().sqrt()),
        (0.5, (crop.descriptors * weights).sum()),
        (0.6, _compute_colour_histogram(crop, weights, is_balanced=head > 0)),
    ]
    if head:
        halves = concatenate([crop.descriptors, -crop.descriptors], axis=0).maximum(0)
        parts.append((1, (halves**2 * weights).sum().sqrt()))
    return concatenate([4 * gain * normalize(part) for gain, part in parts], axis=0).clip(-1, 1).transpose()


def _compute_colour_histogram(crop: Crop, weights: Tensor, is_balanced: bool) -> Tensor:
    """(bins, 1), over every second pixel of every second row."""
    pixels = flatten_cells(crop.view.pool("MaxPool", 1, stride=2))
    if is_balanced:
        pixels = (pixels * 110 / (crop.colours.average(weights**4) + 8)).minimum(255).floor()
    red, green, blue = (pixels.take([channel], axis=0) for channel in range(3))
    brightness = red + green + blue + 24
    weights = flatten_cells((crop.to_grid(weights).upsample(2) ** 3).upsample(4, "nearest"))
    weights *= (weights >= 0.01) * (brightness >= 60)
    x, y = (
        _compute_bin_weights((1 + chroma / (brightness + abs(chroma))) / 2, _HUE_BINS)
        for chroma in (_CHROMA_GAIN * (red - green), _CHROMA_GAIN * ((red + green) / 2 - blue))
    )
    z = _compute_bin_weights((brightness - 60) / 730, _BRIGHTNESS_BINS)
    counts = ((z * weights).unsqueeze(1) * y) @ x.transpose()
    fractions = (2 * counts / (weights.sum() + 1e-6)).minimum(1)
    return fractions.reshape(-1, 2, _HUE_BINS // 2, 2).sum(3).sum(1).sqrt().reshape(-1, 1)


def _compute_bin_weights(values: Tensor, bin_count: int) -> Tensor:
    """(bin_count, pixels): linear interpolation weights for `values` (1, pixels) in 0…1."""
    return (1 - abs(values * (bin_count - 1) - np.arange(bin_count)[:, None])).maximum(0)
