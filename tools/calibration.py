"""Fitting a calibration to trials. Each feature's weight is held to its natural sign."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from trials import Trial

from viewtrace.recognition.calibration import ScoreFeatures, apply_calibration, list_known_features
from viewtrace.recognition.evidence import GLOBAL_KIND, SHORTLIST_LENGTH

_RIDGE = 0.002
_MIN_SAMPLE_COUNT = 100  # A kind of crop with fewer shares the weights of "aligned".

# Whether each candidate is right, the crop's features, and the crop's weight in the loss.
Sample = tuple[np.ndarray, ScoreFeatures, float]


def fit_calibration(trials_by_dataset: Sequence[Sequence[Trial]]) -> dict:
    """Each calibration set has the same weight, and so has each image within one."""
    calibration = {}
    for kind in ("aligned", "salient", "outlined", "whole", GLOBAL_KIND):
        samples = [
            (candidates == trial.truth, features, 1 / len(trials) / len(trial.crops))
            for trials in trials_by_dataset
            for trial in trials
            for candidates, features in trial.crops
            if features.kind == kind
        ]
        if len(samples) < _MIN_SAMPLE_COUNT:
            continue
        calibration[kind] = {"identity": _fit_identity(samples), "known": {}}
        calibration[kind]["known"] = _fit_known(samples, calibration)
    return calibration


def _fit_identity(samples: list[Sample]) -> dict[str, float]:
    """A softmax over the shortlist, on the crops whose shortlist has the truth."""
    samples = [each for each in samples if each[0].any() and len(each[0]) == SHORTLIST_LENGTH]
    truths, weights = np.array([each[0] for each in samples]), _normalize_weights(samples)
    values = np.array([list(features.by_candidate.values()) for _, features, _ in samples])

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.einsum("f,nfc->nc", coefficients, values), axis=1)
        return -weights @ logs[truths], np.einsum("n,nc,nfc->f", weights, np.exp(logs) - truths, values)

    return _minimize(compute_loss, list(samples[0][1].by_candidate))


def _fit_known(samples: list[Sample], calibration: dict) -> dict[str, float]:
    """A logistic model of whether the likeliest candidate is right."""
    rankings = [apply_calibration(calibration, features)[0] for _, features, _ in samples]
    rows = [
        list_known_features(sample[1], ranking) for sample, ranking in zip(samples, rankings, strict=True)
    ]
    truths = np.array(
        [sample[0][ranking.argmax()] for sample, ranking in zip(samples, rankings, strict=True)]
    )
    values, weights = np.array([list(row.values()) for row in rows], float), _normalize_weights(samples)
    means = weights @ values * [name != "bias" for name in rows[0]]
    values -= means

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = values @ coefficients
        return weights @ (np.logaddexp(0, logits) - truths * logits), weights * (
            expit(logits) - truths
        ) @ values

    fitted = _minimize(compute_loss, list(rows[0]))
    offset = sum(fitted.get(name, 0) * mean for name, mean in zip(rows[0], means, strict=True))
    return fitted | {"bias": round(fitted.get("bias", 0) - float(offset), 3)}


def _normalize_weights(samples: list[Sample]) -> np.ndarray:
    weights = np.array([weight for _, _, weight in samples])
    return weights / weights.sum()


def _minimize(
    compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]], names: list[str]
) -> dict[str, float]:
    is_bias = np.array([name.startswith("bias") for name in names])
    ridges = np.where(is_bias, 0.02 * _RIDGE, _RIDGE)

    def compute_penalized_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(coefficients)
        return loss + ridges @ coefficients**2, gradient + 2 * ridges * coefficients

    bounds = [(None if each else 0, None) for each in is_bias]
    result = minimize(compute_penalized_loss, np.zeros(len(names)), jac=True, bounds=bounds)
    return {name: weight for name, weight in zip(names, result.x.round(3).tolist(), strict=True) if weight}
