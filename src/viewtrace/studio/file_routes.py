"""The routes that help the page with files. None of them uses the model."""

from typing import Annotated

from fastapi import APIRouter, Body, File, Response, UploadFile

from viewtrace.media.images import as_decoded_frame, composite_on_black
from viewtrace.media.video import decode_video, is_video
from viewtrace.server.uploads import store_uploads
from viewtrace.studio.grouping import group_files
from viewtrace.studio.schemas import FileGrouping, encode_jpeg
lazy from viewtrace.media.video_writer import open_video_writer


def create_file_routes() -> APIRouter:
    router = APIRouter(prefix="/files", tags=["files"])

    @router.post("/group")
    def group_paths(paths: Annotated[list[str], Body(description="Relative paths.")]) -> FileGrouping:
        """Divide files into clips, and derive their labels from the names of directories and videos."""
        return group_files(paths)

    @router.post(
        "/convert", response_class=Response, responses={200: {"content": {"image/jpeg": {}, "video/mp4": {}}}}
    )
    def convert_file(file: Annotated[UploadFile, File(description="An image or a video.")]) -> Response:
        """Convert a file to a reduced JPEG image or H.264 video, which a browser can display."""
        with store_uploads([file]) as (path,):
            if not is_video(path):
                frame = composite_on_black(as_decoded_frame(path).frame)
                return Response(encode_jpeg(frame), media_type="image/jpeg")
            output_path = path.with_name("converted.mp4")
            with open_video_writer(output_path) as write_frame:
                for decoded in decode_video(path):
                    write_frame(composite_on_black(decoded.frame), decoded.time)
            return Response(output_path.read_bytes(), media_type="video/mp4")

    return router
