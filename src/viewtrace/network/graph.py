"""A convolutional network as data, which `network.program` runs and `network.onnx_model` exports."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Activation = Literal["Relu", "HardSwish", "Clip"]  # The last is to 0…1.


@dataclass(frozen=True, eq=False)
class Node:
    """An image of `channel_count` channels, computed from its `sources`."""

    sources: tuple[Node, ...]
    channel_count: int


@dataclass(frozen=True, eq=False)
class Convolution(Node):
    """Of the first source, padded with zeros. A second source is added after the activation."""

    weight: np.ndarray  # (outputs, inputs, size, size); with 1 input it is depthwise
    bias: np.ndarray
    activation: Activation | None
    stride: int
    dilation: int

    @property
    def is_depthwise(self) -> bool:
        return self.weight.shape[1] == 1


@dataclass(frozen=True, eq=False)
class AveragePool(Node):
    size: int | None  # None is the whole image


class Upsampling(Node):
    """Bilinear, by a factor of 2."""


class Concatenation(Node):
    """Along the channels."""


class Gate(Node):
    """The first source times the second, which has one pixel."""


def sort_nodes(outputs: Iterable[Node], inputs: Collection[Node]) -> list[Node]:
    """The nodes that compute `outputs` from `inputs`, each after its sources."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order and node not in inputs:
            for source in node.sources:
                visit(source)
            order[node] = None

    for output in outputs:
        visit(output)
    return list(order)
