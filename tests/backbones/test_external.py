"""External features: a user's own function, and DINOv2 where the `backbone` extra is installed."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

from viewtrace import InputError, Recognizer, TemporalCorrelationGraph, TemporalCorrelationNet, load
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.cli.arguments import load_for_inference
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.runtime.parallel import limit_threads

ESTIMATORS = [
    Recognizer,
    partial(TemporalCorrelationGraph, winners=2),
    partial(TemporalCorrelationNet, winners=2),
]


def describe_tiles(view):
    """Each 16×16 tile's colours at 4×4 positions."""
    return view[2::4, 2::4, :3].reshape(8, 4, 8, 4, 3).swapaxes(1, 2).reshape(8, 8, -1) / 255 - 0.2


def describe_lowest_bits(view):
    """Sees only a mark that the built-in features cannot: whether the red levels are odd."""
    odd = (view[..., 0] & 1)[view[..., 3] == 255].mean()
    return np.float32([[[odd, 1 - odd]]])


def render_views(seeds, azimuths):
    images = [photograph(random_solid(seed), each)[..., :3].copy() for seed in seeds for each in azimuths]
    return images, np.repeat([f"thing {seed}" for seed in seeds], len(azimuths))


@pytest.fixture(scope="module")
def training_set():
    return render_views(range(3), range(0, 360, 20))


@pytest.fixture(scope="module")
def test_set():
    return render_views(range(3), range(10, 360, 90))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_user_features_classify_unseen_views_and_survive_saving(estimator, training_set, test_set, tmp_path):
    model = clone(estimator(features=describe_tiles)).fit(*training_set)
    assert model.score(*test_set) > 0.9
    model.save(path := tmp_path / "model")
    for copy in (load(path, features=describe_tiles), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(test_set[0]), model.predict_proba(test_set[0]))

    without_features = load(path).rename("thing 0", "first")
    without_features.save(path)
    with pytest.raises(InputError, match="your own features"):
        without_features.predict(test_set[0])
    with pytest.raises(InputError, match="answer differently"):
        load(path, features=lambda view: describe_tiles(view[..., ::-1])).predict(test_set[0])
    assert load(path, features=describe_tiles).predict(test_set[0][:1]) == ["first"]


def test_user_features_separate_what_the_built_in_ones_cannot():
    def generate_marked_images(seeds):
        images = np.array([np.random.default_rng(seed).integers(60, 200, (16, 16, 4)) for seed in seeds])
        images = images.astype(np.uint8).repeat(8, axis=1).repeat(8, axis=2)
        images[..., 3], images[:, :8, :8, 3], odd = 255, 0, np.arange(len(images)) >= len(images) / 2
        images[..., 0] = images[..., 0] & 254 | odd[:, None, None]
        return images, np.where(odd, "odd", "even")

    train, test = generate_marked_images(range(12)), generate_marked_images(range(100, 130))
    assert Recognizer().fit(*train).score(*test) < 0.75
    assert Recognizer(features=describe_lowest_bits).fit(*train).score(*test) == 1


def test_an_external_backbone_supports_partial_fit_and_forget(training_set, test_set):
    images, labels = training_set
    stepwise = (
        Recognizer(features=describe_tiles)
        .fit(images[36:], labels[36:])
        .partial_fit(images[:36], labels[:36])
    )
    at_once = Recognizer(features=describe_tiles).fit(images[18:], labels[18:])
    np.testing.assert_allclose(
        stepwise.forget("thing 0").predict_proba(test_set[0]), at_once.predict_proba(test_set[0]), atol=1e-4
    )
    scene = np.pad(test_set[0][4], [(100, 200), (300, 100), (0, 0)])
    at_once.set_params(threshold=0.3)  # Such crude features give low confidences in a scene.
    assert [each.label for each in at_once.stream().locate(scene)] == ["thing 1"]


@pytest.mark.parametrize(("shape", "side"), [((32, 32), 16), ((4, 4), 16), ((3, 7), 9), ((1, 1), 8)])
def test_a_node_gets_the_mean_of_the_cells_under_it(shape, side):
    grid = np.random.default_rng(0).random((*shape, 5), np.float32)
    actual = ExternalFeatures.of(lambda view: grid, ()).describe(np.zeros((128, 128, 4), np.uint8), side)
    fine = grid.astype(float).repeat(side, axis=0).repeat(side, axis=1)
    np.testing.assert_allclose(
        actual, fine.reshape(side, shape[0], side, shape[1], 5).mean((1, 3)), atol=1e-5
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("sift", "'dinov2', a directory"),
        (None, "not None"),
        (lambda view: view[..., 0], "rows, columns, length"),
        (lambda view: np.full((4, 4, 4), np.nan), "not finite"),
        (lambda view: np.ones((4, 4, 3 + (view[0, 9, 1] == 0))), "lengths 3 and 4"),
    ],
)
def test_bad_features_are_named(estimator, training_set, features, message):
    with pytest.raises(InputError, match=message):
        estimator(features=features).fit(*training_set)


