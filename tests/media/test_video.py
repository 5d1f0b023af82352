"""Every encoding of a video decodes to the same frames."""

import time
import tracemalloc
from fractions import Fraction
from itertools import count, islice

import av
import numpy as np
import pytest
from av.video.reformatter import Colorspace
from PIL import Image

from viewtrace import InputError, read_image, read_video
from viewtrace.media import camera, video
from viewtrace.media.images import DecodedFrame
from viewtrace.media.live import iterate_latest
from viewtrace.media.video import decode_video, is_video, skip_duplicates
from viewtrace.media.video_writer import open_video_writer

ROWS, COLUMNS = np.mgrid[:48, :64]
REFERENCE = np.array(
    [np.dstack([40 + 2 * COLUMNS, 200 - 3 * ROWS, 0 * ROWS + 30 + 25 * step]) for step in range(6)], np.uint8
)


def measure_error(path, expected=REFERENCE):
    assert is_video(path)
    decoded_frames = list(decode_video(path))
    frames = np.array([decoded.frame for decoded in decoded_frames])
    assert frames.shape == expected.shape
    assert decoded_frames[0].size == expected.shape[2:0:-1]
    return np.abs(frames.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "container"),
    [
        ("a.mp4", "libx264", "yuv420p", {}),
        ("IMG 1: été.MOV", "libx265", "yuv420p", {}),
        ("ten-bit.mp4", "libx265", "yuv420p10le", {}),
        ("a.webm", "libvpx-vp9", "yuv420p", {}),
        ("a.mkv", "ffv1", "bgr0", {}),
        ("a.avi", "mpeg4", "yuv420p", {}),
        ("full range.avi", "mjpeg", "yuvj420p", {}),
        ("a.mts", "libx264", "yuv420p", {"format": "mpegts"}),
        ("a.mpg", "mpeg2video", "yuv420p", {}),
        ("a.wmv", "wmv2", "yuv420p", {}),
        ("a.flv", "libx264", "yuv420p", {}),
        ("a.ts", "libx264", "yuv420p", {}),
        ("a.h264", "libx264", "yuv420p", {}),
        ("raw hevc", "libx265", "yuv420p", {"format": "hevc"}),
        ("a.mjpeg", "mjpeg", "yuvj420p", {}),
        ("raw mjpeg", "mjpeg", "yuvj420p", {"format": "mjpeg"}),
        ("a.ivf", "libvpx-vp9", "yuv420p", {}),
        ("a.y4m", "rawvideo", "yuv420p", {}),
        ("really a video.jpg", "libx264", "yuv420p", {"format": "mp4"}),
    ],
)
def test_video_files(tmp_path, write_video, name, codec, pixels, container):
    assert measure_error(write_video(tmp_path / name, REFERENCE, codec, pixels, **container)) < 2


