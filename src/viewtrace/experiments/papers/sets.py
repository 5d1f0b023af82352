"""The images that the papers' experiments name."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

from viewtrace.datasets.aloi import load_aloi
from viewtrace.datasets.coil100 import load_coil100
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.eth80 import load_eth80
lazy from viewtrace.datasets.solids import random_solid
lazy from viewtrace.datasets.turntable import photograph

LIGHTS, _SOLID_COUNT = 24, 50


def load_set(name: str, directory: str | os.PathLike | None = None) -> Collection:
    """A set from the directory that holds the public sets, or without one by download."""
    loaders: dict[str, Callable[[], Collection]] = {
        "eth80": partial(load_eth80, directory),
        "eth80-whole": partial(load_eth80, directory, close=False),
        "coil100": partial(load_coil100, directory),
        "aloi-viewpoint": partial(load_aloi, directory),
        "aloi-illumination": partial(load_aloi, directory, illumination=True),
        "rendered": partial(_render_lit_solids, family_size=1),
        "rendered-alike": partial(_render_lit_solids, family_size=10),
    }
    return loaders[name]()


def _render_lit_solids(family_size: int) -> Collection:
    """Render families of `family_size` untextured solids, whose appearance is mostly shading."""
    solids = [random_solid(*divmod(number, family_size), "plain") for number in range(_SOLID_COUNT)]
    lights = [(np.cos(angle), np.sin(angle), 0.2) for angle in 2 * np.pi * np.arange(LIGHTS) / LIGHTS]
    images = np.array([photograph(solid, 30, light=light)[..., :3] for solid in solids for light in lights])
    numbers, stops = np.divmod(np.arange(len(images)), LIGHTS)
    return Collection(images, numbers, numbers, stops)
