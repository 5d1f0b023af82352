"""Measures cells, computing each shared result once and caching it.

| Work | Shared by cells with the same | Kept |
| --- | --- | --- |
| Gabor graphs | images, `features` and level-0 grid | in each process |
| The codebook after the first views | and those views, as in consecutive folds | in each process |
| The codebook and its matches | and split, `similarity_threshold` and `search` | on disk |
| The TCG's clusterings | and other parameters but `architecture`, N_G and ϑ_P | within a task |
| A taught model | parameters of teaching | within a task |
| A score | everything | on disk |

Only the calling process touches the store, so a cluster's workers need no shared disk.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from typing import Any
from uuid import uuid4

import numpy as np
from joblib import Parallel, delayed

from viewtrace.datasets.collection import Collection
from viewtrace.experiments import replay
from viewtrace.experiments.cells import Cell, Score
from viewtrace.experiments.cluster import shared
from viewtrace.experiments.splits import Indices, encode_by_first_occurrence
from viewtrace.experiments.store import Store, compute_digest, compute_features_digest, compute_images_digest
from viewtrace.models.base import Estimator
from viewtrace.runtime.library_threads import limit_blas_threads

OnProgress = Callable[[str, int, int], None]  # description, completed count, total count

_POST_CLUSTERING_PARAMETERS = {"architecture", "groups_per_pattern", "prune_below", "quantize_top"}


@dataclass(frozen=True)
class _Job:
    """A cell, with its split's indices and the keys under which its work is shared."""

    cell: Cell
    indices: Indices
    recording: str | None  # only the paper networks have one
    task: str
    model: str
    tuning: str  # shared by the cells that compete for one figure
    score: str


def run(
    cells: Iterable[Cell],
    load: Callable[[str], Collection],
    store: Store,
    on_progress: OnProgress = lambda *_: None,
) -> dict[Cell, Score]:
    """Each cell's score, through `joblib.Parallel`. `load` gives the images for a cell's `data`."""
    cells = list(dict.fromkeys(cells))
    for cell in cells:
        cell.validate()
    scores: dict[Cell, Score] = {}
    for data, group in _group_by(cells, lambda cell: cell.data).items():
        on_progress(f"Reading {data}", 0, 1)
        with limit_blas_threads():
            scores |= _run_on_dataset(load(data), group, store, on_progress)
    return scores


def _run_on_dataset(
    dataset: Collection, cells: list[Cell], store: Store, on_progress: OnProgress
) -> dict[Cell, Score]:
    # An array of objects, as from pandas, can be neither digested nor stored.
    categories, objects = (np.array(each.tolist()) for each in (dataset.categories, dataset.objects))
    dataset = replace(dataset, categories=categories, objects=objects)
    dataset_digest, indices = compute_images_digest(dataset), cache(lambda split: split(dataset))
    # A subclass gets a random key, which no later run finds in the store.
    method_keys = {
        cell.method: cell.method if isinstance(cell.method, str) else uuid4().hex for cell in cells
    }
    jobs = [
        _create_job(cell, method_keys[cell.method], dataset_digest, indices(cell.split), dataset.categories)
        for cell in cells
    ]
    unscored = list({job.score: job for job in jobs if job.score not in store}.values())
    recordings = {job.recording: job for job in unscored if job.recording}
    unrecorded = [job for key, job in recordings.items() if key not in store]
    unrecorded.sort(key=lambda job: replay.get_level0_parameters(job.cell)[:2])  # For cache locality.
    needs_pixels = unrecorded or not all(job.recording for job in unscored)
    images = shared(dataset.images) if needs_pixels else None

    def run_stage[T](description: str, call: Callable[[T], Any], tasks: list[T]) -> None:
        description = f"{description} for {cells[0].data}"
        on_progress(description, 0, len(tasks))
        results = Parallel(return_as="generator_unordered", batch_size=1)(map(call, tasks))
        for completed, result in enumerate(results, 1):
            for key, arrays in result.items():
                store[key] = arrays
            on_progress(description, completed, len(tasks))

    def create_scoring_call(task: list[_Job]) -> Any:
        source = store[task[0].recording] if task[0].recording else images
        return delayed(_score_jobs)(task, source, dataset.categories, dataset.objects)

    def create_recording_call(pair: tuple[Any, Any]) -> Any:
        job, next_job = pair
        shared_count = replay.count_shared_views(job.indices[0], next_job.indices[0]) if next_job else 0
        return delayed(_record_job)(job, images, dataset_digest, shared_count)

    run_stage("Codebooks", create_recording_call, list(pairwise([*unrecorded, None])))
    replay.clear_cache()
    run_stage("Models", create_scoring_call, list(_group_by(unscored, lambda job: job.task).values()))
    return {job.cell: _decode_score(store[job.score]) for job in jobs}


