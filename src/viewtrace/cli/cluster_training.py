"""Runs `learn --scheduler`: workers train shards of whole objects, and the client merges the shards."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from itertools import pairwise

from joblib import Parallel, delayed, effective_n_jobs

from viewtrace.cli.terminal import disable_pillow_size_limit
from viewtrace.experiments.cluster import running_on, shared
from viewtrace.media.clips import Clip, Label
from viewtrace.models.recognizer import Recognizer
from viewtrace.recognition.view import View
from viewtrace.reports.contact_sheet import ContactSheet

# More shards than threads balance the load, but each fits an index that is then discarded.
_MIN_CLIPS_PER_SHARD, _MAX_SHARDS_PER_THREAD = 32, 4


def fit_on_cluster(
    model: Recognizer, clips: list[Clip], scheduler: str, on_progress: Callable[[int], None]
) -> ContactSheet:
    """Equivalent to `model.partial_fit_clips(clips)`, for clips with absolute paths.

    `on_progress` receives the number of clips that have been learned.
    """
    model.learn_background([])  # Creates the backbone of a new model.
    known_entries = defaultdict(list)
    for label, view in model._list_entries():
        known_entries[label].append((label, view))
    empty_model, sheet = copy(model)._set_entries([]), ContactSheet()

    def select_entries(shard: list[Clip]) -> list[tuple[Label, View]]:
        labels = dict.fromkeys(clip.label for clip in shard)
        return [entry for label in labels for entry in known_entries[label]]

    with running_on(scheduler):
        shards, template = split_into_shards(clips, effective_n_jobs(-1)), shared(empty_model)
        results = Parallel(return_as="generator", batch_size=1)(
            delayed(_fit_shard)(template, select_entries(shard), shard) for shard in shards
        )

        def receive_models() -> Iterator[Recognizer]:
            clip_count = 0
            for shard, (shard_model, shard_sheet) in zip(shards, results, strict=True):
                sheet.add_sheet(shard_sheet)
                on_progress(clip_count := clip_count + len(shard))
                yield shard_model

        model.merge(_merge_pairwise(receive_models(), len(shards)))
    return sheet


def split_into_shards(clips: list[Clip], thread_count: int) -> list[list[Clip]]:
    """Partition `clips` by label, in order of first appearance: an object's views depend on each other."""
    clips_by_label = defaultdict(list)
    for clip in clips:
        clips_by_label[clip.label].append(clip)
    groups = list(clips_by_label.values())
    balanced_count = min(len(clips) // _MIN_CLIPS_PER_SHARD, _MAX_SHARDS_PER_THREAD * thread_count)
    shard_count = min(len(groups), max(thread_count, balanced_count))
    bounds = (len(groups) * index // shard_count for index in range(shard_count + 1))
    return [[clip for group in groups[start:stop] for clip in group] for start, stop in pairwise(bounds)]


def _fit_shard(
    empty_model: Recognizer, known_entries: list[tuple[Label, View]], clips: list[Clip]
) -> tuple[Recognizer, ContactSheet]:
    """`known_entries` are the existing views of the clips' objects, for detecting duplicates."""
    disable_pillow_size_limit()
    sheet = ContactSheet()
    model = copy(empty_model)._set_entries(known_entries).partial_fit_clips(clips, sheet.add)
    return copy(empty_model).merge(model), sheet  # The merged copy has no index to transfer.


def _merge_pairwise(models: Iterator[Recognizer], count: int) -> Recognizer:
    """Merge the next `count` models as a balanced tree, since `merge` takes time linear in both sizes."""
    if count == 1:
        return next(models)
    return _merge_pairwise(models, count // 2).merge(_merge_pairwise(models, count - count // 2))
