"""Reports as single HTML files that need nothing beside them. Jinja2 and Matplotlib load only when used."""

import os
from base64 import b64encode
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image
lazy import jinja2
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from viewtrace.media.atomic_write import replace_atomically
from viewtrace.media.outputs import OUTPUT_MARKER, check_output_path
from viewtrace.reports.text import escape_unprintable, format_count
from viewtrace.runtime.errors import InputError, create_missing_extra_error, prefix_errors

COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2", "#ca8a04", "#71717a")
_MUTED_COLOUR, _GRID_COLOUR = "#52525b", "#e4e4e7"


def check_page_path(path: str | os.PathLike) -> None:
    """Raise `InputError` if no page can be written to `path`. Call it before the computation."""
    if not all(map(find_spec, ("jinja2", "matplotlib"))):
        raise create_missing_extra_error("A report", "reports")
    path = Path(path)
    # Swapped arguments must not overwrite a model or a video.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: a report must be a file whose name ends in .html")
    check_output_path(path)


def write_page(path: str | os.PathLike, template: str, **values: Any) -> None:
    """Fill a file of `templates/`, which extends `base.html`. Every value is shown as text, never as markup.

    Templates have the filters `embed_image` and `format_count`.
    """
    check_page_path(path)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("viewtrace.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else escape_unprintable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"embed_image": embed_image, "format_count": format_count}
    with prefix_errors(path), replace_atomically(path) as temporary:
        environment.get_template(template).stream(values, generator=OUTPUT_MARKER).dump(
            str(temporary), "utf-8"
        )


def embed_image(image: Image.Image | Figure) -> str:
    """The `src` of an `<img>` that holds the image or plot itself."""
    file = BytesIO()
    if isinstance(image, Image.Image):
        subtype = "png"
        image.save(file, subtype)
    else:
        subtype = "svg+xml"
        image.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/{subtype};base64,{b64encode(file.getvalue()).decode()}"


def create_plot(x_label: str, y_label: str, size: tuple[float, float] = (5.4, 3.4)) -> Axes:
    """Empty axes in the pages' style. Their `.figure` belongs to no window and needs no closing."""
    axes = Figure(size, layout="constrained").subplots()
    axes.set_prop_cycle(color=COLOURS)
    axes.set_xlabel(escape_plot_text(x_label), color=_MUTED_COLOUR)
    axes.set_ylabel(escape_plot_text(y_label), color=_MUTED_COLOUR)
    axes.tick_params(colors=_MUTED_COLOUR, length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color=_GRID_COLOUR)
    axes.set_axisbelow(True)
    return axes


def escape_plot_text(value: object) -> str:
    """Text that Matplotlib will not read as a formula. Its font lacks many scripts: put labels in HTML."""
    return escape_unprintable(value).replace("$", r"\$")
