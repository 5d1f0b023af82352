"""A network, translated into the instructions of `network.kernel`.

It is hand-written for speed, which is compared with OpenCV's in `benchmarks/network.py`.
"""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from viewtrace.network import kernel
from viewtrace.network.graph import (
    AveragePool,
    Concatenation,
    Convolution,
    Gate,
    Node,
    Upsampling,
    sort_nodes,
)
from viewtrace.runtime.parallel import get_allotted_thread_count
from viewtrace.runtime.simd import LANES

Shape = tuple[int, ...]  # rows, columns

# The slope, offset and linearity of each.
_ACTIVATIONS = {None: (0, 1, 1), "Relu": (1e20, 0, 1), "HardSwish": (1 / 6, 0.5, 1), "Clip": (1, 0, 0)}
_CACHED_PLAN_COUNT = 16
_MAX_THREAD_COUNT = 4  # A layer takes microseconds, so more would mostly wait.


class _Plan(NamedTuple):
    """What depends on the inputs' shapes."""

    instructions: np.ndarray
    taps: np.ndarray
    shapes: dict[Node, Shape]
    offsets: dict[Node, int]
    arena_length: int
    max_tap_count: int  # in a chunk of pixels


class Program:
    """Safe to call from several threads. Only a concatenation's last part may have under LANES channels."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._inputs, self._outputs, self._nodes = inputs, outputs, sort_nodes(outputs, inputs)
        self._idle_arenas: list[np.ndarray] = []  # A new one would cost a page fault for every 4 kB.
        self._get_plan = lru_cache(_CACHED_PLAN_COUNT)(self._create_plan)
        weights, parameters = _Buffer(np.int16), _Buffer(np.float32)
        self._fields = {node: list(_pack_node(node, weights, parameters)) for node in self._nodes}
        self._weights, self._parameters = weights.concatenate(), parameters.concatenate()

    def run(self, *images: np.ndarray) -> list[np.ndarray]:
        """The outputs, as float32. All images are (rows, columns, channels)."""
        plan = self._get_plan(*(image.shape[:2] for image in images))
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = np.zeros(0, np.float32)
        if len(arena) < plan.arena_length:
            arena = _allocate_aligned(plan.arena_length, np.float32)

        def select_image(node: Node) -> np.ndarray:
            (rows, columns), pitch = plan.shapes[node], _get_pitch(node)
            pixels = arena[plan.offsets[node] :][: rows * columns * pitch]
            return pixels.reshape(rows, columns, pitch)[..., : node.channel_count]

        for node, image in zip(self._inputs, images, strict=True):
            select_image(node)[:] = image
            arena[plan.offsets[node] + image.size :][:LANES] = 0  # A narrow image's last block reads these.
        thread_count = min(get_allotted_thread_count(), _MAX_THREAD_COUNT)
        counters = np.zeros((1 + thread_count) * kernel.COUNTER_PITCH, np.intp)
        shared = plan.instructions, plan.taps, self._weights, self._parameters, arena, counters, thread_count
        own, *others = (
            (*shared, part, kernel.Workspace.create(plan.max_tap_count)) for part in range(thread_count)
        )
        for arguments in others:
            with suppress(RuntimeError):  # If no thread can be started, this one does every part.
                _get_executor(os.getpid()).submit(_run_until_finished, *arguments)
        _run_until_finished(*own)
        outputs = [select_image(node).copy() for node in self._outputs]
        self._idle_arenas.append(arena)
        return outputs

    def _create_plan(self, *input_shapes: Shape) -> _Plan:
        shapes, taps, steps = dict(zip(self._inputs, input_shapes, strict=True)), _Buffer(np.int32), []
        last_readers = {source: node for node in self._nodes for source in node.sources}
        arena = _Allocator()
        offsets = {node: arena.allocate(node, shapes[node]) for node in self._inputs}
        for node in self._nodes:
            source, *operands = node.sources
            table = _list_taps(node, shapes[source])
            shapes[node] = table.shape[:2]
            if not isinstance(node, Gate) and any(shapes[each] != shapes[node] for each in operands):
                raise ValueError(f"inputs of the shapes {input_shapes} give a node sources of unequal shapes")
            offsets[node] = arena.allocate(node, shapes[node])
            step = {
                "pixel_count": table.shape[0] * table.shape[1],
                "taps": taps.append(table),
                "tap_count": table.shape[2],
                "scale": 1 if isinstance(node, Convolution) else 1 / table.shape[2],
                "target": offsets[node],
                "target_pitch": _get_pitch(node),
            }
            if isinstance(node, Gate):
                step["weights"] = offsets[operands[0]]
            elif isinstance(node, Convolution) and operands:
                step |= {"residual": offsets[operands[0]], "residual_pitch": _get_pitch(node)}
            for part, fields in zip(node.sources, self._fields[node], strict=False):
                steps.append(fields | step | {"source": offsets[part], "input_count": _get_pitch(part)})
                step["target"] += part.channel_count
            for each in node.sources:
                if last_readers[each] is node and each not in self._outputs:
                    arena.release(each)
        names = kernel.INSTRUCTION.names or ()
        instructions = np.array(
            [tuple(step.get(name, 0) for name in names) for step in steps], kernel.INSTRUCTION
        )
        tap_counts = instructions["tap_count"] * (2 + instructions["pixel_count"].clip(max=kernel.CHUNK_SIZE))
        return _Plan(instructions, taps.concatenate(), shapes, offsets, arena.length, tap_counts.max())


class _Buffer:
    """Arrays end to end, each aligned to a cache line."""

    def __init__(self, dtype: type) -> None:
        self._dtype, self._length = dtype, 0
        self._parts: list[tuple[int, np.ndarray]] = []

    def append(self, array: np.ndarray) -> int:
        """Returns its offset."""
        self._parts.append((offset := self._length, array))
        self._length += _round_up(array.size, 2 * LANES)
        return offset

    def concatenate(self) -> np.ndarray:
        result = _allocate_aligned(self._length, self._dtype)
        for offset, array in self._parts:
            result[offset : offset + array.size].reshape(array.shape)[:] = array
        return result


class _Allocator:
    """First-fit offsets in an arena. Reuse keeps the images in the processor's cache."""

    def __init__(self) -> None:
        self.length = kernel.MAX_PATCH_LENGTH
        self._ranges: dict[Node, tuple[int, int]] = {}

    def allocate(self, node: Node, shape: Shape) -> int:
        # The last pixel's block may overrun.
        start, length = kernel.MAX_PATCH_LENGTH, _round_up(shape[0] * shape[1] * _get_pitch(node) + LANES)
        for used_start, used_stop in sorted(self._ranges.values()):
            if start + length <= used_start:
                break
            start = used_stop
        self._ranges[node], self.length = (start, start + length), max(self.length, start + length)
        return start

    def release(self, node: Node) -> None:
        self._ranges.pop(node, None)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Starting a thread takes as long as several layers, so they are kept. A forked process needs its own."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT - 1, "viewtrace-network")


