"""The fields and query parameters of the inference routes."""

import numpy as np
import pytest
from fastapi.testclient import TestClient

import viewtrace
from viewtrace.server.app import create_base_app
from viewtrace.server.inference_routes import create_inference_routes
from viewtrace.server.model_watcher import ModelWatcher


@pytest.fixture
def post_image(model_path, encode_png):
    app = create_base_app("title", "summary", max_body_bytes=2**20)
    app.include_router(create_inference_routes(ModelWatcher(model_path)))
    return lambda url, image: TestClient(app).post(url, content=encode_png(image)).json()


def test_response_has_the_image_size_and_the_fields_of_a_recognition(post_image, model, turning):
    image = np.pad(turning[1][0][0], [(0, 0), (0, 20), (0, 0)])
    (expected,), response = model.recognize([image]), post_image("/recognize?top=2", image)
    (found,) = response["found"]
    assert (response["height"], response["width"]) == image.shape[:2]
    assert [tuple(each.values()) for each in found["candidates"]] == list(expected.candidates[:2])
    assert (found["view_id"], found["angle"], found["track_id"]) == (expected.view_id, expected.angle, None)
    assert post_image("/cameras/a", image)["found"][0]["track_id"] == 1


@pytest.mark.parametrize("route", ["recognize", "cameras/b"])
def test_include_unknown_adds_objects_below_the_threshold(post_image, turning, route):
    url, image = f"/{route}?mode=locate&threshold=1", np.pad(turning[1][0][0], [(40, 40), (40, 40), (0, 0)])
    assert post_image(url, image)["found"] == []
    assert [each["label"] for each in post_image(f"{url}&include_unknown=true", image)["found"]] == [None]


@pytest.mark.parametrize(("mode", "expected_height"), [("recognize", 500), ("locate", 1000)])
def test_only_locating_decodes_a_large_image_at_full_size(post_image, monkeypatch, mode, expected_height):
    heights = []

    def record_height(_, frames, *__):
        heights.append((frames[0] if mode == "recognize" else frames).frame.shape[0])
        return []

    monkeypatch.setattr(viewtrace.Recognizer, mode, record_height)
    assert post_image(f"/recognize?mode={mode}", np.zeros((1000, 1200, 3), np.uint8))["height"] == 1000
    assert heights == [expected_height]
