"""`keras.wrappers.scikit_learn`: a function that builds a model, as a scikit-learn estimator."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from tf_keras.api._v1 import keras

_FIT = (
    *("batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data"),
    *("shuffle", "class_weight", "sample_weight", "initial_epoch", "steps_per_epoch"),
    "validation_steps",
)
_PREDICT = ("batch_size", "verbose")


class BaseWrapper:
    """An estimator whose `sk_params` go to `build_fn`, `fit` or `predict`, whichever takes them.

    Without a `build_fn`, a subclass's `__call__` builds the model.
    """

    def __init__(self, build_fn: Callable[..., Any] | None = None, **sk_params: Any) -> None:
        self.build_fn, self.sk_params = build_fn, sk_params
        # Keras 2 accepted `nb_epoch` here and never passed it on.
        known = {*_FIT, "nb_epoch", *inspect.signature(self._builder()).parameters}
        if unknown := sorted(sk_params.keys() - known):
            raise ValueError(f"Neither build_fn nor fit has the parameter {unknown[0]!r}.")

    def __sklearn_tags__(self) -> Any:
        base = importlib.import_module("sklearn.base").BaseEstimator
        return base().__sklearn_tags__()

    def get_params(self, **_: Any) -> dict[str, Any]:
        return {**self.sk_params, "build_fn": self.build_fn}

    def set_params(self, **params: Any) -> Self:
        BaseWrapper.__init__(self, **{**self.get_params(), **params})
        return self

    def fit(self, x: Any, y: Any, **named: Any) -> Any:
        """Build a new model and train it. Return its `History`."""
        build = self._builder()
        self.model = build(**self._chosen(inspect.signature(build).parameters))
        loss = getattr(self.model.loss, "__name__", self.model.loss)
        if loss == "categorical_crossentropy" and np.ndim(y) != 2:
            y = keras.utils.to_categorical(y)
        return self.model.fit(x, y, **self._chosen(_FIT) | named)

    def _builder(self) -> Any:
        return self.build_fn or self

    def _chosen(self, names: Any) -> dict[str, Any]:
        return {name: value for name, value in self.sk_params.items() if name in names}

    def _outputs(self, x: Any, named: dict[str, Any]) -> np.ndarray:
        return self.model.predict(x, **self._chosen(_PREDICT) | named)

    def _scores(self, x: Any, y: Any, named: dict[str, Any]) -> dict[str, float]:
        values = self.model.evaluate(x, y, **self._chosen(_PREDICT) | named)
        return dict(zip(self.model.metrics_names, np.atleast_1d(values), strict=True))


class KerasClassifier(BaseWrapper):
    """A classifier. Its labels are [N] values of any kind, or [N, classes] indicators."""

    def fit(self, x: Any, y: Any, sample_weight: Any = None, **named: Any) -> Any:
        y = np.asarray(y)
        is_one_hot = y.ndim == 2 and y.shape[1] > 1
        self.classes_ = np.arange(y.shape[1]) if is_one_hot else np.unique(y)
        self.n_classes_ = len(self.classes_)
        if sample_weight is not None:
            named["sample_weight"] = sample_weight
        return super().fit(x, y if is_one_hot else np.searchsorted(self.classes_, y), **named)

    def predict(self, x: Any, **named: Any) -> np.ndarray:
        scores = self._outputs(x, named)
        return self.classes_[scores.argmax(-1) if scores.shape[-1] > 1 else 1 * (scores > 0.5)]

    def predict_proba(self, x: Any, **named: Any) -> np.ndarray:
        scores = self._outputs(x, named)
        return scores if scores.shape[1] > 1 else np.hstack([1 - scores, scores])

    def score(self, x: Any, y: Any, **named: Any) -> float:
        """Return the accuracy."""
        y = np.searchsorted(self.classes_, y)
        loss = getattr(self.model.loss, "__name__", self.model.loss)
        if loss == "categorical_crossentropy" and y.ndim != 2:
            y = keras.utils.to_categorical(y, self.n_classes_)
        if "acc" not in (scores := self._scores(x, y, named)):
            raise ValueError("The model has no accuracy. Compile it with metrics=['accuracy'].")
        return scores["acc"]


class KerasRegressor(BaseWrapper):
    def predict(self, x: Any, **named: Any) -> np.ndarray:
        return np.squeeze(self._outputs(x, named))

    def score(self, x: Any, y: Any, **named: Any) -> float:
        """Return minus the loss, so that higher is better."""
        return -self._scores(x, y, named)["loss"]
