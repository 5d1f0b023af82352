"""From clips to views. What a view stores depends on its own object's clips, never on other objects."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.backbones.base import Backbone, FeatureMap
from viewtrace.media.clips import Clip
from viewtrace.media.thumbnails import encode_thumbnail
from viewtrace.ops.views import Box, is_colourless, resize_view
from viewtrace.recognition.augmentation import vary_viewpoint, vary_viewpoint_and_light
from viewtrace.recognition.background import describe_distractors, describe_surroundings, select_novel_codes
from viewtrace.recognition.boxes import transfer_box
from viewtrace.recognition.duplicates import DuplicateFilter
from viewtrace.recognition.framing import FramedObject, frame_objects
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.outliers import find_outliers
from viewtrace.recognition.view import ClipRecord, View, encode_cells, encode_descriptors
from viewtrace.runtime.parallel import thread_map

_MIN_OBJECTNESS, _THUMBNAIL_OBJECTNESS = 0.16, 0.3  # from which a cell is kept, and is shown
_SCENERY_VIEWS = 0, 12, 32, 64  # the indices in a clip of the views whose surroundings are learned
_MIN_VIDEO_VIEWS = 6
_AMPLE_VIEW_COUNT = 12  # A shorter clip shows less, and so gets more augmented views.


class _Job(NamedTuple):
    owner: int
    clip: ClipRecord
    framed: FramedObject
    effort: float  # multiplies the number of samples for the LDA heads
    has_scenery: bool


class _Result(NamedTuple):
    owner: int
    view: View
    preview: np.ndarray | None
    is_annotated: bool
    scene: tuple[np.ndarray, Box] | None  # the frame and box of a view whose surroundings are learned


def learn_clips(
    gallery: Gallery, clips: Iterable[Clip], seed: int, on_view: Callable[[int, np.ndarray], None] | None
) -> Iterator[tuple[int, View]]:
    """Each view that adds something to its object, with the object's class index."""

    backbone = gallery.backbone

    def list_jobs() -> Iterator[_Job]:
        # An object's clips are taken together, so that only one duplicate filter exists at a time.
        for owner, its_clips in groupby(sorted(clips, key=lambda clip: clip.label), lambda clip: clip.label):
            duplicates = DuplicateFilter(
                backbone.config, gallery.objects[owner] if owner < len(gallery.objects) else ()
            )
            for clip in its_clips:
                yield from _list_clip_jobs(backbone, clip, duplicates)

    def run_job(job: _Job) -> _Result:
        preview = job.framed.draw_preview() if on_view else None
        return _Result(
            job.owner,
            _learn_view(backbone, seed, job),
            preview,
            job.framed.is_annotated,
            (job.framed.frame, job.framed.box) if job.has_scenery else None,
        )

    results = thread_map(run_job, list_jobs(), None)
    for (owner, _), group in groupby(results, lambda result: (result.owner, result.view.clip)):
        for _, view, preview, *_ in _clean_clip(backbone, list(group)):
            if on_view and preview is not None:
                on_view(owner, preview)
            yield owner, view


def _clean_clip(backbone: Backbone, results: list[_Result]) -> Iterator[_Result]:
    """What needs the whole clip: drop its outliers, complete its scenery and correct its tracked boxes."""
    outliers = find_outliers(backbone.config, [result.view for result in results])
    kept = [
        each
        for each, is_outlier in zip(results, outliers, strict=True)
        if each.is_annotated or not is_outlier
    ]
    known = results[0].view.scenery[:0]
    clip_gallery, annotated, previous = Gallery(backbone, (tuple(each.view for each in kept),)), None, None
    for result in kept or results[:1]:
        scenery = select_novel_codes(backbone, result.view.scenery, known)
        # A photo with a box may show more of its object beside it, but a video is of one object.
        if result.scene and len(kept) >= _MIN_VIDEO_VIEWS and not all(each.is_annotated for each in kept):
            distractors = describe_distractors(clip_gallery, *result.scene)
            scenery = scenery if distractors is None else np.concatenate([scenery, distractors])
        view = replace(result.view, scenery=scenery)
        known = np.concatenate([known, view.scenery])
        if result.is_annotated:
            annotated = view
        elif annotated and previous:
            view = transfer_box(backbone.config, annotated, previous, view)
        yield result._replace(view=(previous := view))


