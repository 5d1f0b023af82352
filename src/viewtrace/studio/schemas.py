"""Bodies of the studio's own routes. Attribute docstrings become the OpenAPI descriptions."""

from base64 import b64encode
from io import BytesIO
from typing import Annotated, Self

import numpy as np
from PIL import Image
from pydantic import Field, NonNegativeInt

from viewtrace.media.clips import Label
from viewtrace.models.base import OnlineEstimator
from viewtrace.models.editing import GalleryEstimator
from viewtrace.models.recognizer import Recognizer
from viewtrace.reports.text import escape_surrogates
from viewtrace.server.schemas import JsonLabel, Schema
from viewtrace.studio.parameters import LabelText
from viewtrace.studio.workspace import Workspace

DataUrl = Annotated[str, Field(description="A JPEG image, as a `data:` URL.")]


class ObjectSummary(Schema):
    label: JsonLabel
    thumbnail: DataUrl


class ModelRevision(Schema):
    revision: str
    """An opaque token that changes whenever the model does."""


class ModelState(ModelRevision):
    file: str
    method: str
    can_teach: bool
    """Whether objects can be added and removed."""
    can_learn_background: bool
    can_edit_clips: bool
    """Whether clips and views can be listed, removed and moved, and objects merged."""
    threshold: float | None
    """The confidence below which an object is reported as unknown."""
    last_change: str | None
    """The description of the edit that an undo would revert."""
    objects: list[ObjectSummary]

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self:
        model, revision = workspace.get_snapshot()
        thumbnails = model.thumbnails_ if model.__sklearn_is_fitted__() else {}
        return cls(
            revision=revision,
            file=escape_surrogates(workspace.path.name),
            method=type(model).__name__,
            can_teach=isinstance(model, OnlineEstimator),
            can_learn_background=isinstance(model, Recognizer),
            can_edit_clips=isinstance(model, GalleryEstimator),
            threshold=getattr(model, "threshold", None),
            last_change=workspace.last_change,
            objects=[
                ObjectSummary(label=label, thumbnail=encode_data_url(thumbnail))
                for label, thumbnail in thumbnails.items()
            ],
        )


class ViewDetails(Schema):
    view_id: str
    thumbnail: DataUrl | None
    """Null if the model does not store it."""


class ClipDetails(Schema):
    clip_id: str
    source: str
    """The name of the clip's file or directory."""
    views: list[ViewDetails]


class ConfusableObject(Schema):
    label: JsonLabel
    similarity: float
    """Of the two objects' most similar views, from 0 to 1."""


class ObjectDetails(Schema):
    clips: list[ClipDetails]
    confusable: list[ConfusableObject]
    """In descending order of similarity."""

    @classmethod
    def from_model(cls, model: GalleryEstimator, label: Label) -> Self:
        def describe_view(view_id: str) -> ViewDetails:
            image = model.get_view_thumbnail(view_id)
            return ViewDetails(view_id=view_id, thumbnail=None if image is None else encode_data_url(image))

        return cls(
            clips=[
                ClipDetails(clip_id=clip_id, source=source, views=list(map(describe_view, view_ids)))
                for clip_id, _, source, view_ids in model.list_clips(label)
            ],
            confusable=[
                ConfusableObject(label=second if first == label else first, similarity=similarity)
                for first, second, similarity in model.find_confusable_pairs([label])
            ],
        )


class TrainingResponse(Schema):
    new_views: int
    """The number of frames that added a view. The others were duplicates, or did not contain the object."""
    pictures: list[DataUrl]
    """Thumbnails of the new views, or of an evenly spaced sample of them."""


class PreviewResponse(TrainingResponse):
    enough: bool
    """Whether the most recent frames added no view."""
    object_found: bool
    """False if the frames contain only a plain backdrop, or the tracker has lost the box."""
    highlight: DataUrl | None
    """The last frame or view with the object, in which everything else is dimmed."""


class CorrectionResponse(TrainingResponse):
    replaced_labels: list[JsonLabel]
    """The labels of the earlier corrections that this one has replaced."""


class FileGroup(Schema):
    label: str | None
    """Null if the paths do not imply one."""
    name: str
    """The file or directory, for display."""
    indices: list[int]
    """Into the request's paths, in natural order."""


class FileGrouping(Schema):
    groups: list[FileGroup]
    """The files of each clip."""
    skipped: list[str]
    """The paths that belong to no object. Sidecar files are not listed."""


class DiscoveredGroup(Schema):
    appearances: list[list[int]]
    """The indices of the keyframes in each run of consecutive frames. A video's first frame has index 0."""
    thumbnails: list[DataUrl]
    """An evenly spaced sample of the keyframes."""


class DiscoveryResponse(Schema):
    groups: list[DiscoveredGroup]
    """In order of first appearance. Frames that show no object are in none."""


class LabelledClip(Schema):
    label: LabelText
    frame_indices: Annotated[list[NonNegativeInt], Field(min_length=1)]
    """Usually one of a group's `appearances`."""


class TrainedObject(Schema):
    label: JsonLabel
    new_views: int


class GroupTrainingResponse(Schema):
    objects: list[TrainedObject]
    """An entry for each distinct label."""


def encode_jpeg(image: np.ndarray) -> bytes:
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def encode_data_url(image: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{b64encode(encode_jpeg(image)).decode()}"
