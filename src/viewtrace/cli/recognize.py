"""`viewtrace recognize`"""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated

import typer

from viewtrace.cli.arguments import Jobs, ModelFile, Scheduler, Threshold, load_for_inference
from viewtrace.cli.rows import Format, create_event_writer, create_row_writer
from viewtrace.cli.terminal import print_message
from viewtrace.media.urls import check_not_url, is_url, redact_url
from viewtrace.models.recognition import CANDIDATE_COUNT
from viewtrace.runtime.errors import prefix_errors
lazy from viewtrace.cli.annotation_output import open_annotation_writer
lazy from viewtrace.cli.results import WriteResult
lazy from viewtrace.cli.source_processor import RecognitionOptions, SourceProcessor
lazy from viewtrace.media.streams import StreamReader


def recognize(
    model_file: ModelFile,
    # Not `Path`, which collapses the "//" of a URL.
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="Images, videos and directories; or an rtsp:// or http(s):// URL; or - for stdin."
        ),
    ] = None,
    camera: Annotated[
        str | None, typer.Option(metavar="N", help="Read a camera, by number or device name, until Ctrl-C.")
    ] = None,
    locate: Annotated[bool, typer.Option("--locate", help="Find every taught object in the frame.")] = False,
    include_unknown: Annotated[
        bool, typer.Option("--include-unknown", help="With --locate, also find untaught objects.")
    ] = False,
    events: Annotated[
        bool, typer.Option("--events", help="Print a row only when an object appears or leaves.")
    ] = False,
    top: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=CANDIDATE_COUNT, help="Add the N likeliest labels to each row."),
    ] = 0,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A new directory for yolo, or a new file for coco."
        ),
    ] = None,
    annotate: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY", file_okay=False, help="Write images and videos annotated with the results."
        ),
    ] = None,
    live: Annotated[
        bool | None,
        typer.Option(
            "--live/--no-live", help="Whether a URL or stdin may drop frames. By default, detected."
        ),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0.1, max=86_400, help="How long to wait for data from a URL."),
    ] = 10.0,
    max_retries: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Consecutive attempts to reconnect. By default, unlimited."),
    ] = None,
    threshold: Threshold = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Recognise objects in images, videos, or a camera's stream."""
    sources = sources or []
    for path in model_file, camera, output, annotate:
        check_not_url(str(path))  # The error for a missing file would print its password.
    stream = next((source for source in sources if source == "-" or is_url(source)), None)
    is_files, is_data_set = camera is None and stream is None, output_format in (Format.coco, Format.yolo)
    for is_invalid, message in [
        (bool(sources) == (camera is not None), "give either images, videos and directories, or --camera."),
        ("" in sources, "a source is an empty string."),
        (stream and len(sources) > 1, "a URL or - must be the only source."),
        (scheduler is not None and not is_files, "a camera or a stream is read locally, not on a cluster."),
        (live is not None and not stream, "--live and --no-live are for a URL or -."),
        (include_unknown and not locate, "--include-unknown needs --locate."),
        (
            is_data_set and not (locate and is_files),
            f"--format {output_format} needs --locate and image files.",
        ),
        (is_data_set and (events or top), f"--format {output_format} has no --events or --top."),
        (events and top, "--events has no --top."),
        (output_format is Format.yolo and not output, "--format yolo needs --output DIRECTORY."),
        (output and not is_data_set, "--output is for --format coco or yolo."),
    ]:
        if is_invalid:
            raise typer.BadParameter(message)
    stream_name = redact_url(stream) if stream and stream != "-" else "stdin"
    model = load_for_inference(model_file, jobs, threshold)
    if annotate:
        with prefix_errors(annotate):
            annotate.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=annotate).close()

    labels = model.classes_.tolist()
    writer: AbstractContextManager[WriteResult]
    if is_data_set:
        writer = open_annotation_writer(output_format, labels, include_unknown, output)
    elif events:
        writer = nullcontext(create_event_writer(output_format, labels))
    else:
        writer = nullcontext(create_row_writer(output_format, labels, top))
    options, is_complete = RecognitionOptions(locate, include_unknown, events, is_data_set), True
    with writer as write_result:
        processor = SourceProcessor(model, options, write_result, annotate)
        if camera is not None:
            processor.process_camera(camera)
        elif stream:
            reader = StreamReader(_print_warning, timeout, max_retries, live)
            processor.process_stream(stream_name, partial(reader.read_frames, stream))
        else:
            is_complete = processor.process_sources(list(map(Path, sources)), scheduler)
    if not is_complete:
        raise typer.Exit(1)


def _print_warning(message: str) -> None:
    print_message(f"warning: {message}", "yellow")
