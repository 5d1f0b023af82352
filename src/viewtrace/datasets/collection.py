"""An in-memory dataset, and the papers' splits of it."""

import math
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Collection:
    """Images ordered by category, object and view. Every field has one entry for each image.

    Teach with `model.fit(teach.images, teach.categories, sequences=teach.objects)`.
    """

    images: np.ndarray  # uint8 (n, height, width, 3), or an object array of paths or of frames
    categories: np.ndarray
    objects: np.ndarray
    stops: np.ndarray  # each view's index in its object's view order
    masks: np.ndarray | None = None  # bool (n, height, width)

    def __len__(self) -> int:
        return len(self.images)

    def select(self, chosen: np.ndarray | slice) -> Self:
        """The images at some indices, or where a boolean array is true."""
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(None if column is None else column[chosen] for column in columns))  # type: ignore[arg-type]

    def split(self, views: int) -> tuple[Self, Self]:
        """(teach, test): `views` evenly spaced views of each object, and all the others."""
        length = self.stops.max() + 1
        if not 0 < views < length:
            raise ValueError(f"Teach between 1 and {length - 1} views, not {views}.")
        if views == math.ceil(length / 2):
            return self.split_share(0.5)
        return self._split_at([index * length // views for index in range(views)])

    def split_share(self, share: float) -> tuple[Self, Self]:
        """(teach, test) as in the papers' "% requested": a share of 0.1 teaches every tenth view."""
        if not 0 < share < 1:
            raise ValueError(f"The share to teach must lie between 0 and 1, not {share}.")
        step = 1 / Fraction(share).limit_denominator(1000)
        return self._split_at([math.floor(index * step) for index in range(self.stops.max() + 1)])

    def _split_at(self, stops: list[int]) -> tuple[Self, Self]:
        is_train = np.isin(self.stops, stops)
        return self.select(is_train), self.select(~is_train)
