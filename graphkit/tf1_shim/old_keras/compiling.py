"""`compile` for standalone Keras in a whole program, and the functions that run one batch.

Its metrics are plain tensors of one batch, where those of `tf.keras` keep totals in variables.
Programs read and extend the lists that it leaves on the model, such as `metrics_tensors`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.backend import is_placeholder
from tf_keras.src.engine import training_v1

from graphkit.tf1_shim.old_keras import objectives, optimizers
from graphkit.tf1_shim.old_keras.backend import Function
from graphkit.tf1_shim.old_keras.patching import Methods, overriding, settable

K = keras.backend
#: Plain attributes in Keras 2.2, and read-only properties in tf-keras.
_ATTRIBUTES = (
    *("metrics", "metrics_names", "sample_weights", "_feed_targets", "_feed_sample_weights"),
    *("_feed_output_names", "_feed_output_shapes", "_feed_loss_fns"),
)


@contextmanager
def compiling() -> Iterator[None]:
    """Within the block, standalone models are compiled as in Keras 2.2."""
    methods: Methods = {
        "compile": compile_model,
        "reset_metrics": reset_metrics,
        "_make_train_function": _make_train_function,
        "_make_test_function": _make_test_function,
        "_make_predict_function": _make_predict_function,
    }
    getters = {name: partial(_stored, name) for name in _ATTRIBUTES}
    with (
        overriding(training_v1.Model, {**methods, **getters}),
        settable(training_v1.Model, {name: partial(_store, name) for name in _ATTRIBUTES}),
    ):
        yield


def _stored(name: str, model: Any) -> list[Any]:
    return vars(model).setdefault(name, [])


def _store(name: str, model: Any, value: Any) -> None:
    vars(model)[name] = value


def compile_model(
    model: Any,
    optimizer: Any,
    loss: Any = None,
    metrics: Any = None,
    loss_weights: Any = None,
    sample_weight_mode: Any = None,
    weighted_metrics: Any = None,
    target_tensors: Any = None,
    **session_options: Any,
) -> None:
    """Build the model's loss and metrics, or if it has no inputs yet, note how to do so."""
    # Set past Keras's tracking, which would wrap each list and look for weights in it.
    own = vars(model)
    own.update(
        optimizer=optimizers.get(optimizer),
        loss=loss or [],
        metrics=metrics or [],
        loss_weights=loss_weights,
        sample_weight_mode=sample_weight_mode,
        weighted_metrics=weighted_metrics,
        _target_tensors=target_tensors,
        _function_kwargs=session_options,
        **dict.fromkeys(["total_loss", "train_function", "test_function", "predict_function"]),
    )
    if model.outputs:
        build_objectives(model)


def build_objectives(model: Any) -> None:
    """Build the targets, `total_loss` and `metrics_tensors` of a model that `compile` set up."""
    own, names = vars(model), model.output_names
    lists = [*_ATTRIBUTES[1:], "targets", "metrics_tensors", "metrics_updates"]
    lists += ["stateful_metric_names", "stateful_metric_functions", "_feed_sample_weight_modes"]
    own.update({name: [] for name in lists}, metrics_names=["loss"])
    own["loss_functions"] = list(map(objectives.get_loss, _per_output(model.loss or None, names)))
    targets, modes = (
        _per_output(x, names) for x in (model._target_tensors, model.sample_weight_mode)
    )
    for index, (target, mode) in enumerate(zip(targets, modes, strict=True)):
        _add_target(model, index, target, mode)
    scored = [index for index, loss in enumerate(model.loss_functions) if loss is not None]
    factors, terms = _per_output(model.loss_weights, names), []
    with K.name_scope("loss"):
        for index in scored:
            with K.name_scope(f"{names[index]}_loss"):
                term = _mean(model, index, model.loss_functions[index], weighted=True)
            terms.append(term if factors[index] is None else factors[index] * term)
            if len(names) > 1:
                _report(model, f"{names[index]}_loss", term)
        terms += model.losses
        if not terms:
            raise ValueError(f"{model.name} has no loss. Give compile one, or call add_loss.")
        own["total_loss"] = sum(terms[1:], terms[0])
    with K.name_scope("metrics"):
        for index in scored:
            for given in _metrics_of(model.metrics, names, index):
                _add_metric(model, index, given, weighted=False)
            for given in _metrics_of(model.weighted_metrics, names, index):
                _add_metric(model, index, given, weighted=True)
    for layer in model._flatten_layers():
        for metric in layer._metrics:  # those of Keras 2.3's `add_metric`
            _report(model, metric.name, metric._call_result, stateful=metric)
    own["_collected_trainable_weights"] = list(model.trainable_weights)


