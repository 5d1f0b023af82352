"""`viewtrace evaluate`"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from enum import StrEnum
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
lazy from PIL import Image
lazy from rich.progress import Progress

from viewtrace.cli.arguments import Jobs, ModelFile, Report, Threshold, check_report, load_for_inference
from viewtrace.cli.terminal import create_progress_bar, print_message, print_table
from viewtrace.models.labels import parse_label
from viewtrace.reports.text import format_count
from viewtrace.runtime.errors import InputError
lazy from viewtrace.experiments import evaluation
lazy from viewtrace.experiments.detection_metrics import BoxScores, DetectionScores
lazy from viewtrace.experiments.evaluation import Evaluation
lazy from viewtrace.media.annotations.crops import TEST_MARGIN, read_crops
lazy from viewtrace.media.atomic_write import check_writable
lazy from viewtrace.media.images import as_decoded_frame
lazy from viewtrace.media.layouts import LabelledData, find_labelled_data
lazy from viewtrace.media.video import decode_video, is_video
lazy from viewtrace.models.base import Estimator
lazy from viewtrace.models.file import updating
lazy from viewtrace.reports.evaluation_page import write_evaluation
lazy from viewtrace.reports.mistakes import Origin

_DEFAULT_FALSE_ACCEPT_RATE = 0.01


class Format(StrEnum):
    table = "table"
    json = "json"


def evaluate(
    model_file: ModelFile,
    sources: Annotated[
        list[Path], typer.Argument(help="Held-out images and videos, or annotated images, as for `learn`.")
    ],
    in_sequence: Annotated[
        bool, typer.Option("--in-sequence", help="Show all frames in order, as one video with feedback.")
    ] = False,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    report: Report = None,
    threshold: Threshold = None,
    set_threshold: Annotated[
        bool, typer.Option("--set-threshold", help="Calibrate the threshold, and store it in the model.")
    ] = False,
    max_false_accept_rate: Annotated[
        float | None,
        typer.Option(
            metavar="R", min=0, max=0.999, help="The share of images that may get a wrong name: 0.01."
        ),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Measure a model on images whose labels are known."""
    if set_threshold and threshold is not None:
        raise typer.BadParameter("give either --threshold or --set-threshold.")
    if max_false_accept_rate is not None and not set_threshold:
        raise typer.BadParameter("--max-false-accept-rate needs --set-threshold.")
    check_report(report)
    model = load_for_inference(model_file, jobs, threshold)
    if set_threshold:
        check_writable(model_file)
    data = _parse_labels(find_labelled_data(sources, split="test"), model)
    origins: list[Origin] = []
    with create_progress_bar() as bar:
        if set_threshold:
            rate = _DEFAULT_FALSE_ACCEPT_RATE if max_false_accept_rate is None else max_false_accept_rate
            _calibrate_threshold(model, _iterate_examples(data, bar, []), rate)
        result = evaluation.evaluate(model, _iterate_examples(data, bar, origins), in_sequence)
        detection = None
        if data.annotated_images:
            detection = evaluation.evaluate_detection(
                model, bar.track(data.annotated_images, description="Scenes")
            )
    threshold = model.get_params().get("threshold")
    if output_format is Format.json:
        _print_json(result, threshold, detection)
    else:
        _print_table(result)
        if detection:
            _print_detection_table(detection)
    if report:
        write_evaluation(report, result, origins, model, model_file, sources, detection)
        print_message(f"Wrote {report}.")
    if set_threshold:  # Last, so that an error leaves the model unchanged.
        with updating(model_file) as stored:
            stored.set_params(threshold=threshold)
        print_message(f"Set the threshold of {model_file} to {threshold}.")


def _parse_labels(data: LabelledData, model: Estimator) -> LabelledData:
    """`data` with the model's spelling and type of each label."""
    parse = cache(lambda text: parse_label(text, model))
    return LabelledData(
        [(path, parse(label)) for path, label in data.files],
        [
            image._replace(
                annotations=tuple(each._replace(label=parse(each.label)) for each in image.annotations)
            )
            for image in data.annotated_images
        ],
    )


