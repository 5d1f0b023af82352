import subprocess
import sys

from viewtrace.runtime.temporary import create_temporary_directory, remove_stale_directories

EXIT_WITHOUT_CLEANUP = """
import os, pathlib, sys
from viewtrace.runtime.temporary import create_temporary_directory
with create_temporary_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "data").write_text("partial")
    os._exit(0)
"""


def test_a_dead_process_s_directory_is_removed_and_nothing_else(tmp_path):
    (tmp_path / ".viewtrace-notes.tmp").mkdir()
    subprocess.run([sys.executable, "-c", EXIT_WITHOUT_CLEANUP, tmp_path], check=True)
    (stale_file,) = tmp_path.glob("*/data")
    with create_temporary_directory(tmp_path):
        assert not stale_file.parent.exists()
    assert [path.name for path in tmp_path.iterdir()] == [".viewtrace-notes.tmp"]


def test_a_directory_in_use_is_kept(tmp_path):
    with create_temporary_directory(tmp_path) as directory:
        remove_stale_directories.cache_clear()
        remove_stale_directories(tmp_path)
        assert directory.exists()
