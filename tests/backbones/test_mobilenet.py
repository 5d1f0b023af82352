"""The default backbone: its graph against PyTorch's, and how its weights are obtained."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
lazy from head import Head
lazy from training_set import describe_cells

from viewtrace import InputError, Recognizer, load
from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.backbones.mobilenet import WEIGHTS, MobileNetBackbone
from viewtrace.backbones.registry import create_backbone

# timm's last block for `draw_test_card`: the mean of each channel, and then that of each cell.
REFERENCE = Path(__file__).parents[1] / "files" / "mobilenetv3-reference.npy"


def draw_test_card(height, width):
    rows, columns = np.indices((height, width))
    return np.dstack([rows, rows ^ columns, rows * columns // 9, np.full_like(rows, 255)]).astype(np.uint8)


def summarize_last_block(grid):
    return np.concatenate([grid.mean(axis=(0, 1)), grid.mean(axis=2).ravel()])


def test_the_graph_gives_the_recorded_output_of_timm():
    programs = create_backbone("mobilenetv3")._programs
    _, *inner = programs.trunk.run(draw_test_card(192, 256), np.zeros((12, 16, 1)))
    last_block = programs.head.run(*inner)[1]
    np.testing.assert_allclose(summarize_last_block(last_block), np.load(REFERENCE), atol=1e-2)


def test_the_graph_and_the_record_agree_with_pytorch():
    timm, torch = (
        pytest.importorskip(name, reason="needs the `benchmarks` extra") for name in ("timm", "torch")
    )

    trunk = timm.create_model("mobilenetv3_large_100").eval()
    trunk.load_state_dict(
        {name: torch.tensor(array) for name, array in safetensors.numpy.load(WEIGHTS.read()).items()}
    )
    image = (draw_test_card(192, 256)[..., :3] - IMAGENET_MEAN) / IMAGENET_DEVIATION
    last_block = trunk.forward_features(torch.tensor(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    np.testing.assert_allclose(
        summarize_last_block(last_block.detach().numpy()), np.load(REFERENCE), atol=2e-4
    )

    torch.manual_seed(0)
    taps, pixels = describe_cells(draw_test_card(224, 224)[..., :3])
    head = Head(taps.mean(axis=0), taps.std(axis=0)).requires_grad_(False)
    features = MobileNetBackbone(head.export_arrays()).describe(draw_test_card(224, 224))
    joined = head.join_features(taps, pixels)
    np.testing.assert_allclose(
        features.descriptors.reshape(196, -1), head.compute_descriptors(joined), atol=2e-3
    )
    np.testing.assert_allclose(
        features.objectness.ravel(), head.compute_objectness(joined[None])[0].sigmoid(), atol=2e-3
    )


def test_a_view_gets_the_same_features_whatever_sizes_came_before():
    backbone, view = create_backbone("mobilenetv3"), draw_test_card(224, 224)
    first = backbone.describe(view)
    expected = first.descriptors.copy(), first.objectness.copy()
    for shape in ((32, 32), (96, 320), (448, 64)):
        assert backbone.describe(draw_test_card(*shape)).objectness.shape == (shape[0] // 16, shape[1] // 16)
    for features in (first, backbone.describe(view)):
        np.testing.assert_equal((features.descriptors, features.objectness), expected)


def test_weights_come_from_a_named_directory_which_may_move(turning, hub, tmp_path):
    directory, images, labels = tmp_path / "weights", turning[0][0][::8], turning[0][1][::8]
    directory.mkdir()
    (directory / WEIGHTS.filename).write_bytes(WEIGHTS.read())
    Recognizer(features=directory).fit(images, labels).save(path := tmp_path / "model")
    expected = Recognizer().fit(images, labels).recognize(images)
    assert load(path).features == str(directory) and load(path).recognize(images) == expected

    moved = directory.rename(tmp_path / "moved")
    assert (
        "no longer" in run_python(f"viewtrace.load({str(path)!r}).predict([image])", tmp_path, hub[0]).stdout
    )
    assert hub[1] == []
    for features in (moved, "mobilenetv3"):
        assert load(path, features=features).recognize(images) == expected
    with pytest.raises(InputError, match="mistyped"):
        load(path, features=tmp_path / "mistyped")
    for features in ("learned", lambda view: view):
        with pytest.raises(InputError, match='taught with "mobilenetv3"'):
            load(path, features=features)


def test_changed_weights_are_refused(turning, tmp_path):
    content = bytearray(WEIGHTS.read())
    content[-1] ^= 1
    (tmp_path / WEIGHTS.filename).write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors: its SHA-256"):
        Recognizer(features=tmp_path).fit(*turning[0])


def run_python(statement, cache, endpoint):
    """In a process whose hub is `endpoint`. It prints "done", or the message of an `InputError`."""
    script = f"""
import numpy, viewtrace
image = numpy.random.default_rng(0).integers(255, size=(64, 64, 3), dtype="u1")
try:
    {statement}
    print("done")
except viewtrace.InputError as error:
    print(error)
"""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment = inherited | {"HF_HOME": str(cache), "HF_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )


@pytest.fixture
def hub():
    """The address of a mock hub on loopback, and the requests that it has had."""
    content, requests = WEIGHTS.read(), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            is_found = self.path == f"/{WEIGHTS.repository}/resolve/{WEIGHTS.revision}/{WEIGHTS.filename}"
            self.send_response(200 if is_found else 404)
            self.send_header("X-Repo-Commit", WEIGHTS.revision)
            self.send_header("ETag", f'"{WEIGHTS.sha256}"')
            self.send_header("Content-Length", len(content) * is_found)
            self.end_headers()
            if is_found and self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_the_weights_are_downloaded_once_and_then_nothing_is_contacted(hub, tmp_path):
    (endpoint, requests), statement = hub, 'viewtrace.Recognizer().fit([image], ["a"]).predict([image])'
    first = run_python(statement, tmp_path, endpoint)
    assert first.stdout == "done\n" and "22 MB" in first.stderr
    assert all(WEIGHTS.revision in path for _, path in requests), requests
    requests.clear()
    second = run_python(statement, tmp_path, endpoint)
    assert (second.stdout, second.stderr, requests) == ("done\n", "", [])


def test_without_a_network_the_error_says_what_to_copy_where_and_that_works(tmp_path):
    statement = 'viewtrace.Recognizer().fit([image], ["a"])'
    with socket.socket() as unreachable:  # Bound, so that nothing else has the port, but not listening.
        unreachable.bind(("127.0.0.1", 0))
        endpoint = "http://{}:{}".format(*unreachable.getsockname())
        result = run_python(statement, tmp_path, endpoint)
        assert 'features="learned"' in result.stdout and "Retrying" not in result.stderr
        assert (
            run_python(statement.replace("r()", 'r(features="learned")'), tmp_path, endpoint).stdout
            == "done\n"
        )

        url, _, destination = result.stdout.split("Copy ")[1].split(",")[0].partition(" to ")
        assert url.endswith(f"{WEIGHTS.revision}/{WEIGHTS.filename}")
        Path(destination).parent.mkdir(parents=True)
        Path(destination).write_bytes(WEIGHTS.read())
        assert run_python(statement, tmp_path, endpoint).stdout == "done\n"
