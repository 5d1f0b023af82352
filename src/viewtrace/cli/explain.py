"""`viewtrace explain`"""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

import viewtrace
from viewtrace.cli.arguments import Jobs, ModelFile, load_for_inference
from viewtrace.cli.terminal import create_progress_bar, print_message
from viewtrace.reports.text import escape_unprintable, format_count
from viewtrace.runtime.errors import InputError
lazy from viewtrace.media.images import as_decoded_frame
lazy from viewtrace.media.outputs import check_output_path, write_image
lazy from viewtrace.media.video import decode_video, is_video
lazy from viewtrace.models.explaining import ExplainingStream
lazy from viewtrace.models.groups import trace_groups
lazy from viewtrace.reports.explanation import draw_explanation, format_recognition


def explain(
    model_file: ModelFile,
    source: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image, or a video.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="IMAGE", help="Where to write. By default, NAME.explained.png here."
        ),
    ] = None,
    training: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="What the model learned from, to show its groups. Repeatable."),
    ] = None,
    frame: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="The frame of a video, from 0. By default, the last."),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Draw the evidence for a recognition."""
    output = output or Path(f"{source.stem}.explained.png")
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise typer.BadParameter("expected a name that ends in .png, .jpg or .webp.", param_hint="-o")
    if output.exists() and output.samefile(source):
        raise InputError(f"{output}: the explanation would replace the image that it is about")
    check_output_path(output)
    model = load_for_inference(model_file, jobs)
    clips = viewtrace.find_clips(training) if training else []
    frames = decode_video(source) if is_video(source) else [as_decoded_frame(source)]

    stream, history = ExplainingStream(model), []
    with create_progress_bar() as bar:
        for decoded in bar.track(islice(frames, None if frame is None else frame + 1), description="Frames"):
            explanation = stream.explain(decoded)
            history.append(explanation.hypotheses)
        if frame is not None and frame >= len(history):
            raise InputError(
                f"{source}: there is no frame {frame} among its {format_count(len(history), 'frame')}"
            )
        tracked_clips = bar.track(clips, description="Training clips")
        groups = trace_groups(model, explanation.sight, tracked_clips) if clips else []
    write_image(draw_explanation(decoded, explanation, history, groups), output)
    print(escape_unprintable(format_recognition(explanation.recognition)))
    print_message(f"Wrote {output}.")
