"""Small graphs of Gabor jets on a grid: the paper networks' input (the first paper's §6.1)."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from viewtrace.backbones.base import normalize
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.gabor import JET_LENGTH, GaborLattice

VIEW_SIZE = 128
JET_SPACING = 10

#: Where each kind of graph has its jets, as (row, column) in jet spacings from its centre.
GRAPHS = {
    "parquet": [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)],
    "square": [(-1, -1), (-1, 1), (0, 0), (1, -1), (1, 1)],
}


class JetGraphs:
    """A graph at each node of a side × side grid over a 128×128 view.

    A side of 9 gives the papers' spacing of 14 and offset of 7, and a side of 8 their 16 and 8.
    """

    def __init__(self, kind: str, side: int) -> None:
        spacing = VIEW_SIZE // side
        centres = spacing // 2 + spacing * np.stack(np.divmod(np.arange(side * side), side), axis=1)
        self.points = centres[:, None] + JET_SPACING * np.array(GRAPHS[kind])  # (nodes, jets, 2)
        self.shape = len(GRAPHS[kind]), JET_LENGTH
        positions = np.unique(self.points)
        self._lattice = GaborLattice(VIEW_SIZE, positions)
        self._lattice_indices = np.searchsorted(positions, self.points) @ [len(positions), 1]

    def __call__(self, view: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """The graphs (nodes, jets, 40) of an RGB view. A jet has length 1, or is 0 if it is off the mask."""
        jets = self._lattice.compute_jets(np.asarray(Image.fromarray(view).convert("L")))
        graphs = jets.reshape(-1, jets.shape[2]).take(self._lattice_indices, axis=0)
        if mask is not None:
            # A border of one false pixel stands for everything outside the view.
            row, column = np.moveaxis(self.points.clip(-1, VIEW_SIZE) + 1, 2, 0)
            graphs[~np.pad(mask, 1)[row, column]] = 0
        return graphs


class ExternalGraphs(NamedTuple):
    """External features in place of jets: each node's descriptor is a graph of one "jet"."""

    external_features: ExternalFeatures
    side: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.external_features.fingerprint)

    def __call__(self, view: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        alpha = np.full(view.shape[:2], 255, np.uint8) if mask is None else mask * np.uint8(255)
        grid = self.external_features.describe(np.dstack([view * (alpha > 0)[..., None], alpha]), self.side)
        graphs = np.ascontiguousarray(normalize(grid).reshape(-1, *self.shape))
        centres = ((np.arange(self.side) + 0.5) * VIEW_SIZE / self.side).astype(int)
        graphs[alpha[np.ix_(centres, centres)].ravel() == 0] = 0
        return graphs


def as_view(image: np.ndarray) -> np.ndarray:
    """An RGB image or a mask, stretched to the view's size."""
    if image.shape[:2] == (VIEW_SIZE, VIEW_SIZE):
        return image
    return np.asarray(Image.fromarray(image).resize((VIEW_SIZE, VIEW_SIZE), Image.Resampling.BILINEAR))
