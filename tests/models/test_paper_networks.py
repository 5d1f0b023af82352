"""What the two paper networks do beyond what every estimator does."""

from copy import copy

import numpy as np
import pytest

from viewtrace import InputError, TemporalCorrelationGraph, TemporalCorrelationNet, load
from viewtrace.datasets.eth80 import load_eth80
from viewtrace.datasets.turntable import turntable
from viewtrace.ops.clutter import generate_clutter

BOTH = pytest.mark.parametrize("kind", [TemporalCorrelationGraph, TemporalCorrelationNet])


@pytest.fixture(scope="module")
def views():
    """(images, labels) to teach, and the views between them."""
    images, labels = turntable(4, range(0, 240, 10))
    return (images[::2], labels[::2]), (images[1::2], labels[1::2])


@pytest.fixture(scope="module")
def animals(data):
    objects = [f"{name}{number}" for name in ("cow", "dog", "horse") for number in (1, 2, 3, 4)]
    return load_eth80(data / "eth80-cropped256", objects=objects).split(21)


def score_sequences(model, images, labels):
    return np.mean(model.predict_sequence(images) == labels)


@BOTH
def test_feedback_tells_real_animals_apart(kind, animals):
    teach, test = animals
    # With so few top patterns, 18 winners would always include the previous animal's.
    model = kind(winners=8).fit(teach.images, teach.categories)
    with_feedback = score_sequences(model, test.images, test.categories)
    assert with_feedback > 0.93
    assert 0.6 < model.score(test.images, test.categories) < with_feedback


def test_without_temporal_links_the_net_is_worse_on_unseen_views(animals):
    teach, test = animals
    linked, unlinked = (
        score_sequences(model.fit(teach.images, teach.categories), test.images, test.categories)
        for model in (TemporalCorrelationNet(), TemporalCorrelationNet(link_strength=0, learning_rate=0))
    )
    assert linked > unlinked + 0.05


@BOTH
@pytest.mark.parametrize(
    "options",
    [{"features": "square"}, {"search": "exact"}, *({"architecture": f"arch-{n}"} for n in (1, 2, 3, 4))],
    ids=str,
)
def test_every_variant_learns(kind, options, views):
    teach, test = views
    assert kind(winners=4, **options).fit(*teach).score(*test) > 0.85


def test_the_graph_s_switches_need_no_new_fit(views):
    teach, (images, labels) = views
    model = TemporalCorrelationGraph(winners=2).fit(*teach)
    assert score_sequences(model, images, labels) > 0.9
    assert model.set_params(look_up=True).score(images, labels) > 0.8
    model.set_params(look_up=False, feedback="none")
    np.testing.assert_array_equal(model.predict_sequence(images), model.predict(images))
    # §7.3: feedback that is not restricted to active neurons keeps the first object on for ever.
    assert set(model.set_params(feedback="unrestricted").predict_sequence(images)) == {labels[0]}
    assert model.set_params(winners=None).score(images, labels) > 0.9


