"""The routes that describe the model, and edit it without training."""

from typing import Annotated

from fastapi import APIRouter, Path

from viewtrace.models.base import Estimator
from viewtrace.models.editing import GalleryEstimator
from viewtrace.models.labels import parse_label
from viewtrace.runtime.errors import InputError
from viewtrace.studio.parameters import LabelQuery
from viewtrace.studio.schemas import ModelRevision, ModelState, ObjectDetails
from viewtrace.studio.training import require_online_estimator
from viewtrace.studio.workspace import Workspace

Identifier = Annotated[str, Path(description="As listed by `GET /api/objects`.")]


def create_model_routes(workspace: Workspace) -> APIRouter:
    router = APIRouter(tags=["model"])

    @router.get("/model")
    def get_model() -> ModelState:
        """List the model's objects and capabilities."""
        return ModelState.from_workspace(workspace)

    @router.get("/revision")
    def get_revision() -> ModelRevision:
        """Return only the revision, for polling."""
        return ModelRevision(revision=workspace.get_snapshot()[1])

    @router.get("/objects")
    def get_object(label: LabelQuery) -> ObjectDetails:
        """List an object's clips and views, and the objects with which it can be confused."""
        model = _require_gallery(workspace.model)
        return ObjectDetails.from_model(model, parse_label(label, model))

    @router.patch("/objects")
    def rename_object(label: LabelQuery, new_label: LabelQuery) -> ModelState:
        """Change an object's label."""
        with workspace.edit_model(f"Rename “{label}” to “{new_label}”") as draft:
            draft.rename(parse_label(label, draft), parse_label(new_label, draft))
        return ModelState.from_workspace(workspace)

    @router.delete("/objects")
    def remove_object(label: LabelQuery) -> ModelState:
        """Remove an object."""
        with workspace.edit_model(f"Forget “{label}”") as draft:
            require_online_estimator(draft).forget(parse_label(label, draft))
        return ModelState.from_workspace(workspace)

    @router.post("/merge")
    def merge_objects(label: LabelQuery, target_label: LabelQuery) -> ModelState:
        """Move all clips of `label` to the existing object `target_label`."""
        with workspace.edit_model(f"Merge “{label}” into “{target_label}”") as draft:
            model = _require_gallery(draft)
            source, target = parse_label(label, model), parse_label(target_label, model)
            clips = model.list_clips(source)
            if model.list_clips(target) == clips:
                raise InputError(f"{source!r} cannot be merged into itself.")
            for clip in clips:
                model.relabel_clip(clip.clip_id, target)
        return ModelState.from_workspace(workspace)

    @router.patch("/clips/{clip_id}")
    def move_clip(clip_id: Identifier, label: LabelQuery) -> ModelState:
        """Move a clip to another object, which may be a new one."""
        with workspace.edit_model(f"Move a clip to “{label}”") as draft:
            _require_gallery(draft).relabel_clip(clip_id, parse_label(label, draft))
        return ModelState.from_workspace(workspace)

    @router.delete("/clips/{clip_id}")
    def remove_clip(clip_id: Identifier) -> ModelState:
        """Remove a clip. An object is removed with its last view."""
        with workspace.edit_model("Remove a clip") as draft:
            _require_gallery(draft).remove_clip(clip_id)
        return ModelState.from_workspace(workspace)

    @router.delete("/views/{view_id}")
    def remove_view(view_id: Identifier) -> ModelState:
        """Remove a view. An object is removed with its last view."""
        with workspace.edit_model("Remove a view") as draft:
            _require_gallery(draft).remove_view(view_id)
        return ModelState.from_workspace(workspace)

    @router.post("/undo")
    def undo_edit() -> ModelState:
        """Revert the last edit."""
        workspace.undo_edit()
        return ModelState.from_workspace(workspace)

    return router


def _require_gallery(model: Estimator) -> GalleryEstimator:
    if not isinstance(model, GalleryEstimator):
        raise InputError(f"A {type(model).__name__} does not store clips or views.")
    return model
