"""Level 0's codebook against Eqs. 4, 5 and 12, and its fast search against its exact one."""

from copy import copy

import numpy as np
import pytest

from viewtrace import InputError
from viewtrace.temporal.codebook import Codebook, compute_similarities
from viewtrace.temporal.quantization import BATCH_SIZE, Quantizer


def generate_graphs(count, seed=0, causes=8):
    """Like real graphs, these vary along few directions."""
    mixture = np.random.default_rng(99).normal(size=(causes, 3 * 40)) / causes**0.5
    graphs = np.exp(np.random.default_rng(seed).normal(size=(count, causes)) @ mixture).reshape(count, 3, 40)
    return (graphs / np.linalg.norm(graphs, axis=2, keepdims=True)).astype(np.float32)


def masked(graphs):
    return graphs * (np.random.default_rng(5).random((*graphs.shape[:2], 1)) < 0.6)


def compute_reference_similarity(first, second):
    products = [a @ b for a, b in zip(first, second, strict=True) if a.any() and b.any()]
    return sum(products) / len(products) if products else 0


def quantize(codebook, views, threshold, exact):
    quantizer = Quantizer(codebook, threshold, exact, n_jobs=1)
    quantizer.add_views(views)
    return quantizer.finish()


def grown_codebook(count):
    codebook = Codebook(3, 40)
    for graphs in np.split(generate_graphs(count), 40):
        codebook.add(graphs)
    return codebook


def test_similarity_is_the_mean_over_jets_active_in_both():
    graphs = masked(generate_graphs(30))
    expected = [[compute_reference_similarity(a, b) for b in graphs] for a in graphs]
    np.testing.assert_allclose(compute_similarities(graphs, graphs), expected, atol=1e-6)


@pytest.mark.parametrize("prepare", [np.asarray, masked])
def test_quantizing_follows_algorithm_5(prepare):
    graphs, prototypes, expected_early = prepare(generate_graphs(300, causes=4)), [], []
    for graph in graphs:
        similarities = [compute_reference_similarity(graph, prototype) for prototype in prototypes]
        if graph.any() and max(similarities, default=0) < 0.92:
            prototypes.append(graph)
            similarities.append(1)
        expected_early.append(np.argmax(similarities) if graph.any() else -1)
    codebook = Codebook(3, 40)
    early, final = quantize(codebook, graphs.reshape(60, 5, 3, 40), 0.92, exact=True)
    np.testing.assert_allclose(codebook.prototypes(), prototypes, atol=1e-4)
    assert early.ids.ravel().tolist() == expected_early
    best = [
        max(compute_reference_similarity(graph, prototype) for prototype in prototypes) for graph in graphs
    ]
    np.testing.assert_allclose(final.similarities.ravel(), best, atol=1e-4)


def test_a_threshold_of_one_stores_each_graph_once():
    views, codebook = generate_graphs(200).reshape(40, 5, 3, 40), Codebook(3, 40)
    _, final = quantize(codebook, [*views, *views], 1.0, exact=False)
    assert final.ids.ravel().tolist() == 2 * list(range(200))


def test_an_indexed_codebook_finds_each_new_graph_again_and_matches_its_saved_copy():
    codebook, views = grown_codebook(16000), generate_graphs(240, seed=2).reshape(240, 1, 3, 40)
    early, _ = quantize(codebook, [*views, *views], 1.0, exact=False)
    assert early.ids.ravel().tolist() == 2 * list(range(16000, 16240))
    queries = generate_graphs(2000, seed=1)
    np.testing.assert_array_equal(
        Codebook.from_arrays(codebook.to_arrays(), 3, 40).nearest(queries), codebook.nearest(queries)
    )


def test_a_fork_continues_like_the_original():
    views = generate_graphs(6000, causes=40).reshape(3 * BATCH_SIZE + 3, -1, 3, 40)
    expected = quantize(Codebook(3, 40), views, 0.92, exact=False)
    original = Quantizer(Codebook(3, 40), 0.92, exact=False, n_jobs=1)
    original.add_views(views[: 2 * BATCH_SIZE])
    fork = original.fork()
    original.add_views(generate_graphs(100, seed=1)[None])
    fork.add_views(views[2 * BATCH_SIZE :])
    np.testing.assert_array_equal(fork.finish(), expected)


@pytest.mark.parametrize("causes", [8, 24])
def test_fast_search_finds_what_exact_search_does(causes):
    codebook, queries = Codebook(3, 40), generate_graphs(500, seed=1, causes=causes)
    codebook.add(generate_graphs(8000, causes=causes))
    (ids, found), (exact_ids, exact) = codebook.nearest(queries), codebook.nearest(queries, exact=True)
    assert np.mean(ids == exact_ids) > 0.98
    assert np.mean(exact - found) < 1e-3
    np.testing.assert_allclose(
        found, (codebook.prototypes(ids) * queries).sum(axis=2).mean(axis=1), atol=1e-5
    )
    assert codebook.nearest(codebook.prototypes(slice(-50, None)))[0].tolist() == list(range(7950, 8000))


def test_fast_search_finds_a_match_among_many_duplicates():
    codebook, graphs = Codebook(3, 40), generate_graphs(10)
    codebook.add(np.repeat(graphs, 300, axis=0))
    np.testing.assert_array_equal(codebook.nearest(graphs)[0] // 300, range(10))


def test_a_codebook_of_an_earlier_release_is_indexed_anew():
    codebook, queries = grown_codebook(4000), generate_graphs(200, seed=1)
    arrays = {name: codebook.to_arrays()[name] for name in ("codebook.codes", "codebook.state")}
    restored = Codebook.from_arrays(arrays, 3, 40)
    assert restored.to_arrays()["codebook.leaves"].max() > 0
    assert np.mean(restored.nearest(queries)[0] == codebook.nearest(queries, exact=True)[0]) > 0.98


def test_a_leaf_without_a_centre_is_rejected():
    arrays = grown_codebook(4000).to_arrays()
    with pytest.raises(InputError, match=r"codebook\.leaves"):
        Codebook.from_arrays(arrays | {"codebook.centres": arrays["codebook.centres"][:-1]}, 3, 40)


def test_neither_storage_nor_a_growing_copy_changes_the_matches():
    codebook, queries = grown_codebook(4000), generate_graphs(200, seed=1)
    before = codebook.nearest(queries)
    copy(codebook).add(queries)
    np.testing.assert_array_equal(codebook.nearest(queries), before)
    np.testing.assert_array_equal(Codebook.from_arrays(codebook.to_arrays(), 3, 40).nearest(queries), before)


@pytest.mark.parametrize("step", [2, 50])
def test_dropping_prototypes_renumbers_the_others(step):
    codebook = grown_codebook(6000)
    staying = codebook.prototypes(slice(None, None, step))
    codebook.keep_prototypes(np.arange(6000) % step == 0)
    assert np.mean(codebook.nearest(staying)[0] == np.arange(len(staying))) > 0.99
