"""A small convolutional network in 16-bit integers, which x86 multiplies twice as fast as floats.

Images are stored as (row, column, channel).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewtrace.backbones.learned_layers import BRIGHTNESS, LAYERS
from viewtrace.runtime.compiled import kernel
from viewtrace.runtime.simd import LANES, load, pair_products, store_clipped

UNIT = 256  # an activity of 1
_MAX_ACTIVATION = 32 * UNIT  # which only maximum-contrast stripes reach
_INPUT_UNIT = 16 * UNIT  # or bright grey levels would be quantised to the same value
_LEVELS = np.rint(BRIGHTNESS * _INPUT_UNIT).astype(np.int16)
_TILE_SIZE = 6  # pixels summed at once: with 16 channels each, they fill AVX2's registers


class Filters(NamedTuple):
    """All layers, end to end in the order that `run_layers` reads them."""

    weights: np.ndarray  # int16
    biases: np.ndarray  # int32
    layer_table: np.ndarray  # for each layer, the fields of `Layer` and the fraction bits of its weights

    @classmethod
    def pack(cls, weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> Filters:
        """From each layer's weights (row, column, input, output) and biases."""
        parts = []
        scaled = [weights[0] * (UNIT / _INPUT_UNIT), *weights[1:]]
        for layer, weight, bias in zip(LAYERS, scaled, biases, strict=True):
            # The most fraction bits that cannot overflow a weight or a sum, with 10% margin for rounding.
            max_sum = 1.1 * (np.abs(weight).sum(axis=(0, 1, 2)) * _MAX_ACTIVATION + np.abs(bias) * UNIT).max()
            fraction_bits = math.floor(math.log2(min(2**31 / max_sum, 32000 / np.abs(weight).max())))
            pairs = weight.reshape(-1, 2, layer.channels // LANES, LANES).transpose(2, 0, 3, 1)
            rounding = 2 ** (fraction_bits - 1)
            parts.append(
                (
                    pairs.ravel() * 2**fraction_bits,
                    bias * UNIT * 2**fraction_bits + rounding,
                    [(*layer, fraction_bits)],
                )
            )
        joined = (np.rint(np.concatenate(column)) for column in zip(*parts, strict=True))
        return cls(*map(np.ndarray.astype, joined, (np.int16, np.int32, np.intp), strict=False))


@kernel
def run_layers(
    view: np.ndarray, tone_table: np.ndarray, filters: Filters, depths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The second, third and last layer computed, each inside the border of zeros that the next one needs.

    Args:
        view: uint8 RGBA, whose channels are first mapped through `tone_table` (3, 256).
        depths: for each node, how many layers to compute there. The first is computed everywhere.
    """
    weights, biases, layer_table = filters
    margin, max_depth = layer_table[0, 3], 3
    source = np.zeros((view.shape[0] + 2 * margin, view.shape[1] + 2 * margin, 3), np.int16)
    levels = np.empty((3, 256), np.int16)
    for channel in range(3):
        for tone in range(256):
            levels[channel, tone] = _LEVELS[tone_table[channel, tone]]
    for row in range(view.shape[0]):
        line = source[row + margin, margin:]
        for column in range(view.shape[1]):
            for channel in range(3):
                line[column, channel] = levels[channel, view[row, column, channel]]
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            max_depth = max(max_depth, depths[row, column])

    second = third = source
    first_weight = first_bias = 0
    for depth in range(max_depth):
        size, stride, dilation, outputs = (
            layer_table[depth, 0],
            layer_table[depth, 1],
            layer_table[depth, 2],
            layer_table[depth, 4],
        )
        is_last, inputs, shift = depth + 1 == len(layer_table), source.shape[2], layer_table[depth, 5]
        floor, margin = (-_MAX_ACTIVATION, 0) if is_last else (0, layer_table[depth + 1, 3])
        span = dilation * (size - 1) + 1
        height, width = (source.shape[0] - span) // stride + 1, (source.shape[1] - span) // stride + 1
        result = np.zeros((height + 2 * margin, width + 2 * margin, outputs), np.int16)
        offsets, count = np.empty((2, height * width + _TILE_SIZE), np.intp), 0
        for row in range(height):
            for column in range(width):
                if depth == 0 or depths[row, column] > depth:
                    offsets[0, count] = (row * source.shape[1] + column) * stride * inputs
                    offsets[1, count] = ((row + margin) * result.shape[1] + column + margin) * outputs
                    count += 1
        for padding_index in range(count, count + _TILE_SIZE):  # the last tile repeats a pixel
            offsets[0, padding_index], offsets[1, padding_index] = offsets[0, 0], offsets[1, 0]
        # Without dilation, a whole row of the filter is contiguous in memory.
        run_count, run_length = (1, size * inputs) if dilation == 1 else (size, inputs)
        for first in range(0, count, _TILE_SIZE):
            reads, writes = offsets[0, first:], offsets[1, first:]
            r0, r1, r2, r3, r4, r5 = reads[0], reads[1], reads[2], reads[3], reads[4], reads[5]
            position = first_weight
            for channel in range(0, outputs, LANES):
                s0 = s1 = s2 = s3 = s4 = s5 = load(biases, first_bias + channel)
                for filter_row in range(size):
                    for run_index in range(run_count):
                        start = (filter_row * source.shape[1] + run_index) * dilation * inputs
                        for offset in range(start, start + run_length, 2):
                            s0 += pair_products(weights, position, source, r0 + offset)
                            s1 += pair_products(weights, position, source, r1 + offset)
                            s2 += pair_products(weights, position, source, r2 + offset)
                            s3 += pair_products(weights, position, source, r3 + offset)
                            s4 += pair_products(weights, position, source, r4 + offset)
                            s5 += pair_products(weights, position, source, r5 + offset)
                            position += 2 * LANES
                store_clipped(result, writes[0] + channel, s0, shift, floor, _MAX_ACTIVATION)
                store_clipped(result, writes[1] + channel, s1, shift, floor, _MAX_ACTIVATION)
                store_clipped(result, writes[2] + channel, s2, shift, floor, _MAX_ACTIVATION)
                store_clipped(result, writes[3] + channel, s3, shift, floor, _MAX_ACTIVATION)
                store_clipped(result, writes[4] + channel, s4, shift, floor, _MAX_ACTIVATION)
                store_clipped(result, writes[5] + channel, s5, shift, floor, _MAX_ACTIVATION)
        first_weight, first_bias = first_weight + size * size * inputs * outputs, first_bias + outputs
        source, second, third = result, result if depth == 1 else second, result if depth == 2 else third
    return second, third, source
