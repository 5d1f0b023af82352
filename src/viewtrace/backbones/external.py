"""Features from outside the package: a user's own function, or a pretrained backbone."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from viewtrace.backbones.dinov2 import HUB_MODEL, describe_with_dinov2
from viewtrace.ops.views import VIEW_SIDE
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.parallel import locked_cached_property

#: From a view, uint8 RGBA (128, 128, 4), to descriptors on a grid over it: (rows, columns, length).
FeatureFunction = Callable[[np.ndarray], np.ndarray]
USER_FUNCTION = "<own>"  # stands for a user's function in a model file, which holds no code
MAX_LENGTH = 4096
FINGERPRINT_KEY = "imprint"  # in a model file


@dataclass(frozen=True)
class ExternalFeatures:
    """External features, checked.

    Attributes:
        source: a function, "dinov2", or the full path of a directory with a DINOv2 model.
        fingerprint: the mean descriptor of a test image, by which a loaded model verifies its features.
    """

    source: str | FeatureFunction
    fingerprint: np.ndarray

    @classmethod
    def of(cls, features: Any, built_in: tuple[str, ...]) -> ExternalFeatures | None:
        """What a `features` parameter stands for; None for one of the `built_in` names."""
        if features in built_in:
            return None
        source = _resolve_source(features, built_in)
        return cls(source, _compute_fingerprint(source))

    @classmethod
    def restored(cls, features: Any, arrays: Mapping[str, np.ndarray]) -> ExternalFeatures | None:
        """As a model file has it, if at all. Nothing is loaded or run before the first view."""
        if FINGERPRINT_KEY not in arrays:
            return None
        return cls(str(Path(features).resolve()) if _is_path(features) else features, arrays[FINGERPRINT_KEY])

    def check(self) -> None:
        """Raise now what the first view would: that the features are unavailable or have changed."""
        _ = self._checked_source

    @property
    def name(self) -> str:
        """What stands for it in a model file."""
        return USER_FUNCTION if callable(self.source) else self.source

    def has_fingerprint(self, fingerprint: np.ndarray) -> bool:
        """Whether features with this `fingerprint` are the same, up to another machine's rounding."""
        tolerance = 0.03 * np.linalg.norm(self.fingerprint)
        return fingerprint.shape == self.fingerprint.shape and bool(
            np.linalg.norm(fingerprint - self.fingerprint) <= tolerance
        )

    def describe(self, view: np.ndarray, side: int) -> np.ndarray:
        """An RGBA view's descriptors at side × side nodes, float32."""
        grid = _compute_grid(self._checked_source, view)
        if grid.shape[2] != len(self.fingerprint):
            raise InputError(
                f"`features` gave descriptors of lengths {len(self.fingerprint)} and {grid.shape[2]}."
            )
        for axis in (0, 1):
            if grid.shape[axis] != side:
                grid = np.einsum(
                    ("ia,ajk->ijk", "ja,iak->ijk")[axis], _compute_overlaps(side, grid.shape[axis]), grid
                )
        return grid

    @locked_cached_property
    def _checked_source(self) -> str | FeatureFunction:
        if self.source == USER_FUNCTION:
            raise InputError("The model was taught with your own features: use `load(path, features=...)`.")
        if _is_path(self.source) and not _contains_model(self.source):
            raise InputError(
                f"The model's DINOv2 weights are no longer in {self.source}. "
                "Restore them, or give their new path: `load(path, features=directory).save(path)`."
            )
        source = _resolve_source(self.source, ())
        if not self.has_fingerprint(_compute_fingerprint(source)):
            raise InputError("These features answer differently from those that the model was taught with.")
        return source


def _is_path(features: Any) -> bool:
    return isinstance(features, str | os.PathLike) and features not in ("dinov2", USER_FUNCTION)


def _contains_model(directory: Any) -> bool:
    return Path(directory, "config.json").is_file()


def _resolve_source(features: Any, built_in: tuple[str, ...]) -> str | FeatureFunction:
    if callable(features) or features == "dinov2":
        return features
    if _is_path(features) and _contains_model(features):
        return str(Path(features).resolve())
    names = ", ".join(map(repr, [*built_in, "dinov2"]))
    raise InputError(
        f"`features` must be {names}, a directory of pretrained weights or a function, not {features!r}."
    )


def _compute_grid(source: str | FeatureFunction, view: np.ndarray) -> np.ndarray:
    function = (
        source
        if callable(source)
        else partial(describe_with_dinov2, source=HUB_MODEL if source == "dinov2" else source)
    )
    grid = np.asarray(function(view.copy()), np.float32)
    if grid.ndim != 3 or not grid.size or grid.shape[2] > MAX_LENGTH:
        raise InputError(
            f"`features` must give an array (rows, columns, length up to {MAX_LENGTH}), not {grid.shape}."
        )
    if not np.isfinite(grid).all():
        raise InputError("`features` gave a number that is not finite.")
    return grid


def _compute_fingerprint(source: str | FeatureFunction) -> np.ndarray:
    # Saved models depend on this image: it must never change.
    rows, columns = np.indices((VIEW_SIDE, VIEW_SIDE))
    test_image = np.dstack(
        [2 * rows, 2 * (rows ^ columns), rows * columns // 8 % 256, np.full_like(rows, 255)]
    )
    return _compute_grid(source, test_image.astype(np.uint8)).mean(axis=(0, 1))


def _compute_overlaps(node_count: int, cell_count: int) -> np.ndarray:
    """(node_count, cell_count): the fraction of each node that lies in each cell."""
    ends = np.arange(cell_count + 1) * node_count / cell_count - np.arange(node_count)[:, None]
    return np.diff(ends.clip(0, 1), axis=1).astype(np.float32)
