"""The learned backbone's global descriptor, which keeps the small differences between similar objects.

It has the second moments of the nodes' textures, and a histogram of the colours. `weights`, one for each
node, is the probability that the node lies on the object.
"""

import numpy as np
lazy import cv2

from viewtrace.backbones.convolution import UNIT
from viewtrace.backbones.learned_layers import LAYERS, STRIDE
from viewtrace.runtime.compiled import gil_kernel, kernel, subroutine
from viewtrace.runtime.simd import LANES, broadcast, load, splat, store

_BRIGHTNESS_BINS, _HUE_BINS = 4, 20  # histogram bins for brightness, and for each of two opponent colours
_MOMENT_COUNT = sum(layer.channels * (layer.channels + 1) // 2 for layer in LAYERS[1:3])
LENGTH = _MOMENT_COUNT + _BRIGHTNESS_BINS * _HUE_BINS * _HUE_BINS
MIN_WEIGHT = 0.01  # below which a cell is skipped
IDENTITY_TONES = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
_RIDGE = 0.1


def compute_colour_histogram(view: np.ndarray, tones: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The colour histogram alone, with half as many bins for each hue. `weights` may have any grid."""
    weights = cv2.resize(weights / weights.max(), (view.shape[1] // STRIDE, len(view) // STRIDE))
    roots = np.zeros(LENGTH - _MOMENT_COUNT, np.float32)
    _accumulate_histogram(view, tones, weights, np.float32(7), roots)
    return np.sqrt((roots**2).reshape(-1, _HUE_BINS // 2, 2, _HUE_BINS // 2, 2).sum(axis=(2, 4))).ravel()


@gil_kernel
def compute_balancing_tones(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A table (3, 256) that makes the object's mean colour mid-grey, which undoes a change of light."""
    tones = np.empty((3, 256), np.uint8)
    for channel in range(3):
        brightness, total = 0.0, 1e-6
        for row in range(weights.shape[0]):
            for column in range(weights.shape[1]):
                square = weights[row, column] * weights[row, column]
                brightness += square * square * colours[row, column, channel]
                total += square * square
        for tone in range(256):
            tones[channel, tone] = min(tone * 110 / (brightness / total + 8), 255.0)
    return tones


@kernel
def compute_global_descriptor(
    view: np.ndarray,
    tones: np.ndarray,
    textures: tuple[np.ndarray, ...],
    weights: np.ndarray,
    chroma_gain: float,
) -> np.ndarray:
    """`textures` are the second and third layers. The result lies in -1…1, and the colours come last."""
    result, index = np.zeros(LENGTH, np.float32), 0
    for layer in textures:
        matrix = _compute_precision_matrix(layer, weights)
        for row in range(len(matrix)):
            for column in range(row, len(matrix)):
                result[index] = matrix[row, column] * np.float32(_RIDGE * (1 if row == column else 1.41))
                index += 1
    _accumulate_histogram(view, tones, weights, np.float32(chroma_gain), result[index:])
    return result


@subroutine
def _compute_precision_matrix(layer: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(M + r I)⁻¹, for the channels' second moments M scaled to a mean of 1.

    Inverting evens out strong and faint patterns, as a matrix logarithm would, for a tenth of the work.
    """
    rows, columns = weights.shape
    margin, size = (len(layer) - rows) // 2, layer.shape[2]
    nodes, count = np.empty((rows * columns, size), np.float32), 0
    for row in range(rows):
        for column in range(columns):
            if weights[row, column] > MIN_WEIGHT:
                root, node = (
                    np.sqrt(weights[row, column]) / np.float32(UNIT),
                    layer[row + margin, column + margin],
                )
                for channel in range(size):
                    nodes[count, channel] = root * np.float32(node[channel])
                count += 1

    matrix = np.empty((size, size), np.float32)
    for first in range(0, size, 4):
        for second in range(0, first + 1, LANES):
            s0 = s1 = s2 = s3 = splat(np.float32(0))
            for start in range(0, count * size, size):
                others = load(nodes, start + second)
                s0 += others * broadcast(nodes, start + first)
                s1 += others * broadcast(nodes, start + first + 1)
                s2 += others * broadcast(nodes, start + first + 2)
                s3 += others * broadcast(nodes, start + first + 3)
            store(matrix, first * size + second, s0)
            store(matrix, (first + 1) * size + second, s1)
            store(matrix, (first + 2) * size + second, s2)
            store(matrix, (first + 3) * size + second, s3)
    mean = np.float32(1e-5)
    for channel in range(size):
        mean += matrix[channel, channel] / np.float32(size)
    for row in range(size):
        for column in range(row + 1):
            matrix[row, column] = matrix[column, row] = matrix[row, column] / mean
        matrix[row, row] += _RIDGE

    # Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
    pivot_row = np.empty(size, np.float32)
    for pivot in range(size):
        reciprocal = np.float32(1) / matrix[pivot, pivot]
        for column in range(size):
            pivot_row[column] = matrix[pivot, column] * reciprocal
        pivot_row[pivot] += reciprocal
        for row in range(size):
            factor = splat(-matrix[row, pivot])
            for column in range(0, size, LANES):
                index = row * size + column
                store(matrix, index, load(matrix, index) + factor * load(pivot_row, column))
        for column in range(size):
            matrix[pivot, column] = pivot_row[column]
        matrix[pivot, pivot] = reciprocal
    return matrix


@kernel
def _accumulate_histogram(
    view: np.ndarray, tones: np.ndarray, weights: np.ndarray, chroma_gain: np.float32, counts: np.ndarray
) -> None:
    """The roots of twice the bins' fractions. A higher `chroma_gain` gives pale colours more bins."""
    real, total = np.float32, np.float32(1e-6)
    one, half = real(1), real(0.5)
    for row in range(0, view.shape[0], 2):
        for column in range(0, view.shape[1], 2):
            weight = weights[row // STRIDE, column // STRIDE]
            weight *= weight * weight
            if weight < 0.01:
                continue
            red, green = real(tones[0, view[row, column, 0]]), real(tones[1, view[row, column, 1]])
            blue = real(tones[2, view[row, column, 2]])
            brightness = red + green + blue + real(24)
            if brightness < 60:
                continue
            x, y = chroma_gain * (red - green), chroma_gain * (half * (red + green) - blue)
            x = (one + x / (brightness + abs(x))) * real((_HUE_BINS - 1) / 2)
            y = (one + y / (brightness + abs(y))) * real((_HUE_BINS - 1) / 2)
            z = (brightness - real(60)) * real((_BRIGHTNESS_BINS - 1) / 730)
            first = (int(z) * _HUE_BINS + int(y)) * _HUE_BINS + int(x)
            x, y, z = x - np.floor(x), y - np.floor(y), z - np.floor(z)
            for level in range(2):
                for hue in range(2):
                    bin_weight = weight * (z if level else one - z) * (y if hue else one - y)
                    bin_ = np.uint64(first + (level * _HUE_BINS + hue) * _HUE_BINS)
                    counts[bin_] += bin_weight * (one - x)
                    counts[bin_ + np.uint64(1)] += bin_weight * x
            total += weight
    for index in range(len(counts)):
        counts[index] = min(one, np.sqrt(real(2) * counts[index] / total))
