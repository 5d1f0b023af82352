"""From the `features` parameter, or from a model file, to a backbone."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from viewtrace.backbones.base import Backbone
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.format2 import Format2Backbone
from viewtrace.backbones.function import DinoV2Backbone, FunctionBackbone
from viewtrace.backbones.learned import LearnedBackbone
from viewtrace.backbones.mobilenet import WEIGHTS, MobileNetBackbone
from viewtrace.ops.validation import get_checked_array
from viewtrace.runtime.errors import InputError

_BUILT_IN_KINDS = MobileNetBackbone.kind, LearnedBackbone.kind
_EXTERNAL_BACKBONES: dict[str, Any] = {
    each.kind: each for each in (FunctionBackbone, DinoV2Backbone, Format2Backbone)
}


def create_backbone(features: Any) -> Backbone:
    """The backbone of a new model. Its weights are loaded now, so that a failure does not name an image."""
    if features == LearnedBackbone.kind:
        return LearnedBackbone(load_shipped_arrays(features))
    if features == MobileNetBackbone.kind or (features != "dinov2" and _contains_mobilenet(features)):
        backbone = MobileNetBackbone(
            load_shipped_arrays(MobileNetBackbone.kind), _resolve_directory(features)
        )
        backbone.check()
        return backbone
    source = ExternalFeatures.of(features, _BUILT_IN_KINDS)
    assert source is not None
    if features == DinoV2Backbone.kind:
        return DinoV2Backbone(load_shipped_arrays(features), source)
    return (FunctionBackbone if callable(features) else DinoV2Backbone).fit_projection(source)


def restore_backbone(
    kind: str,
    arrays: Mapping[str, np.ndarray],
    side: int,
    features: Any,
    external_features: ExternalFeatures | None,
) -> Backbone:
    """The backbone of a saved model. Nothing is loaded before the first view."""
    if kind in (*_BUILT_IN_KINDS, Format2Backbone.kind):
        check_backbone_arrays(
            arrays, MobileNetBackbone.kind if kind == MobileNetBackbone.kind else LearnedBackbone.kind
        )
    if kind == LearnedBackbone.kind:
        return LearnedBackbone(arrays)
    if kind != MobileNetBackbone.kind:
        return _EXTERNAL_BACKBONES[kind](arrays, external_features)
    if not isinstance(features, str | os.PathLike) or features in (LearnedBackbone.kind, DinoV2Backbone.kind):
        raise InputError(
            f'it was taught with "{kind}", so `features` must be that or a directory of its weights'
        )
    if side not in range(96, 257, MobileNetBackbone.config.granularity):
        raise InputError(f"its views have the invalid side {side!r}")
    return MobileNetBackbone(arrays, _resolve_directory(features), side)


def check_backbone_arrays(arrays: Mapping[str, np.ndarray], kind: str) -> None:
    """Raise `InputError` unless loaded `arrays` have the shapes of those that ship for `kind`."""
    for name, shipped in load_shipped_arrays(kind).items():
        get_checked_array(arrays, name, shipped.dtype.type, shipped.shape)


@cache
def load_shipped_arrays(kind: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(files(__package__).joinpath("weights", f"{kind}.safetensors").read_bytes())


def _contains_mobilenet(features: Any) -> bool:
    return isinstance(features, str | os.PathLike) and WEIGHTS.is_in(features)


def _resolve_directory(features: Any) -> str:
    return features if features == MobileNetBackbone.kind else str(Path(features).resolve())
