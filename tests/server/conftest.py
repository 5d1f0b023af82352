from io import BytesIO

import pytest
from PIL import Image

import viewtrace


@pytest.fixture(scope="session")
def model(turning):
    return viewtrace.Recognizer(features="learned").fit(*(part[::2] for part in turning[0]))


@pytest.fixture
def model_path(model, tmp_path):
    model.save(path := tmp_path / "objects.viewtrace")
    return path


@pytest.fixture(scope="session")
def encode_png():
    def encode(image):
        Image.fromarray(image).save(buffer := BytesIO(), "PNG")
        return buffer.getvalue()

    return encode
