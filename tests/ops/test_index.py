from itertools import product

import numpy as np
import pytest

from viewtrace import InputError
from viewtrace.ops.index import Index


def build_index(vectors):
    scale = min(180, 127 / max(float(np.abs(vectors).max(initial=0)), 1e-9))
    return Index.from_codes(np.rint(vectors * scale).astype(np.int8), scale)


def generate_unit_vectors(rng, count, dimensions=32):
    centres = np.random.default_rng(0).normal(size=(200, dimensions))
    vectors = centres[rng.integers(200, size=count)] + 0.5 * rng.normal(size=(count, dimensions))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("count", [17, 300, 5000, 40000])
def test_search_agrees_with_exact_search(count):
    rng = np.random.default_rng(count)
    vectors, queries = generate_unit_vectors(rng, count), generate_unit_vectors(rng, 200)
    exact = queries @ vectors.T

    ids, products = build_index(vectors).search(queries, 8)

    assert np.mean((ids == exact.argmax(1)[:, None]).any(1)) > 0.93
    np.testing.assert_allclose(products, np.take_along_axis(exact, ids, 1), atol=0.012)
    assert (np.diff(products) <= 0).all()
    assert all(len(set(row)) == 8 for row in ids)


@pytest.mark.parametrize("count", [0, 3])
def test_missing_neighbours_are_marked(count):
    vectors = generate_unit_vectors(np.random.default_rng(1), 3)
    ids, _ = build_index(vectors[:count]).search(-vectors, 5)
    assert (np.sort(ids[:, :count]) == np.arange(count)).all()
    assert (ids[:, count:] == -1).all()


def test_many_equal_vectors_are_searchable():
    vectors = generate_unit_vectors(np.random.default_rng(2), 1).repeat(50000, 0)
    ids, products = build_index(vectors).search(vectors[:1], 4)
    assert (ids >= 0).all()
    np.testing.assert_allclose(products, 1, atol=0.012)


@pytest.fixture(scope="module")
def stored_index():
    codes = np.rint(127 * generate_unit_vectors(np.random.default_rng(4), 7000)).astype(np.int8)
    return Index.from_codes(codes, 127.0), codes


def test_a_stored_index_is_restored(stored_index):
    index, codes = stored_index
    assert index.depth == 2
    np.testing.assert_array_equal(Index.from_arrays(index.to_arrays(), codes).blocks, index.blocks)


@pytest.mark.parametrize("name", ["blocks", "targets", "starts", "sizes", "depth", "scale"])
def test_an_invalid_stored_array_is_rejected(stored_index, name):
    index, codes = stored_index
    array = index.to_arrays()[name]
    mutations = [array[:-1], array[None], array.astype(np.float32)]
    for position, value in product([0, -1], {"blocks": [], "scale": [0, np.nan]}.get(name, [-2, len(codes)])):
        mutations.append(array.copy())
        mutations[-1][position] = value
    for mutated in mutations:
        with pytest.raises(InputError, match="damaged"):
            Index.from_arrays(index.to_arrays() | {name: mutated}, codes)
    with pytest.raises(InputError, match="code index"):
        Index.from_arrays(index.to_arrays(), codes[:-1])
