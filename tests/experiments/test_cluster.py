"""A real Dask cluster gives the same results as local threads."""

import os
import shutil
import signal
import socket
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from huggingface_hub import constants
from joblib import Parallel, delayed
from PIL import Image
from sklearn.model_selection import GridSearchCV, cross_val_score
from typer.testing import CliRunner

from viewtrace import InputError, Recognizer, load
from viewtrace.backbones import mobilenet
from viewtrace.backbones.hub import HubFile
from viewtrace.cli import app
from viewtrace.cli.source_processor import RecognitionOptions, SourceProcessor
from viewtrace.experiments import cluster, store
from viewtrace.experiments.cluster import running_on, shared
from viewtrace.runtime.parallel import get_thread_count


@pytest.fixture(scope="module")
def model(turning):
    return Recognizer(features="learned").fit(*(part[::2] for part in turning[0]))


@pytest.fixture
def files(tmp_path, monkeypatch, turning, write_video):
    """Photos and videos, some of them damaged, outside the workers' working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    directory, images = tmp_path / "files", turning[1][0]
    video = write_video(directory / "5 clip.mkv", np.tile(images, (3, 1, 1, 1)), "ffv1", "bgr0").read_bytes()
    (directory / "8 cut.mkv").write_bytes(video[: len(video) // 3])
    (directory / "3 empty.jpg").touch()
    for number, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{number}.png")
    return directory


@pytest.fixture
def run_command(tmp_path, monkeypatch, turning):
    """Runs a command beside `old/` and `new/`, which share an object. Paths are relative."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    directories = {"old/cup": [0, 2], "old/box": [8], "new/cup": [2, 5], "new/bolt": [16], "new/nut": [21]}
    for directory, indices in directories.items():
        Path(directory).mkdir(parents=True)
        for index in indices:
            Image.fromarray(turning[0][0][index]).save(f"{directory}/{index}.png")
    return lambda command: CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.fixture
def offline_scheduler(scheduler, tmp_path):
    """A cluster whose workers have not loaded the weights, and have an empty hub cache and no network."""
    cache = tmp_path / "worker-cache"

    def configure_worker():
        constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = str(cache), True
        mobilenet._shared_programs.clear()

    with Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(2)
        client.run(configure_worker)
    yield scheduler
    assert not cache.exists()


def create_kill_once(marker):
    """A function that kills the first process to call it, and no other."""

    def kill():
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    return kill


def test_calls_run_locally_or_on_the_workers_with_a_thread_each(scheduler):
    def run(address):
        with running_on(address, 2):
            return set(Parallel()(delayed(lambda: (os.getpid(), get_thread_count(8)))() for _ in range(8)))

    assert run(None) == {(os.getpid(), 1)}
    assert all(process != os.getpid() and threads == 1 for process, threads in run(scheduler))


def test_an_exception_reaches_the_caller(scheduler):
    for address in (None, scheduler):
        with pytest.raises(ValueError, match="invalid literal"), running_on(address, 2):
            Parallel()(delayed(int)(text) for text in "1x3")


def test_a_shared_value_reaches_each_worker_once(scheduler, tmp_path):
    class UnpickleLogger:
        def __getstate__(self):
            return "state"

        def __setstate__(self, _):
            with (tmp_path / "unpickled.log").open("a") as log:
                print(os.getpid(), file=log)

    with running_on(scheduler):
        reference = shared(UnpickleLogger())
        Parallel(batch_size=1)(delayed(id)(reference) for _ in range(20))
    assert set(Counter((tmp_path / "unpickled.log").read_text().split()).values()) == {1}


def test_recognize_prints_and_writes_the_same_on_a_cluster(scheduler, model, files):
    model.save("a.viewtrace")

    def run(*options):
        command = "recognize a.viewtrace files absent.jpg --format csv --annotate out"
        result = CliRunner().invoke(app, [*command.split(), *options])
        written = sorted(path.name for path in (files.parent / "out").rglob("*.annotated.*"))
        shutil.rmtree("out")
        errors = [line for line in result.stderr.splitlines() if "Compiling" not in line]
        return result.exit_code, result.stdout, errors, written

    status, rows, errors, written = local = run()
    assert (status, len(errors), len(written)) == (1, 4, 14) and "8 cut.mkv,0," in rows
    assert run("--scheduler", scheduler) == local


def test_files_are_processed_though_a_worker_is_killed(scheduler, model, files, tmp_path):
    kill = create_kill_once(tmp_path / "killed")

    class CrashingRecognizer(Recognizer):
        def stream(self):  # The first video is in the middle of the directory.
            kill()
            return super().stream()

    def rows(model, address):
        written = []
        SourceProcessor(model, RecognitionOptions(), lambda *row: written.append(row), None).process_sources(
            [files], address
        )
        return written

    crashing = CrashingRecognizer()
    vars(crashing).update(vars(model))
    assert rows(crashing, scheduler) == rows(model, None)
    assert (tmp_path / "killed").exists()


