"""The studio's HTTP interface, on rendered objects."""

from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from threading import Event

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import viewtrace
from viewtrace.models import base, container, file
from viewtrace.studio.app import create_studio_app
from viewtrace.studio.workspace import Workspace

BASE_URL = "http://127.0.0.1:8417"


def encode_png(image):
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def encode_uploads(images):
    return [("files", (f"{index}.png", encode_png(image))) for index, image in enumerate(images)]


def create_client(path, **options):
    return TestClient(create_studio_app(Workspace(path), **options), BASE_URL)


def get_listed_labels(client):
    return [entry["label"] for entry in client.get("/api/model").json()["objects"]]


def load_saved_labels(path):
    return viewtrace.load(path).classes_.tolist()


@pytest.fixture(scope="module")
def views(turning):
    return np.split(turning[0][0], 3)


@pytest.fixture(scope="module")
def fitted_model(views):
    return viewtrace.Recognizer(features="learned").fit(
        np.concatenate(views[:2]), np.repeat(["cup", "toy"], len(views[0]))
    )


@pytest.fixture
def path(tmp_path, fitted_model):
    fitted_model.save(tmp_path / "objects.viewtrace")
    return tmp_path / "objects.viewtrace"


@pytest.fixture
def client(path):
    return create_client(path)


@pytest.fixture
def post_images(client):
    return lambda label, images, route="objects", **query: client.post(
        f"/api/{route}", params={"label": label, **query}, files=encode_uploads(images)
    )


def test_missing_model_file_is_created_and_last_object_can_be_removed(tmp_path, views):
    client = create_client(tmp_path / "new.viewtrace")
    assert isinstance(viewtrace.load(tmp_path / "new.viewtrace"), viewtrace.Recognizer)
    client.post("/api/objects?label=cup", files=encode_uploads(views[0]))
    assert load_saved_labels(tmp_path / "new.viewtrace") == ["cup"]
    assert client.delete("/api/objects?label=cup").json()["objects"] == []
    assert client.post("/api/cameras/a", content=encode_png(views[0][0])).json()["found"] == []


@pytest.mark.parametrize("name", ["notes.txt", "missing/a.viewtrace", "."])
def test_invalid_model_path_raises_and_modifies_no_file(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(viewtrace.InputError):
        Workspace(tmp_path / name)
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"notes.txt": "mine"}


def test_every_edit_is_saved_and_can_be_undone(client, post_images, path, views):
    changes = [
        lambda: post_images("../a?b#c 茶", views[2]),
        lambda: client.patch("/api/objects?label=cup&new_label=mug"),
        lambda: client.delete("/api/objects?label=toy"),
        lambda: client.post("/api/background", files=encode_uploads(views[1][:1])),
    ]
    snapshots = []
    for change in changes:
        snapshots.append(path.read_bytes())
        assert change().status_code == 200
        assert path.read_bytes() != snapshots[-1]
    assert load_saved_labels(path) == get_listed_labels(client) == ["../a?b#c 茶", "mug"]
    for contents in reversed(snapshots):
        client.post("/api/undo")
        assert path.read_bytes() == contents
    assert client.post("/api/undo").json() == {"detail": "There is nothing to undo."}


def test_training_without_new_views_records_no_edit(client, post_images, views):
    assert post_images("cup", views[0]).json() == {"new_views": 0, "pictures": []}
    assert client.get("/api/model").json()["last_change"] is None


def test_sidecars_are_skipped_and_clips_are_named_after_the_uploads(client, path, views):
    files = [("files", ("0.AAE", b"<plist/>")), *encode_uploads(views[2][:2])]
    assert client.post("/api/objects?label=new", files=files).is_success
    assert [clip.source for clip in viewtrace.load(path).list_clips("new")] == ["0.png and 1 more"]


def test_correction_replaces_only_a_correction_of_the_same_object(client, post_images, views):
    def correct_label(label, image, box, **query):
        return post_images(label, [image], route="corrections", box=box, **query).json()["replaced_labels"]

    scene, left_box, right_box = np.hstack([views[2][0], views[2][-1]]), "0,0,128,128", "128,0,256,128"
    assert correct_label("jar", scene, left_box) == correct_label("tub", scene, right_box) == []
    assert correct_label("pot", scene, "2,2,126,126") == ["jar"]
    # The next frame of a static scene is another image, but a duplicate view.
    view_id = client.get("/api/objects?label=tub").json()["clips"][0]["views"][0]["view_id"]
    assert correct_label("cup", views[0][0], left_box, view_id=view_id) == []
    next_frame = scene.copy()
    next_frame[0, 0] += 1
    assert correct_label("pan", next_frame, right_box, view_id=view_id) == ["tub"]
    assert get_listed_labels(client) == ["cup", "pan", "pot", "toy"]


