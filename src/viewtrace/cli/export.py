"""`viewtrace export`"""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.filesize import decimal

from viewtrace.cli.arguments import Jobs, ModelFile, Threshold, load_for_inference
from viewtrace.cli.terminal import print_message
from viewtrace.runtime.errors import InputError, prefix_errors
lazy from viewtrace.media.atomic_write import replace_atomically
lazy from viewtrace.media.outputs import check_output_path
lazy from viewtrace.models.recognizer import Recognizer
lazy from viewtrace.recognition.export.model import export_detector


def export(
    model_file: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to write. By default, NAME.onnx here."),
    ] = None,
    threshold: Threshold = None,
    jobs: Jobs = None,
) -> None:
    """Write a model as one ONNX file, for other languages and devices."""
    output = output or Path(f"{model_file.stem}.onnx")
    if output.suffix.lower() != ".onnx":
        raise typer.BadParameter("expected a name that ends in .onnx.", param_hint="-o")
    check_output_path(output)
    model = load_for_inference(model_file, jobs, threshold)
    with prefix_errors(model_file):
        if not isinstance(model, Recognizer):
            raise InputError(f"only a Recognizer can be exported, not a {type(model).__name__}")
        content = export_detector(model._create_detector(), model._labels, model.threshold)
    with prefix_errors(output), replace_atomically(output) as temporary:
        temporary.write_bytes(content)
    print_message(f"Wrote {output} ({decimal(len(content))}).")
