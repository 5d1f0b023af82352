import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, TemporalCorrelationNet
from viewtrace.datasets import aloi, coil100, core50, eth80
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.view_order import order_by_great_circles

VIEW_ORDER = """
    000-000 022-000 045-000 068-000 090-000 090-022 090-045 090-068 090-090 068-090 045-090 022-090 035-045
    066-027 066-063 066-117 090-112 090-135 090-158 090-180 068-180 045-180 022-180 035-135 066-153 066-207
    090-202 090-225 090-248 090-270 068-270 045-270 022-270 035-225 066-243 066-297 090-292 090-315 090-338
    066-333 035-315
"""


def create_collection(views):
    return Collection(np.zeros((views, 1, 1, 3)), np.zeros(views), np.zeros(views), np.arange(views))


def test_eth80_viewpoint_order():
    expected = [tuple(map(int, stop.split("-"))) for stop in VIEW_ORDER.split()]
    assert order_by_great_circles(reversed(expected)) == expected


@pytest.mark.parametrize(
    ("length", "views", "stops"),
    [
        (41, 21, range(0, 41, 2)),
        (41, 5, [0, 8, 16, 24, 32]),
        (72, 4, [0, 18, 36, 54]),
        (72, 36, range(0, 72, 2)),
    ],
)
def test_split_teaches_evenly_and_tests_on_the_rest(length, views, stops):
    teach, test = create_collection(length).split(views)
    assert list(teach.stops) == list(stops)
    assert sorted([*teach.stops, *test.stops]) == list(range(length))


