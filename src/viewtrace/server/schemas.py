"""Response bodies. Attribute docstrings become the OpenAPI descriptions."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from viewtrace.media.clips import Label
from viewtrace.models.explaining import Explanation
from viewtrace.models.recognition import Recognition
from viewtrace.reports.panels import normalize_to_peak
from viewtrace.reports.text import escape_surrogates

Point = tuple[float, float]
Revision = Annotated[str, Field(description="An opaque token that changes whenever the model does.")]


def encode_label(label: Label) -> Label:
    """A label from a directory name may contain bytes that are not UTF-8, which JSON cannot represent."""
    return escape_surrogates(label) if isinstance(label, str) else label


JsonLabel = Annotated[Label, BeforeValidator(encode_label)]


class Schema(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)


class ErrorResponse(Schema):
    detail: str
    """The error message, suitable for display to a user."""


class HealthResponse(Schema):
    status: Literal["ok"] = "ok"


class ModelResponse(Schema):
    revision: Revision
    method: str
    """The estimator's class name."""
    threshold: float | None
    """The confidence below which an object is unknown. Null for the paper networks."""
    labels: list[JsonLabel]
    load_error: str | None
    """If the model file has changed but cannot be loaded, the cause. The previous model stays in use."""


class Hypothesis(Schema):
    label: JsonLabel
    confidence: float


class RecognitionSchema(Schema):
    label: JsonLabel | None
    """Null for an unknown object."""
    best_label: JsonLabel | None
    """The most probable label, even if `label` is null."""
    confidence: float
    box: tuple[int, int, int, int] | None
    """Left, top, right and bottom, in image pixels."""
    candidates: list[Hypothesis]
    """The most probable labels, in descending order of confidence."""
    view_id: str | None
    """The most similar taught view of `best_label`."""
    angle: float | None
    """Degrees anticlockwise from that view, from -180 to 180. Null if it cannot be determined."""
    track_id: int | None
    """In a camera's stream, the same number for one object in successive frames. Otherwise null."""

    @classmethod
    def from_recognition(cls, recognition: Recognition, top: int) -> Self:
        candidates = _list_hypotheses(recognition.candidates[:top])
        return cls.model_validate(vars(recognition) | {"candidates": candidates})


class ExplanationSchema(Schema):
    hypotheses: list[Hypothesis]
    """The most probable labels, in descending order of confidence."""
    evidence: list[list[float]]
    """Each grid cell's evidence for the first hypothesis, row-major, normalised to a maximum of 1."""
    corners: list[Point]
    """The grid's top left, top right and bottom left corners, in image pixels."""

    @classmethod
    def from_explanation(cls, explanation: Explanation) -> Self:
        return cls(
            hypotheses=_list_hypotheses(explanation.hypotheses.items()),
            evidence=normalize_to_peak(explanation.sight.evidence).astype(float).round(2).tolist(),
            corners=[(corner.real, corner.imag) for corner in explanation.sight.corners.round(1)],
        )


class InferenceResponse(Schema):
    revision: Revision
    width: int
    """The width of the upright image, in pixels."""
    height: int
    found: list[RecognitionSchema]
    """In descending order of confidence. Empty if the model has no objects."""
    why: ExplanationSchema | None = None
    """Null except in the studio's explain mode."""


def _list_hypotheses(pairs: Iterable[tuple[Label, float]]) -> list[Hypothesis]:
    return [Hypothesis(label=label, confidence=confidence) for label, confidence in pairs]
