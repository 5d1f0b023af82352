"""The int16 kernel and the ONNX model, against a plain transcription of each layer."""

import cv2
import numpy as np
import pytest

from viewtrace.network.graph import (
    AveragePool,
    Concatenation,
    Convolution,
    Gate,
    Node,
    Upsampling,
    sort_nodes,
)
from viewtrace.network.onnx_model import create_onnx_model
from viewtrace.network.program import Program
from viewtrace.runtime import parallel

ACTIVATIONS = {
    None: lambda x: x,
    "Relu": lambda x: x.clip(0),
    "HardSwish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "Clip": lambda x: x.clip(0, 1),
}


def create_convolution(rng, source, count, size=1, activation=None, stride=1, dilation=1, residual=()):
    """Depthwise if `count` is None."""
    shape = (count, source.channel_count, size, size) if count else (source.channel_count, 1, size, size)
    weight = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
    bias = rng.normal(0, 0.3, len(weight)).astype(np.float32)
    return Convolution((source, *residual), len(weight), weight, bias, activation, stride, dilation)


def create_network(rng):
    """Every kind of node, with channel counts that are below a block, or no multiple of one."""
    image = Node((), 4)
    stem = create_convolution(rng, image, 24, 3, "HardSwish", stride=2)
    inner = create_convolution(rng, create_convolution(rng, stem, 72, 1, "Relu"), None, 5, "Relu", stride=2)
    gate = create_convolution(rng, AveragePool((inner,), 72, None), 72, 1, "Clip")
    coarse = Upsampling((create_convolution(rng, Gate((inner, gate), 72), 40),), 40)
    dilated = create_convolution(rng, stem, 24, 3, "Relu", dilation=4, residual=[stem])
    joined = Concatenation((dilated, coarse, AveragePool((image,), 4, 2)), 68)
    return image, [create_convolution(rng, joined, 1), joined]


def compute_node(node, source, *others):
    match node:
        case Convolution():
            size = node.weight.shape[-1]
            reach = size // 2 * node.dilation
            padded = np.pad(source, ((reach, reach), (reach, reach), (0, 0)))
            windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(0, 1))
            windows = windows[:: node.stride, :: node.stride, :, :: node.dilation, :: node.dilation]
            sums = np.einsum(
                "yxorc,oirc->yxo" if node.is_depthwise else "yxirc,oirc->yxo", windows, node.weight
            )
            return ACTIVATIONS[node.activation](sums + node.bias) + sum(others)
        case AveragePool():
            rows, columns = (node.size,) * 2 if node.size else source.shape[:2]
            return source.reshape(len(source) // rows, rows, -1, columns, node.channel_count).mean(
                axis=(1, 3)
            )
        case Upsampling():
            return cv2.resize(source, None, fx=2, fy=2)
        case Concatenation():
            return np.dstack([source, *others])
        case Gate():
            return source * others[0]


def compute_outputs(image, outputs, pixels):
    values = {image: pixels.astype(float)}
    for node in sort_nodes(outputs, [image]):
        values[node] = compute_node(node, *map(values.get, node.sources))
    return [values[node] for node in outputs]


@pytest.mark.parametrize("gain", [0, 1e-3, 1, 1e4])
def test_a_program_follows_the_equations_at_any_shape_and_contrast(gain):
    rng = np.random.default_rng(0)
    image, outputs = create_network(rng)
    program = Program([image], outputs)
    for shape in (52, 44), (4, 4), (8, 100), (52, 44):
        pixels = rng.normal(0, gain, (*shape, 4)).astype(np.float32)
        for actual, expected in zip(
            program.run(pixels), compute_outputs(image, outputs, pixels), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-3 * max(1, gain))


def test_the_largest_possible_sum_does_not_overflow():
    image, weight = Node((), 1024), np.ones((16, 1024, 1, 1), np.float32)
    total = Convolution((image,), 16, weight, np.zeros(16, np.float32), None, 1, 1)
    np.testing.assert_allclose(Program([image], [total]).run(np.ones((2, 2, 1024)))[0], 1024, rtol=2e-3)


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(parallel, "_get_core_count", lambda: 4)
    rng = np.random.default_rng(1)
    image, outputs = create_network(rng)
    program, pixels = Program([image], outputs), rng.normal(size=(64, 40, 4))
    expected = program.run(pixels)
    for thread_count in 2, 3, 4:
        np.testing.assert_equal(parallel.call_with_threads(thread_count, program.run, pixels), expected)
    np.testing.assert_equal(list(parallel.thread_map(program.run, [pixels] * 12, 4)), [expected] * 12)


def test_a_filter_that_the_kernel_cannot_hold_is_refused():
    image = Node((), 128)
    with pytest.raises(ValueError, match=r"\(16, 128, 3, 3\)"):
        Program([image], [create_convolution(np.random.default_rng(0), image, 16, 3)])


def test_sources_of_unequal_shapes_are_refused():
    image, outputs = create_network(np.random.default_rng(0))
    with pytest.raises(ValueError, match="unequal shapes"):
        Program([image], outputs).run(np.zeros((6, 6, 4)))


def test_the_onnx_model_follows_the_equations():
    rng = np.random.default_rng(2)
    image, outputs = create_network(rng)
    pixels, named = rng.normal(size=(24, 36, 4)).astype(np.float32), dict(zip("ab", outputs, strict=True))
    model = create_onnx_model({"image": image}, named).SerializeToString()
    network = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    network.setInput(pixels.transpose(2, 0, 1)[None].copy())
    for actual, expected in zip(
        network.forward(list(named)), compute_outputs(image, outputs, pixels), strict=True
    ):
        np.testing.assert_allclose(actual[0].transpose(1, 2, 0), expected, atol=1e-5)
