import os

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError
from viewtrace.media.outputs import check_output_path, write_image

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_an_image_replaces_only_an_earlier_output(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.touch()
    write_image(IMAGE, path)
    write_image(IMAGE.reduce(2), path)
    assert Image.open(path).size == (100, 100)
    IMAGE.save(path)
    with pytest.raises(InputError, match=rf"a\.{suffix}: the file exists"):
        write_image(IMAGE.reduce(2), path)
    assert Image.open(path).size == (200, 200)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_special_file_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(InputError, match="not a regular file"):
        check_output_path(tmp_path / "a.png")
