"""The default backbone: a frozen MobileNetV3 under a small projection head."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
import safetensors.numpy
lazy import cv2

from viewtrace.backbones.backdrop import correct_objectness
from viewtrace.backbones.base import Backbone, BackboneConfig, FeatureMap, HeadConfig, normalize, sigmoid
from viewtrace.backbones.global_descriptor import (
    IDENTITY_TONES,
    compute_balancing_tones,
    compute_colour_histogram,
)
from viewtrace.backbones.hub import HubFile
from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.backbones.mobilenet_graph import IMAGE_FILTERS, build_network
from viewtrace.network.program import Program
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.parallel import locked_cached_property

WEIGHTS = HubFile(
    repository="timm/mobilenetv3_large_100.ra_in1k",
    revision="96f46a1c52932f27492dff66c72378eb99b443a7",
    filename="model.safetensors",
    sha256="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    byte_count=22_058_321,
)
# Premultiplied RGBA to normalised RGB. What is transparent becomes the mean colour, and so zero.
_NORMALIZATION = np.c_[np.eye(3), -IMAGENET_MEAN / 255].astype(np.float32) / IMAGENET_DEVIATION[:, None]


class MobileNetBackbone(Backbone):
    """`source` is "mobilenetv3" for the hub's weights, or a directory that has a copy of them."""

    kind = "mobilenetv3"
    config = BackboneConfig(
        side=192,
        stride=16,
        granularity=32,
        reduced_sides=(96, 64),
        null_similarity=0.5,
        duplicate_similarity=0.95,
        heads=(HeadConfig(1, 0), HeadConfig(1, 1)),
        is_rotation_invariant=True,
        estimates_objectness=True,
    )

    def __init__(self, arrays: Mapping[str, np.ndarray], source: str = kind, side: int = config.side) -> None:
        self.config = replace(self.config, side=side)
        self.arrays, self._source = dict(arrays), source

    @property
    def source(self) -> str:
        return self._source

    @property
    def descriptor_lengths(self) -> tuple[int, ...]:
        return 128, 1488, 1744

    def check(self) -> None:
        _ = self._programs

    def read_weights(self) -> dict[str, np.ndarray]:
        """Those of the trunk and of the head."""
        directory = None if self.source == self.kind else self.source
        if directory and not Path(directory, WEIGHTS.filename).exists():
            raise InputError(
                f"The model's MobileNetV3 weights are no longer in {directory}. Put them back, or name "
                'their new directory or "mobilenetv3": `load(path, features=...).save(path)`.'
            )
        return self.arrays | safetensors.numpy.load(WEIGHTS.read(directory))

    def describe(self, view: np.ndarray) -> FeatureMap:
        return self._run_network(view, compute_radius(len(view) // 16, view.shape[1] // 16))

    def describe_scene(self, view: np.ndarray) -> FeatureMap:
        return self._run_network(view, np.full((len(view) // 16, view.shape[1] // 16), 0.1, np.float32))

    def _run_network(self, view: np.ndarray, radius: np.ndarray) -> FeatureMap:
        logits, *inner = self._programs.trunk.run(view, radius[..., None])
        return _MobileNetFeatures(
            view, self.config.stride, sigmoid(logits[..., 0]), self._programs.head, inner
        )

    @locked_cached_property
    def _programs(self) -> _Programs:
        """Shared by all models with these weights, since clones and unpickled copies are common."""
        key = self.source, zlib.crc32(safetensors.numpy.save(self.arrays))
        with _programs_lock:
            if key not in _shared_programs:
                _shared_programs[key] = _create_programs(self.read_weights())
            return _shared_programs[key]

    def __reduce__(self) -> tuple:
        return type(self), (self.arrays, self.source, self.config.side)


def compute_radius(rows: int, columns: int) -> np.ndarray:
    """Each cell's squared distance from the centre, which is 1 at the middle of each edge."""
    y, x = (np.linspace(-1, 1, count, dtype=np.float32) for count in (rows, columns))
    return y[:, None] ** 2 + x**2


@dataclass(eq=False)
class _MobileNetFeatures(FeatureMap):
    _objectness: np.ndarray
    _head: Program
    _head_inputs: list[np.ndarray]

    @locked_cached_property
    def _outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """A fifth of the network's work, which an overview seldom needs."""
        descriptors, last_block = self._head.run(*self._head_inputs)
        self._head_inputs = []  # They are larger than the outputs.
        return normalize(descriptors), last_block.clip(0)

    @property
    def descriptors(self) -> np.ndarray:
        return self._outputs[0]

    @locked_cached_property
    def objectness(self) -> np.ndarray:  # type: ignore[override]
        return correct_objectness(self._objectness, self.colours)

    def pool(self, weights: np.ndarray, head: int) -> np.ndarray:
        """The first head has the colours as they are, and the second with their mean made grey."""
        tones = compute_balancing_tones(self.colours, weights) if head else IDENTITY_TONES
        last_block = self._outputs[1]
        coarse_weights = cv2.resize(weights, last_block.shape[1::-1], interpolation=cv2.INTER_AREA)
        parts = [
            (1, np.sqrt(np.einsum("rc,rck->k", coarse_weights, last_block))),
            (0.5, np.einsum("rc,rck->k", weights, self.descriptors)),
            (0.6, compute_colour_histogram(self.view, tones, weights)),
        ]
        if head:
            halves = np.concatenate([self.descriptors, -self.descriptors], axis=2).clip(0)
            parts.append((1, np.sqrt(np.einsum("rc,rck->k", weights, halves**2))))
        return np.concatenate([4 * gain * normalize(part) for gain, part in parts]).clip(-1, 1)


class _Programs(NamedTuple):
    trunk: Program  # from a view and its radius to the objectness and the head's inputs
    head: Program  # from those to the descriptors and the last block


def _create_programs(weights: dict[str, np.ndarray]) -> _Programs:
    folded = {name: np.einsum("oirc,ij->ojrc", weights[name], _NORMALIZATION) for name in IMAGE_FILTERS}
    network = build_network(weights | folded)
    inner = network.features, *network.last_block.sources
    return _Programs(
        Program((network.image, network.radius), (network.objectness, *inner)),
        Program(inner, (network.descriptors, network.last_block)),
    )


_shared_programs: dict[tuple[str, int], _Programs] = {}
_programs_lock = Lock()
