"""Rendered tasks that a bag of patches, or a model of the backdrop, would fail."""

from collections.abc import Callable, Sequence

import numpy as np

from viewtrace.datasets.solids import BOX, ELLIPSOID, Solid, add_cap, mirror_solid, random_solid, stack_solids
from viewtrace.datasets.turntable import photograph
from viewtrace.experiments.tasks import LabelledImages

PAIRS: dict[str, Callable[[int], tuple[Solid, Solid]]] = {
    "Mirror images": lambda seed: (solid := random_solid(seed, style="printed"), mirror_solid(solid)),
    "The same parts in another order": lambda seed: (
        stack_solids(seed, (0, 1, 2)),
        stack_solids(seed, (0, 2, 1)),
    ),
    "One detail": lambda seed: (add_cap(random_solid(seed), BOX), add_cap(random_solid(seed), ELLIPSOID)),
}
_BACKDROPS = np.array(
    [(235, 235, 235), (40, 70, 170), (50, 150, 70), (200, 60, 50), (220, 200, 70), (120, 120, 120)]
)


def create_twin_task(kind: str, seeds: Sequence[int]) -> tuple[LabelledImages, LabelledImages]:
    """Create pairs of a `kind` in PAIRS, with 24 training views and 12 test views of each object."""
    solids = [solid for seed in seeds for solid in PAIRS[kind](seed)]
    black = np.zeros((len(solids), 3))
    return _render_views(solids, np.arange(0, 360, 15), 25, black), _render_views(
        solids, np.arange(7.5, 360, 30), 28, black
    )


def create_backdrop_task(seed: int) -> tuple[LabelledImages, LabelledImages]:
    """Six look-alikes, each taught on its own plain backdrop and tested on on the next one's."""
    solids = [random_solid(seed, variant) for variant in range(len(_BACKDROPS))]
    teach = _render_views(solids, np.arange(0, 360, 30), 25, _BACKDROPS)
    return teach, _render_views(solids, np.arange(15, 360, 30), 25, np.roll(_BACKDROPS, 1, axis=0))


def _render_views(
    solids: Sequence[Solid], azimuths: np.ndarray, elevation: float, backdrops: np.ndarray
) -> LabelledImages:
    renders = np.array([[photograph(solid, azimuth, elevation) for azimuth in azimuths] for solid in solids])
    images = renders[..., :3] + (1 - renders[..., 3:] / 255) * backdrops[:, None, None, None]
    labels = np.arange(len(solids)).repeat(len(azimuths))
    return LabelledImages(images.clip(0, 255).astype(np.uint8).reshape(-1, *images.shape[2:]), labels)
