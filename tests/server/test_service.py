"""The read-only service: its routes, access control and queue."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import numpy as np
import pytest
from fastapi import HTTPException, Request
from fastapi.testclient import TestClient

import viewtrace
from viewtrace.runtime.parallel import get_thread_count
from viewtrace.server import request_queue
from viewtrace.server.access import is_loopback, read_token
from viewtrace.server.polling_watcher import PollingWatcher
from viewtrace.server.request_queue import RequestQueue
from viewtrace.server.service import create_service_app
from viewtrace.server.uploads import MAX_FRAME_BYTES

TOKEN = "0123456789abcdef"
MODEL_ROUTES = [("GET", "/v1/model"), ("POST", "/v1/recognize"), ("POST", "/v1/locate")]


@pytest.fixture(scope="module")
def watcher(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "objects.viewtrace")
    return PollingWatcher(path, print)


@pytest.fixture(scope="module")
def image(turning):
    return np.pad(turning[1][0][0], [(40, 40), (40, 60), (0, 0)])


@pytest.fixture(scope="module")
def body(image, encode_png):
    return encode_png(image)


def create_client(watcher, token=None, thread_count=1, **options):
    app = create_service_app(watcher, RequestQueue(thread_count, 0), token and token.encode(), **options)
    return TestClient(app, "http://127.0.0.1:8418")


def test_results_equal_those_of_the_library(watcher, model, image, body):
    client = create_client(watcher)
    description = client.get("/v1/model").json()
    assert (description["labels"], description["threshold"]) == (model.classes_.tolist(), 0.5)
    for route, (expected,) in ("recognize", model.recognize([image])), ("locate", model.locate(image)):
        response = client.post(f"/v1/{route}?top=1", content=body).json()
        (found,) = response["found"]
        assert response["revision"] == description["revision"]
        assert (found["label"], tuple(found["box"])) == (expected.label, expected.box)
        assert found["candidates"] == [{"label": expected.label, "confidence": expected.confidence}]
    (found,) = client.post("/v1/locate?threshold=1&include_unknown=true", content=body).json()["found"]
    assert found["label"] is None
    assert client.post("/v1/recognize?threshold=1", content=body).json()["found"][0]["label"] is None
    assert client.get("/v1/model").json() == description


def test_documentation_covers_every_route_and_references_no_other_host(watcher):
    client = create_client(watcher, TOKEN)
    paths, page = client.get("/openapi.json").json()["paths"], client.get("/docs").text
    routes = [(method.upper(), path) for path, operations in paths.items() for method in operations]
    assert routes == [*MODEL_ROUTES, ("GET", "/healthz")]
    assert all(f"{method} {path}" in page for method, path in routes)
    assert all(text in page for text in ("include_unknown", "view_id", "Bearer TOKEN"))
    assert not re.search(r"<script|<link|src=|url\(|//", page)


@pytest.mark.parametrize(("method", "path"), MODEL_ROUTES)
def test_model_routes_require_the_token(watcher, body, method, path):
    client = create_client(watcher, TOKEN)
    for value in (None, TOKEN, "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", b"Bearer caf\xe9"):
        response = client.request(method, path, headers={"Authorization": value} if value else {})
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "proxy.example", "Origin": "https://proxy.example"}
    assert client.request(method, path, content=body, headers=headers).status_code == 200
    assert client.get("/healthz").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:8418"}, 200),
        ({"Host": "site.example:8418"}, 400),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_only_local_non_browser_clients_are_accepted(watcher, body, headers, expected_status):
    client = create_client(watcher, host="::1")
    for method, path in MODEL_ROUTES[:2]:
        assert client.request(method, path, content=body, headers=headers).status_code == expected_status


def test_only_loopback_literals_and_localhost_count_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.1.2.3", "::1", "localhost"]))
    assert not any(map(is_loopback, ["", "0", "0.0.0.0", "::", "192.0.2.1", "127.0.0.1.example"]))


@pytest.mark.parametrize(
    "content", ["\n", "secret", f"secret {TOKEN}", f"{TOKEN}\nsecret", f"secret{TOKEN}é"]
)
def test_invalid_token_file_is_named_but_not_quoted(tmp_path, content):
    (path := tmp_path / "key").write_text(content, encoding="utf-8")
    with pytest.raises(viewtrace.InputError, match="key: a token must be") as error:
        read_token(path)
    assert "secret" not in str(error.value).removeprefix(str(path))


def test_rejected_requests_release_their_slot(watcher, body):
    client = create_client(watcher)
    assert client.post("/v1/recognize", content=b"junk").status_code == 400
    assert client.post("/v1/recognize?mode=explain", content=body).status_code == 422
    assert client.post("/v1/recognize?top=6", content=body).status_code == 422
    assert client.post("/v1/locate", content=iter([bytes(MAX_FRAME_BYTES + 1)])).status_code == 413
    assert client.post("/v1/recognize", content=body).status_code == 200


def test_inferences_run_concurrently_and_excess_requests_get_503(watcher, body, monkeypatch):
    all_started, resume, thread_counts = Barrier(3, timeout=60), Event(), []

    def block_inference(*_):
        thread_counts.append(get_thread_count(8))
        all_started.wait()
        resume.wait(60)
        return []

    monkeypatch.setattr(viewtrace.Recognizer, "recognize", block_inference)
    with create_client(watcher, thread_count=2) as client, ThreadPoolExecutor() as pool:
        futures = [pool.submit(client.post, "/v1/recognize", content=body) for _ in range(2)]
        all_started.wait()
        rejected, health = client.post("/v1/locate", content=body), client.get("/healthz")
        resume.set()
        assert [future.result().status_code for future in futures] == [200, 200]
        assert (rejected.status_code, rejected.headers["Retry-After"], health.status_code) == (503, "1", 200)
        assert client.post("/v1/locate", content=body).status_code == 200
    assert thread_counts == [1, 1]


def test_stalled_upload_holds_a_queue_slot_until_its_timeout(monkeypatch):
    monkeypatch.setattr(request_queue, "BODY_TIMEOUT_SECONDS", 0.01)
    queue = RequestQueue(thread_count=1, queue_size=1)

    async def get_status():
        with pytest.raises(HTTPException) as error:
            await queue.process_body(Request({"type": "http", "headers": []}, asyncio.Event().wait), len)
        return error.value.status_code

    async def get_statuses():
        return [*await asyncio.gather(get_status(), get_status(), get_status()), await get_status()]

    assert asyncio.run(get_statuses()) == [408, 408, 503, 408]
