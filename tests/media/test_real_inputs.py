"""One photograph, saved by other programs in many ways, decodes to the same pixels."""

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, find_clips, read_image, read_video
from viewtrace.media.video import is_video


def read_expected(data, mode="RGB"):
    with Image.open(data / "inputs/expected.png") as image:
        return np.asarray(image.convert(mode).convert("RGB"), int)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("control.jpg", 2.5),
        ("control.mp4", 2.5),
        ("bt709_untagged_720p.mp4", 2.5),
        ("gray_int32_range_255.tif", 0),
        ("hdr_pq.hif", 4.5),
        ("icc_p3_srgb_prefix.jpg", 3),
        ("interlaced.mts", 5),  # Half of its first frame's rows are interpolated.
        ("invalid_exif_with_dpi.jpg", 2.5),
        ("missing_eoi.jpg", 2.5),
    ],
)
def test_mean_absolute_error(data, name, tolerance):
    path, expected = data / "inputs" / name, read_expected(data, "L" if "gray" in name else "RGB")
    frame = next(read_video(path)) if is_video(path) else read_image(path)
    resized = Image.fromarray(frame).resize(expected.shape[1::-1], Image.Resampling.LANCZOS)
    assert np.abs(np.asarray(resized) - expected).mean() <= tolerance


def test_vp9_alpha(data):
    frame = next(read_video(data / "inputs/alpha_vp9.webm"))
    assert frame[:, :158].max() == 0 and frame[:, 162:, 3].min() == 255
    assert np.abs(frame[:, 162:, :3] - read_expected(data)[:, 162:]).mean() < 2.5


def test_layouts(data):
    inputs = data / "inputs"
    assert [clip.label for clip in find_clips(inputs / "ts_suffix")] == ["bolt", "mug"]
    with pytest.warns(UserWarning, match="train/ split"):
        assert [clip.label for clip in find_clips(inputs / "splits")] == ["bolt", "mug"]
    with pytest.warns(UserWarning, match=r"4\.jxl.*5\.jxl.*6\.jxl"):
        find_clips(inputs / "jpeg_xl")
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(InputError, match="--label"):
        find_clips(inputs / "live_photos_unlabeled")
