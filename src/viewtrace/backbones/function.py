"""A user's function, or DINOv2, as a backbone: its grid under a slow-feature projection."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from viewtrace.backbones.base import Backbone, BackboneConfig, FeatureMap, HeadConfig, normalize, pool_mean
from viewtrace.backbones.dinov2 import GRID_SIDE
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.slow_features import fit_slow_features, track_generated_scenes
from viewtrace.ops.views import VIEW_SIDE
from viewtrace.runtime.parallel import locked_cached_property


class FunctionBackbone(Backbone):
    """The function only ever sees squares of `config.side` pixels, so a larger view is tiled."""

    kind = "function"
    config = BackboneConfig(
        side=VIEW_SIDE,
        stride=VIEW_SIDE // GRID_SIDE,
        granularity=VIEW_SIDE,
        reduced_sides=(64,),
        null_similarity=0.5,
        duplicate_similarity=0.98,
        heads=(HeadConfig(2, 2),),
    )

    def __init__(self, arrays: Mapping[str, np.ndarray], source: ExternalFeatures) -> None:
        self.arrays, self._source = dict(arrays), source

    @classmethod
    def fit_projection(cls, source: ExternalFeatures, scene_count: int = 40) -> Self:
        """The backbone for `source`. Its projection depends on nothing that is taught."""

        def describe(view: np.ndarray) -> np.ndarray:
            return cls.select_local_channels(source.describe(view, GRID_SIDE))

        return cls(fit_slow_features(*track_generated_scenes(describe, cls.config.side, scene_count)), source)

    @property
    def source(self) -> ExternalFeatures:
        return self._source

    @property
    def descriptor_lengths(self) -> tuple[int, ...]:
        return self.arrays["projection"].shape[1], len(self.source.fingerprint)

    @staticmethod
    def select_local_channels(grid: np.ndarray) -> np.ndarray:
        return grid

    def describe(self, view: np.ndarray) -> FeatureMap:
        side, stride, (height, width, _) = self.config.side, self.config.stride, view.shape
        padded = np.pad(view, [(0, -height % side), (0, -width % side), (0, 0)])
        tiles = [
            np.hsplit(strip, padded.shape[1] // side) for strip in np.vsplit(padded, len(padded) // side)
        ]
        grid = np.vstack(
            [np.hstack([self.source.describe(tile, GRID_SIDE) for tile in row]) for row in tiles]
        )
        return _FunctionFeatures(view, stride, grid[: height // stride, : width // stride], self)


class DinoV2Backbone(FunctionBackbone):
    kind = "dinov2"
    config = replace(
        FunctionBackbone.config,
        side=224,
        stride=14,
        granularity=224,
        reduced_sides=(112,),
        duplicate_similarity=0.95,
        heads=(HeadConfig(0, 1),),
    )

    @staticmethod
    def select_local_channels(grid: np.ndarray) -> np.ndarray:
        """Without the class token, which is the same in every cell."""
        return grid[..., : grid.shape[-1] * 3 // 4]


@dataclass(eq=False)
class _FunctionFeatures(FeatureMap):
    grid: np.ndarray
    backbone: FunctionBackbone

    @locked_cached_property
    def descriptors(self) -> np.ndarray:  # type: ignore[override]
        mean, projection = (self.backbone.arrays[name].astype(np.float32) for name in ("mean", "projection"))
        return normalize((self.backbone.select_local_channels(self.grid) - mean) @ projection)

    def pool(self, weights: np.ndarray, head: int) -> np.ndarray:
        return pool_mean(self.grid, weights)
