"""`viewtrace demo`"""

from pathlib import Path
from typing import Annotated

import typer
lazy from PIL import Image

import viewtrace
from viewtrace.cli.arguments import Features, Jobs
from viewtrace.cli.terminal import print_message
lazy from viewtrace.datasets.turntable import turntable
lazy from viewtrace.experiments.evaluation import evaluate
lazy from viewtrace.media.images import as_decoded_frame
lazy from viewtrace.media.outputs import check_output_path, write_image
lazy from viewtrace.reports.annotation import annotate
lazy from viewtrace.reports.contact_sheet import draw_rows

_KNOWN_COUNT, _UNKNOWN_COUNT = 8, 2
_TAUGHT_AZIMUTHS, _NEW_AZIMUTHS = range(0, 360, 20), range(10, 360, 60)
_SIDE = 128


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="IMAGE", help="The PNG to write.")] = Path(
        "viewtrace-demo.png"
    ),
    features: Features = "mobilenetv3",
    jobs: Jobs = None,
) -> None:
    """Teach some rendered objects, and recognise new views of them."""
    check_output_path(output)
    print_message(f"Teaching {_KNOWN_COUNT} rendered objects, each turning once.")
    taught_images, taught_labels = turntable(_KNOWN_COUNT, _TAUGHT_AZIMUTHS, size=_SIDE)
    model = viewtrace.Recognizer(n_jobs=jobs, features=features).fit(taught_images, taught_labels)

    print_message(f"Showing them from new angles, and {_UNKNOWN_COUNT} objects that were never taught.")
    images, labels = turntable(_KNOWN_COUNT + _UNKNOWN_COUNT, _NEW_AZIMUTHS, size=_SIDE, elevation=33)
    result = evaluate(model, zip(images, labels, strict=True))
    known, unknown = result.count_results(result.taught), result.count_results(set(labels) - result.taught)
    print(f"Named {known.named} of {known.images} new views rightly, each on its own.")
    print(f'Called {unknown.unknown} of {unknown.images} views of untaught objects "unknown".')

    annotated = [
        annotate(as_decoded_frame(image), [recognition])
        for image, recognition in zip(images, result.recognitions, strict=True)
    ]
    view_count = len(_NEW_AZIMUTHS)
    rows = [
        (
            f"Taught: {_KNOWN_COUNT} objects",
            list(map(Image.fromarray, taught_images[:: len(_TAUGHT_AZIMUTHS)])),
        ),
        *(
            (f"A new view of each, and {_UNKNOWN_COUNT} never taught", annotated[view::view_count])
            for view in (1, 3, 5)
        ),
    ]
    write_image(draw_rows(rows, _SIDE), output, format="PNG")
    print(f"See {output}")
