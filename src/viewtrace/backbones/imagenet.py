"""The RGB statistics, in 0…255, by which pretrained networks expect their input to be normalised."""

import numpy as np

IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)
