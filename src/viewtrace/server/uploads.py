"""Request bodies → decoded images and temporary files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated

from fastapi import Depends, HTTPException, Request, UploadFile

from viewtrace.media.images import DecodedFrame, decode_image_file
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.temporary import create_temporary_directory, remove_stale_directories

MAX_FRAME_BYTES = 32 * 2**20  # Unlike multipart uploads, a frame is buffered in memory.
IMAGE_BODY_SPEC = {
    "requestBody": {
        "required": True,
        "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def read_frame_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("The body must be the raw image (curl --data-binary), not a form.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FRAME_BYTES:
            raise HTTPException(413, f"The image exceeds the limit of {MAX_FRAME_BYTES // 2**20} MiB.")
    return bytes(body)


ImageBody = Annotated[bytes, Depends(read_frame_body)]


def decode_upload(body: bytes, min_side: int) -> DecodedFrame:
    try:
        return decode_image_file(BytesIO(body), min_side)
    except Exception as error:  # On corrupt data, decoders raise almost any exception type.
        raise InputError("The image is damaged, too large, or not in a supported format.") from error


@contextmanager
def store_uploads(uploads: Sequence[UploadFile]) -> Iterator[list[Path]]:
    """Yield `uploads` as temporary files. Client file names appear in error messages, never in a path."""
    with create_temporary_directory(Path(gettempdir())) as directory:
        paths = [directory / f"{index:05}" for index in range(len(uploads))]
        for upload, path in zip(uploads, paths, strict=True):
            with path.open("wb") as destination:
                shutil.copyfileobj(upload.file, destination)
        try:
            yield paths
        except InputError as error:
            message = str(error)
            for upload, path in zip(uploads, paths, strict=True):
                message = message.replace(str(path), upload.filename or "A file")
            raise InputError(message.replace(str(directory), "The images")) from error


def remove_stale_uploads() -> None:
    """Remove the uploads that a killed server has left."""
    remove_stale_directories(Path(gettempdir()))
