"""The evidence behind a recognition, for all three estimators."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from viewtrace.backbones.parquet import as_view
from viewtrace.media.clips import Label
from viewtrace.media.images import DecodedFrame, ImageLike, as_decoded_frame, composite_on_black
from viewtrace.models.base import Estimator
from viewtrace.models.paper import PaperNetwork
from viewtrace.models.recognition import Recognition
from viewtrace.models.recognizer import Recognizer
from viewtrace.models.stream import Stream
from viewtrace.recognition.activity import VoteActivity, map_evidence
from viewtrace.recognition.evidence import Evidence, gather_evidence
from viewtrace.recognition.gallery import Gallery
from viewtrace.temporal.inference import Activity
from viewtrace.temporal.relevance import compute_node_relevance


class Attribution(NamedTuple):
    """The network's input view, its activity, and the evidence at each node."""

    view: np.ndarray  # uint8 RGB
    corners: np.ndarray  # the view's top left, top right and bottom left in the image, as x + iy
    evidence: np.ndarray  # (rows, columns), not negative: each node's contribution to the best class
    levels: list[tuple[str, int]]  # the name and neuron count of each sublayer of `activity`
    activity: Activity | VoteActivity


@dataclass(frozen=True)
class Explanation:
    """A recognition, its competing hypotheses, and its attribution.

    Attributes:
        hypotheses: the likeliest objects, best first, each with a confidence on the recognition's scale.
    """

    recognition: Recognition
    hypotheses: dict[Label, float]
    sight: Attribution


def explain(model: Estimator, image: ImageLike | DecodedFrame) -> Explanation:
    """The result of `model.recognize([image])`, explained."""
    # A new stream has no earlier frames, and unlike `recognize` it keeps its activity.
    explanation = ExplainingStream(model).explain(image)
    return replace(explanation, recognition=replace(explanation.recognition, track_id=None))


class ExplainingStream(Stream):
    """A stream that can also explain its results."""

    def explain(self, frame: ImageLike | DecodedFrame) -> Explanation:
        """The result of `recognize` for the next frame, explained."""
        (model, state), decoded = self._get_model_and_state("recognize"), as_decoded_frame(frame)
        probabilities, recognition = model._recognize_one(decoded, state)
        (recognition,) = self._assign_tracks("recognize", [recognition], decoded, None)
        best_class_index = model._sorted[probabilities.argmax()]
        if isinstance(model, Recognizer):
            attribution = _attribute_recognizer(model._gallery, state.main.evidence, best_class_index)
        else:
            assert isinstance(model, PaperNetwork)
            attribution = _attribute_paper_network(model, decoded.frame, deepcopy(state), best_class_index)
        return Explanation(
            recognition,
            dict(recognition.candidates),
            attribution._replace(corners=attribution.corners * (decoded.size[0] / decoded.frame.shape[1])),
        )


def _attribute_recognizer(gallery: Gallery, evidence: Evidence, class_index: int) -> Attribution:
    if evidence.is_global:
        evidence = gather_evidence(gallery, evidence.crop)
    view, (centre, step) = evidence.crop.features.view, evidence.crop.pose
    height, width, _ = view.shape
    corners = centre + step / 2 * (width * np.array([-1, 1, -1]) + 1j * height * np.array([-1, -1, 1]))
    activity = VoteActivity(gallery, evidence)
    return Attribution(
        view[..., :3], corners, map_evidence(gallery, evidence, class_index), activity.levels, activity
    )


def _attribute_paper_network(
    model: PaperNetwork, frame: np.ndarray, activity: Activity, class_index: int
) -> Attribution:
    relevance = compute_node_relevance(model.network_, model.readout_, activity, class_index)
    corners = np.array([0, frame.shape[1], frame.shape[0] * 1j])
    evidence = relevance.reshape(math.isqrt(len(relevance)), -1)
    sizes = enumerate(model.network_.sizes)
    levels = [
        (f"Level {index // 2}, {'temporal' if index % 2 else 'spatial'}", size) for index, size in sizes
    ]
    return Attribution(as_view(composite_on_black(frame)), corners, evidence, levels, activity)