def _per_output(given: Any, names: Sequence[str]) -> list[Any]:
    """Return one value for each output, from a list, a dict by name, or one value for all."""
    if isinstance(given, Mapping):
        if unknown := sorted(given.keys() - set(names)):
            raise ValueError(f"compile names the output {unknown[0]!r}. The outputs are {names}.")
        return [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        return [given] * len(names)
    if len(given) != len(names):
        raise ValueError(f"compile got the list {given}. Give one item for each of {names}.")
    return list(given)


def _metrics_of(metrics: Any, names: Sequence[str], index: int) -> list[Any]:
    if isinstance(metrics, Mapping):
        metrics = metrics.get(names[index])
    elif metrics and all(isinstance(each, list) for each in metrics):
        metrics = metrics[index]
    return tf.nest.flatten(metrics or [])


def _add_target(model: Any, index: int, target: Any, mode: str | None) -> None:
    """Add the target and sample weights of one output. A `target` tensor needs no feeding."""
    name, output, loss = (
        model.output_names[index],
        model.outputs[index],
        model.loss_functions[index],
    )
    weights = None
    if loss is not None and (target is None or is_placeholder(target)):
        if target is None:
            target = K.placeholder(ndim=K.ndim(output), dtype=output.dtype, name=f"{name}_target")
        weights = K.placeholder(ndim=2 if mode == "temporal" else 1, name=f"{name}_sample_weights")
        model._feed_targets.append(target)
        model._feed_sample_weights.append(weights)
        model._feed_sample_weight_modes.append(mode if mode == "temporal" else None)
        model._feed_output_names.append(name)
        model._feed_output_shapes.append(K.int_shape(output))
        model._feed_loss_fns.append(loss)
    model.targets.append(target)
    model.sample_weights.append(weights)


def _mean(model: Any, index: int, objective: Any, weighted: bool) -> tf.Tensor:
    """Return the batch's mean of a loss or metric of the output number `index`."""
    output, weights = model.outputs[index], model.sample_weights[index] if weighted else None
    mask = getattr(output, "_keras_mask", None)
    if isinstance(objective, keras.metrics.Metric):
        result = training_v1.training_utils_v1.call_metric_function
        return result(objective, model.targets[index], output, weights=weights, mask=mask)
    mean = objectives.weighted_masked_objective(objective)
    return mean(model.targets[index], output, weights, mask)


def _add_metric(model: Any, index: int, given: Any, weighted: bool) -> None:
    name, metric = objectives.named_metric(given, model.outputs[index], model.loss_functions[index])
    name = f"weighted_{name}" if weighted else name
    with K.name_scope("metric"):
        value = _mean(model, index, metric, weighted)
    is_stateful = isinstance(metric, keras.layers.Layer) and metric.stateful
    prefix = f"{model.output_names[index]}_" if len(model.outputs) > 1 else ""
    _report(model, prefix + name, value, stateful=metric if is_stateful else None)
    if is_stateful and not isinstance(metric, keras.metrics.Metric):
        model.metrics_updates.extend(metric.updates)


def _report(model: Any, name: str, value: tf.Tensor, stateful: Any = None) -> None:
    """Add `value` to what each batch returns, under `name` or else NAME_1, NAME_2 and so on."""
    candidates = [name, *(f"{name}_{n + 1}" for n in range(len(model.metrics_names)))]
    name = next(each for each in candidates if each not in model.metrics_names)
    model.metrics_names.append(name)
    model.metrics_tensors.append(value)
    if stateful is not None:
        model.stateful_metric_names.append(name)
        model.stateful_metric_functions.append(stateful)


def reset_metrics(model: Any) -> None:
    for metric in vars(model).get("stateful_metric_functions", ()):
        metric.reset_states()


def _function(
    model: Any, name: str, fed: list[Any], outputs: list[Any], updates: list[Any]
) -> None:
    """Set the model's function `name`. It takes its inputs, `fed`, and then the learning phase."""
    phase = K.learning_phase()
    inputs = [*model._feed_inputs, *fed, *([phase] if tf.is_tensor(phase) else [])]
    options = vars(model).get("_function_kwargs", {})
    vars(model)[name] = Function(inputs, outputs, updates, name=name, **options)


def _scoring_function(model: Any, name: str, updates: list[Any]) -> None:
    fed, outputs = model._feed_targets + model._feed_sample_weights, model.metrics_tensors
    _function(model, name, fed, [model.total_loss, *outputs], updates + model.metrics_updates)


def require_compiled(model: Any) -> None:
    if vars(model).get("total_loss") is None:
        raise RuntimeError(f"{model.name} is not compiled. Call its compile first.")


def _make_train_function(model: Any) -> None:
    require_compiled(model)
    if model.train_function is None:
        with model.total_loss.graph.as_default(), K.name_scope("training"):
            with K.name_scope(type(model.optimizer).__name__):
                steps = model.optimizer.get_updates(
                    params=model._collected_trainable_weights, loss=model.total_loss
                )
            _scoring_function(model, "train_function", [*model.updates, *steps])


def _make_test_function(model: Any) -> None:
    require_compiled(model)
    if model.test_function is None:
        with model.total_loss.graph.as_default():
            _scoring_function(model, "test_function", model.state_updates)


def _make_predict_function(model: Any) -> None:
    if vars(model).get("predict_function") is None:
        with model.outputs[0].graph.as_default():
            _function(model, "predict_function", [], list(model.outputs), model.state_updates)
