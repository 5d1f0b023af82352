"""scikit-learn's own estimator checks, and its meta-estimators."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks

from viewtrace import InputError, Recognizer, TemporalCorrelationGraph, TemporalCorrelationNet

# The other checks are about tables of features: their width, sparsity, dtype, NaN, and fitting to blobs.
APPLICABLE_CHECKS = {
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_dict_unchanged",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_dont_overwrite_parameters",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_estimators_unfitted",
    "check_fit_score_takes_y",
    "check_get_params_invariance",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_pipeline_consistency",
    "check_set_params",
    "check_valid_tag_types",
}


def render_rows(table):
    """A 32×32 image for each row, with stripes whose frequencies are the row's values."""
    return [(1 + np.sin(np.resize(row, (32, 1)) * np.arange(32))) / 2 for row in np.asarray(table, float)]


class TableInput:
    """The checks pass tables, so each row is rendered as an image."""

    def fit(self, X, y, sequences=None):
        return super().fit(render_rows(X), y, sequences)

    def predict_proba(self, X):
        return super().predict_proba(render_rows(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class TableGraph(TableInput, TemporalCorrelationGraph):
    pass


class TableNet(TableInput, TemporalCorrelationNet):
    def partial_fit(self, X, y, classes=None):
        return super().partial_fit(render_rows(X), y, classes=classes)


class TableRecognizer(TableInput, Recognizer):
    def transform(self, X):
        return super().transform(render_rows(X))

    def partial_fit(self, X, y, classes=None):
        return super().partial_fit(render_rows(X), y, classes=classes)


def select_checks(*estimators):
    with pytest.warns(UserWarning, match="does not inherit"):
        names, cases = parametrize_with_checks(estimators).args
        cases = list(cases)
    cases = [case for case in cases if getattr(case[1], "func", case[1]).__name__ in APPLICABLE_CHECKS]
    assert {getattr(check, "func", check).__name__ for _, check in cases} == APPLICABLE_CHECKS
    return pytest.mark.parametrize(names, cases, ids=lambda each: getattr(each, "func", type(each)).__name__)


@select_checks(TableGraph(n_jobs=1), TableNet(n_jobs=1), TableRecognizer(features="learned", n_jobs=1))
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.fixture
def images(turning):
    return turning[1][0][:8]


@pytest.fixture
def model():
    return Recognizer(features="learned", n_jobs=1)


def test_data_has_both_sets_of_keywords(model, images):
    labels = ["a"] * 4 + ["b"] * 4
    assert model.fit(X=images, y=labels).score(images=images, labels=labels) == 1
    assert model.fit(images=images, labels=labels).predict(X=images).tolist() == labels
    with pytest.raises(TypeError):
        model.fit(X=images, images=images, y=labels)


def test_whole_number_float_labels_are_integers(model, images):
    assert model.fit(images[3:5], np.array([2.0, 1.0])).classes_.tolist() == [1, 2]


def test_partial_fit_checks_labels_against_classes(model, images):
    assert model.partial_fit(images[:1], ["a"], classes=np.array(["a", "b"])).classes_.tolist() == ["a"]
    with pytest.raises(InputError, match="'c' is not among"):
        model.partial_fit(images[4:5], ["c"], classes=["a", "b"])


def test_a_search_selects_the_better_parameter(images):
    grid = {"similarity_threshold": [0.01, 0.92]}  # With the first, all patches share one prototype.
    search = GridSearchCV(TemporalCorrelationGraph(n_jobs=1), grid, cv=2).fit(images, ["a"] * 4 + ["b"] * 4)
    assert search.best_params_ == {"similarity_threshold": 0.92}


def test_metadata_is_routed_once_it_is_requested(images):
    clip_counts = []

    class Spy(TemporalCorrelationGraph):
        def fit_clips(self, clips, on_view=None):
            clip_counts.append(len(clips))
            return super().fit_clips(clips, on_view)

    arguments = {"X": images, "y": ["a"] * 4 + ["b"] * 4, "cv": 2, "params": {"sequences": np.arange(8)}}
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        Spy().set_fit_request(sequences=True)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            cross_validate(Spy(), **arguments)
        cross_validate(clone(Spy().set_fit_request(sequences=True)), **arguments)
    assert clip_counts == [4, 4]  # Without `sequences`, each label's two images would be one clip.
