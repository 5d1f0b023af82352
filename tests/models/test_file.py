import os
import pickle
import threading
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from filelock import lock_descriptor
from safetensors.numpy import save_file

from viewtrace import InputError, TemporalCorrelationGraph, load
from viewtrace.models import container, file

OTHER_ID = 12345
as_root = pytest.mark.skipif(not hasattr(os, "setresuid") or os.geteuid() != 0, reason="needs root on Linux")


@contextmanager
def switch_user():
    os.setresuid(OTHER_ID, OTHER_ID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.fixture(scope="module")
def model(turning):
    return TemporalCorrelationGraph(architecture=(9, 3, 1)).fit(
        turning[1][0][2:6], ["a", "a", "чашка", "чашка"]
    )


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "a.viewtrace")
    return tmp_path / "a.viewtrace"


def test_parameters_and_labels_come_back_as_they_were(model, path):
    assert load(path).get_params() == model.get_params()
    assert list(load(path).classes_) == ["a", "чашка"]


@pytest.mark.parametrize("keep", [50, 2000, -1])
def test_a_truncated_file(path, keep):
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"a\.viewtrace: .*truncated"):
        load(path)


def test_one_changed_bit_anywhere_is_noticed(path):
    whole = path.read_bytes()
    for index in [*range(0, 900, 7), *range(900, len(whole), len(whole) // 20), len(whole) - 1]:
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :])
        with pytest.raises(InputError, match=r"a\.viewtrace: "):
            load(path)


def test_foreign_files(model, path):
    for write in (
        lambda: path.write_bytes(b""),
        lambda: path.write_bytes(pickle.dumps(model)),
        lambda: save_file({"weights": np.zeros(3)}, path, {"format": "np"}),
    ):
        write()
        with pytest.raises(InputError, match="not a viewtrace model"):
            load(path)


def test_a_newer_file(model, path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(container, "VERSION", container.VERSION + 1)
        model.save(path)
    with pytest.raises(InputError, match="newer viewtrace"):
        load(path)


def test_the_size_limit_holds_for_reading_and_writing(model, path, monkeypatch):
    monkeypatch.setattr(container, "MAX_BYTES", 1000)
    for use in (load, model.save):
        with pytest.raises(InputError, match="over the limit"):
            use(path)


def test_a_failed_write_leaves_the_old_file_and_no_other(model, path, monkeypatch):
    def fill_the_disk(arrays, temporary, metadata):
        temporary.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(container, "save_file", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_keeps_permissions_and_links(model, path):
    path.chmod(0o640)
    link = path.with_name("link.viewtrace")
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_a_failed_update_leaves_the_file_as_it_was(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), file.updating(path) as model:
        model.rename("a", "b")
        raise KeyboardInterrupt
    assert path.read_bytes() == before


def test_two_updates_at_once_lose_neither(path):
    def second():
        with file.updating(path) as model:
            model.rename("чашка", "cup")

    other = threading.Thread(target=second)
    with file.updating(path) as model:
        other.start()
        other.join(0.2)  # time enough to finish, were it not waiting
        model.rename("a", "b")
    other.join()
    assert list(load(path).classes_) == ["b", "cup"]


def test_a_read_only_model_is_not_changed(model, path):
    path.chmod(0o444)
    with pytest.raises(InputError, match=r"a\.viewtrace: the file is read-only"):
        model.save(path)
    with pytest.raises(InputError, match="read-only"), file.updating(path):
        pytest.fail("the update started")


@as_root
def test_an_update_by_root_keeps_the_owner(path):
    os.chown(path, OTHER_ID, OTHER_ID)
    path.chmod(0o600)
    with file.updating(path):
        pass
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (
        OTHER_ID,
        OTHER_ID,
        0o600,
    )


@as_root
def test_another_user_s_lock_file_is_usable(model):
    with TemporaryDirectory() as directory:  # Only root can reach `tmp_path`.
        path, lock_path = Path(directory, "a.viewtrace"), Path(directory, ".a.viewtrace.lock")
        model.save(path)
        with file.updating(path):
            assert lock_path.stat().st_mode & 0o777 == 0o666
        for each in directory, path:
            os.chown(each, OTHER_ID, OTHER_ID)
        lock_path.chmod(0o644)
        with switch_user(), file.updating(path) as loaded, lock_path.open("rb") as lock_file:
            assert not lock_descriptor(lock_file.fileno(), blocking=False)
            loaded.rename("a", "b")
        assert load(path).classes_[0] == "b"
        lock_path.chmod(0o600)
        with switch_user(), pytest.raises(InputError, match=r"\.lock \(a lock file"), file.updating(path):
            pass


@pytest.mark.parametrize(
    "parameters",
    [{"winners": 0}, {"prune_below": 2}, {"architecture": (9, 3)}, {"random_state": -1}],
    ids=str,
)
def test_invalid_parameters_are_not_saved(path, parameters):
    before = path.read_bytes()
    with pytest.raises(InputError, match=next(iter(parameters))):
        load(path).set_params(**parameters).save(path)
    assert path.read_bytes() == before


def test_a_subclass_is_restored_on_request_and_reported_otherwise(path):
    class Tagged(TemporalCorrelationGraph):
        def __init__(self, winners=3, tag=None):
            super().__init__(winners=winners)
            self.tag = tag

    contents = container.read_contents(path)
    parameters = {"winners": 5, "tag": "x", "features": "parquet"}
    container.write_contents(contents._replace(subclass="module.Tagged", parameters=parameters), path)
    restored = load(path, estimator=Tagged)
    assert (type(restored), restored.get_params()) == (Tagged, {"winners": 5, "tag": "x"})
    with pytest.warns(UserWarning, match=r"module\.Tagged.*estimator="):
        restored = load(path)
    assert (type(restored), restored.winners) == (TemporalCorrelationGraph, 5)
    with pytest.raises(InputError, match="subclass of TemporalCorrelationGraph"):
        load(path, estimator=dict)
