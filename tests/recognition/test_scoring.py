"""The parts of `Recognizer`'s pipeline, against plain transcriptions and constructed cases."""

import cmath

import numpy as np
import pytest
from calibration import fit_calibration
from scipy.special import expit
from trials import UNKNOWN, Trial

from viewtrace.backbones.base import normalize
from viewtrace.backbones.mobilenet import MobileNetBackbone
from viewtrace.backbones.slow_features import fit_slow_features
from viewtrace.ops.views import Pose
from viewtrace.recognition import voting
from viewtrace.recognition.alignment import align_view
from viewtrace.recognition.calibration import ScoreFeatures, apply_calibration, load_shipped_calibration
from viewtrace.recognition.detection import Detection, fuse_detections, suppress_overlaps
from viewtrace.recognition.discriminant import SHRINKAGE, compute_nearest_distances, fit_discriminant
from viewtrace.recognition.view import View, encode_cells, encode_descriptors


def create_detection(probabilities, confidence, box=(0, 0, 50, 50)):
    return Detection(np.array(probabilities), confidence, box, Pose.around(box, 224), None)


@pytest.mark.parametrize("count", [30, 400], ids=["fewer samples than numbers", "more"])
def test_the_discriminant_ranks_objects_by_mahalanobis_distance(count):
    rng = np.random.default_rng(count)
    means, owners = rng.normal(0, 0.1, (5, 80)).astype(np.float32), np.arange(count) % 5
    samples = np.rint(127 * (means[owners] + rng.normal(0, 1, (count, 80)) * np.linspace(0.01, 0.15, 80)))
    scatter = (samples / 127 - means[owners]).T @ (samples / 127 - means[owners]) / count
    precision = np.linalg.inv(scatter + SHRINKAGE * scatter.trace() / 80 * np.eye(80))
    queries = rng.normal(0, 0.1, 80).astype(np.float32)
    exact = np.einsum("ca,ab,cb->c", queries - means, precision, queries - means)

    fitted = fit_discriminant(means, samples.astype(np.int8), owners)

    found = fitted.compute_distances(queries) * fitted.centres.shape[1]
    np.testing.assert_allclose(found - found[0], exact - exact[0], atol=0.01 * np.ptp(exact))


def test_the_nearest_distance_is_to_the_nearest_row():
    stored = np.array([[127, 0, 0], [127, 64, 127], [0, 0, 127]], np.int8)
    assert np.exp(compute_nearest_distances(np.float32([[1, 0.5, 0.8]]), stored / 127)[0]) == pytest.approx(
        0.045, abs=0.001
    )


def test_slow_features_keep_what_persists_between_views_and_drop_what_changes():
    rng = np.random.default_rng(0)
    mixing, persistent = np.linalg.qr(rng.normal(size=(140, 140))).Q, rng.normal(size=(3000, 10))
    first, second = (np.c_[persistent, rng.normal(size=(3000, 130))] @ mixing for _ in range(2))
    fitted = fit_slow_features(first, second)
    slowest = fitted["projection"][:, -10:].astype(float)
    cosines = [
        np.sum(normalize(first @ axes) * normalize(second @ axes), axis=1).mean()
        for axes in (np.eye(140), slowest)
    ]
    assert cosines[0] < 0.1 and cosines[1] > 0.8