def _list_clip_jobs(backbone: Backbone, clip: Clip, duplicates: DuplicateFilter) -> Iterator[_Job]:
    duplicates.start_clip()
    novel = (
        framed
        for framed in frame_objects(backbone, clip)
        if duplicates.admit(*_select_cells(framed.crop.features, framed.weights, level=0))
    )
    if not (first := list(islice(novel, _AMPLE_VIEW_COUNT))):
        return
    # A model is shared with others, so it stores no path.
    record = ClipRecord(zlib.crc32(first[0].crop.features.view.data), PurePath(clip.source).name)
    effort = min(backbone.config.max_effort, _AMPLE_VIEW_COUNT / len(first))
    for index, framed in enumerate(chain(first, novel)):
        yield _Job(clip.label, record, framed, effort, framed.is_segmented and index in _SCENERY_VIEWS)


def _learn_view(backbone: Backbone, seed: int, job: _Job) -> View:
    framed, config = job.framed, backbone.config
    features = framed.crop.features
    levels = [_select_cells(features, framed.weights, level=0)]
    for level, side in enumerate(config.reduced_sides, start=1):
        weights = cv2.resize(framed.weights, (side // config.stride,) * 2, interpolation=cv2.INTER_AREA)
        reduced = backbone.describe(resize_view(features.view, side))
        levels.append(_select_cells(reduced, weights / weights.max(), level))
    codes, cells = map(np.concatenate, zip(*levels, strict=True))

    fingerprint = zlib.crc32(features.view.data)
    samples = _sample_global_descriptors(backbone, job, np.random.default_rng([seed, fingerprint]))
    scenery = describe_surroundings(backbone, framed.frame, framed.box) if job.has_scenery else None
    return View(
        codes,
        cells,
        scenery=codes[:0] if scenery is None else scenery,
        global_descriptors=tuple(np.rint(127 * each.mean(axis=0)).astype(np.int8) for each in samples),
        samples=tuple(np.rint(127 * each).astype(np.int8) for each in samples),
        fingerprint=fingerprint,
        is_grey=is_colourless(features.colours),
        view_id=fingerprint,
        clip=job.clip,
        box=framed.encode_box(),
        thumbnail=encode_thumbnail(framed.mask_view(_THUMBNAIL_OBJECTNESS)[..., :3]),
    )


def _select_cells(features: FeatureMap, weights: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
    """`View.codes` and `View.cells` of the cells on the object."""
    rows, columns = kept = np.nonzero(weights >= _MIN_OBJECTNESS)
    cells = encode_cells(columns, rows, len(weights), weights[kept], level, features.colours[kept][:, :3])
    return encode_descriptors(features.descriptors[kept]), cells


def _sample_global_descriptors(backbone: Backbone, job: _Job, rng: np.random.Generator) -> list[np.ndarray]:
    """For each head, (count, length): of the view and of its augmentations."""
    config, features = backbone.config, job.framed.crop.features

    def augment(vary: Callable[..., np.ndarray], view: np.ndarray, count: int) -> list[FeatureMap]:
        # Quarter turns teach the heads the angles that the local descriptors already ignore.
        turns = (rng.integers(1, 4) if config.is_rotation_invariant else 0 for _ in range(count))
        return [backbone.describe(vary(np.rot90(view, turn).copy(), rng)) for turn in turns]

    counts = np.array(
        [[count and round((count + 1) * job.effort) - 1 for count in head] for head in config.heads]
    )
    turned = augment(vary_viewpoint, features.view, counts[:, 0].max())
    relit = augment(vary_viewpoint_and_light, job.framed.mask_view(), counts[:, 1].max())
    samples = []
    for head, (turned_count, relit_count) in enumerate(counts):
        pooled = (each.pool(each.weights, head) for each in (*turned[:turned_count], *relit[:relit_count]))
        samples.append(np.array([features.pool(job.framed.weights, head), *pooled]))
    return samples
