"""Reloading a model file while requests are served."""

from copy import copy
from threading import Event

import pytest
from fastapi.testclient import TestClient

import viewtrace
from viewtrace.server import polling_watcher
from viewtrace.server.polling_watcher import PollingWatcher
from viewtrace.server.request_queue import RequestQueue
from viewtrace.server.service import create_service_app


@pytest.fixture(autouse=True)
def skip_locating(monkeypatch):
    """It is most of the time that a warm-up takes."""
    monkeypatch.setattr(viewtrace.Recognizer, "locate", lambda *_: [])


def get_labels(watcher):
    return watcher.model.classes_.tolist()


def create_client(watcher):
    return TestClient(create_service_app(watcher, RequestQueue(1, 0), None), "http://localhost")


def test_requests_use_the_previous_model_during_a_reload(model, model_path, turning, encode_png, monkeypatch):
    load_started, resume, reloaded = Event(), Event(), Event()
    watcher, label = PollingWatcher(model_path, lambda _: reloaded.set()), model.classes_[0]
    client, body = create_client(watcher), encode_png(turning[0][0][0])
    monkeypatch.setattr(polling_watcher, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(polling_watcher, "warm_up_inference", lambda _: (load_started.set(), resume.wait(60)))
    with watcher.poll_in_background():
        copy(model).forget(label).save(model_path)
        assert load_started.wait(60)
        old_response = client.post("/v1/recognize", content=body).json()
        assert (old_response["found"][0]["best_label"], reloaded.is_set()) == (label, False)
        resume.set()
        assert reloaded.wait(60)
    new_response = client.post("/v1/recognize", content=body).json()
    assert new_response["found"][0]["best_label"] != label
    assert new_response["revision"] != old_response["revision"]


@pytest.mark.parametrize("damage", ["truncated", "deleted", "inference fails"])
def test_unusable_file_is_reported_once_and_the_previous_model_is_kept(
    model, model_path, monkeypatch, damage
):
    watcher, labels = PollingWatcher(model_path, (messages := []).append), model.classes_.tolist()
    with monkeypatch.context() as patch:
        if damage == "truncated":
            model_path.write_bytes(model_path.read_bytes()[:-100])
        elif damage == "deleted":
            model_path.unlink()
        else:
            model.save(model_path)
            patch.setattr(viewtrace.Recognizer, "locate", lambda *_: 1 / 0)
        for _ in range(4):
            watcher.poll_file()
    (message,), description = messages, create_client(watcher).get("/v1/model").json()
    assert description["labels"] == labels and description["load_error"] in message

    copy(model).forget(labels[0]).save(model_path)
    watcher.poll_file()
    watcher.poll_file()
    assert (get_labels(watcher), watcher.load_error) == (labels[1:], None)


def test_file_is_not_loaded_while_it_is_being_written(model_path):
    watcher, content = PollingWatcher(model_path, (messages := []).append), model_path.read_bytes()
    for size in (100, 200, len(content)):
        model_path.write_bytes(content[:size])
        watcher.poll_file()
    assert messages == []
    watcher.poll_file()
    watcher.poll_file()
    assert messages == [f"Reloaded {model_path}."]