def _iterate_examples(data: LabelledData, bar: Progress, origins: list[Origin]) -> Iterator[tuple[Any, Any]]:
    """(image, label) for each photo, frame and annotated box. Its origin is appended to `origins`."""
    for path, label in bar.track(data.files, description="Files") if data.files else ():
        for frame, image in enumerate(decode_video(path)) if is_video(path) else [(None, path)]:
            origins.append(Origin(path, frame))
            yield image, label
    for scene in bar.track(data.annotated_images, description="Crops") if data.annotated_images else ():
        for annotation, crop in zip(scene.objects, read_crops(scene, TEST_MARGIN), strict=True):
            origins.append(Origin(scene.path, None, annotation.box))
            yield crop.frame, annotation.label


def _calibrate_threshold(
    model: Any, examples: Iterable[tuple[Any, Any]], max_false_accept_rate: float
) -> None:
    if not hasattr(model, "calibrate_threshold"):
        raise InputError(f"A {type(model).__name__} has no threshold to set; the default method has one.")
    # Calibration reads its images more than once, and a video's frames may not fit in memory.
    with TemporaryDirectory() as directory:
        paths, labels = [], []
        for index, (image, label) in enumerate(examples):
            paths.append(path := image if isinstance(image, Path) else Path(directory, f"{index}.png"))
            labels.append(label)
            if path is not image:
                Image.fromarray(as_decoded_frame(image).frame).save(path, compress_level=1)
        model.calibrate_threshold(paths, labels, max_false_accept_rate)


def _print_json(result: Evaluation, threshold: float | None, detection: DetectionScores | None) -> None:
    taught = result.count_results(result.taught)
    summary = {
        "mode": "in sequence" if result.in_sequence else "single images",
        "accuracy": result.accuracy if taught.images else None,
        **asdict(taught),
        "labels": [
            {"label": label, "taught": label in result.taught, **asdict(result.count_results([label]))}
            for label in result.by_label
        ],
        "threshold": threshold,
        "detection": detection
        and {
            "images": detection.image_count,
            "exact_count_rate": detection.exact_count_rate,
            **asdict(detection.overall),
            "labels": [{"label": label, **asdict(scores)} for label, scores in detection.by_label.items()],
        },
    }
    print(json.dumps(summary))


def _print_table(result: Evaluation) -> None:
    # A mistyped directory name appears as an untaught label confused with a taught one.
    confusions = result.count_confusions() + Counter(
        (label, each.label)
        for label in result.untaught
        for each in result.by_label[label]
        if each.label is not None
    )
    confused_with = {label: f"{other} ({count})" for (label, other), count in confusions.most_common()[::-1]}
    rows: list[list[object]] = [["label", "images", "right", "unknown", "most often taken for"]]
    for label in result.by_label:
        counts = result.count_results([label])
        accuracy = f"{counts.right / counts.images:.1%}" if label in result.taught else "not taught"
        rows.append(
            [
                label,
                counts.images,
                accuracy,
                f"{counts.unknown / counts.images:.1%}",
                confused_with.get(label, ""),
            ]
        )
    print_table(rows)

    print("\nIn sequence, with feedback:" if result.in_sequence else "\nSingle images, without feedback:")
    taught, untaught = result.count_results(result.taught), result.count_results(result.untaught)
    if taught.images:
        print(f"  {result.accuracy:.2%} right of {format_count(taught.images, 'image')}, by the best label")
        print(f"  {taught.named / taught.images:.2%} named rightly")
        print(f"  {taught.unknown / taught.images:.2%} called unknown")
    if untaught.images:
        unknown_rate = untaught.unknown / untaught.images
        count = format_count(untaught.images, "image")
        print(f"  {unknown_rate:.2%} called unknown of {count} of objects not taught")


def _print_detection_table(detection: DetectionScores) -> None:
    def format_scores(scores: BoxScores) -> list[object]:
        ratios = scores.ap50, scores.precision, scores.recall, scores.f1
        return [
            scores.boxes,
            *("-" if each is None else f"{each:.1%}" for each in ratios),
            f"{scores.count_error:.2f}",
        ]

    print(f"\nAbove, each box is a crop. Located in {format_count(detection.image_count, 'whole image')}:")
    print_table(
        [
            ["label", "boxes", "AP50", "precision", "recall", "F1", "count error"],
            *([label, *format_scores(scores)] for label, scores in detection.by_label.items()),
            ["all labels", *format_scores(detection.overall)],
        ]
    )
    print(f"\n  {detection.exact_count_rate:.2%} of the images have the right count of every label")