def _create_job(
    cell: Cell, method_key: str, dataset_digest: str, indices: Indices, labels: np.ndarray
) -> _Job:
    features = {"features": compute_features_digest(cell.get_parameters()["features"])}
    training_parameters, (teach, test) = cell.get_parameters(training_only=True) | features, indices
    if training_parameters.get("clear_history"):  # As its `fit` does, the TCG takes a label's views together.
        teach = teach[np.argsort(encode_by_first_occurrence(labels[teach]), kind="stable")]
    split_digest = compute_digest(dataset_digest, teach, test)
    is_replayed = method_key in ("tcg", "tcn")
    recording = compute_digest(split_digest, replay.get_level0_parameters(cell)) if is_replayed else None
    task_parameters = {
        name: training_parameters[name]
        for name in training_parameters
        if cell.method != "tcg" or name not in _POST_CLUSTERING_PARAMETERS
    }
    parameters = cell.get_parameters() | features
    protocol = split_digest, method_key, cell.inference_mode, cell.choices
    return _Job(
        cell,
        (teach, test),
        recording,
        task=compute_digest(split_digest, recording, method_key, task_parameters),
        model=compute_digest(training_parameters),
        tuning=compute_digest(protocol, parameters | dict(cell.choices)),
        score=compute_digest(protocol, parameters),
    )


def _record_job(
    job: _Job, images: Any, dataset_digest: str, shared_count: int
) -> dict[str | None, replay.Recording]:
    with limit_blas_threads():
        return {job.recording: replay.record(job.cell, images, dataset_digest, job.indices, shared_count)}


def _score_jobs(task: list[_Job], source: Any, labels: np.ndarray, clips: np.ndarray) -> dict[str, dict]:
    """The scores of jobs on one split. `source` is their recording if they have one, or else the images."""
    (teach, test), known_levels, scores = task[0].indices, dict[Any, Any](), {}
    names, truth = np.unique(labels[test], return_inverse=True)
    with limit_blas_threads():
        for jobs in _group_by(task, lambda job: job.model).values():
            model: Estimator
            if jobs[0].recording:
                model = replay.replay(jobs[0].cell, source, labels[teach], known_levels)
                queries = np.arange(len(test))
            else:
                model = jobs[0].cell.create_model().fit(source[teach], labels[teach], clips[teach])
                queries = source[test]
            for rivals in _group_by(jobs, lambda job: job.tuning).values():
                predictions = [_predict(model, job.cell, queries, clips[test]) for job in rivals]
                for job, correct in zip(rivals, _score_best_first(predictions, labels[test]), strict=True):
                    scores[job.score] = {
                        "labels": names,
                        "correct": np.bincount(truth, correct),
                        "total": np.bincount(truth),
                    }
    return scores


def _predict(model: Estimator, cell: Cell, queries: np.ndarray, clips: np.ndarray) -> Iterator[np.ndarray]:
    """The labels for `queries`, in batches. A replayed network computes each batch on demand."""
    model.set_params(**cell.get_parameters())
    is_sequence = cell.inference_mode != "single"
    starts = np.flatnonzero(clips[1:] != clips[:-1]) + 1
    videos = np.split(queries, starts) if cell.inference_mode == "clips" else [queries]
    if isinstance(model, replay.ReplayNetwork):
        return chain(*(model.iterate_predictions(video, is_sequence) for video in videos))
    return iter(list(map(model.predict_sequence if is_sequence else model.predict, videos)))


def _score_best_first(predictions: list[Iterator[np.ndarray]], expected: np.ndarray) -> np.ndarray:
    """Which labels are correct, (predictions, images). Images that a losing iterator does not reach are not.

    Only the iterator with the fewest errors so far advances, so the first to finish is the first best one.
    """
    correct = np.zeros((len(predictions), len(expected)), bool)
    heap = [(0, index, 0) for index in range(len(predictions))]
    while True:
        error_count, index, done_count = heap[0]
        if done_count == len(expected):
            return correct
        labels = next(predictions[index])
        batch = slice(done_count, done_count + len(labels))
        correct[index, batch] = labels == expected[batch]
        error_count += int(np.count_nonzero(~correct[index, batch]))
        heapq.heapreplace(heap, (error_count, index, batch.stop))


def _decode_score(arrays: dict[str, np.ndarray]) -> Score:
    columns = (arrays[name].tolist() for name in ("labels", "correct", "total"))
    return {str(label): (int(correct), queries) for label, correct, queries in zip(*columns, strict=True)}


def _group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
