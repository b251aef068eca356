"""`tf.contrib.estimator`: heads, early stopping, and clipping of gradients."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.estimators import estimator_api, estimator_package
from graphkit.tf1_shim.overlay import Overlay

_MEAN = tf.losses.Reduction.SUM_OVER_BATCH_SIZE
_MOVED = (
    *(f"stop_if_{kind}_hook" for kind in ("higher", "lower", "no_increase", "no_decrease")),
    *("make_early_stopping_hook", "make_stop_at_checkpoint_step_hook", "InMemoryEvaluatorHook"),
    *("call_logit_fn", "dnn_logit_fn_builder", "linear_logit_fn_builder"),
    "build_raw_supervised_input_receiver_fn",
)


class _Clipping(tf.train.Optimizer):
    """Scales gradients down to a joint norm of `clip_norm`, and lets `optimizer` apply them."""

    def __init__(self, optimizer: tf.train.Optimizer, clip_norm: Any) -> None:
        super().__init__(False, f"ClipByNorm{optimizer.get_name()}")
        self._inner, self._clip_norm = optimizer, clip_norm

    def compute_gradients(self, *arguments: Any, **named: Any) -> Any:
        return self._inner.compute_gradients(*arguments, **named)

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        gradients, variables = zip(*grads_and_vars, strict=True)
        clipped, _ = tf.clip_by_global_norm(gradients, self._clip_norm)
        pairs = list(zip(clipped, variables, strict=True))
        return self._inner.apply_gradients(pairs, global_step, name)

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable:
        return self._inner.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self._inner.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self._inner.variables()


def _averaging(make_head: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Let a head average over the batch by default. `loss_reduction` is its argument `position`."""

    @functools.wraps(make_head)
    def made(*arguments: Any, **named: Any) -> Any:
        if len(arguments) <= position:
            named.setdefault("loss_reduction", _MEAN)
        return make_head(*arguments, **named)

    return made


def stand_in() -> Overlay:
    api, heads = estimator_api(), estimator_package().python.estimator.canned.head
    binary = heads._binary_logistic_head_with_sigmoid_cross_entropy_loss
    return package(
        "estimator",
        **{name: getattr(api.experimental, name) for name in _MOVED},
        add_metrics=api.add_metrics,
        clip_gradients_by_norm=_Clipping,
        binary_classification_head=_averaging(binary, 3),
        multi_class_head=_averaging(heads._multi_class_head_with_softmax_cross_entropy_loss, 3),
        regression_head=_averaging(heads._regression_head, 2),
    )
