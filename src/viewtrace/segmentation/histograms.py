"""Colour histograms of the foreground and the background."""

import numpy as np
lazy import cv2

from viewtrace.runtime.compiled import kernel

_BRIGHTNESS_BINS, _CHROMA_BINS = 10, 20


def compute_colour_bins(images: np.ndarray) -> np.ndarray:
    """Return the histogram bin (...) of each pixel of `images`, uint8 (..., 3)."""
    return _quantize_colours(np.array(images, order="C").reshape(-1, 3)).reshape(images.shape[:-1])


def compute_histogram(bins: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the normalized histogram of `bins`, smoothed across neighbouring colours."""
    weights = None if weights is None else np.broadcast_to(weights, bins.shape).ravel()
    counts = np.bincount(bins.ravel(), weights, _BRIGHTNESS_BINS * _CHROMA_BINS**2).astype(np.float32)
    counts = counts.reshape(_BRIGHTNESS_BINS, _CHROMA_BINS, _CHROMA_BINS) / max(float(counts.sum()), 1e-9)
    brightness, chroma = (np.array([weight, 1 - 2 * weight, weight]) for weight in (0.15, 0.07))
    smoothed = cv2.sepFilter2D(counts, -1, chroma, brightness, borderType=cv2.BORDER_REFLECT)
    return cv2.filter2D(
        smoothed.reshape(-1, _CHROMA_BINS), -1, chroma[None], borderType=cv2.BORDER_REFLECT
    ).ravel()


def compute_log_odds(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the log ratio of two histograms for each bin, clipped to ±3."""
    return np.log((inside + 1e-4) / (outside + 1e-4)).clip(-3, 3)


@kernel
def _quantize_colours(pixels: np.ndarray) -> np.ndarray:
    """Quantize `pixels` (N, 3) by brightness and two opponent colours, most finely near grey."""
    bins = np.empty(len(pixels), np.int16)
    for i in range(len(pixels)):
        red, green, blue = float(pixels[i, 0]), float(pixels[i, 1]), float(pixels[i, 2])
        level = (red + green + blue) / 3
        red_green, yellow_blue, knee = 0.866 * (red - green), (red + green) / 2 - blue, 0.45 * (level + 30)
        a = int(_CHROMA_BINS / 2 * (1.05 + 0.94 * red_green / (abs(red_green) + knee)))
        b = int(_CHROMA_BINS / 2 * (1.05 + 0.94 * yellow_blue / (abs(yellow_blue) + knee)))
        bins[i] = (int(level * _BRIGHTNESS_BINS / 256) * _CHROMA_BINS + a) * _CHROMA_BINS + b
    return bins
