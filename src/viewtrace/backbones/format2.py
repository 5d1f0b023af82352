"""The backbone of a format 2 model that was taught with DINOv2 or a function.

Such a file has the learned backbone's descriptors and the external features' mean, but no images from which
others could be computed. So inference and further training use the same two.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
lazy import cv2

from viewtrace.backbones.base import FeatureMap, HeadConfig, pool_mean
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.learned import LearnedBackbone, LearnedFeatures


class Format2Backbone(LearnedBackbone):
    kind = "format2"
    config = replace(LearnedBackbone.config, heads=(*LearnedBackbone.config.heads, HeadConfig(0, 0)))

    def __init__(self, arrays: Mapping[str, np.ndarray], source: ExternalFeatures) -> None:
        super().__init__(arrays)
        self._source = source

    @property
    def source(self) -> ExternalFeatures:
        return self._source

    @property
    def descriptor_lengths(self) -> tuple[int, ...]:
        return *super().descriptor_lengths, len(self.source.fingerprint)

    def describe(self, view: np.ndarray) -> FeatureMap:
        return _Format2Features(view, self.config.stride, self.filters, self.source)


@dataclass(eq=False)
class _Format2Features(LearnedFeatures):
    external_features: ExternalFeatures

    def pool(self, weights: np.ndarray, head: int) -> np.ndarray:
        if head < len(LearnedBackbone.config.heads):
            return super().pool(weights, head)
        view = self.view
        if not np.array_equal(weights, self.coverage):  # The taught views were masked, so this must be too.
            view = (view * (4 * cv2.resize(weights, view.shape[:2]) - 0.6).clip(0, 1)[..., None]).astype(
                np.uint8
            )
        return pool_mean(self.external_features.describe(view, len(weights)), weights)