def test_gif(tmp_path):
    frames = [Image.fromarray(frame).quantize() for frame in REFERENCE]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=50)
    assert measure_error(tmp_path / "a.gif", np.array([frame.convert("RGB") for frame in frames])) == 0
    frames[0].save(tmp_path / "still.gif")
    frames[0].save(tmp_path / "really an image.mp4", format="PNG")
    assert not is_video(tmp_path / "still.gif") and not is_video(tmp_path / "really an image.mp4")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_metadata(tmp_path, write_video, turns, mirrored):
    stored = np.rot90(REFERENCE[:, :, ::-1] if mirrored else REFERENCE, -turns, (1, 2)).copy()
    path = write_video(
        tmp_path / "a.mov",
        stored,
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert measure_error(path) < 2


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_titles_that_are_not_utf_8(tmp_path, write_video, name):
    def set_title(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "caf?-cup"

    path = write_video(tmp_path / name, REFERENCE, prepare=set_title)
    assert path.read_bytes().count(b"caf?-cup") == 2
    path.write_bytes(path.read_bytes().replace(b"caf?-cup", "café-cup".encode("latin-1")))
    assert measure_error(path) < 2


def test_variable_frame_rate_neither_drops_nor_repeats(tmp_path, write_video):
    times = [0, 10, 50, 2000, 2030, 3500]
    for name, codec in [("a.mp4", "libx264"), ("a.webm", "libvpx-vp9")]:
        path = write_video(tmp_path / name, REFERENCE, codec, times=times)
        assert measure_error(path) < 2
        assert [round(1000 * decoded.time) for decoded in decode_video(path)] == times


def test_wide_pixels_become_square(tmp_path, write_video):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    assert measure_error(write_video(tmp_path / "a.mp4", REFERENCE[:, :, ::2].copy(), prepare=widen)) < 2


def save_sequence(path, frames=REFERENCE, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options", "last_time"),
    [
        ("a.png", {"duration": 50}, 0.25),
        ("a.webp", {"duration": 50, "lossless": True}, 0.25),
        ("a.avif", {"duration": 50, "quality": 95, "speed": 10}, 0.25),
        ("a.tiff", {}, None),
    ],
)
def test_animations_and_pages_are_videos(tmp_path, name, options, last_time):
    path = save_sequence(tmp_path / name, **options)
    assert measure_error(path) < 2
    assert list(decode_video(path))[-1].time == last_time
    with pytest.warns(UserWarning, match=f"{name} has several frames"):
        assert read_image(path).shape == REFERENCE[0].shape


@pytest.mark.filterwarnings("error")
def test_embedded_previews_are_not_frames(tmp_path):
    image, preview = Image.fromarray(REFERENCE[0]), Image.fromarray(REFERENCE[0, ::4, ::4])
    image.save(tmp_path / "a.mpo", save_all=True, append_images=[preview])
    preview = preview.copy()
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    image.save(tmp_path / "a.tiff", save_all=True, append_images=[preview])
    image.save(tmp_path / "a.jpg", xmp=b"<depth/>")
    (tmp_path / "a.jpg").write_bytes(2 * (tmp_path / "a.jpg").read_bytes())
    for path in tmp_path.iterdir():
        assert not is_video(path) and read_image(path).shape == REFERENCE[0].shape


@pytest.mark.parametrize("name", ["cut.gif", "cut.png", "cut.webp", "cut.tiff", "cut.mjpeg"])
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_a_truncated_image_sequence_is_named(tmp_path, write_video, name):
    noise, path = np.random.default_rng(0).integers(0, 255, (3, 48, 64, 3), np.uint8), tmp_path / name
    write_video(path, noise, "mjpeg", "yuvj420p") if name == "cut.mjpeg" else save_sequence(path, noise)
    content = path.read_bytes()
    for percent in (15, 40, 50, 80, 95):
        path.write_bytes(content[: len(content) * percent // 100])
        with pytest.raises(InputError, match=f"{name}: .+"):
            list(decode_video(path)) if is_video(path) else read_image(path)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_webm_alpha(tmp_path, write_video, codec):
    def set_options(stream):
        stream.cctx.options |= {"auto-alt-ref": "0", "crf": "4"}

    alpha = np.broadcast_to(np.where(COLUMNS < 32, 0, 255).astype(np.uint8), REFERENCE.shape[:3])[..., None]
    frames = [av.VideoFrame.from_ndarray(each, "rgba") for each in np.concat([REFERENCE, alpha], axis=3)]
    path = write_video(tmp_path / "a.webm", frames, codec, "yuva420p", prepare=set_options)
    assert measure_error(path, np.concat([REFERENCE, alpha], axis=3) * (alpha > 0)) < 3
    assert [decoded.time for decoded in decode_video(path)] == pytest.approx(np.arange(6) / 25)


def test_interlaced_video_shows_its_first_field(tmp_path, write_video):
    first_fields, stored = np.zeros((2, 6, 48, 64, 3), np.uint8)
    for index in range(6):
        first_fields[index, :, 8 * index : 8 * index + 8] = 200
        stored[index] = np.where(ROWS[..., None] % 2, first_fields[index], np.roll(first_fields[index], 4, 1))

    def interlace(stream):
        stream.cctx.options["x264-params"] = "bff=1"

    path = write_video(tmp_path / "a.mp4", stored, prepare=interlace)
    assert measure_error(path, first_fields) < 3  # The stored frames differ by 12.5.
    assert [decoded.time for decoded in decode_video(path)] == pytest.approx(np.arange(6) / 25)


@pytest.mark.parametrize(
    ("width", "height", "matrix"),
    [(1280, 16, Colorspace.ITU709), (592, 592, Colorspace.ITU709), (480, 640, Colorspace.ITU601)],
)
def test_an_untagged_videos_matrix_depends_on_its_size(tmp_path, write_video, width, height, matrix):
    expected = np.full((1, height, width, 3), (200, 40, 60), np.uint8)
    frame = av.VideoFrame.from_ndarray(expected[0]).reformat(
        format="yuv420p", dst_colorspace=matrix, dst_color_range="MPEG"
    )
    frame.colorspace = 2
    assert measure_error(write_video(tmp_path / "a.y4m", [frame], "rawvideo", "yuv420p"), expected) < 1.5
    with open_video_writer(tmp_path / "a.mp4") as write:
        write(expected[0], None)
    assert measure_error(tmp_path / "a.mp4", expected) < 2


def test_oversized_frames_are_refused(tmp_path, write_video, monkeypatch):
    path = write_video(tmp_path / "a.mp4", REFERENCE)
    monkeypatch.setattr(video, "MAX_VIDEO_PIXELS", 1000)
    with pytest.raises(InputError, match=r"a\.mp4: .*limit"):
        next(decode_video(path))


def test_a_large_video_is_decoded_small(tmp_path, write_video):
    path = write_video(tmp_path / "a.avi", np.zeros((1, 1080, 1920, 3), np.uint8), "mpeg4", "yuv420p")
    (decoded,) = decode_video(path)
    assert decoded.frame.shape == (540, 960, 3) and decoded.size == (1920, 1080)
    (frame,) = read_video(path)
    assert type(frame) is np.ndarray and frame.shape == (1080, 1920, 3) and frame.flags.writeable


def test_memory_does_not_grow_with_length(tmp_path, write_video):
    path = write_video(tmp_path / "a.avi", np.tile(REFERENCE, (100, 1, 1, 1)), "mpeg4", "yuv420p")
    next(decode_video(path))
    tracemalloc.start()
    assert sum(1 for _ in decode_video(path)) == 600
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * REFERENCE[0].nbytes


@pytest.mark.parametrize(
    ("name", "codec", "container"),
    [
        ("cut.mp4", "libx264", {}),
        ("cut.mp4", "libx264", {"options": {"movflags": "faststart"}}),
        ("cut.webm", "libvpx-vp9", {}),
        ("cut.avi", "mpeg4", {}),
        ("cut.h264", "libx264", {}),
    ],
)
def test_a_truncated_video_is_named(tmp_path, write_video, name, codec, container):
    noise = np.random.default_rng(0).integers(0, 255, (50, 32, 32, 3), np.uint8)
    path = write_video(tmp_path / name, noise, codec, "yuv420p", **container)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}: .*(truncated|damaged)"):
        list(decode_video(path))


def test_a_sound_track_may_outlast_the_video(tmp_path, write_video):
    def add_sound(stream):
        sound = stream.container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        stream.container.mux(sound.encode(silence) + sound.encode(None))

    assert measure_error(write_video(tmp_path / "a.mp4", REFERENCE, prepare=add_sound)) < 2


def test_a_playlist_does_not_lead_to_other_files(tmp_path, write_video):
    write_video(tmp_path / "other.mp4", REFERENCE)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match=r"list\.mp4: .*not in a supported format"):
        is_video(tmp_path / "list.mp4")


def test_repeats_are_skipped_but_a_small_change_is_not():
    rng = np.random.default_rng(0)
    frames = rng.normal(128, 4, (9, 240, 320, 3)).astype(np.uint8)
    frames[5:, 100:112, 100:112] = 90
    kept = skip_duplicates(DecodedFrame(frame, (320, 240), index) for index, frame in enumerate(frames))
    assert [decoded.time for decoded in kept] == [0, 5]


@pytest.mark.parametrize(("rate", "kept"), [(30, 6), (60, 3)])
def test_high_frame_rates_are_thinned(rate, kept):
    decoded_frames = (DecodedFrame(frame, (64, 48), index / rate) for index, frame in enumerate(REFERENCE))
    assert len(list(skip_duplicates(decoded_frames))) == kept


def test_a_written_video_keeps_its_frames_and_times(tmp_path):
    times = [7, 7.04, 7.5, 7.6, 8, 9]
    with open_video_writer(tmp_path / "a.mp4") as write:
        for frame, second in zip(REFERENCE, times, strict=True):
            write(frame, second)
    assert measure_error(tmp_path / "a.mp4") < 4
    assert [decoded.time + 7 for decoded in decode_video(tmp_path / "a.mp4")] == pytest.approx(times)


def test_a_slow_reader_gets_the_newest_frame_of_a_real_time_source():
    delivered = []

    def source():
        for number in count():
            yield number
            delivered.append(number)
            time.sleep(0.002)

    frames = iterate_latest(source())
    for _ in range(3):
        number = next(frames)
        while len(delivered) < number + 10:
            time.sleep(0.002)
        assert next(frames) >= number + 9
    frames.close()


def test_a_cameras_failure_reaches_the_reader():
    def source():
        yield 1
        raise InputError("unplugged")

    with pytest.raises(InputError, match="unplugged"):
        list(iterate_latest(source()))


def test_a_camera_yields_frames(monkeypatch):
    monkeypatch.setattr(
        camera, "_resolve_device", lambda _: ("testsrc=size=64x48:rate=100,realtime", "lavfi", {})
    )
    times = [decoded.time for decoded in islice(camera.read_camera("0"), 3)]
    assert times == sorted(set(times)) and len(times) == 3


def test_a_missing_camera_is_named(tmp_path):
    with pytest.raises(InputError, match=r"camera .*absent"):
        next(camera.read_camera(str(tmp_path / "absent")))
