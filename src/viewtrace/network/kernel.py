"""The kernel that runs a whole network in one call, so that it takes the GIL only once.

Images are float32 (pixel, channel) in one arena, and are named by their offsets in it. A tap table gives, for
each output pixel, the input pixels that it reads, negative for padding. Channels are processed in blocks of
LANES, of which the last overlaps the one before.
"""

from typing import NamedTuple

import numpy as np

from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.runtime.simd import (
    LANES,
    fetch_add,
    increment_if_equal,
    lane,
    load,
    load_acquire,
    maximum,
    minimum,
    pair_products,
    splat,
    store,
    store_rounded,
    to_float,
)

DENSE, DEPTHWISE, GATE = range(3)  # A gate is a depthwise filter whose weights lie in the arena.
INSTRUCTION = np.dtype(
    [
        *((name, np.intp) for name in ("operation", "pixel_count", "taps", "tap_count")),
        *((name, np.intp) for name in ("source", "input_count", "target", "output_count", "target_pitch")),
        *(
            (name, np.intp)
            for name in ("residual", "residual_pitch", "weights", "weight_pitch", "parameters")
        ),
        # The activation is clip(slope · x + offset, 0, 1) · (x if linearity is 1, or 1 if it is 0).
        *((name, np.float32) for name in ("scale", "slope", "offset", "linearity")),
    ]
)
MAX_PATCH_LENGTH = 1024  # taps × channels of a dense convolution. So many zeros begin the arena.
MAX_NORM = 32_000  # of a quantised patch or filter, so that their inner product cannot overflow 32 bits
COUNTER_PITCH = 16  # so that each counter has its own cache line
_MAX_SPIN_COUNT = 100_000  # under a millisecond
_TILE_SIZE = 6  # pixels summed at once: with 16 channels each, they fill AVX2's registers
CHUNK_SIZE = 8 * _TILE_SIZE  # pixels that share a scale, and stay in the cache


class Workspace(NamedTuple):
    """One thread's temporary arrays."""

    addresses: np.ndarray
    patches: np.ndarray
    codes: np.ndarray
    sums: np.ndarray

    @classmethod
    def create(cls, max_tap_count: int) -> Workspace:
        length = (CHUNK_SIZE + 1) * MAX_PATCH_LENGTH
        return cls(
            np.empty(max_tap_count, np.intp),
            np.empty(length, np.float32),
            np.empty(length, np.int16),
            np.empty(CHUNK_SIZE * LANES, np.float32),
        )


