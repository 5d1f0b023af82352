"""What `Recognizer` needs of a backbone: a grid of local descriptors, and global ones pooled from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
lazy import cv2

from viewtrace.backbones.external import ExternalFeatures
from viewtrace.runtime.parallel import locked_cached_property


class HeadConfig(NamedTuple):
    """How many augmented views, of each kind, teach a global descriptor's classifier what to ignore."""

    viewpoint_count: int
    lighting_count: int


@dataclass(frozen=True)
class BackboneConfig:
    """
    Attributes:
        side: of the square view in which an object is taught and scored, in pixels.
        stride: pixels between cells.
        granularity: a view's height and width must be multiples of it.
        reduced_sides: further sides at which each view is taught, so that small objects are found.
        null_similarity: the cosine that a cell reaches by chance, in an object that it does not show.
        duplicate_similarity: the mean cosine, cell by cell, above which a view repeats an earlier one.
        heads: an entry for each global descriptor.
        grey_head: the index of one that ignores colour, and stands in for the first two on a grey image.
        is_rotation_invariant: whether local descriptors match at any angle in the image plane.
        estimates_objectness: whether `FeatureMap.objectness` tells the main object from its surroundings.
        max_effort: the factor by which a short clip may get more augmented views.
    """

    side: int
    stride: int
    granularity: int
    reduced_sides: tuple[int, ...]
    null_similarity: float
    duplicate_similarity: float
    heads: tuple[HeadConfig, ...]
    grey_head: int | None = None
    is_rotation_invariant: bool = False
    estimates_objectness: bool = False
    max_effort: float = 1

    @property
    def light_invariant_head(self) -> int:
        return min(1, len(self.heads) - 1)

    @property
    def grid_side(self) -> int:
        return self.side // self.stride


@dataclass(eq=False)
class FeatureMap(ABC):
    """A backbone's output for one view: premultiplied uint8 RGBA (height, width, 4)."""

    view: np.ndarray
    stride: int

    @property
    @abstractmethod
    def descriptors(self) -> np.ndarray:
        """float32 (rows, columns, dimension), each of unit length."""

    @abstractmethod
    def pool(self, weights: np.ndarray, head: int) -> np.ndarray:
        """One global descriptor, in -1…1, of the cells with `weights` (rows, columns)."""

    @property
    def objectness(self) -> np.ndarray | float:
        """(rows, columns): the probability that a cell shows the view's main object; by default, always 1."""
        return 1.0

    @locked_cached_property
    def colours(self) -> np.ndarray:
        """float32 (rows, columns, 4): each cell's mean RGBA."""
        height, width, _ = self.view.shape
        size = width // self.stride, height // self.stride
        return cv2.resize(self.view, size, interpolation=cv2.INTER_AREA).astype(np.float32)

    @locked_cached_property
    def coverage(self) -> np.ndarray:
        """(rows, columns): each cell's mean alpha, in 0…1."""
        return self.colours[..., 3] / np.float32(255)

    @locked_cached_property
    def weights(self) -> np.ndarray:
        """(rows, columns), with a maximum of 1: how surely each cell shows the main object."""
        weights = self.coverage * self.objectness + np.float32(1e-9)
        return weights / weights.max()


class Backbone(ABC):
    """Immutable, and safe to call from several threads. Pretrained weights are loaded at the first view.

    Attributes:
        kind: names the class in model files, and its shipped calibration.
        arrays: what viewtrace fitted for it. A model file holds a copy.
    """

    kind: ClassVar[str]
    config: BackboneConfig
    arrays: dict[str, np.ndarray]

    @property
    @abstractmethod
    def source(self) -> ExternalFeatures | str:
        """What the `features` parameter of a saved model stands for."""

    @property
    @abstractmethod
    def descriptor_lengths(self) -> tuple[int, ...]:
        """Of a local descriptor, and of each head's global one."""

    @abstractmethod
    def describe(self, view: np.ndarray) -> FeatureMap:
        """The features of a view whose sides are multiples of `config.granularity`, or a reduced side."""

    def describe_scene(self, view: np.ndarray) -> FeatureMap:
        """`describe`, with objectness for any object and not only for one near the centre."""
        return self.describe(view)

    def is_equivalent(self, other: Backbone) -> bool:
        """Whether `other` gives the same descriptors."""
        if (self.kind, self.config, self.arrays.keys()) != (other.kind, other.config, other.arrays.keys()):
            return False
        mine, theirs = self.source, other.source
        if isinstance(mine, ExternalFeatures) and not mine.has_fingerprint(
            cast(ExternalFeatures, theirs).fingerprint
        ):
            return False
        return all(np.array_equal(array, other.arrays[name]) for name, array in self.arrays.items())

    def check(self) -> None:
        """Raise now what the first view would: that the weights are missing or have changed."""
        if isinstance(self.source, ExternalFeatures):
            self.source.check()


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Unit length along the last axis. Zero stays zero."""
    lengths = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    return vectors / (lengths[..., None] + np.float32(1e-20))


def sigmoid(logits: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)  # cannot overflow


def pool_mean(grid: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of a grid (rows, columns, length), scaled so that 8 bits hold it well."""
    return scale_global_descriptor(np.einsum("rc,rck->k", weights, grid))


def scale_global_descriptor(vectors: np.ndarray) -> np.ndarray:
    return (normalize(vectors) * np.float32(max(1, vectors.shape[-1] ** 0.5 / 10))).clip(-1, 1)
