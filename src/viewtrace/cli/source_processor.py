"""Runs `viewtrace recognize`. Each video has its own stream, and images are independent."""

import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from joblib import Parallel, delayed

from viewtrace.cli.results import EventResult, FrameResult, WriteResult
from viewtrace.cli.terminal import create_progress_bar, disable_pillow_size_limit, print_error, print_message
from viewtrace.media.camera import read_camera
from viewtrace.media.images import DEFAULT_MIN_SIDE, LOCATE_MIN_SIDE, DecodedFrame, as_decoded_frame
from viewtrace.media.layouts import find_files
from viewtrace.media.outputs import check_output_path, mark_mp4, write_image
from viewtrace.media.video import decode_video, is_video
from viewtrace.models.base import Estimator
from viewtrace.reports.annotation import annotate
from viewtrace.reports.text import format_count
from viewtrace.runtime.errors import InputError, prefix_errors
from viewtrace.runtime.parallel import get_thread_count
lazy from viewtrace.experiments.cluster import running_on, shared
lazy from viewtrace.media.video_writer import open_video_writer


class RecognitionOptions(NamedTuple):
    locate: bool = False
    include_unknown: bool = False
    events: bool = False  # whether events are written instead of recognitions
    images_only: bool = False

    @property
    def min_side(self) -> int:
        return LOCATE_MIN_SIDE if self.locate else DEFAULT_MIN_SIDE


class _FileResult(NamedTuple):
    """The result for one file. A corrupt video has both results and an error."""

    results: list[FrameResult | EventResult]
    error: str | None = None


@dataclass(frozen=True)
class SourceProcessor:
    model: Estimator
    options: RecognitionOptions
    write_result: WriteResult
    annotation_directory: Path | None

    def process_sources(self, sources: list[Path], scheduler: str | None) -> bool:
        """Process every readable file and report the others. Return whether all were readable."""
        files: list[Path] = []
        failure_count = 0
        for source in sources:
            try:
                files += find_files(source)
            except InputError as error:
                print_error(error)
                failure_count += 1
        jobs = list(zip(files, self._get_annotation_stems(files), strict=True))
        # On a terminal, the rows themselves show progress.
        with (
            self._process_in_parallel(jobs, scheduler) as results,
            create_progress_bar(enabled=not sys.stdout.isatty()) as bar,
        ):
            for (path, stem), result in zip(bar.track(jobs, description="Files"), results, strict=True):
                try:
                    if result is None:
                        _process_file(self.model, self.options, path, stem, self.write_result)
                    else:
                        _report_result(result, path, self.write_result)
                except InputError as error:
                    print_error(error)
                    failure_count += 1
        if failure_count:
            print_message(f"{format_count(failure_count, 'file')} could not be processed.", "red")
        return not failure_count

    def process_camera(self, camera: str) -> None:
        self.process_stream(f"camera {camera}", partial(read_camera, camera), "camera")

    def process_stream(
        self, source: str, read_frames: Callable[[int], Generator[DecodedFrame]], prefix: str = "stream"
    ) -> None:
        """Process `read_frames(min_side)` until it ends or Ctrl-C. `prefix` starts the annotation's name."""
        directory = self.annotation_directory
        stem = directory and directory / time.strftime(f"{prefix}-%Y%m%d-%H%M%S")
        with closing(read_frames(self.options.min_side)) as frames:
            _process_video(
                self.model, self.options, source, frames, stem, self.write_result, (KeyboardInterrupt,)
            )

    @contextmanager
    def _process_in_parallel(
        self, jobs: list[tuple[Path, Path | None]], scheduler: str | None
    ) -> Iterator[Iterable[_FileResult | None]]:
        """Yield each file's result in order, or None if the calling thread should process the file."""
        # A single file gets every thread, and a single thread needs no pool.
        if scheduler is None and min(len(jobs), get_thread_count(self.model.n_jobs)) < 2:
            yield [None] * len(jobs)
            return
        with running_on(scheduler, self.model.n_jobs):
            model, task = shared(self.model), delayed(_process_on_worker)
            # Workers have different working directories.
            results = Parallel(return_as="generator")(
                task(model, self.options, path.absolute(), stem and stem.absolute(), scheduler is not None)
                for path, stem in jobs
            )
            try:
                yield results
            finally:
                with warnings.catch_warnings(action="ignore"):  # joblib warns after `| head` and Ctrl-C.
                    results.close()

    def _get_annotation_stems(self, files: list[Path]) -> list[Path | None]:
        """Return each file's annotation path without a suffix. Mirrored directories keep them unique."""
        if not (self.annotation_directory and files):
            return [None] * len(files)
        files = [path.parent.resolve() / path.name for path in files]
        root = os.path.commonpath([path.parent for path in files])
        stems = Counter((path.parent, path.stem.lower()) for path in set(files))
        return [
            self.annotation_directory
            / path.parent.relative_to(root)
            / (path.stem if stems[path.parent, path.stem.lower()] == 1 else path.name)
            for path in files
        ]


