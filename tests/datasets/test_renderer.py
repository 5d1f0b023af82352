import numpy as np

from viewtrace.datasets.solids import mirror_solid, random_solid
from viewtrace.datasets.turntable import cast_rays, photograph


def test_the_renderer_keeps_surface_points_as_the_table_turns():
    (pixels, near), (_, far) = (cast_rays(random_solid(0), azimuth, 20, (0, 0, 1), 64) for azimuth in (0, 15))
    assert (np.isfinite(near[..., 0]) == (pixels[..., 3] == 255)).all()
    near, far = (points[np.isfinite(points[..., 0])] for points in (near, far))
    assert np.median(np.linalg.norm(near[:, None] - far, axis=2).min(1)) < 2 / 64


def test_light_comes_from_the_given_direction():
    left, right = (
        photograph(random_solid(0), 0, light=(x, 0, 0.2))[..., :3].sum(2, dtype=int) for x in (-1, 1)
    )
    assert (left - right)[:, :48].sum() > 0 > (left - right)[:, 80:].sum()


def test_a_mirrored_solid_has_the_mirrored_outline():
    solid = random_solid(1)
    outline, other = photograph(solid, 30)[..., 3], photograph(mirror_solid(solid), -30)[..., 3]
    assert np.mean(outline != other[:, ::-1]) < 0.002 < np.mean(outline != other)
