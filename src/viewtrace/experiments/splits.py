"""Train/test splits of a dataset, as ordered indices."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from viewtrace.datasets.collection import Collection

Indices = tuple[np.ndarray, np.ndarray]  # (teach, test)


class Split(Protocol):
    """Equal splits pick the same images."""

    def __hash__(self) -> int: ...

    def __call__(self, dataset: Collection, /) -> Indices: ...


@dataclass(frozen=True)
class Share:
    """The papers' split: a share of each object's views, evenly spaced, against the others."""

    share: float
    test_on_train: bool = False  # test on the training views instead

    def __call__(self, dataset: Collection) -> Indices:
        teach, test = replace(dataset, images=np.arange(len(dataset)), masks=None).split_share(self.share)
        return teach.images, (teach if self.test_on_train else test).images


@dataclass(frozen=True)
class Shuffled:
    """Half of the views, taught in random order within each object, category or family, or within "all"."""

    within: str
    seed: int
    families: tuple[tuple[str, ...], ...] = ()  # a category in none is a family of its own

    def __call__(self, dataset: Collection) -> Indices:
        teach, test = Share(0.5)(dataset)
        family_names = {category: family[0] for family in self.families for category in family}
        blocks = {
            "object": dataset.objects,
            "category": dataset.categories,
            "family": np.array([family_names.get(category, category) for category in dataset.categories]),
            "all": np.zeros(len(dataset)),
        }[self.within]
        random_keys = np.random.default_rng(self.seed).random(len(teach))
        return teach[np.lexsort((random_keys, encode_by_first_occurrence(blocks[teach])))], test


@dataclass(frozen=True)
class Fold:
    """One of `count` folds that keep each object's views together.

    Objects are assigned round-robin, category by category, so each category spreads evenly.
    """

    number: int
    count: int

    def __call__(self, dataset: Collection) -> Indices:
        held_out = encode_by_first_occurrence(dataset.objects) % self.count == self.number
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)


@dataclass(frozen=True)
class First:
    """The first `count` images are the training set, and the others the test set."""

    count: int

    def __call__(self, dataset: Collection) -> Indices:
        return np.arange(self.count), np.arange(self.count, len(dataset))


def encode_by_first_occurrence(values: np.ndarray) -> np.ndarray:
    """A number for each value, counting from 0 in order of first appearance."""
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values.tolist()])