def test_preview_reports_saturation_and_does_not_modify_the_model(client, post_images, path, views):
    original_bytes = path.read_bytes()
    first, _, last = (post_images("new", views[2], route="previews/1").json() for _ in range(3))
    assert len(first["pictures"]) == first["new_views"] > 1
    assert (first["enough"], last["enough"], last["new_views"]) == (False, True, 0)
    assert (path.read_bytes(), get_listed_labels(client)) == (original_bytes, ["cup", "toy"])


def test_preview_tracks_the_box_across_requests(post_images, views):
    scenes = np.full((12, 160, 400, 3), 255, np.uint8)
    for frame_index, scene in enumerate(scenes):
        image = views[2][0]
        scene[16:144, 14 * frame_index :][:, :128][image.any(axis=2)] = image[image.any(axis=2)]
    box = ",".join(map(str, np.add(Image.fromarray(image).getbbox(), (0, 16, 0, 16))))
    for batch in np.split(scenes, 3):
        for data_url in post_images("new", batch, route="previews/1", box=box).json()["pictures"]:
            center = np.asarray(Image.open(BytesIO(b64decode(data_url.split(",")[1]))))[54:74, 54:74]
            assert center.min(axis=2).mean() < 200


def test_results_match_the_library_and_each_camera_has_its_own_stream(client, fitted_model, views):
    frames = {"a": views[0][:3], "b": views[1][:3] // 2}
    streams = {camera: fitted_model.stream() for camera in frames}

    def matches_recognition(response, expected):
        (found,) = response.json()["found"]
        return (found["label"], found["confidence"], tuple(found["box"])) == (
            expected.label,
            expected.confidence,
            expected.box,
        )

    for frame_index in range(3):
        for camera, stream in streams.items():
            frame = frames[camera][frame_index]
            assert matches_recognition(
                client.post(f"/api/cameras/{camera}", content=encode_png(frame)), stream.recognize(frame)
            )
    frame = views[2][0]
    (stateless_result,) = fitted_model.recognize([frame])
    client.delete("/api/cameras/a")
    assert matches_recognition(client.post("/api/cameras/a", content=encode_png(frame)), stateless_result)
    assert matches_recognition(
        client.post("/api/recognize?mode=explain", content=encode_png(frame)), stateless_result
    )


def test_inference_does_not_block_on_a_save(client, post_images, views, monkeypatch):
    save_started, resume, save = Event(), Event(), base.write_contents
    monkeypatch.setattr(
        base, "write_contents", lambda *arguments: (save(*arguments), save_started.set(), resume.wait(60))
    )
    with ThreadPoolExecutor() as pool:
        training = pool.submit(post_images, "new", views[2])
        assert save_started.wait(60)
        result = client.post("/api/cameras/a", content=encode_png(views[0][0])).json()
        assert (result["found"][0]["best_label"], get_listed_labels(client), training.done()) == (
            "cup",
            ["cup", "toy"],
            False,
        )
        resume.set()
    assert (
        client.post("/api/cameras/a", content=encode_png(views[2][0])).json()["found"][0]["best_label"]
        == "new"
    )


def test_failed_save_discards_the_edit(client, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(container, "save_file", raise_disk_full)
    assert "No space left" in client.delete("/api/objects?label=cup").json()["detail"]
    assert get_listed_labels(client) == ["cup", "toy"]


def test_external_write_is_reloaded_and_clears_the_undo_stack(client, path):
    client.patch("/api/objects?label=cup&new_label=mug")
    with file.updating(path) as model:
        model.rename("toy", "doll")
    assert client.post("/api/undo").status_code == 400
    assert load_saved_labels(path) == get_listed_labels(client) == ["doll", "mug"]


@pytest.mark.parametrize(
    ("method", "url", "body", "expected_message"),
    [
        (
            "POST",
            "objects?label=x",
            {"files": {"files": ("my clip.mp4", b"junk")}},
            "my clip.mp4: the file is",
        ),
        ("POST", "objects?label=x", {}, "files"),
        ("POST", "objects?label=%20", {"files": {"files": b"junk"}}, "label"),
        ("POST", "objects?label=x&box=1,2", {"files": {"files": b"junk"}}, "box"),
        ("POST", "background", {"files": {"files": ("empty.png", b"")}}, "empty.png: the file is empty"),
        ("POST", "cameras/a", {"content": b"junk"}, "damaged"),
        ("POST", "recognize", {"files": {"files": b"junk"}}, "not a form"),
        ("PATCH", "objects?label=cup&new_label=toy", {}, "already has"),
        ("DELETE", "objects?label=cup&dry_run=1", {}, "dry_run: unknown query parameter"),
        ("POST", "recognize?treshold=1", {}, "takes mode, threshold"),
        ("POST", "recognize?threshold=2", {}, "threshold"),
        ("GET", "objects?label=spoon", {}, "no object called"),
        ("POST", "merge?label=cup&target_label=cup", {}, "into itself"),
        ("POST", "merge?label=cup&target_label=spoon", {}, "no object called"),
        ("DELETE", "clips/c0", {}, "no clip"),
        ("DELETE", "views/v0", {}, "no view"),
        ("POST", "files/convert", {"files": {"file": ("a.heic", b"junk")}}, "a.heic: the file is"),
        ("DELETE", "objects?label=spoon", {}, "no object called"),
    ],
)
def test_invalid_request_returns_a_message_and_modifies_nothing(
    client, path, method, url, body, expected_message
):
    original_bytes = path.read_bytes()
    response = client.request(method, f"/api/{url}", **body)
    assert response.is_client_error
    assert expected_message in response.json()["detail"]
    assert (path.read_bytes(), get_listed_labels(client)) == (original_bytes, ["cup", "toy"])


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
        {"Host": "site.example:8417", "Origin": "http://site.example:8417"},
    ],
)
def test_foreign_origin_or_host_is_rejected(client, headers):
    assert client.delete("/api/objects?label=cup", headers=headers).status_code in (400, 403)
    assert client.get("/api/model", headers=headers).status_code in (400, 403)
    assert client.delete("/api/objects?label=cup", headers={"Origin": BASE_URL}).status_code == 200


