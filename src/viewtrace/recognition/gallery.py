"""All that a `Recognizer` has learned, and the search structures that follow from it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from viewtrace.backbones.base import Backbone
from viewtrace.ops.index import Index
from viewtrace.recognition.discriminant import (
    Discriminant,
    compute_log_distances,
    compute_nearest_distances,
    fit_discriminant,
)
from viewtrace.recognition.view import CODE_SCALE, View
from viewtrace.runtime.library_threads import limit_blas_threads
from viewtrace.runtime.parallel import locked_cached_property, thread_map

MAX_SAMPLES = 16_000  # global descriptors kept for the LDA heads; more would add time but not accuracy
MAX_INDEXED_CODES = 1_500_000  # of the views; they only vote, and the geometric check still sees all
NO_OBJECT, EVERY_OBJECT = -1, -2  # in place of a class index


class Fitted(NamedTuple):
    """The structures that take long enough to be worth saving."""

    descriptor_index: Index  # of the views' codes, then their scenery, then the background
    discriminants: Sequence[Discriminant]


@dataclass(frozen=True)
class Gallery:
    """Immutable: teaching and forgetting make a new one, which shares the views that stay.

    Attributes:
        objects: by class index, its views in the order taught.
        background: arrays of codes, from scenes that the user says show no object.
        common_scenery: arrays of codes that act as the views' scenery does. A migrated model has some.
    """

    backbone: Backbone
    objects: tuple[tuple[View, ...], ...] = ()
    background: tuple[np.ndarray, ...] = ()
    common_scenery: tuple[np.ndarray, ...] = ()

    def add_views(self, entries: Iterable[tuple[int, View]], object_count: int) -> Gallery:
        """`entries` are (class index, view), with each clip's views consecutive. Ids are made unique."""
        objects, unchecked_count = [*self.objects, *[()] * (object_count - len(self.objects))], 0
        view_ids = {view.view_id for views in objects for view in views}
        clip_ids = {view.clip.clip_id for views in objects for view in views}
        for (owner, clip), group in groupby(entries, lambda entry: (entry[0], entry[1].clip)):
            unique = clip._replace(clip_id=_reserve_id(clip.clip_id, clip_ids))
            added = [
                replace(view, view_id=_reserve_id(view.view_id, view_ids), clip=unique) for _, view in group
            ]
            objects[owner] += tuple(added)
            unchecked_count += len(added)
            if unchecked_count > 1024:
                objects, unchecked_count = _limit_samples(objects), 0
        return replace(self, objects=tuple(_limit_samples(objects)))

    def remove_object(self, owner: int) -> Gallery:
        return replace(self, objects=self.objects[:owner] + self.objects[owner + 1 :])

    @locked_cached_property
    def order(self) -> list[int]:
        """The class indices, in an order that does not depend on the order of teaching."""
        keys = [sorted(view.fingerprint for view in views) for views in self.objects]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @locked_cached_property
    def views(self) -> list[View]:
        by_object = (sorted(self.objects[owner], key=lambda view: view.fingerprint) for owner in self.order)
        return [view for views in by_object for view in views]

    @locked_cached_property
    def view_owners(self) -> np.ndarray:
        """The class index of each of `views`."""
        return np.repeat(self.order, [len(self.objects[owner]) for owner in self.order])

    @locked_cached_property
    def view_ranges(self) -> dict[int, range]:
        """By class index, the indices of its `views`."""
        stops = np.cumsum([len(self.objects[owner]) for owner in self.order]).tolist()
        return dict(zip(self.order, map(range, [0, *stops], stops, strict=False), strict=True))

    @locked_cached_property
    def code_views(self) -> np.ndarray:
        """For each indexed code of an object, its index in `views`. A last -1 stands for all others."""
        counts = [len(view.codes) for view in self.views]
        return np.array([*range(len(counts)), -1], np.int32).repeat([*counts, 1])

    @locked_cached_property
    def negative_owners(self) -> np.ndarray:
        """For each code after those, the class index that it counts against, after a first NO_OBJECT.

        Scenery counts only against its own object, since other taught objects may stand in it.
        """
        counts = [len(view.scenery) for view in self.views]
        counts += sum(map(len, self.common_scenery)), sum(map(len, self.background))
        return np.array([NO_OBJECT, *self.view_owners, NO_OBJECT, EVERY_OBJECT], np.int32).repeat(
            [1, *counts]
        )

    @locked_cached_property
    def is_grey(self) -> bool:
        return bool(self.objects) and all(view.is_grey for view in self.views)

    @locked_cached_property
    def fitted(self) -> Fitted:
        import scipy.linalg  # noqa: F401  Its BLAS must be loaded to be limited.

        def fit(head: int | None) -> Any:
            return self._build_index() if head is None else self._fit_head(head)

        with limit_blas_threads():
            *discriminants, index = thread_map(fit, [*range(len(self.backbone.config.heads)), None], None)
        return Fitted(index, discriminants)

    def stack_global_descriptors(self, owner: int, head: int) -> np.ndarray:
        """float32 (views, length), of one object."""
        return np.array([view.global_descriptors[head] for view in self.objects[owner]]) / np.float32(127)

    def measure_spread(self, owner: int) -> float:
        """How far an object's views lie from each other: the mean logarithm of the least squared distance."""
        if owner not in self._spreads:
            descriptors = self.stack_global_descriptors(owner, self.backbone.config.light_invariant_head)
            distances = compute_nearest_distances(descriptors, descriptors, rank=min(1, len(descriptors) - 1))
            self._spreads[owner] = float(distances.mean()) if len(descriptors) > 1 else 0.0
        return self._spreads[owner]

    @locked_cached_property
    def _spreads(self) -> dict[int, float]:
        return {}

    def measure_nearest_views(self, owners: np.ndarray, head: int, descriptor: np.ndarray) -> np.ndarray:
        """For each class index, the log squared distance from a global descriptor to its nearest view's."""
        objects = [self.objects[owner] for owner in owners.tolist()]
        stored = np.array([view.global_descriptors[head] for views in objects for view in views], np.float32)
        stored -= 127 * descriptor
        starts = np.cumsum([0, *map(len, objects[:-1])])
        return compute_log_distances(np.minimum.reduceat(np.vecdot(stored, stored), starts) / 127**2)

    @locked_cached_property
    def code_count(self) -> int:
        return sum(map(len, self._list_codes()))

    def take_codes(self, ids: np.ndarray) -> np.ndarray:
        """The codes with these ascending ids, which count those of `views`, their scenery and the pools."""
        parts = [part for part in self._list_codes() if len(part)]
        starts = np.cumsum([0, *map(len, parts)])
        codes = np.empty((len(ids), parts[0].shape[1]), np.int8)
        bounds = pairwise(ids.searchsorted(starts).tolist())
        for part, start, (first, last) in zip(parts, starts.tolist(), bounds, strict=False):
            codes[first:last] = part[ids[first:last] - start]
        return codes

    def stack_codes(self) -> np.ndarray:
        return np.concatenate(self._list_codes())

    def _list_codes(self) -> list[np.ndarray]:
        own, scenery = [view.codes for view in self.views], [view.scenery for view in self.views]
        return [*own, *scenery, *self.common_scenery, *self.background]

    def _build_index(self) -> Index:
        pool_start = self.code_count - sum(map(len, (*self.common_scenery, *self.background)))
        ids = np.r_[: pool_start : math.ceil(pool_start / MAX_INDEXED_CODES), pool_start : self.code_count]
        return Index.from_codes(self.take_codes(ids), CODE_SCALE).renumber(ids)

    def _fit_head(self, head: int) -> Discriminant:
        means = [self.stack_global_descriptors(owner, head).mean(axis=0) for owner in self.order]
        samples, ranks = [view.samples[head] for view in self.views], np.argsort(self.order)
        owners = ranks[self.view_owners].repeat(list(map(len, samples)))
        discriminant = fit_discriminant(np.array(means), np.concatenate(samples), owners)
        return discriminant._replace(centres=discriminant.centres[ranks])

    def __getstate__(self) -> dict[str, Any]:
        kept = {field.name for field in fields(self)} | {"fitted"}
        return {name: value for name, value in vars(self).items() if name in kept}


def iterate_views(objects: Iterable[Iterable[View]]) -> Iterator[tuple[int, View]]:
    """(class index, view), in the order taught."""
    return ((owner, view) for owner, views in enumerate(objects) for view in views)


def _reserve_id(preferred: int, used: set[int]) -> int:
    free = next(each for each in count(preferred) if each not in used)
    used.add(free)
    return free


def _limit_samples(objects: list[tuple[View, ...]]) -> list[tuple[View, ...]]:
    """Keep MAX_SAMPLES, by fingerprint, so that the choice does not depend on the order of teaching."""
    holders = [
        (view.fingerprint, owner, index)
        for owner, views in enumerate(objects)
        for index, view in enumerate(views)
        if len(view.samples[0])
    ]
    objects, total = list(objects), 0
    for _, owner, index in sorted(holders):
        views = objects[owner]
        total += sum(map(len, views[index].samples))
        if total > MAX_SAMPLES:
            emptied = replace(views[index], samples=tuple(each[:0].copy() for each in views[index].samples))
            objects[owner] = *views[:index], emptied, *views[index + 1 :]
    return objects