def test_votes_are_a_softmax_over_each_objects_best_cosine():
    rng = np.random.default_rng(0)
    owners = rng.integers(-1, 4, (50, 16))
    similarities = -np.sort(-rng.uniform(0.3, 0.9, (50, 16)).astype(np.float32), axis=1)
    votes, _ = voting._compete(owners, similarities, 0.5)
    for cell_owners, cosines, cell_votes in zip(owners, similarities, votes, strict=True):
        best = np.array([cosines[cell_owners == owner].max(initial=-9) for owner in range(-1, 4)])
        scenery, *odds = np.exp(voting.SHARPNESS * (best - 0.5))
        total = (1 + sum(odds)) + min(scenery, 4 * (1 + sum(odds)))
        found = np.bincount(cell_owners + 1, cell_votes, 5)
        np.testing.assert_allclose(found, [0, *(odds * best[1:] / total)], atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_alignment_finds_the_pose_among_stray_matches_and_tells_a_shuffled_view(seed):
    rng, config = np.random.default_rng(seed), MobileNetBackbone.config
    rows, columns = np.indices((12, 12)).reshape(2, -1)
    descriptors = normalize(rng.standard_normal((144, 128), np.float32))
    cells = encode_cells(columns, rows, 12, np.ones(144), 0, np.zeros((144, 3)))
    view = View(encode_descriptors(descriptors), cells, None, (), (), 0, False)
    centre, step = complex(*rng.uniform(-40, 40, 2)), cmath.rect(rng.uniform(0.6, 1.3), rng.uniform(-3, 3))
    points = (centre + step * 192 * view.points + rng.normal(0, 3, 144)).astype(np.complex64)
    is_stray = np.arange(144) % 3 == 0
    points[is_stray] = rng.permutation(points[is_stray])

    fit = align_view(config, view, descriptors, points, np.ones(144, np.float32))
    shuffled = align_view(config, view, descriptors, rng.permutation(points), np.ones(144, np.float32))

    assert abs(fit.pose.centre - centre) < 3 and abs(fit.pose.step / step - 1) < 0.05
    np.testing.assert_allclose(fit.nearest, (descriptors @ view.codes.T).max(axis=1) / 170, atol=1e-3)
    assert fit.aligned[~is_stray].mean() > 0.98 and np.median(fit.aligned[is_stray]) == pytest.approx(
        0.7, abs=0.02
    )
    assert shuffled.recall < 0.78 < 0.88 < fit.recall


def test_a_fitted_calibration_is_right_as_often_as_it_says():
    rng = np.random.default_rng(0)

    def draw_trial():
        truth = rng.integers(6) if rng.random() < 0.5 else UNKNOWN
        features = {"signal": rng.normal(2.5 * (np.arange(6) == truth)), "noise": rng.normal(size=6)}
        return Trial(truth, [(np.arange(6), ScoreFeatures(features, 6, "aligned", False))])

    calibration = fit_calibration([[draw_trial() for _ in range(3000)]])
    assert calibration["aligned"]["identity"]["signal"] == pytest.approx(2.5, abs=0.4)
    assert calibration["aligned"]["identity"].get("noise", 0) < 0.15
    trials = [draw_trial() for _ in range(3000)]
    results = [apply_calibration(calibration, trial.crops[0][1]) for trial in trials]
    is_right = np.array(
        [logs.argmax() == trial.truth for (logs, _), trial in zip(results, trials, strict=True)]
    )
    confidences = expit([log_odds for _, log_odds in results])
    for low in (0, 0.25, 0.5, 0.75):
        chosen = (low <= confidences) & (confidences < low + 0.25)
        assert is_right[chosen].mean() == pytest.approx(confidences[chosen].mean(), abs=0.06)


def test_a_confident_crop_leads_the_fusion_and_doubtful_ones_never_add_up():
    sure, doubtful = create_detection([0.9, 0.1], 0.8), create_detection([0.3, 0.7], 0.1, (5, 5, 9, 9))
    fused = fuse_detections([doubtful, sure])
    assert fused.probabilities[0] > 0.85 and 0.7 < fused.confidence <= 0.8 and fused.box == sure.box
    assert fuse_detections([doubtful] * 5).confidence == pytest.approx(0.1)


def test_a_detection_on_a_more_confident_one_is_suppressed():
    boxes = {0.6: (10, 10, 40, 40), 0.9: (0, 0, 50, 50), 0.7: (45, 0, 90, 50), 0.4: (200, 0, 250, 50)}
    kept = suppress_overlaps([create_detection([1.0], *each) for each in boxes.items()], 0.5)
    assert [each.confidence for each in kept] == [0.9, 0.7]


def test_the_same_evidence_is_no_less_sure_among_more_objects_than_were_calibrated():
    calibration = load_shipped_calibration("mobilenetv3")
    names = {*calibration["salient"]["identity"], *calibration["salient"]["known"]}
    values = {name.removesuffix(" lead"): np.array([1.0, 0.5]) for name in names}
    few, calibrated, many = (
        apply_calibration(calibration, ScoreFeatures(values, count, "salient", False))[1]
        for count in (50, 500, 10_000)
    )
    assert few > calibrated == many