def test_body_limit_applies_with_and_without_content_length(path, views):
    client = create_client(path, max_body_bytes=1000)
    assert client.post("/api/objects?label=x", files=encode_uploads(views[2])).status_code == 413
    assert client.post("/api/recognize", content=iter([bytes(800)] * 2)).status_code == 413


def test_every_route_has_an_openapi_description(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert "/api/cameras/{camera}" in paths
    assert all(operation["description"] for path in paths.values() for operation in path.values())


@pytest.mark.parametrize(
    ("class_name", "can_teach"), [("TemporalCorrelationGraph", False), ("TemporalCorrelationNet", True)]
)
def test_paper_networks_with_integer_labels_are_supported(tmp_path, views, class_name, can_teach):
    path = tmp_path / "paper.viewtrace"
    getattr(viewtrace, class_name)().fit(np.concatenate(views[:2]), np.repeat([1, 2], len(views[0]))).save(
        path
    )
    client = create_client(path)
    client.patch("/api/objects?label=1&new_label=7")
    result = client.post("/api/recognize?mode=explain", content=encode_png(views[0][0])).json()
    assert result["found"][0]["label"] == result["why"]["hypotheses"][0]["label"] == 7
    original_bytes = path.read_bytes()
    assert client.post("/api/objects?label=3", files=encode_uploads(views[2])).is_success == can_teach
    if can_teach:
        assert load_saved_labels(path) == [2, 3, 7]
        client.post("/api/undo")
    assert path.read_bytes() == original_bytes


def test_threshold_applies_to_one_request(client, views):
    def recognize_label(query):
        return client.post(f"/api/cameras/a{query}", content=encode_png(views[0][0])).json()["found"][0][
            "label"
        ]

    assert [recognize_label("?threshold=1"), recognize_label("")] == [None, "cup"]
    assert client.get("/api/model").json()["threshold"] == 0.5


def test_label_that_is_not_utf_8_is_escaped_and_can_be_renamed(client, path, views):
    with file.updating(path) as model:
        model.rename("cup", "caf\udce9")
    assert get_listed_labels(client) == [r"caf\xe9", "toy"]
    result = client.post("/api/recognize?mode=explain", content=encode_png(views[0][0])).json()
    assert result["found"][0]["label"] == result["why"]["hypotheses"][0]["label"] == r"caf\xe9"
    client.patch("/api/objects", params={"label": r"caf\xe9", "new_label": "café"})
    assert load_saved_labels(path) == ["café", "toy"]


def test_error_names_a_path_that_is_not_utf_8(tmp_path, fitted_model):
    path = tmp_path / "caf\udce9.viewtrace"
    fitted_model.save(path)
    client = create_client(path)
    assert client.get("/api/model").json()["file"] == r"caf\udce9.viewtrace"
    path.chmod(0o444)
    detail = client.delete("/api/objects?label=cup").json()["detail"]
    assert detail.endswith(r"caf\udce9.viewtrace: the file is read-only")
