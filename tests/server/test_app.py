"""A read-only application, assembled without the studio."""

import pytest
from fastapi.testclient import TestClient

import viewtrace
from viewtrace.server.app import create_base_app
from viewtrace.server.inference_routes import create_inference_routes
from viewtrace.server.model_watcher import ModelWatcher


def test_inference_reloads_a_replaced_model_file_and_survives_its_deletion(tmp_path, turning, encode_png):
    path, image = tmp_path / "objects.viewtrace", turning[0][0][0]
    model = viewtrace.Recognizer(features="learned").fit([image], ["cup"])
    model.save(path)
    app = create_base_app("title", "summary", max_body_bytes=2**20)
    app.include_router(create_inference_routes(ModelWatcher(path)))
    client = TestClient(app)

    def recognize_image():
        body = client.post("/recognize", content=encode_png(image)).json()
        return body["found"][0]["best_label"], body["revision"]

    old_label, old_revision = recognize_image()
    model.rename("cup", "mug")
    model.save(path)
    new_label, new_revision = recognize_image()
    assert (old_label, new_label) == ("cup", "mug")
    assert new_revision != old_revision
    path.unlink()
    assert recognize_image() == (new_label, new_revision)


def test_watcher_does_not_create_a_missing_model_file(tmp_path):
    with pytest.raises(viewtrace.InputError, match="missing"):
        ModelWatcher(tmp_path / "missing.viewtrace")
    assert list(tmp_path.iterdir()) == []
