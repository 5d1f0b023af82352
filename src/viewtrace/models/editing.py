"""Upkeep of a gallery by label: listing, removing and relabelling its clips, and merging models."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from viewtrace.media.clips import Label, check_labels
from viewtrace.media.thumbnails import decode_thumbnail
from viewtrace.models.base import OnlineEstimator
from viewtrace.recognition.confusion import find_similar_objects
from viewtrace.recognition.duplicates import DuplicateFilter
from viewtrace.recognition.gallery import Gallery, iterate_views
from viewtrace.recognition.view import View, format_clip_id, format_view_id
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.library_threads import limit_blas_threads

type _Entry = tuple[Label, View]


class ClipInfo(NamedTuple):
    """A taught clip. `source` is the name of its file or directory, or for arrays its first label."""

    clip_id: str
    label: Label
    source: str
    view_ids: tuple[str, ...]


class ConfusablePair(NamedTuple):
    """Two objects, and the similarity in 0…1 of their most similar views."""

    label: Label
    other_label: Label
    similarity: float


class GalleryEstimator(OnlineEstimator):
    """An estimator that stores views, each of which can be removed or moved without teaching again."""

    _gallery: Gallery
    view_thumbnails: bool

    def list_clips(self, label: Label | None = None) -> list[ClipInfo]:
        """The clips of one object, or of all. A clip that added no view is not listed."""
        model = self._copy()
        if label is not None:
            model._get_class_index(label)
        clips = groupby(
            model._list_entries(), lambda entry: (entry[0], format_clip_id(entry[1]), entry[1].clip)
        )
        return [
            ClipInfo(clip_id, owner, clip.source, tuple(format_view_id(view) for _, view in entries))
            for (owner, clip_id, clip), entries in clips
            if label in (None, owner)
        ]

    def get_view_thumbnail(self, view_id: str) -> np.ndarray | None:
        """uint8 RGB (64, 64, 3), masked to the object; None if the model does not store it."""
        (_, view), *_ = self._partition_entries("view", view_id)[0]
        return decode_thumbnail(view.thumbnail) if view.thumbnail else None

    def remove_clip(self, clip_id: str) -> Self:
        """Remove a clip's views. An object is removed with its last view."""
        return self._set_entries(self._partition_entries("clip", clip_id)[1])

    def remove_view(self, view_id: str) -> Self:
        """Remove one view. An object is removed with its last view."""
        return self._set_entries(self._partition_entries("view", view_id)[1])

    def relabel_clip(self, clip_id: str, label: Label) -> Self:
        """Move a clip to another object, which may be a new one."""
        (label,), (moved, others) = check_labels([label]), self._partition_entries("clip", clip_id)
        return (
            self if label == moved[0][0] else self._set_entries(others, [(label, view) for _, view in moved])
        )

    def merge(self, other: Self) -> Self:
        """Add the objects and the background of `other`. Equal labels become one object."""
        if not isinstance(other, GalleryEstimator):
            raise InputError(f"A {type(self).__name__} cannot be merged with a {type(other).__name__}.")
        other = other._copy()
        if not other._revision:
            return self
        with self._open_draft() as draft:
            mine, theirs = draft._gallery, other._gallery
            if not mine.backbone.is_equivalent(theirs.backbone):
                raise InputError(
                    "The models were taught with different features or by different releases, so their "
                    "descriptors cannot be compared."
                )
            known = {codes.tobytes() for codes in mine.background}
            added = (codes for codes in theirs.background if codes.tobytes() not in known)
            draft._gallery = replace(
                mine,
                background=(*mine.background, *added),
                common_scenery=mine.common_scenery or theirs.common_scenery,
            )
            draft._set_entries(draft._list_entries(), other._list_entries(), other._map_thumbnails())
        return self

    def find_confusable_pairs(self, labels: Iterable[Label] | None = None) -> list[ConfusablePair]:
        """The pairs of nearly alike objects, most similar first; with `labels`, those with one of them."""
        model = self._take_snapshot()
        owners = range(model._class_count) if labels is None else map(model._get_class_index, labels)
        with limit_blas_threads():
            pairs = find_similar_objects(model._gallery, owners)
        return [
            ConfusablePair(model._labels[first], model._labels[second], each) for first, second, each in pairs
        ]

    def _list_entries(self) -> list[_Entry]:
        objects = self._gallery.objects if self._labels else ()
        return [(self._labels[owner], view) for owner, view in iterate_views(objects)]

    def _partition_entries(self, kind: str, identifier: str) -> tuple[list[_Entry], list[_Entry]]:
        """The entries of the "clip" or "view" with this id, and the others."""
        entries, format_id = (
            self._copy()._list_entries(),
            format_clip_id if kind == "clip" else format_view_id,
        )
        selected = [entry for entry in entries if format_id(entry[1]) == identifier]
        if not selected:
            raise InputError(f"The model has no {kind} with the id {identifier!r}.")
        return selected, [entry for entry in entries if format_id(entry[1]) != identifier]

    def _set_entries(
        self,
        kept: list[_Entry],
        added: Iterable[_Entry] = (),
        thumbnails: dict[View, np.ndarray] | None = None,
    ) -> Self:
        """Make the gallery of the `kept` views, and of the `added` ones that are not duplicates."""
        with self._open_draft() as draft:
            objects: dict[Label, list[View]] = {}
            for label, view in kept:
                objects.setdefault(label, []).append(view)
            for (label, _), clip in groupby(added, lambda entry: (entry[0], entry[1].clip)):
                views = objects.setdefault(label, [])
                duplicates = DuplicateFilter(draft._gallery.backbone.config, views)
                views += [view for _, view in clip if duplicates.admit(view.codes, view.cells)]
            images = (thumbnails or {}) | draft._map_thumbnails()
            draft._set_labels(objects)
            draft._thumbnails = tuple(
                images[first] if first in images else decode_thumbnail(first.thumbnail)
                for first, *_ in objects.values()
            )
            draft._gallery = replace(draft._gallery, objects=()).add_views(
                iterate_views(objects.values()), len(objects)
            )
            draft._drop_view_thumbnails()
        return self

    def _map_thumbnails(self) -> dict[View, np.ndarray]:
        """Each object's thumbnail by its first view, with which it is moved or removed."""
        return {views[0]: image for views, image in zip(self._gallery.objects, self._thumbnails, strict=True)}

    def _drop_view_thumbnails(self) -> None:
        if not self.view_thumbnails and any(view.thumbnail for view in self._gallery.views):
            objects = (
                tuple(replace(view, thumbnail=b"") for view in views) for views in self._gallery.objects
            )
            self._gallery = replace(self._gallery, objects=tuple(objects))