@kernel
def run_instructions(
    instructions: np.ndarray,
    taps: np.ndarray,
    weights: np.ndarray,
    parameters: np.ndarray,
    arena: np.ndarray,
    counters: np.ndarray,
    part_count: int,
    own_part: int,
    workspace: Workspace,
) -> bool:
    """Run the parts of each instruction that no other thread has claimed. Returns whether all are finished.

    `weights` are the dense convolutions' int16 filters, and `parameters` all that is float32. A thread waits
    only for parts that are running, and returns if that takes long: the other thread may need its core.
    The result is the same for any `part_count`. `counters` has the number of finished parts, and then for
    each part the index of its next unclaimed instruction.
    """
    (addresses, patches, codes, sums), spin_count = workspace, 0
    while spin_count < _MAX_SPIN_COUNT:
        index, spin_count = load_acquire(counters, 0) // part_count, spin_count + 1
        if index == len(instructions):
            return True
        part = _claim_part(counters, index, own_part, part_count)
        if part < 0:
            continue
        step = instructions[index]
        length, filters = step.tap_count * step.input_count, arena if step.operation == GATE else parameters
        is_pointwise = step.tap_count == 1 and length >= LANES  # Its patches are the pixels.
        pitch = length if is_pointwise else (length + LANES - 1) // LANES * LANES
        block_count = (step.output_count + LANES - 1) // LANES
        unit_count = (step.pixel_count + CHUNK_SIZE - 1) // CHUNK_SIZE * block_count
        start, stop = unit_count * part // part_count, unit_count * (part + 1) // part_count
        for chunk in range(start // block_count, (stop + block_count - 1) // block_count):
            first, scale = chunk * CHUNK_SIZE, step.scale
            count = min(CHUNK_SIZE, step.pixel_count - first)
            source, offset = arena, step.source + first * pitch
            if not (step.operation == DENSE and is_pointwise):
                _find_addresses(step, taps, first, count, addresses)
            if step.operation == DENSE:
                if not is_pointwise:
                    _gather_patches(step, arena, addresses, count, pitch, patches)
                    source, offset = patches, 0
                scale = _quantize_patches(source, offset, count, pitch, codes)
            for block in range(
                max(0, start - chunk * block_count), min(block_count, stop - chunk * block_count)
            ):
                channel = min(block * LANES, step.output_count - LANES)
                if step.operation == DENSE:
                    _multiply_patches(
                        weights, step.weights + block * length * LANES, codes, count, length, pitch, sums
                    )
                else:
                    _filter_channels(step, filters, arena, addresses, count, channel, sums)
                _activate(step, parameters, sums, scale, first, count, channel, arena)
        fetch_add(counters, 0)
        spin_count = 0
    return False


@subroutine
def _claim_part(counters: np.ndarray, index: int, own_part: int, part_count: int) -> int:
    """Of instruction `index`, or -1. A thread prefers its own part, whose pixels are in its core's cache."""
    for offset in range(part_count):
        part = (own_part + offset) % part_count
        counter = (1 + part) * COUNTER_PITCH
        if load_acquire(counters, counter) == index and increment_if_equal(counters, counter, index):
            return part
    return -1


@subroutine
def _find_addresses(step: np.record, taps: np.ndarray, first: int, count: int, addresses: np.ndarray) -> None:
    """Of each tap of `count` pixels. Padding, and the rest of the last tile, read the arena's zeros."""
    start, source, channel_count = step.taps + first * step.tap_count, step.source, step.input_count
    for index in range(count * step.tap_count):
        pixel = taps[np.uintp(start + index)]
        addresses[np.uintp(index)] = (source + pixel * channel_count) * (pixel >= 0)
    for index in range(count * step.tap_count, (count + 2) * step.tap_count):
        addresses[np.uintp(index)] = 0


@subroutine
def _gather_patches(
    step: np.record, arena: np.ndarray, addresses: np.ndarray, count: int, pitch: int, patches: np.ndarray
) -> None:
    tap_count, channel_count = step.tap_count, step.input_count
    for pixel in range(count):
        position = pixel * pitch
        for tap in range(pixel * tap_count, (pixel + 1) * tap_count):
            address = addresses[np.uintp(tap)]
            for channel in range(0, channel_count, LANES):
                store(patches, position + channel, load(arena, address + channel))
            position += channel_count
        store(patches, position, splat(np.float32(0)))


@subroutine
def _quantize_patches(
    patches: np.ndarray, start: int, count: int, pitch: int, codes: np.ndarray
) -> np.float32:
    """Round to int16, which x86 multiplies twice as fast as floats. Returns the unit of the `codes`."""
    largest = splat(np.float32(0))
    for pixel in range(count):
        first = start + pixel * pitch
        squares = load(patches, first + pitch - LANES)
        squares = squares * squares
        for position in range(first, first + pitch - LANES, LANES):
            values = load(patches, position)
            squares += values * values
        largest = maximum(largest, squares)
    square = np.float32(1e-30)  # at least each patch's squared norm
    for index in range(LANES):
        square += lane(largest, index)
    unit = np.sqrt(square) / np.float32(MAX_NORM)
    factor = splat(np.float32(1) / unit)
    for position in range(0, count * pitch, LANES):
        store_rounded(codes, position, load(patches, start + position) * factor)
    return unit


@subroutine
def _multiply_patches(
    weights: np.ndarray, start: int, codes: np.ndarray, count: int, length: int, pitch: int, sums: np.ndarray
) -> None:
    """The inner products of `count` patches with one block of filters."""
    for first in range(0, count, _TILE_SIZE):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(np.int32(0))
        position = start
        for offset in range(first * pitch, first * pitch + length, 2):
            s0 += pair_products(weights, position, codes, offset)
            s1 += pair_products(weights, position, codes, offset + pitch)
            s2 += pair_products(weights, position, codes, offset + 2 * pitch)
            s3 += pair_products(weights, position, codes, offset + 3 * pitch)
            s4 += pair_products(weights, position, codes, offset + 4 * pitch)
            s5 += pair_products(weights, position, codes, offset + 5 * pitch)
            position += 2 * LANES
        store(sums, first * LANES, to_float(s0))
        store(sums, (first + 1) * LANES, to_float(s1))
        store(sums, (first + 2) * LANES, to_float(s2))
        store(sums, (first + 3) * LANES, to_float(s3))
        store(sums, (first + 4) * LANES, to_float(s4))
        store(sums, (first + 5) * LANES, to_float(s5))


@subroutine
def _filter_channels(
    step: np.record,
    filters: np.ndarray,
    arena: np.ndarray,
    addresses: np.ndarray,
    count: int,
    channel: int,
    sums: np.ndarray,
) -> None:
    """One block of a depthwise convolution, for half a tile at a time."""
    tap_count, weight_pitch, start = step.tap_count, step.weight_pitch, step.weights + channel
    for first in range(0, count, _TILE_SIZE // 2):
        s0 = s1 = s2 = splat(np.float32(0))
        position = start
        for tap in range(first * tap_count, (first + 1) * tap_count):
            weight = load(filters, position)
            s0 += weight * load(arena, addresses[np.uintp(tap)] + channel)
            s1 += weight * load(arena, addresses[np.uintp(tap + tap_count)] + channel)
            s2 += weight * load(arena, addresses[np.uintp(tap + 2 * tap_count)] + channel)
            position += weight_pitch
        store(sums, first * LANES, s0)
        store(sums, (first + 1) * LANES, s1)
        store(sums, (first + 2) * LANES, s2)


@subroutine
def _activate(
    step: np.record,
    parameters: np.ndarray,
    sums: np.ndarray,
    scale: np.float32,
    first: int,
    count: int,
    channel: int,
    arena: np.ndarray,
) -> None:
    """Scale a block's sums, and apply the bias, the activation and the residual."""
    gain = load(parameters, step.parameters + channel) * splat(scale)
    bias = load(parameters, step.parameters + step.output_count + channel)
    slope, offset = splat(step.slope), splat(step.offset)
    linearity, constant = splat(step.linearity), splat(np.float32(1) - step.linearity)
    zero, one = splat(np.float32(0)), splat(np.float32(1))
    target_pitch, residual_pitch = step.target_pitch, step.residual_pitch
    target = step.target + first * target_pitch + channel
    residual = step.residual + first * residual_pitch + channel
    for pixel in range(count):
        values = load(sums, pixel * LANES) * gain + bias
        values = (values * linearity + constant) * minimum(maximum(values * slope + offset, zero), one)
        store(arena, target + pixel * target_pitch, values + load(arena, residual + pixel * residual_pitch))
