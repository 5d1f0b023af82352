"""Request parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, File, Query, UploadFile
from pydantic import StringConstraints

from viewtrace.media.images import Box

LabelText = Annotated[str, StringConstraints(pattern=r"\S")]
# Labels are query parameters, because URL path handling would alter "a/b" and "..".
LabelQuery = Annotated[LabelText, Query(description="The object's label.")]
UploadedFiles = Annotated[list[UploadFile], File(description="Videos, or images in chronological order.")]


def _parse_box(
    box: Annotated[
        str | None,
        Query(
            pattern=r"^-?\d{1,6}(,-?\d{1,6}){3}$",
            description="The object's bounding box in the first frame: left,top,right,bottom.",
        ),
    ] = None,
) -> Box | None:
    if box is None:
        return None
    left, top, right, bottom = map(int, box.split(","))
    return left, top, right, bottom


BoxQuery = Annotated[Box | None, Depends(_parse_box)]