@pytest.mark.parametrize(
    ("length", "counts"),
    [(41, [2, 3, 5, 9, 13, 17, 21, 25, 29, 33, 37]), (72, [2, 4, 8, 15, 22, 29, 36, 44, 51, 58, 65])],
)
def test_shares_give_the_papers_numbers_of_views(length, counts):
    # The papers' COIL-100 row for 60% has 43 views, where every other row rounds up.
    shares = [0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    assert [len(create_collection(length).split_share(share)[0]) for share in shares] == counts


def test_eth80_is_cropped_close_on_black(data):
    close = eth80.load_eth80(data, objects=["cow1", "car11"])
    assert close.images.shape == (82, 128, 128, 3)
    assert list(close.categories[[0, -1]]) == ["cow", "car"]
    assert close.images[~close.masks].mean() < 1
    assert all(max(mask.any(0).sum(), mask.any(1).sum()) >= 124 for mask in close.masks)
    whole = eth80.load_eth80(data, objects=["cow1"], close=False)
    assert whole.images[~whole.masks].mean() > 40


def test_coil100_is_in_order_of_object_and_angle(data):
    coil = coil100.load_coil100(data / "coil-100", objects=[10, 2])
    assert list(coil.objects) == [2] * 72 + [10] * 72
    assert list(coil.stops) == list(range(72)) * 2


def write_images(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "red").save(directory / f"{name}.png")


def get_stems(collection):
    return [path.stem for path in collection.images]


VIEWPOINTS = [f"r{angle}" for angle in range(0, 360, 5)]
LIGHTINGS = [f"l{light}c{camera}" for light in range(1, 9) for camera in (1, 2, 3)]


def list_aloi_names(objects, views):
    return [f"png4/{number}/{number}_{view}" for number in objects for view in views]


@pytest.mark.parametrize(("illumination", "views"), [(False, VIEWPOINTS), (True, LIGHTINGS)])
def test_alois_two_sets_are_distinguished_and_split_as_in_the_papers(tmp_path, illumination, views):
    write_images(tmp_path, list_aloi_names([10, 2, 1], VIEWPOINTS + LIGHTINGS))
    both = aloi.load_aloi(tmp_path, illumination=illumination, objects=[10, 2])
    assert get_stems(both) == [f"{number}_{view}" for number in (2, 10) for view in views]
    assert list(both.categories) == [2] * len(views) + [10] * len(views)
    for step in (2, 4):
        assert get_stems(both.split_share(1 / step)[0]) == get_stems(both)[::step]
    assert len(aloi.load_aloi(tmp_path / "png4", illumination=illumination)) == 3 * len(views)


def test_core50_is_in_order_of_object_recording_and_frame(tmp_path):
    names = (f"s{s}/o{o}/C_{s:02}_{o:02}_{f:03}" for s in range(1, 12) for o in (2, 10) for f in range(3))
    write_images(tmp_path / "core50_128x128", names)
    test = core50.load_core50(tmp_path, recordings=core50.TEST_RECORDINGS, every=2)
    assert get_stems(test) == [f"C_{s:02}_{o:02}_{f:03}" for o in (2, 10) for s in (3, 7, 10) for f in (0, 2)]
    assert list(test.categories) == [2] * 6 + [10] * 6 and list(test.stops) == [0, 1] * 6
    assert list(test.objects[:3]) == ["s3/o2", "s3/o2", "s7/o2"]
    teach = core50.load_core50(tmp_path, recordings=core50.TEACH_RECORDINGS)
    assert len(set(teach.objects)) == 16 and not set(teach.objects) & set(test.objects)
    assert len(core50.load_core50(tmp_path, objects=[10])) == 33


def test_a_set_of_paths_supports_fit_and_score(tmp_path, turning):
    (images, _), _ = turning
    for index, image in enumerate(images[:16]):
        number, stop = divmod(index, 8)
        (tmp_path / f"{number + 1}").mkdir(exist_ok=True)
        Image.fromarray(image).resize((192, 144)).save(
            tmp_path / f"{number + 1}/{number + 1}_r{5 * stop}.png"
        )
    teach, test = aloi.load_aloi(tmp_path).split_share(0.5)
    model = TemporalCorrelationNet().fit(teach.images, teach.categories, sequences=teach.objects)
    assert model.score(test.images, test.categories) == 1


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Makes a loader download a small set of the official layout from loopback."""
    write_images(tmp_path, ["coil-100/obj1__0", "coil-100/obj1__5", "eth80-cropped256/cup1/cup1-000-000"])
    write_images(tmp_path, ["core50_128x128/s1/o1/C_01_01_000"])
    (tmp_path / "coil-100/convertGroupppm2png.pl").touch()
    (tmp_path / "eth80-cropped256/cup1/maps").mkdir()
    Image.new("1", (8, 8), 1).save(tmp_path / "eth80-cropped256/cup1/maps/cup1-000-000-map.png")
    monkeypatch.setenv("VIEWTRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def serve_archive(module, kind, checksum=None, name="ARCHIVE"):
        official = getattr(module, name)
        archive = tmp_path / shutil.make_archive(tmp_path / name, kind, tmp_path, official.directory)
        url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        checksum = checksum or hashlib.sha256(archive.read_bytes()).hexdigest()
        monkeypatch.setattr(module, name, official._replace(url=url, checksum=checksum))
        return archive

    yield serve_archive
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("module", "load", "kind", "count"),
    [
        (coil100, coil100.load_coil100, "zip", 2),
        (eth80, eth80.load_eth80, "gztar", 1),
        (core50, core50.load_core50, "zip", 1),
    ],
)
def test_a_set_is_downloaded_once(serve, module, load, kind, count):
    archive = serve(module, kind)
    assert len(load()) == count
    archive.unlink()
    assert len(load()) == count


def test_a_download_with_the_wrong_checksum_is_rejected(serve):
    serve(coil100, "zip", checksum="0" * 64)
    with pytest.raises(InputError, match="does not match"):
        coil100.load_coil100()


def test_alois_two_downloads_share_a_directory(serve, tmp_path):
    for name, views in (("VIEWPOINT_ARCHIVE", VIEWPOINTS[:3]), ("ILLUMINATION_ARCHIVE", LIGHTINGS[:2])):
        write_images(tmp_path, list_aloi_names([1], views))
        serve(aloi, "tar", name=name)
        shutil.rmtree(tmp_path / "png4")
    assert [len(aloi.load_aloi(illumination=each)) for each in (False, True, False)] == [3, 2, 3]


@pytest.mark.parametrize(
    ("load", "name"), [(eth80.load_eth80, "ETH-80"), (aloi.load_aloi, "ALOI"), (core50.load_core50, "CORe50")]
)
def test_a_directory_without_the_set_is_named(tmp_path, load, name):
    with pytest.raises(InputError, match=f"{tmp_path}: no {name}"):
        load(tmp_path)
