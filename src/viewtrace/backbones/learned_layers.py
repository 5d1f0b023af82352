"""The shape of the learned level 0, shared by its training and its use."""

from typing import NamedTuple

import numpy as np


class Layer(NamedTuple):
    width: int
    stride: int
    dilation: int
    padding: int
    channels: int


# Each layer but the last is followed by a rectifier.
LAYERS = (
    Layer(6, 4, 1, 1, 32),
    Layer(4, 2, 1, 1, 48),
    Layer(3, 1, 1, 1, 64),
    Layer(3, 1, 2, 2, 64),
    Layer(1, 1, 1, 0, 96),
    Layer(1, 1, 1, 0, 32),
)
STRIDE = 8  # pixels between nodes
DESCRIPTOR_LENGTH = LAYERS[-1].channels  # the length of the descriptor by which a node is looked up

# On a log scale a change of light is an offset. Black is 0, like the padding.
BRIGHTNESS = (np.log1p(np.arange(256) / 24) / 1.5).astype(np.float32)
