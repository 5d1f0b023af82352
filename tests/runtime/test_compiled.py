"""Kernels work wherever the package is installed, and in worker processes."""

import ctypes
import multiprocessing
import os
import subprocess
import sys

import pytest

from viewtrace import Recognizer

_COMMAND = """
from viewtrace.cli.terminal import wrap_command
from viewtrace.runtime.compiled import kernel

@kernel
def double(number):
    return 2 * number

wrap_command(lambda: print(double(21)))()
"""
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def drop_permission_override():
    """Root, too, in the program that this process goes on to run."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's capabilities")
def test_a_read_only_install_compiles_in_each_process_and_a_writable_one_once(tmp_path):
    (tmp_path / "command.py").write_text(_COMMAND)
    directories = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))

    def run(mode, **environment):
        for directory in (tmp_path, *tmp_path.glob("__pycache__")):
            directory.chmod(mode)
        ended = subprocess.run(
            [sys.executable, tmp_path / "command.py"],
            env=os.environ | directories | environment,
            preexec_fn=drop_permission_override,
            capture_output=True,
            text=True,
        )
        assert ended.stdout.startswith("42"), ended.stderr
        return "Compiling" in ended.stderr

    assert run(0o555) and [path.name for path in tmp_path.iterdir()] == ["command.py"]
    assert run(0o755, NUMBA_CACHE_DIR="")
    assert not run(0o755, NUMBA_CACHE_DIR="")


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_model_results_in_a_worker_process(method, turning, write_video, tmp_path):
    video = write_video(tmp_path / "clip.mp4", turning[1][0])
    model = Recognizer(n_jobs=2).fit(turning[0][0][::4], turning[0][1][::4])
    here = model.recognize(video)  # Whatever pools there are have run before the fork.
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(model.recognize, [video]).get(timeout=300) == here
