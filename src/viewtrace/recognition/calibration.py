"""From score features to probabilities, by two logistic models that `tools/rebuild.py` fits."""

import json
import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

#: By `Crop.kind`, the weights of the "identity" and the "known" model, by feature. An optional "offset" is
#: added to the log-odds of a final confidence, once crops have been compared; `locate` adds a "scene offset".
Calibration = Mapping[str, Any]


class ScoreFeatures(NamedTuple):
    """All that a calibration sees of one crop."""

    by_candidate: dict[str, np.ndarray]  # the higher, the likelier the candidate
    object_count: int
    kind: str  # of the crop
    is_scanned: bool  # whether it was picked from all of a frame, and so may fit by chance


def load_shipped_calibration(backbone_kind: str) -> Calibration:
    return json.loads(files(__package__).joinpath("calibrations", f"{backbone_kind}.json").read_text())


def check_calibration(calibration: Any) -> Calibration:
    """A loaded calibration, whose weights must be finite numbers."""
    for models in calibration["aligned"], *calibration.values():
        offsets = models.get("offset", 0), models.get("scene offset", 0)
        if not np.all(np.abs([*models["identity"].values(), *models["known"].values(), *offsets]) < 100):
            raise ValueError("the calibration has an invalid weight")
    return calibration


def select_models(calibration: Calibration, features: ScoreFeatures) -> Mapping[str, Any]:
    return calibration.get(features.kind) or calibration["aligned"]


def apply_calibration(calibration: Calibration, features: ScoreFeatures) -> tuple[np.ndarray, float]:
    """Each candidate's log-probability if the crop shows one, and the log-odds that the best is right."""
    weights = select_models(calibration, features)
    scores = _combine(features.by_candidate, weights["identity"])
    log_probabilities = scores - np.logaddexp.reduce(scores)
    return log_probabilities, float(
        _combine(list_known_features(features, log_probabilities), weights["known"])
    )


def compute_offset(calibration: Calibration, features: ScoreFeatures, is_in_scene: bool) -> float:
    models = select_models(calibration, features)
    # The more objects are taught, the likelier it is that a thing in a scene is one of them.
    scene_offset = models.get("scene offset", 0) * compute_crowding(features.object_count)
    return models.get("offset", 0) + is_in_scene * scene_offset


def compute_crowding(object_count: int) -> float:
    """From 0 for one object to 1 for 30. A lead says the more, the more objects could have come close."""
    return math.log(min(object_count, 30), 30)


def compute_object_bias(object_count: int) -> float:
    """It stops at the largest gallery of the calibration's trials: beyond, it would refuse known objects."""
    return math.log(min(object_count, 500))


def list_known_features(features: ScoreFeatures, log_probabilities: np.ndarray) -> dict[str, float]:
    best, count = int(log_probabilities.argmax()), features.object_count
    crowding = compute_crowding(count)
    margin = min(float(np.diff(np.sort(log_probabilities)[-2:]).sum()), 12)
    values = {name: float(each[best]) for name, each in features.by_candidate.items()}
    for name, each in features.by_candidate.items():
        if name.startswith("head"):  # These have no scale of their own.
            values[f"{name} lead"] = crowding * float(each[best] - each.mean())
    return values | {
        "margin": margin * crowding,
        "bias": 1,
        "bias per object": compute_object_bias(count),
        "bias of a single object": count == 1,
        "bias of a scan": features.is_scanned,
    }


def _combine(features: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weight * features[name] for name, weight in weights.items())