def _run_until_finished(*arguments: Any) -> None:
    while not kernel.run_instructions(*arguments):
        time.sleep(1e-5)


def _pack_node(node: Node, weights: _Buffer, parameters: _Buffer) -> Iterator[dict[str, Any]]:
    """Append its constants, and yield the fields of its instructions that do not depend on the shape."""
    for part in node.sources if isinstance(node, Concatenation) else [node]:
        width, activation = max(part.channel_count, LANES), None
        gains, biases = np.zeros((2, width), np.float32)
        gains[: part.channel_count] = 1
        fields: dict[str, Any]
        if not isinstance(node, Convolution):  # An average has the same weights at each tap.
            fields = {"operation": kernel.GATE if isinstance(node, Gate) else kernel.DEPTHWISE}
            fields["weights"] = parameters.append(np.ones(width))
        else:
            biases[: node.channel_count], activation = node.bias, node.activation
            if node.is_depthwise:
                offset = parameters.append(node.weight.reshape(width, -1).T)
                fields = {"operation": kernel.DEPTHWISE, "weights": offset, "weight_pitch": width}
            else:
                codes, gains = _quantize_filters(node, width)
                fields = {"operation": kernel.DENSE, "weights": weights.append(codes)}
        yield fields | {
            "output_count": width,
            "parameters": parameters.append(np.array([gains, biases])),
            **dict(zip(("slope", "offset", "linearity"), _ACTIVATIONS[activation], strict=True)),
        }


def _quantize_filters(node: Convolution, width: int) -> tuple[np.ndarray, np.ndarray]:
    """int16 filters as (block, pair of inputs, output, 2), and each one's unit."""
    output_count, input_count, size, _ = node.weight.shape
    padded = np.zeros((width, size, size, _get_pitch(node.sources[0])), np.float32)
    padded[:output_count, ..., :input_count] = node.weight.transpose(0, 2, 3, 1)
    filters = padded.reshape(width, -1)
    if max(filters.shape) > kernel.MAX_PATCH_LENGTH or filters.shape[1] % 2 or node.stride > size:
        raise ValueError(f"cannot run a convolution of the shape {node.weight.shape} at stride {node.stride}")
    units = (np.sqrt(np.einsum("ok,ok->o", filters, filters)) + np.float32(1e-20)) / kernel.MAX_NORM
    pairs = np.rint(filters / units[:, None]).astype(np.int16).view(np.int32)
    blocks = np.arange(0, width, LANES).clip(max=width - LANES)[:, None] + np.arange(LANES)
    return pairs[blocks].transpose(0, 2, 1).copy().view(np.int16), units


def _list_taps(node: Node, shape: Shape) -> np.ndarray:
    """int32 (rows, columns, taps): the pixels that `node` reads in a source of `shape`."""
    rows, columns = (_list_axis_taps(node, length).astype(np.int32) for length in shape)
    outside = -shape[0] * shape[1]
    rows, columns = np.where(rows < 0, outside, rows * shape[1]), np.where(columns < 0, outside, columns)
    # Long rows, because NumPy broadcasts slowly over a short last axis.
    table = np.tile(rows.repeat(columns.shape[1], axis=1), len(columns))
    table += np.tile(columns, rows.shape[1]).ravel()
    return table.reshape(len(rows), len(columns), -1)


def _list_axis_taps(node: Node, length: int) -> np.ndarray:
    """(outputs, taps) along an axis of `length`, with a negative index for padding."""
    match node:
        case Convolution():
            size = node.weight.shape[-1]
            taps = np.arange(0, length, node.stride)[:, None] + node.dilation * (np.arange(size) - size // 2)
            return np.where(taps < length, taps, -1)
        case AveragePool():
            return np.arange(length).reshape(-1, node.size or length)
        case Upsampling():  # Three taps read the nearest pixel, and one the next nearest.
            return ((2 * np.arange(2 * length)[:, None] + np.arange(-1, 3)) // 4).clip(0, length - 1)
    return np.arange(length)[:, None]


def _get_pitch(node: Node) -> int:
    """The channels stored for each pixel. Instructions write whole blocks, padded with zeros."""
    if isinstance(node, Concatenation):
        return sum(max(part.channel_count, LANES) for part in node.sources)
    return max(node.channel_count, LANES) if node.sources else node.channel_count


def _round_up(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


def _allocate_aligned(length: int, dtype: type) -> np.ndarray:
    array: np.ndarray = np.zeros(length + 64, dtype)
    return array[-array.ctypes.data % 64 // array.itemsize :][:length]
