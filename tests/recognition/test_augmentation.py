import numpy as np
import pytest

from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.recognition.augmentation import vary_viewpoint, vary_viewpoint_and_light


@pytest.mark.parametrize("augment", [vary_viewpoint, vary_viewpoint_and_light])
def test_augmentation_is_seeded_and_does_not_modify_the_view(augment):
    view = photograph(random_solid(2), 0).copy()
    before = view.copy()
    first, again, other = (augment(view, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first.shape == view.shape
    assert (first == again).all() and (first != other).any() and (view == before).all()
