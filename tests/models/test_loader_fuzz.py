"""A well-formed file with a valid checksum and mutated contents is rejected, or gives a usable model."""

import numpy as np
import pytest

from viewtrace import InputError, Recognizer, TemporalCorrelationGraph, TemporalCorrelationNet, load
from viewtrace.models.container import read_contents, write_contents
from viewtrace.models.explaining import explain
from viewtrace.temporal import inference, synapses

ESTIMATORS = [
    Recognizer(features="learned"),
    TemporalCorrelationGraph(architecture=(2, 1), feedback="unrestricted"),
    TemporalCorrelationNet(architecture=(2, 1), epochs=1),
]
# Numba does not check bounds. Interpreted, these kernels raise IndexError instead.
KERNELS = [(inference, "_run_passes"), (inference, "_update_nodes"), (synapses, "_prune_weights")]
JSON_VALUES = [None, -1, 0, 1.5, 2**40, "text", [], [3, 1], [0, 1], ["a", "a"], ["a", "b", "c"], {}]


def replace_element(array, rng, values):
    mutated = array.copy()
    if array.size:
        mutated.flat[rng.integers(array.size)] = np.array(rng.choice(values)).astype(array.dtype)
    return mutated


def generate_array_mutations(array, rng):
    yield from (array[:-1], array[..., :0], array[None], np.concatenate([array, array]))
    yield array.astype(np.int32 if array.dtype.kind == "f" else np.float32)
    if array.dtype.kind == "f":
        yield replace_element(array, rng, [np.nan, np.inf])
        yield replace_element(array, rng, [-1, 0])
    else:
        for values in [-2, -(2**31)], [-1, 0], [int(array.max(initial=0)) + 1], [2**31 - 1]:
            yield replace_element(array, rng, values)


def generate_mutations(contents, rng):
    """Yield (the mutated value's name, contents), several times for every array and header field."""
    for name, array in contents.arrays.items():
        for mutated in generate_array_mutations(array, rng):
            yield name, contents._replace(arrays=contents.arrays | {name: mutated})
        yield (
            name,
            contents._replace(arrays={key: each for key, each in contents.arrays.items() if key != name}),
        )
    for mutated in generate_array_mutations(contents.thumbnails, rng):
        yield "thumbnails", contents._replace(thumbnails=np.ascontiguousarray(mutated))
    for value in JSON_VALUES:
        for field in "estimator", "parameters", "labels", "metadata":
            yield field, contents._replace(**{field: value})
        for name in contents.metadata:
            yield name, contents._replace(metadata=contents.metadata | {name: value})
    for name in contents.parameters:
        for index in rng.choice(len(JSON_VALUES), 2, replace=False):
            yield name, contents._replace(parameters=contents.parameters | {name: JSON_VALUES[index]})


def use_model(model, images):
    assert all(thumbnail.shape == (64, 64, 3) for thumbnail in model.thumbnails_.values())
    model.predict_sequence(images)
    explain(model, images[0])
    if hasattr(model, "partial_fit"):
        model.partial_fit(images[:1], model.classes_[-1:]).forget(model.classes_[0])


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_a_mutated_file_is_rejected_or_usable(estimator, turning, tmp_path, monkeypatch):
    images, path = turning[1][0][2:6], tmp_path / "a.viewtrace"
    estimator.set_params(n_jobs=1).fit(images, ["a", "a", "b", "b"]).save(path)
    for module, name in KERNELS:
        monkeypatch.setattr(module, name, getattr(module, name).py_func)
    monkeypatch.setattr("os.fsync", lambda _: None)
    use_model(load(path), images[1:3])
    for name, contents in generate_mutations(read_contents(path), np.random.default_rng(0)):
        write_contents(contents, path)
        try:
            use_model(load(path).set_params(n_jobs=1), images[1:3])
        except InputError as error:
            assert str(path) in str(error) or f"`{name}`" in str(error)
        except Exception as error:
            error.add_note(f"The mutated value is `{name}`.")
            raise