def _process_on_worker(
    model: Estimator, options: RecognitionOptions, path: Path, stem: Path | None, is_remote: bool
) -> _FileResult | None:
    """Return None for a video on a local worker, so that the caller can stream its rows."""
    disable_pillow_size_limit()
    result = _FileResult([])
    try:
        if not is_remote and is_video(path):
            return None
        _process_file(model, options, path, stem, result.results.append)
    except InputError as error:
        return result._replace(error=str(error))
    return result


def _report_result(result: _FileResult, path: Path, write_result: WriteResult) -> None:
    for each in result.results:
        write_result(each._replace(source=str(path)))
    if result.error:
        raise InputError(result.error.replace(str(path.absolute()), str(path)))


def _process_file(
    model: Estimator, options: RecognitionOptions, path: Path, stem: Path | None, write_result: WriteResult
) -> None:
    if is_video(path):
        if options.images_only:
            raise InputError(f"{path}: it is a video, and COCO and YOLO annotate only images")
        return _process_video(
            model, options, str(path), decode_video(path, options.min_side), stem, write_result
        )
    if options.events:
        raise InputError(f"{path}: it is an image, and only videos have events")
    decoded = as_decoded_frame(path, options.min_side)
    output = stem and _prepare_annotation_path(stem, "jpg")
    recognitions = (
        model.locate(decoded, options.include_unknown) if options.locate else model.recognize([decoded])
    )
    if output:
        write_image(annotate(decoded, recognitions), output, quality=90)
    write_result(FrameResult(str(path), None, None, *decoded.size, recognitions))


def _process_video(
    model: Estimator,
    options: RecognitionOptions,
    source: str,
    frames: Iterable[DecodedFrame],
    stem: Path | None,
    write_result: WriteResult,
    stop_exceptions: tuple[type[BaseException], ...] = (),
) -> None:
    """Process each frame. `stop_exceptions` end the loop normally, which keeps the annotated video."""
    stream, write_frame = model.stream(), None
    output = stem and _prepare_annotation_path(stem, "mp4")

    def write_events(is_final: bool) -> None:
        for event in stream.pop_events(is_final) if options.events else ():
            write_result(EventResult(source, event))

    errors: list[InputError] = []
    with ExitStack() as cleanup, suppress(*stop_exceptions):
        for frame_index, decoded in enumerate(_iterate_until_error(frames, errors)):
            if options.locate:
                recognitions = stream.locate(decoded, include_unknown=options.include_unknown)
            else:
                recognitions = [stream.recognize(decoded)]
            if not options.events:
                write_result(FrameResult(source, frame_index, decoded.time, *decoded.size, recognitions))
            write_events(is_final=False)
            if output:
                with prefix_errors(output):
                    write_frame = write_frame or cleanup.enter_context(open_video_writer(output))
                    write_frame(np.asarray(annotate(decoded, recognitions)), decoded.time)
    if output and write_frame:
        mark_mp4(output)
    write_events(is_final=True)
    if errors:
        raise errors[0]


def _iterate_until_error(frames: Iterable[DecodedFrame], errors: list[InputError]) -> Iterator[DecodedFrame]:
    """Append a source's error to `errors`, so that the events and the annotated video so far are kept."""
    try:
        yield from frames
    except InputError as error:
        errors.append(error)


def _prepare_annotation_path(stem: Path, suffix: str) -> Path:
    """Create the annotation's directory, and check that the annotation may be written."""
    with prefix_errors(stem.parent):
        stem.parent.mkdir(parents=True, exist_ok=True)
    check_output_path(path := stem.with_name(f"{stem.name}.annotated.{suffix}"))
    return path
