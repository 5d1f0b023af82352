"""Explanations, on rendered objects."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app
from viewtrace.media.clips import split_clips
from viewtrace.models.explaining import ExplainingStream, explain
from viewtrace.models.groups import trace_groups
from viewtrace.ops.clutter import generate_clutter
from viewtrace.temporal.readout import decode

ESTIMATORS = ["Recognizer", "TemporalCorrelationGraph", "TemporalCorrelationNet"]


@pytest.fixture(scope="module")
def models(turning):
    return {kind: getattr(viewtrace, kind)().fit(*turning[0]) for kind in ESTIMATORS}


@pytest.fixture(params=ESTIMATORS)
def model(request, models):
    return models[request.param]


@pytest.fixture
def run(model, turning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    model.save("a.viewtrace")
    Image.fromarray(turning[0][0][10]).save("photo.png")
    return lambda *arguments: CliRunner().invoke(app, ["explain", "a.viewtrace", *arguments])


def test_explaining_returns_the_same_recognition_as_recognize(model, turning):
    images = turning[1][0][2:7]
    for image, alone in zip(images, model.recognize(images), strict=True):
        explained = explain(model, image).recognition
        assert dict(explained.candidates) == pytest.approx(dict(alone.candidates), abs=1e-6)
        assert explained == replace(alone, confidence=explained.confidence, candidates=explained.candidates)
    explaining, asking = ExplainingStream(model), model.stream()
    for image in images:
        explanation, expected = explaining.explain(image), asking.recognize(image)
        assert explanation.recognition == expected
        best = next(iter(explanation.hypotheses.items()))
        assert best == (expected.best_label, pytest.approx(expected.confidence))


@pytest.mark.parametrize("kind", ESTIMATORS[1:])
def test_a_paper_networks_evidence_adds_up_to_its_score(models, turning, kind):
    attribution = explain(models[kind], turning[1][0][5]).sight
    assert attribution.evidence.min() >= 0
    assert attribution.evidence.sum() == pytest.approx(
        decode(models[kind].readout_, *attribution.activity.winners(-1)).max()
    )


@pytest.mark.parametrize("is_cluttered", [False, True])
def test_the_recognisers_evidence_lies_on_the_object(models, turning, is_cluttered):
    image = turning[0][0][10]
    scene = generate_clutter(np.random.default_rng(1), 320) * np.uint8(is_cluttered)
    mask = np.zeros(scene.shape[:2], bool)
    mask[30:158, 170:298] = image.any(axis=2)
    scene[mask] = image[image.any(axis=2)]
    attribution = explain(models["Recognizer"], scene).sight
    origin, right, down = attribution.corners
    rows, columns = (np.indices(attribution.evidence.shape) + 0.5) / len(attribution.evidence)
    positions = origin + columns * (right - origin) + rows * (down - origin)
    on_object = mask[positions.imag.astype(int).clip(0, 319), positions.real.astype(int).clip(0, 319)]
    assert attribution.evidence[on_object].sum() > 0.8 * attribution.evidence.sum()


def test_groups_are_made_of_training_patches_of_the_object(model, turning):
    images, labels = turning[0]
    groups = trace_groups(model, explain(model, images[10]).sight, split_clips(images, labels))
    members = [member for group in groups for member in group.members]
    assert len(groups) == 3
    assert all(labels[member.frame_index] == member.label for member in members)
    assert np.mean([member.label == labels[10] for member in members]) > 0.6


def test_the_command_draws_photos_videos_and_groups(run, turning, tmp_path, write_video):
    write_video(tmp_path / "object 2.mkv", turning[0][0][8:16], "ffv1", "bgr0")
    assert run("photo.png").stdout.startswith("object 2 (")
    assert run("photo.png", "--training", "object 2.mkv", "-o", "groups.jpg").exit_code == 0
    assert run("object 2.mkv", "--frame", "3").exit_code == 0
    names = "photo.explained.png", "object 2.explained.png", "groups.jpg"
    plain, with_history, with_groups = (np.asarray(Image.open(name)).shape[0] for name in names)
    assert plain < with_history < with_groups


def test_a_blank_image_is_explained_too(run):
    Image.new("RGBA", (3, 1)).save("blank.png")
    assert run("blank.png", "--training", "photo.png").exit_code == 0


@pytest.mark.parametrize("model", ESTIMATORS[:1], indirect=True)
@pytest.mark.parametrize(
    "arguments",
    [
        "missing.png",
        "photo.png -o photo.png",
        "photo.png -o a.viewtrace",
        "photo.png -o no/a.png",
        "photo.png --frame 1",
    ],
)
def test_bad_arguments_get_a_message_and_write_nothing(run, tmp_path, arguments):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = run(*arguments.split())
    assert isinstance(outcome.exception, SystemExit)
    assert "error: " in outcome.stderr.lower()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
