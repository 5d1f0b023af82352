"""scikit-learn's estimator protocol. Inheriting it would add a second of imports to every command."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, cast

lazy from sklearn import get_config
lazy from sklearn.base import clone
lazy from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags, TransformerTags
lazy from sklearn.utils.metadata_routing import UNCHANGED, MetadataRequest

from viewtrace.runtime.errors import InputError

_ROUTED_METHODS = "fit", "partial_fit", "score"


def accept_data_keywords[F: Callable](method: F) -> F:
    """Let `images=` and `labels=` name the arguments that scikit-learn calls `X` and `y`."""

    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for alias, name in ("images", "X"), ("labels", "y"):
            if alias in keywords and name not in keywords:
                keywords[name] = keywords.pop(alias)
        return method(*arguments, **keywords)

    return cast(F, call)


class SklearnClassifier:
    """A classifier whose constructor only stores its arguments, under their own names."""

    _requests: frozendict = frozendict()  # by (method, parameter): True, False, None or an alias

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._get_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. Those that govern training take effect at the next `fit`."""
        known = self._get_defaults()
        for name in params.keys() - known.keys():
            raise InputError(f"{type(self).__name__} has no parameter {name!r}; it has {', '.join(known)}.")
        vars(self).update(params)
        return self

    def get_metadata_routing(self) -> Any:
        """Which metadata, such as `sequences`, a meta-estimator passes to each method."""
        routing = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED_METHODS:
            for name in self._list_metadata(method):
                getattr(routing, method).add_request(param=name, alias=self._requests.get((method, name)))
        return routing

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Request `sequences`, `masks` or `boxes` from a meta-estimator, as in `sequences=True`."""
        return self._set_requests("fit", requests)

    def set_partial_fit_request(self, **requests: bool | str | None) -> Self:
        """`set_fit_request` for `partial_fit`."""
        return self._set_requests("partial_fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Request `sample_weight` for `score`."""
        return self._set_requests("score", requests)

    def __repr__(self) -> str:
        values = {name: repr(value) for name, value in self.get_params().items()}
        changed = (name for name, default in self._get_defaults().items() if values[name] != repr(default))
        return f"{type(self).__name__}({', '.join(f'{name}={values[name]}' for name in changed)})"

    def __sklearn_clone__(self) -> Self:
        duplicate = type(self)(**clone(self.get_params(), safe=False))
        if self._requests:
            duplicate._requests = self._requests
        return duplicate

    def __sklearn_tags__(self) -> Any:
        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            transformer_tags=TransformerTags(preserves_dtype=[]) if hasattr(self, "transform") else None,
            input_tags=InputTags(two_d_array=False, three_d_array=True, string=True),
        )

    def _set_requests(self, method: str, requests: dict[str, Any]) -> Self:
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("Requests need `sklearn.set_config(enable_metadata_routing=True)`.")
        for name in requests.keys() - self._list_metadata(method):
            raise TypeError(f"{type(self).__name__}.{method} takes no metadata called {name!r}.")
        self._requests |= {(method, name): alias for name, alias in requests.items() if alias != UNCHANGED}
        return self

    def _list_metadata(self, method: str) -> list[str]:
        """The parameters of `method` after `X` and `y`."""
        return list(inspect.signature(getattr(self, method)).parameters)[2:] if hasattr(self, method) else []

    @classmethod
    def _get_defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}
