"""The routes that teach several objects from one video, with the real backbone for the grouping."""

import json
from io import BytesIO

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import viewtrace
from viewtrace.studio.app import create_studio_app
from viewtrace.studio.workspace import Workspace


def encode_recording(frames):
    """The upload that the page makes of a recording. Some browsers add Exif data to each frame."""
    buffer, exif = BytesIO(), Image.Exif()
    exif[0x0112] = 1
    for frame in frames:
        Image.fromarray(frame).save(buffer, "JPEG", quality=95, exif=exif)
    return {"file": ("Camera", buffer.getvalue(), "video/x-motion-jpeg")}


@pytest.fixture(scope="module")
def recording(discovery_frames):
    return encode_recording(discovery_frames)


@pytest.fixture
def path(tmp_path, small_model):
    small_model.save(tmp_path / "objects.viewtrace")
    return tmp_path / "objects.viewtrace"


@pytest.fixture
def client(path):
    return TestClient(create_studio_app(Workspace(path)), "http://127.0.0.1:8417")


@pytest.fixture
def post_clips(client, recording):
    def post(*clips):
        body = [{"label": label, "frame_indices": indices} for label, indices in clips]
        return client.post("/api/discovery/objects", files=recording, data={"clips": json.dumps(body)})

    return post


def test_groups_list_their_appearances_and_change_nothing(client, recording):
    groups = client.post("/api/discovery/groups?frame_rate=2", files=recording).json()["groups"]
    assert [group["appearances"] for group in groups] == [[[0, 1, 2], [10, 11, 12]], [[7, 8, 9]]]
    assert [len(group["thumbnails"]) for group in groups] == [6, 3]
    assert client.get("/api/model").json()["last_change"] is None


@pytest.mark.parametrize(("frame_count", "message"), [(1, "expected a video"), (3, "no object")])
def test_an_unusable_video_is_named(frame_count, message, client):
    files = encode_recording(np.zeros((frame_count, 64, 64, 3), np.uint8))
    response = client.post("/api/discovery/groups", files=files)
    assert response.status_code == 400
    assert response.json()["detail"].startswith(f"Camera.mjpeg: {message}")


def test_clips_are_taught_in_one_edit(client, post_clips, path):
    label = "../<b>é"
    objects = post_clips((label, [0]), ("tin", [7]), (label, [12])).json()["objects"]
    assert objects == [{"label": label, "new_views": 2}, {"label": "tin", "new_views": 1}]
    model = viewtrace.load(path)
    assert set(model.classes_) == {label, "beetle", "tin"}
    assert [clip.source for clip in model.list_clips(label)] == ["Camera", "Camera"]
    assert len(model.list_clips("tin")) == 2

    assert post_clips(("tin", [7])).json()["objects"] == [{"label": "tin", "new_views": 0}]
    assert client.post("/api/undo").json()["last_change"] is None
    assert len(viewtrace.load(path).list_clips()) == 2


@pytest.mark.parametrize(
    ("clip", "status", "message"),
    [
        (("wall", [4]), 400, "“wall”: Camera: no object was found"),
        (("mug", [10**30]), 400, "out of range for 13 frames"),
        (("mug\0", [7]), 400, "NUL"),
        (("mug", [-1]), 422, "greater than or equal to 0"),
        (("mug", []), 422, "frame_indices"),
        ((" ", [7]), 422, "label"),
    ],
)
def test_one_invalid_clip_changes_nothing(clip, status, message, post_clips, path):
    content = path.read_bytes()
    response = post_clips(("toy", [0]), clip)
    assert response.status_code == status
    assert message in response.json()["detail"]
    assert path.read_bytes() == content