def test_folds_and_searches_score_the_same_though_a_worker_is_killed(scheduler, turning, tmp_path):
    images, labels = (np.asarray(part)[::2] for part in turning[0])
    kill, parent_pid = create_kill_once(tmp_path / "killed"), os.getpid()

    def score_likelihood(model, images, _):
        if os.getpid() != parent_pid:
            kill()
        return np.log(model.predict_proba(images)).mean()

    def compute_scores(address):
        options = {"cv": 2, "scoring": score_likelihood, "error_score": "raise"}
        search = GridSearchCV(
            Recognizer(features="learned"), {"random_state": [1, 2]}, refit=False, **options
        )
        with running_on(address):
            folds = cross_val_score(Recognizer(features="learned"), images, labels, **options)
            return [*folds, *search.fit(images, labels).cv_results_["mean_test_score"]]

    remote, local = compute_scores(scheduler), compute_scores(None)
    # Processes have been seen to differ in a float's last bit. The cause is not known.
    assert remote == pytest.approx(local, rel=1e-5)
    assert local[-1] != pytest.approx(local[-2], rel=1e-4)
    assert (tmp_path / "killed").exists()


def test_learn_writes_the_same_model_on_a_cluster(scheduler, run_command, turning):
    for arguments in ("old -o {}.viewtrace --features learned", "new --add-to {}.viewtrace"):
        assert run_command(f"learn {arguments.format('local')}").exit_code == 0
        assert run_command(f"learn {arguments.format('remote')} --scheduler {scheduler}").exit_code == 0
        local, remote = load("local.viewtrace"), load("remote.viewtrace")
        assert remote.list_clips() == local.list_clips()
        np.testing.assert_equal(remote.thumbnails_, local.thumbnails_)
        images = turning[1][0][::4]
        np.testing.assert_allclose(remote.predict_proba(images), local.predict_proba(images), atol=1e-5)
        # Rows may be in another order.
        sheets = [Image.open(f"{name}.contact-sheet.png").histogram() for name in ("local", "remote")]
        assert sheets[0] == sheets[1]

    Path("new/nut/empty.png").touch()
    content = Path("remote.viewtrace").read_bytes()
    result = run_command(f"learn new --add-to remote.viewtrace --scheduler {scheduler}")
    assert result.exit_code == 1 and "new/nut/empty.png: the file is empty" in result.stderr
    assert Path("remote.viewtrace").read_bytes() == content


@pytest.mark.parametrize(
    "command",
    [
        "learn old -o b.viewtrace",
        "recognize a.viewtrace old",
        "sweep old --test old --frames 1 --cache cache",
    ],
)
def test_commands_send_the_weights_to_offline_workers(offline_scheduler, run_command, command):
    if "a.viewtrace" in command:
        run_command("learn old/box/8.png -o a.viewtrace")
    result = run_command(f"{command} --scheduler {offline_scheduler}")
    assert result.exit_code == 0, result.stderr


def test_weights_are_read_once_and_only_on_demand(offline_scheduler, monkeypatch):
    def create_model(features):
        try:
            return Recognizer(features=features).learn_background([]).features
        except Exception as error:  # as scikit-learn does
            return error

    reads, read = [], HubFile.read
    monkeypatch.setattr(HubFile, "read", lambda file: (reads.append(file), read(file))[1])
    for features, expected_reads in ("learned", []), ("mobilenetv3", [mobilenet.WEIGHTS]):
        with running_on(offline_scheduler):
            assert Parallel()(delayed(create_model)(features) for _ in range(6)) == [features] * 6
        assert reads == expected_reads


def test_weights_that_the_client_cannot_get_raise_its_error(offline_scheduler, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "client-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"Cannot download.*client-cache"), running_on(offline_scheduler):
        Parallel()(delayed(Recognizer().learn_background)([]) for _ in range(3))


def test_a_scheduler_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        for address in (
            "{}:{}".format(*bound_socket.getsockname()),
            "invalid://127.0.0.1:1",
            "127.0.0.1:port",
        ):
            with pytest.raises(InputError, match=f"scheduler {address}: "), running_on(address):
                pass


def test_another_version_on_the_cluster_is_rejected(scheduler, monkeypatch):
    parent_pid = os.getpid()
    monkeypatch.setattr(store, "compute_source_digest", lambda: os.getpid() == parent_pid)
    with pytest.raises(InputError, match="another version"), running_on(scheduler):
        pass


def test_a_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="cluster extra"), running_on("127.0.0.1:1"):
        pass