def test_a_command_names_the_model_file_if_its_features_are_unavailable(training_set, tmp_path):
    Recognizer(features=describe_tiles).fit(training_set[0][:2], training_set[1][:2]).save(
        path := tmp_path / "model"
    )
    with pytest.raises(InputError, match=r"model: .*your own features"):
        load_for_inference(path, None)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_file_names_the_features_that_were_taught(estimator, training_set, tmp_path):
    model = estimator().fit(training_set[0][:2], training_set[1][:2])
    model.set_params(features="dinov2").save(tmp_path / "model")
    assert load(tmp_path / "model").features == estimator().features


def test_short_descriptors_are_indexed(test_set):
    model = TemporalCorrelationNet(features=describe_tiles, similarity_threshold=1, winners=2)
    assert model.fit(*render_views(range(3), range(0, 360, 5))).score(*test_set) == 1
    assert model.codebook_._index_fit_count > 0


def test_a_model_with_built_in_features_takes_no_others(training_set, tmp_path):
    Recognizer(features="learned").fit(training_set[0][:2], training_set[1][:2]).save(tmp_path / "model")
    with pytest.raises(InputError, match="built-in"):
        load(tmp_path / "model", features=describe_tiles)


def test_pytorch_is_imported_only_for_the_backbone_and_its_lack_is_explained():
    script = """
import sys, numpy, viewtrace
image = numpy.random.default_rng(0).integers(255, size=(1, 64, 64, 3), dtype="u1")
viewtrace.Recognizer().fit(image, ["a"]).predict(image)
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    viewtrace.Recognizer(features="dinov2").fit(image, ["a"])
except viewtrace.InputError as error:
    print(error)
"""
    assert ".[backbone]" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A tiny DINOv2 with random weights, and its directory."""
    torch, transformers = (
        pytest.importorskip(name, reason="DINOv2 needs the `backbone` extra")
        for name in ("torch", "transformers")
    )
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=70
    )
    network, directory = transformers.Dinov2Model(config).eval(), tmp_path_factory.mktemp("backbone")
    network.save_pretrained(directory)
    return torch, network, directory


def test_tokens_are_the_transformers_own_and_ignore_the_background(backbone):
    torch, network, directory = backbone
    external_features, threads = ExternalFeatures.of(directory, ()), torch.get_num_threads()
    view = np.random.default_rng(0).integers(256, size=(128, 128, 4), dtype=np.uint8)
    view[..., 3] = 255
    pixels = torch.tensor((view[..., :3] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    pixels = torch.nn.functional.interpolate(pixels.permute(2, 0, 1)[None], 224, mode="bicubic")
    expected = torch.nn.functional.normalize(network(pixels).last_hidden_state[0]).detach().numpy()

    with limit_threads(1):
        actual = external_features.describe(view, 16).reshape(256, 4, 32)

    np.testing.assert_allclose(actual[:, 2], expected[1:], atol=1e-4)
    middle = network(pixels, output_hidden_states=True).hidden_states[1][0, 1:].detach()
    middle = 2 * torch.nn.functional.normalize(middle - middle.mean(1, keepdim=True))
    np.testing.assert_allclose(actual[:, 0], middle, atol=1e-4)
    np.testing.assert_allclose(actual[7, 3], expected[0], atol=1e-4)
    assert torch.get_num_threads() == threads
    view[:, 64:, 3] = 0
    before, view[:, 72:, :3] = external_features.describe(view, 16), 9
    np.testing.assert_array_equal(external_features.describe(view, 16), before)


def test_a_dim_object_looks_the_same_at_any_exposure(backbone):
    external_features, pattern = (
        ExternalFeatures.of(backbone[2], ()),
        np.random.default_rng(0).integers(29, size=(128, 128, 3)),
    )
    dark, dim, bright = (
        external_features.describe(
            np.dstack([16 + gain * pattern, np.full((128, 128), 255)]).astype(np.uint8), 16
        )
        for gain in (1, 2, 8)
    )
    np.testing.assert_array_equal(dark, dim)
    assert not np.allclose(dark, bright, atol=0.01)


def test_a_model_finds_its_weights_directory_after_chdir_or_relocation(
    backbone, training_set, test_set, tmp_path, monkeypatch
):
    directory = tmp_path / "weights"
    backbone[1].save_pretrained(directory)
    monkeypatch.chdir(tmp_path)
    model = Recognizer(features="weights").fit(training_set[0][::3], training_set[1][::3])
    model.save(path := tmp_path / "model")
    monkeypatch.chdir(directory)
    np.testing.assert_allclose(
        load(path).predict_proba(test_set[0]), model.predict_proba(test_set[0]), atol=1e-4
    )

    (directory / "config.json").unlink()
    with pytest.raises(InputError, match=r"no longer in .*weights"):
        load(path).predict(test_set[0])
    monkeypatch.chdir(backbone[2])
    load(path, features=".").save(path)
    monkeypatch.chdir(tmp_path)
    assert load(path).score(*test_set) > 0.9


def test_a_directory_with_another_kind_of_model_is_refused(backbone, training_set, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="not DINOv2"):
        Recognizer(features=tmp_path).fit(*training_set)
