"""A grid of parameters, measured on a user's own clips."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from viewtrace.backbones.parquet import as_view
from viewtrace.datasets.collection import Collection
from viewtrace.experiments.cells import Cell
from viewtrace.experiments.splits import First, Fold, Split
from viewtrace.experiments.tables import Column, Experiment, Measure, Table
from viewtrace.media.clips import Clip
from viewtrace.media.images import composite_on_black
from viewtrace.runtime.errors import InputError

Grid = Mapping[str, Sequence[Any]]

_DEFAULT_FOLD_COUNT = 5
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


class Sweep:
    """Every combination of a grid's values, cross-validated over clips or tested on held-out ones.

    Args:
        method: "recognizer", "tcg" or "tcn".
        folds: by default 5, or the fewest clips that a label has.
        frames: the most frames to take from a clip, evenly spaced. All that are taken are held in memory.

    Attributes:
        settings: each row's parameters.
        images: the frames. Its `objects` are the clips' numbers.
        experiment: a table with a row for each setting.
    """

    def __init__(
        self,
        method: str,
        grid: Grid,
        clips: Sequence[Clip],
        held_out: Sequence[Clip] = (),
        folds: int | None = None,
        frames: int = 50,
    ) -> None:
        self.settings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        cells = [
            Cell("the clips", First(0), method, inference_mode="clips").using(**each)
            for each in self.settings
        ]
        for cell in cells:
            cell.validate()
        if unknown_labels := {clip.label for clip in held_out} - {clip.label for clip in clips}:
            raise InputError(
                f"The held-out clips show {min(unknown_labels)!r}, which is not among those taught."
            )
        folds = 0 if held_out else _resolve_fold_count(clips, folds)

        taught = sorted(clips, key=lambda clip: clip.label)  # so that each label spreads over the folds
        self.dataset = _load_collection([*taught, *held_out], frames, downscale=method != "recognizer")
        splits: tuple[Split, ...] = tuple(Fold(number, folds) for number in range(folds))
        splits = splits or (First(int(np.count_nonzero(self.dataset.objects < len(taught)))),)

        measures = [Measure(cell, splits=splits) for cell in cells]
        columns = [
            Column("", "single", [each.single for each in measures]),
            Column("", "in sequence", measures),
        ]
        rows = [", ".join(f"{name}={value}" for name, value in each.items()) for each in self.settings]
        tested = f"{folds} folds that keep each clip whole" if folds else "held-out clips"
        self.experiment = Experiment(
            type(cells[0].create_model()).__name__,
            f"Tested on {tested}, with up to {frames} frames a clip. Each clip is a sequence of its own.",
            [Table("Setting", [row or "defaults" for row in rows], columns)],
        )


def parse_grid(assignments: Iterable[str]) -> Grid:
    """From texts like "winners=1,4,None" and "architecture=arch-1,(9,3,1)"."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, values = map(str.strip, assignment.partition("="))
        texts = [text.strip() for text in _COMMA_OUTSIDE_BRACKETS.split(values)]
        if not (name and all(texts)):
            raise InputError(
                f"Expected a parameter and its values, as in winners=1,4,18, not {assignment!r}."
            )
        if (name := name.replace("-", "_")) == "n_jobs":
            raise InputError("`n_jobs` does not affect the results. --jobs sets the number of threads.")
        grid.setdefault(name, []).extend(map(_parse_value, texts))
    return grid


def _parse_value(text: str) -> Any:
    try:
        value = ast.literal_eval({"true": "True", "false": "False", "none": "'none'"}.get(text, text))
    except ValueError, SyntaxError, TypeError:
        return text
    parts = value if isinstance(value, tuple) else [value]
    return value if all(isinstance(part, int | float | str | None) for part in parts) else text


def _resolve_fold_count(clips: Sequence[Clip], requested: int | None) -> int:
    label, min_clip_count = Counter(clip.label for clip in clips).most_common()[-1]
    if min_clip_count < 2:
        raise InputError(
            f"{label!r} has one clip, which cannot be both taught and tested: neighbouring frames are too "
            "alike. Give each label two videos or directories of frames, or name held-out clips with --test."
        )
    if requested is not None and not 2 <= requested <= len(clips):
        raise InputError(f"These clips allow from 2 to {len(clips)} folds, not {requested}.")
    return requested or min(_DEFAULT_FOLD_COUNT, min_clip_count)


def _load_collection(clips: Sequence[Clip], max_frames: int, downscale: bool) -> Collection:
    """`downscale` reduces each frame to the paper networks' input."""
    entries = [
        (as_view(composite_on_black(frame)) if downscale else frame, clip.label, number, stop)
        for number, clip in enumerate(clips)
        for stop, frame in enumerate(_sample_evenly((annotated.frame for annotated in clip), max_frames))
    ]
    frames, *columns = zip(*entries, strict=True)
    return Collection(np.fromiter(frames, object), *map(np.array, columns))


def _sample_evenly(frames: Iterable[np.ndarray], max_frames: int) -> list[np.ndarray]:
    """Sample up to `max_frames` from a clip of unknown length, holding at most twice as many."""
    samples: list[np.ndarray] = []
    step = 1
    for index, frame in enumerate(frames):
        if index % step == 0:
            samples.append(frame)
        if len(samples) > 2 * max_frames:
            samples, step = samples[::2], 2 * step
    count = min(max_frames, len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]
