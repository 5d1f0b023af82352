"""The tasks on which `Recognizer` is measured, each with a validation variant for tuning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from viewtrace.datasets.coil100 import load_coil100
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.disturbances import disturb
from viewtrace.datasets.eth80 import load_eth80
from viewtrace.media.images import as_frame

HARDEST = ("clutter", "moved", "rolled", "relit")
_DISTURBANCES = [("relit",), ("rolled",), ("moved",), ("occluded",), ("clutter",), HARDEST, ("blurred",)]


class LabelledImages(NamedTuple):
    images: Sequence[np.ndarray] | np.ndarray
    labels: np.ndarray


@dataclass
class Task:
    """A training set and its test sets."""

    name: str
    teach: LabelledImages
    sequences: np.ndarray
    tests: dict[str, LabelledImages] = field(default_factory=dict)


@dataclass(eq=False)
class Tasks:
    """The tasks on the sets in one directory.

    With `validation`, other views are taught, and no test image or background photograph is
    used. The objects are the same.
    """

    directory: Path
    validation: bool = False

    @cached_property
    def coil(self) -> Collection:
        return load_coil100(self.directory)

    @cached_property
    def eth(self) -> Collection:
        return load_eth80(self.directory)

    @cached_property
    def photographs(self) -> list[np.ndarray]:
        paths = natsorted((self.directory / "backgrounds").iterdir())
        return [as_frame(path) for path in (paths[:30] if self.validation else paths[30:])]

    def __iter__(self) -> Iterator[Task]:
        yield self._create_task("COIL-100, 4 views", self.coil, 4)
        yield self._create_task("COIL-100, 8 views", self.coil, 8)
        yield self._create_task("ETH-80, 8 categories", self.eth, 21, "categories")
        objects = self._create_task("ETH-80, 21 views", self.eth, 21)
        queries = self.split(self.eth, 21, 600)[1]
        for kinds in _DISTURBANCES:
            objects.tests[", ".join(kinds).capitalize()] = self.disturbed(queries, kinds)
        yield objects
        yield self._create_task("ETH-80, 5 views", self.eth, 5)
        yield self._create_task("ETH-80, 9 views, whole frames", load_eth80(self.directory, close=False), 9)
        yield self.create_shop_task()

    def create_shop_task(self) -> Task:
        teach, test = (
            load_labelled_images(self.directory / "shop" / part, "*.jpg") for part in ("teach", "test")
        )
        if self.validation:
            last = [np.flatnonzero(test.labels == label)[-7:] for label in dict.fromkeys(test.labels)]
            selected = np.concatenate(last)
            teach, test = (
                LabelledImages([test.images[index] for index in selected], test.labels[selected]),
                teach,
            )
        return Task("Shop", teach, teach.labels, {"Shop": test})

    def split(self, views: Collection, taught: int, test_count: int = 1600) -> tuple[Collection, Collection]:
        """Return `taught` training views of each object, and a seeded sample of the other images."""
        stops = np.unique(views.split(taught)[0].stops)
        is_taught = np.isin(views.stops, stops)
        order = np.random.default_rng(0).permutation(len(views))
        test_indices = order[~is_taught[order]][:1600]
        if self.validation:
            is_taught = np.isin(views.stops, stops + max(1, (stops[1] - stops[0]) // 2))
            test_indices = order[~is_taught[order] & ~np.isin(order, test_indices)]
        return views.select(is_taught), views.select(np.sort(test_indices[:test_count]))

    def disturbed(self, views: Collection, kinds: Sequence[str]) -> LabelledImages:
        assert views.masks is not None
        rng = np.random.default_rng([self.validation, *"".join(kinds).encode()])
        rgba_images = np.concatenate([views.images, 255 * views.masks[..., None].astype(np.uint8)], axis=3)
        return LabelledImages(
            np.array([disturb(each, kinds, rng, self.photographs) for each in rgba_images]), views.objects
        )

    def _create_task(self, name: str, views: Collection, taught: int, labels: str = "objects") -> Task:
        teach, test = self.split(views, taught)
        tests = {name: LabelledImages(test.images, getattr(test, labels))}
        return Task(name, LabelledImages(teach.images, getattr(teach, labels)), teach.objects, tests)


def load_labelled_images(directory: Path, pattern: str = "*") -> LabelledImages:
    """Load the files that match `pattern`, labelled with the names of their subdirectories."""
    paths = natsorted(directory.glob(f"*/{pattern}"))
    return LabelledImages([as_frame(path) for path in paths], np.array([path.parent.name for path in paths]))
