"""The routes that train the model."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Path, Query

from viewtrace.media.video import read_background_frames
from viewtrace.models.labels import parse_label
from viewtrace.models.recognizer import Recognizer
from viewtrace.runtime.errors import InputError
from viewtrace.studio.clips import Selection, create_clips, store_media_uploads
from viewtrace.studio.corrections import apply_correction
from viewtrace.studio.parameters import BoxQuery, LabelQuery, UploadedFiles
from viewtrace.studio.preview import TrainingPreview
from viewtrace.studio.schemas import CorrectionResponse, ModelState, PreviewResponse, TrainingResponse
from viewtrace.studio.training import require_online_estimator, train_object
from viewtrace.studio.workspace import NoChangeError, Workspace

MAX_PREVIEWS = 4

RecordingId = Annotated[
    str, Path(alias="lesson", max_length=100, description="A unique ID for each recording.")
]
FrameWidth = Annotated[
    int | None, Query(gt=0, description="The width of the scaled frame on which `box` was drawn.")
]
BoxTime = Annotated[
    float,
    Query(
        ge=0,
        allow_inf_nan=False,
        description="The time in seconds of the video frame with `box`. Earlier frames are skipped.",
    ),
]
ViewId = Annotated[str | None, Query(description="The `view_id` of the recognition that is corrected.")]


def create_training_routes(workspace: Workspace) -> APIRouter:
    router = APIRouter(tags=["training"])
    get_preview = lru_cache(MAX_PREVIEWS)(
        lambda _: TrainingPreview(require_online_estimator(workspace.model))
    )

    @router.post("/objects")
    def add_views(
        label: LabelQuery,
        files: UploadedFiles,
        box: BoxQuery,
        frame_width: FrameWidth = None,
        box_time: BoxTime = 0,
    ) -> TrainingResponse:
        """Add a new object, or views of an existing one. Sidecar files are skipped."""
        selection = Selection(box, frame_width, box_time) if box else None
        with (
            suppress(NoChangeError),
            store_media_uploads(files) as uploads,
            workspace.edit_model(f"Teach “{label}”") as draft,
        ):
            model = require_online_estimator(draft)
            response = train_object(model, create_clips(parse_label(label, model), uploads, selection))
            if not response.new_views:
                raise NoChangeError
        return response

    @router.post("/corrections")
    def correct_recognition(
        label: LabelQuery, files: UploadedFiles, box: BoxQuery, view_id: ViewId = None
    ) -> CorrectionResponse:
        """Learn one frame, and remove earlier corrections that gave the same object another label."""
        with (
            suppress(NoChangeError),
            store_media_uploads(files) as uploads,
            workspace.edit_model(f"Correct to “{label}”") as draft,
        ):
            model = require_online_estimator(draft)
            response = apply_correction(model, parse_label(label, model), uploads, box, view_id)
            if not (response.new_views or response.replaced_labels):
                raise NoChangeError
        return response

    @router.post("/previews/{lesson}")
    def preview_views(
        recording_id: RecordingId, label: LabelQuery, files: UploadedFiles, box: BoxQuery
    ) -> PreviewResponse:
        """Return the views that a recording's next frames would add. The model is not modified."""
        with store_media_uploads(files) as uploads:
            return get_preview(recording_id).add_frames(label, uploads, box)

    @router.post("/background")
    def learn_background(files: UploadedFiles) -> ModelState:
        """Train on frames that contain none of the objects, to suppress false positives."""
        with store_media_uploads(files) as uploads, workspace.edit_model("Learn the background") as draft:
            if not isinstance(draft, Recognizer):
                raise InputError(f"A {type(draft).__name__} cannot learn the background.")
            draft.learn_background(read_background_frames(uploads))
        return ModelState.from_workspace(workspace)

    return router