def test_the_graph_joins_an_object_s_separate_clips(views):
    (images, labels), test = views
    order = np.argsort(np.arange(len(labels)) % 12 // 6, kind="stable")
    model = TemporalCorrelationGraph().fit(images[order], labels[order])
    assert model.network_.sizes[-1] == 4
    assert model.score(*test) > 0.9


def test_without_top_quantization_each_view_is_a_top_pattern(views):
    teach, test = views
    quantized, unquantized = (
        TemporalCorrelationGraph(winners=2, quantize_top=flag).fit(*teach) for flag in (True, False)
    )
    assert quantized.network_.sizes[-2] < unquantized.network_.sizes[-2] == len(teach[0])
    assert unquantized.score(*test) > 0.9


def test_with_all_links_pruned_no_inference_is_possible(views):
    teach, (images, _) = views
    (answer,) = TemporalCorrelationGraph(prune_below=0.5).fit(*teach).recognize(images[:1])
    assert (answer.label, answer.best_label, answer.confidence) == (None, None, 0)


@BOTH
def test_masks_make_the_background_s_jets_inactive(kind, views):
    (images, labels), test = views
    model = kind().fit(images, labels, masks=images.any(axis=3))
    active = model.codebook_.prototypes().any(axis=2)
    assert active.any(axis=1).all()
    assert not active.all()
    assert model.score(*test) > 0.6


def test_the_net_learns_frame_by_frame_as_in_one_call(views, tmp_path):
    (images, labels), (unseen, _) = views
    whole = TemporalCorrelationNet(epochs=1, search="exact").fit(images[:24], labels[:24])
    online = TemporalCorrelationNet(epochs=1, search="exact")
    for frame in range(24):
        online.partial_fit(images[frame : frame + 1], labels[frame : frame + 1])
        assert online.predict(images[frame : frame + 1])[0] in labels[: frame + 1]
        if frame == 17:
            online.save(tmp_path / "net")
            online = load(tmp_path / "net")
    assert online.network_.sizes == whole.network_.sizes
    np.testing.assert_allclose(
        online.network_.links[0].to_dense(), whole.network_.links[0].to_dense(), atol=1e-4
    )
    np.testing.assert_allclose(online.predict_proba(unseen), whole.predict_proba(unseen), atol=1e-3)


def test_forgetting_frees_an_object_s_neurons(views):
    (images, labels), (unseen, truth) = views
    model = TemporalCorrelationNet().fit(images, labels)
    before = model.network_.sizes
    model.forget(labels[0])
    assert all(now < then for now, then in zip(model.network_.sizes, before, strict=True))
    assert len(model.codebook_) == model.network_.sizes[0]
    assert model.score(unseen[12:], truth[12:]) > 0.9


@BOTH
@pytest.mark.parametrize(
    "options",
    [
        {"features": "sift"},
        {"architecture": (9, 3)},
        {"similarity_threshold": 92},
        {"winners": 0},
        {"memory": 1.5},
        {"feedback": True},
        {"prune_below": -1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(kind, options, views):
    with pytest.raises(InputError, match=next(iter(options))):
        kind(**options).fit(*views[0])


@BOTH
def test_blank_frames_and_clutter_are_unknown_but_still_predicted(kind, views):
    teach, (images, labels) = views
    model, rng = kind().fit(*teach), np.random.default_rng(1)
    unrelated = [np.full((96, 128, 3), level, np.uint8) for level in (0, 128, 255)]
    unrelated += [
        rng.integers(20, 30, (128, 128, 3), np.uint8),
        *(generate_clutter(rng, 128) for _ in range(4)),
    ]
    assert [result.label for result in model.recognize(images)] == model.predict(images).tolist()
    stream = model.stream()
    assert stream.recognize(images[0]).label == labels[0]
    for result in *model.recognize(unrelated), *map(stream.recognize, unrelated):
        assert result.label is None and result.confidence < 0.5
    assert [model.locate(image) + stream.locate(image) for image in unrelated] == [[]] * len(unrelated)
    assert model.recognize(unrelated[:1])[0].best_label == model.predict(unrelated[:1])[0]


def test_photographs_are_unknown_and_real_objects_are_named(animals, data):
    teach, test = animals
    model = TemporalCorrelationNet(epochs=1).fit(teach.images, teach.categories)
    photographs = sorted((data / "backgrounds").glob("*.jpg"))[50:]
    assert np.mean([result.label is None for result in model.recognize(photographs)]) > 0.9
    assert np.mean([result.label is not None for result in model.recognize(test.images)]) > 0.95


def test_shallow_copies_of_a_net_learn_independently(views):
    (images, labels), _ = views
    original = TemporalCorrelationNet(epochs=1).fit(images[:24], labels[:24])
    duplicate = copy(original)
    original.partial_fit(images[24:25], labels[24:25])
    expected = original.codebook_.prototypes()
    duplicate.partial_fit(images[36:37], labels[36:37])
    np.testing.assert_array_equal(original.codebook_.prototypes(), expected)
