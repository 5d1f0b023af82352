"""The exported graph computes the pipeline's values, and the manual's client runs it."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app
from viewtrace.datasets.turntable import turntable
from viewtrace.media.outputs import check_output_path
from viewtrace.ops.views import Pose, remove_colour
from viewtrace.recognition.crops import crop_aligned, crop_frame
from viewtrace.recognition.evidence import gather_evidence
from viewtrace.recognition.export import evidence as graph_evidence
from viewtrace.recognition.export import serialization
from viewtrace.recognition.export.crops import Crop
from viewtrace.recognition.export.detection import score_crop
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.model import create_frame
from viewtrace.recognition.export.tensor import concatenate, create_complex_constant

MANUAL = Path(__file__).parents[2] / "docs/export.md"
LABELS = ["spoon", 'Küchen "mug"', "bolt"]  # not in sorted order
THRESHOLD = 0.45
POSE = Pose(66 + 61j, 0.7 + 0.2j)


@pytest.fixture(scope="module")
def views():
    """(object, azimuth, ...). The last object, and every second azimuth, are not taught."""
    return turntable(4, [0, 10, 30, 40])[0].reshape(4, 4, 128, 128, 3)


@pytest.fixture(scope="module")
def model(views):
    return viewtrace.Recognizer(n_jobs=1).fit(np.concatenate(views[:3, ::2]), np.repeat(LABELS, 2))


@pytest.fixture(scope="module")
def client(model, views, tmp_path_factory):
    """The namespace of the manual's examples, and the `path` of the export that they loaded."""
    directory = tmp_path_factory.mktemp("export")
    namespace = {"path": directory / "objects.onnx"}
    with contextlib.chdir(directory):
        assert run_export(model, "--threshold", str(THRESHOLD)).exit_code == 0
        cv2.imwrite("photo.jpg", views[0, 1, ..., ::-1])
        for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S):
            assert "viewtrace" not in example
            exec(example, namespace)
    return namespace


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_export(model, *options):
    model.save("objects.viewtrace")
    return CliRunner().invoke(app, ["export", "objects.viewtrace", *options])


def run_network(network, image, *outputs):
    network.setInput(cv2.dnn.blobFromImage(image))
    return network.forward(outputs)


def load_expression(tensor, shape):
    content = serialization.create_model({"output": (tensor, shape)}).SerializeToString()
    return cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))


def create_crop(gallery):
    """The graph's crop at POSE in a 128×128 image."""
    arguments = POSE.centre - (64 + 64j), POSE.step, 192 + 192j
    return Crop(create_frame(gallery), *map(create_complex_constant, arguments))


def create_scene(view, rows=(0, 0), columns=(0, 0)):
    return np.pad(view, [rows, columns, (0, 0)])


def test_the_client_names_taught_objects_and_rejects_others(client, views):
    def recognize(image):
        return client["recognize_image"](client["network"], image[..., ::-1].copy())[0]

    assert client["label"] == LABELS[0]
    assert recognize(cv2.resize(views[1, 1], (1500, 1400))) == LABELS[1]
    assert recognize(views[3, 1]) is None
    for shape in (1, 1, 3), (2, 3000, 3):
        assert recognize(np.zeros(shape, np.uint8)) is None


def test_probabilities_and_confidence_match_the_pipeline(client, model, views):
    images = [
        views[2, 1],
        create_scene(views[0, 3], (70, 20), (200, 40)),
        create_scene(np.rot90(views[1, 3]), (30, 90), (10, 30)),
        create_scene(views[3, 0], columns=(30, 30)),
        create_scene(np.hstack([views[0, 1, :, :64], views[3, 1, :, 64:]]), (20, 20), (20, 20)),
    ]
    results = model.recognize(images)
    assert min(each.confidence for each in results) < 0.4  # so the second crop is scored
    for image, expected, result in zip(images, model.predict_proba(images), results, strict=True):
        probabilities, confidence = run_network(client["network"], image, "probabilities", "confidence")
        np.testing.assert_allclose(probabilities[0], expected, atol=0.03)
        assert confidence.item() == pytest.approx(result.confidence, abs=0.03)


def test_every_score_feature_matches_the_pipeline(model, views):
    gallery = model._gallery
    evidence = graph_evidence.gather_evidence(GalleryTables(gallery), create_crop(gallery), "aligned")
    table = concatenate([evidence.candidates, *evidence.features.values()], axis=1)
    network = load_expression(table, [len(LABELS), len(evidence.features) + 1])
    for image in views[0, 1], remove_colour(views[1, 1]):
        expected = gather_evidence(gallery, crop_aligned(gallery.backbone, image, POSE))
        candidates, *columns = run_network(network, image, "output")[0].T
        assert candidates.tolist() == expected.candidates.tolist()
        assert evidence.features.keys() == expected.features.by_candidate.keys()
        for name, column in zip(evidence.features, columns, strict=True):
            np.testing.assert_allclose(column, expected.features.by_candidate[name], atol=0.06, err_msg=name)


def test_a_single_grey_view_is_scored_with_the_given_calibration(views):
    detector = viewtrace.Recognizer(n_jobs=1).fit([remove_colour(views[0, 0])], [7])._create_detector()
    models = {"identity": {"vote": 1}, "known": {"view recall": 0.3, "hue gap": 0.2, "bias": -3}}
    detector, gallery = replace(detector, calibration={"aligned": models}), detector.gallery
    detection = score_crop(GalleryTables(gallery), detector.calibration, create_crop(gallery), "salient")
    [confidence] = run_network(load_expression(detection.confidence, [1, 1]), views[0, 1], "output")
    crop = crop_frame(gallery.backbone, remove_colour(views[0, 1]), POSE)
    expected = detector.score(gather_evidence(gallery, crop)).confidence
    assert 0.2 < expected < 0.8
    assert confidence.item() == pytest.approx(expected, abs=0.01)


def test_the_file_is_standard_onnx_with_metadata_and_no_thumbnails(client, model):
    content = client["path"].read_bytes()
    exported = onnx.load_from_string(content)
    onnx.checker.check_model(exported)
    assert {node.domain for node in exported.graph.node} == {""}
    metadata = {each.key: json.loads(each.value) for each in exported.metadata_props}
    assert metadata == {"labels": sorted(LABELS), "threshold": THRESHOLD}
    thumbnails = [view.thumbnail for view in model._gallery.views]
    thumbnails += [each.tobytes() for each in model.thumbnails_.values()]
    assert not any(each in content for each in thumbnails)
    check_output_path(client["path"])  # The marker lets a later export replace it.


def test_an_unmarked_file_is_not_replaced(model):
    Path("objects.onnx").write_text("another program's model")
    result = run_export(model)
    assert result.exit_code == 1
    assert "objects.onnx: the file exists" in result.output
    assert Path("objects.onnx").read_text() == "another program's model"
    assert run_export(model, "-o", "objects.viewtrace").exit_code == 2


def test_another_backbone_is_refused(views):
    result = run_export(viewtrace.Recognizer(features="learned").fit(views[0, :1], ["mug"]))
    assert result.exit_code == 1
    assert 'objects.viewtrace: only the "mobilenetv3" backbone' in result.output
    assert not Path("objects.onnx").exists()


def test_a_file_over_the_protobuf_limit_is_refused(model, monkeypatch):
    monkeypatch.setattr(serialization, "MAXIMUM_PROTOBUF", 1_000_000)
    result = run_export(model)
    assert result.exit_code == 1
    assert "the protobuf limit is 1,000,000" in result.output
    assert not Path("objects.onnx").exists()
