"""Kernel compilation before the first request."""

import numpy as np

from viewtrace.models.base import Estimator
from viewtrace.models.recognizer import Recognizer
from viewtrace.ops.clutter import generate_clutter


def warm_up_kernels(model: Estimator) -> None:
    """Load or compile the training and inference kernels, so that no request waits for them."""
    plain_image, _ = _generate_images()
    warm_up_inference(Recognizer(features="learned").fit([plain_image], ["square"]))
    warm_up_inference(model)


def warm_up_inference(model: Estimator) -> None:
    """Load the backbone and the inference kernels of `model`, and raise if it cannot run."""
    if model.__sklearn_is_fitted__():
        plain_image, cluttered_image = _generate_images()
        model.recognize([plain_image, cluttered_image])
        model.locate(cluttered_image)


def _generate_images() -> tuple[np.ndarray, np.ndarray]:
    """An object on a plain backdrop, and a cluttered scene."""
    cluttered_image = generate_clutter(np.random.default_rng(0), 320)
    plain_image = np.full_like(cluttered_image, 200)
    plain_image[100:220, 100:220] = cluttered_image[:120, :120] // 2
    return plain_image, cluttered_image
