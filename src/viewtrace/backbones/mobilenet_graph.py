"""MobileNetV3-Large (Howard et al. 2019) and viewtrace's projection head."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from viewtrace.network.graph import (
    Activation,
    AveragePool,
    Concatenation,
    Convolution,
    Gate,
    Node,
    Upsampling,
)

#: The blocks that feed the head, by their stride.
TAPS = {4: ("1.1",), 8: ("2.2",), 16: ("3.0", "3.2", "3.3", "4.0", "4.1"), 32: ("5.0", "5.2")}
OBJECTNESS_DILATIONS = 1, 2, 4, 1
IMAGE_FILTERS = "conv_stem.weight", "colour.0.weight"  # those that read the image

# The block count, first stride and activation of stages 1 to 5.
_STAGES: tuple[tuple[int, int, Activation], ...] = (
    (2, 2, "Relu"),
    (3, 2, "Relu"),
    (4, 2, "HardSwish"),
    (2, 1, "HardSwish"),
    (3, 2, "HardSwish"),
)
_BATCH_NORM_EPSILON = 1e-5

Weights = Mapping[str, np.ndarray]


class Network(NamedTuple):
    image: Node  # normalised
    radius: Node  # each cell's squared distance from the centre
    features: Node  # what the head reads
    objectness: Node  # a logit
    descriptors: Node  # not normalised
    last_block: Node


def build_network(weights: Weights) -> Network:
    """From timm's state dictionary, joined with that of the head in `tools/head.py`."""
    convolve = partial(_convolve, weights)
    image, radius = Node((), weights["conv_stem.weight"].shape[1]), Node((), 1)
    taps, last_block = build_trunk(weights, image)
    colour = convolve(convolve(_pool(image, 4), "colour.0", "Relu"), "colour.1", "Relu")
    features = _concatenate(_pool(colour, 4), *taps)
    hidden = convolve(features, "hidden", "Relu")
    descriptors = convolve(hidden, "output", residual=convolve(features, "linear"))
    state = convolve(_concatenate(features, radius), "objectness_input", "Relu")
    for index, dilation in enumerate(OBJECTNESS_DILATIONS):
        state = convolve(state, f"objectness.{index}", "Relu", dilation=dilation, residual=state)
    return Network(image, radius, features, convolve(state, "objectness_output"), descriptors, last_block)


def build_trunk(weights: Weights, image: Node) -> tuple[list[Node], Node]:
    """The TAPS, resampled to stride 16; and the last block."""
    convolve = partial(_convolve, weights)
    stem = convolve(image, "conv_stem", "HardSwish", "bn1", stride=2)
    inner = convolve(stem, "blocks.0.0.conv_dw", "Relu", "blocks.0.0.bn1")
    output, blocks = convolve(inner, "blocks.0.0.conv_pw", None, "blocks.0.0.bn2", residual=stem), {}
    for stage, (block_count, first_stride, activation) in enumerate(_STAGES, start=1):
        for block in range(block_count):
            name, stride = f"blocks.{stage}.{block}", 1 if block else first_stride
            inner = convolve(output, f"{name}.conv_pw", activation, f"{name}.bn1")
            inner = convolve(inner, f"{name}.conv_dw", activation, f"{name}.bn2", stride=stride)
            if f"{name}.se.conv_reduce.weight" in weights:
                gate = convolve(_pool(inner, None), f"{name}.se.conv_reduce", "Relu")
                # A hard sigmoid, spelled out: OpenCV 5.1 fuses HardSigmoid and Mul into a hard swish.
                gate = convolve(gate, f"{name}.se.conv_expand", "Clip", gain=1 / 6, offset=0.5)
                inner = Gate((inner, gate), inner.channel_count)
            output = convolve(
                inner, f"{name}.conv_pwl", None, f"{name}.bn3", residual=output if block else None
            )
            blocks[f"{stage}.{block}"] = output
    taps = [
        *(_pool(blocks[name], 16 // stride) for stride in (4, 8) for name in TAPS[stride]),
        *(blocks[name] for name in TAPS[16]),
        *(Upsampling((blocks[name],), blocks[name].channel_count) for name in TAPS[32]),
    ]
    return taps, convolve(output, "blocks.6.0.conv", "HardSwish", "blocks.6.0.bn1")


def _convolve(
    weights: Weights,
    source: Node,
    name: str,
    activation: Activation | None = None,
    norm: str | None = None,
    *,
    stride: int = 1,
    dilation: int = 1,
    gain: float = 1,
    offset: float = 0,
    residual: Node | None = None,
) -> Node:
    """activation(gain × norm(convolution(source)) + offset) + residual"""
    if norm:
        scale, shift, mean, variance = (
            weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + _BATCH_NORM_EPSILON)
        bias = shift - scale * mean
    else:
        bias = weights[f"{name}.bias"].astype(np.float32)
        scale = np.ones_like(bias)
    weight, sources = weights[f"{name}.weight"], (source, residual) if residual else (source,)
    weight = weight * (gain * scale)[:, None, None, None]
    return Convolution(sources, len(weight), weight, gain * bias + offset, activation, stride, dilation)


def _pool(source: Node, size: int | None) -> Node:
    return AveragePool((source,), source.channel_count, size)


def _concatenate(*parts: Node) -> Node:
    return Concatenation(parts, sum(part.channel_count for part in parts))
