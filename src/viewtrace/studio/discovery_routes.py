"""The routes that teach several objects from one video. The client holds the video between the two."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, File, Form, Query, UploadFile
from pydantic import Json

from viewtrace.reports.text import format_count
from viewtrace.studio.discovery import discover_groups, extract_frames, store_video_upload, train_clips
from viewtrace.studio.schemas import DiscoveryResponse, GroupTrainingResponse, LabelledClip
from viewtrace.studio.training import require_online_estimator
from viewtrace.studio.workspace import NoChangeError, Workspace

UploadedVideo = Annotated[UploadFile, File(description="A video of objects, shown one after another.")]
FrameRate = Annotated[
    float | None,
    Query(gt=0, allow_inf_nan=False, description="Frames per second, for a video without timestamps."),
]
LabelledClips = Annotated[
    list[LabelledClip], Json(), Form(description="A JSON list with an entry for each appearance to teach.")
]


def create_discovery_routes(workspace: Workspace) -> APIRouter:
    router = APIRouter(prefix="/discovery", tags=["discovery"])

    @router.post("/groups")
    def find_groups(file: UploadedVideo, frame_rate: FrameRate = None) -> DiscoveryResponse:
        """Group a video's frames by object. The model is not modified."""
        with store_video_upload(file) as video:
            return DiscoveryResponse(groups=discover_groups(video, frame_rate, workspace.model.n_jobs))

    @router.post("/objects")
    def train_groups(file: UploadedVideo, clips: LabelledClips) -> GroupTrainingResponse:
        """Teach parts of a video in one edit. Clips with one label are one object, which may exist."""
        name = PurePosixPath(file.filename or "").name
        description = f"Teach {format_count(len({clip.label for clip in clips}), 'object')} from “{name}”"
        with suppress(NoChangeError), store_video_upload(file) as video:
            frame_paths = extract_frames(video, clips)
            with workspace.edit_model(description) as draft:
                objects = train_clips(require_online_estimator(draft), clips, frame_paths, name)
                if not any(each.new_views for each in objects):
                    raise NoChangeError
        return GroupTrainingResponse(objects=objects)

    return router
