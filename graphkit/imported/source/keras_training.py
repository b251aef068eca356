"""Building what `fit` would for a compiled Keras model: its loss, metrics and update.

This module needs the extra `tf1`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.engine import training_utils_v1
from tf_keras.src.metrics.base_metric import MeanMetricWrapper

from graphkit.data.dataset import field_name
from graphkit.errors import InputError, name_some
from graphkit.imported.fields import LENGTH
from graphkit.imported.source.placeholders import MissingFields, Placeholders
from graphkit.imported.source.returned import Returned
from graphkit.tf1_shim.keras_layers import (
    Compiled,
    calls_of,
    compiled_models,
    frozen_weights,
    lacking_penalties,
    last_outputs,
)
from graphkit.tower.rewiring import ancestors

_INPUT_NAMES = ("x", "image", "images", "input", "inputs", "features", "data")


def is_model(value: Any) -> bool:
    return isinstance(value, keras.Model)


def of_model(model: Any, fields: Placeholders, training: bool, label: str) -> Returned:
    """Return the results of a Keras model that a function returned, or that a file held.

    Its inputs and targets are paired with `fields`. If it is compiled,
    the results include the loss and metrics, and if `training` there is the update. `label` names
    the model in errors.
    """
    fields.sees_all = True
    free = [name for name in fields.specs if not name.endswith(LENGTH)]
    if not model.inputs:  # a subclass, or a Sequential without a shape
        (name,) = _paired(["x"], free, fields, label, is_input=True)
        model._set_inputs(tf.cast(fields.get(name), keras.backend.floatx()), training=training)
        inputs, taken = {}, [name]
        for each in compiled_models(model.outputs[0].graph):
            if each.model is model:
                each.again()
    else:
        taken = _paired(model.input_names, free, fields, label, is_input=True)
        inputs = dict(zip(taken, model.inputs, strict=True))
    results = dict(zip(model.output_names, model.outputs, strict=True))
    every = compiled_models(model.outputs[0].graph)
    compiled = next((each for each in every if each.model is model), None)
    free = [name for name in free if name not in taken]
    if compiled is None or fields.only_predicts:
        fields.left_out_loss = fields.only_predicts
        return Returned(results, inputs)
    _require_no_adversary(compiled, every, label)
    scored = _scored(compiled, model.outputs, free, fields, label)
    made = replace(scored, results={**results, **scored.results}, inputs=inputs)
    return _with_update(made, compiled) if training else made


def with_compiled(returned: Returned, fields: Placeholders, training: bool, label: str) -> Returned:
    """Add to what a function `returned` the training of a Keras model that it compiled and used.

    A loss that the function returns takes the place of the compiled one. Nothing is added if the
    results have trainable weights outside that model, or if the function builds an update itself.
    """
    graph = returned.graph
    used = ancestors(*returned.results.values())
    frozen = set(frozen_weights(graph))
    weights = {v.op for v in tf.trainable_variables() if v.op in used and v.op.name not in frozen}
    every = compiled_models(graph)
    whole = [each for each in every if weights and weights <= {w.op for w in each.model.weights}]
    has_update = any("/update_" in op.name for op in graph.get_operations()) if whole else False
    if not whole or returned.ops or has_update:
        return returned
    compiled = whole[-1]
    _require_no_adversary(compiled, every, label)
    if "loss" in returned.results:
        made = returned
        if penalties := lacking_penalties(returned.results["loss"]):
            total = tf.add_n([returned.results["loss"], *map(tf.reduce_sum, penalties)])
            made = replace(returned, results={**returned.results, "loss": total})
    else:
        outputs = last_outputs(compiled.model, graph)
        seen = ancestors(*outputs)
        free = [name for name, tensor in fields.made.items() if tensor.op not in seen]
        if fields.only_predicts:
            fields.left_out_loss = True
            return returned
        scored = _scored(compiled, outputs, free, fields, label)
        made = replace(
            returned,
            results={**scored.results, **returned.results},
            streaming={**scored.streaming, **returned.streaming},
        )
    return _with_update(made, compiled) if training else made


def _paired(
    wanted: Sequence[str], free: Sequence[str], fields: Placeholders, label: str, is_input: bool
) -> list[str]:
    """Return the field among `free` for each of a model's `wanted` inputs or outputs.

    A field has the name of its input or output. If there is just one, a usual name will do, or
    being the only candidate. Without any data, the fields are named after `wanted`.
    """
    names = [field_name(name) for name in wanted]
    if not fields.specs or all(name in free for name in names):
        return names
    if len(names) == 1:
        labels = fields.label(free)
        others = [name for name in free if name not in (labels, "mask")]
        usual = [name for name in _INPUT_NAMES if name in free] if is_input else [labels]
        only = others if is_input else free
        if found := next(filter(None, [*usual, *(only if len(only) == 1 else ())]), None):
            return [found]
    raise MissingFields(label, [name for name in names if name not in free], fields.specs)


def _scored(
    compiled: Compiled,
    outputs: Sequence[tf.Tensor],
    free: Sequence[str],
    fields: Placeholders,
    label: str,
) -> Returned:
    """Return the compiled loss, with its penalties, and the metrics of the model's `outputs`.

    The targets are among the fields `free`.
    """
    model = compiled.model
    kept = [index for index, loss in enumerate(model.loss_functions) if loss]
    names = _paired([model.output_names[i] for i in kept], free, fields, label, is_input=False)
    terms, results, streaming = [], dict[str, Any](), dict[str, Any]()
    for index, name in zip(kept, names, strict=True):
        output, loss = outputs[index], model.loss_functions[index]
        fields.require([name], label)
        target = _target(fields.get(name), output, loss)
        # Standalone Keras clips probabilities, where tf.keras would find the logits behind them.
        scores = output * 1 if compiled.is_standalone else output
        try:
            term = _mean(loss.call(target, scores), output, compiled.is_standalone)
        except ValueError as error:
            raise InputError(
                f"The field '{name}' has the shape {target.shape[1:]}, which does not suit the "
                f"loss of {label} on an output of shape {output.shape[1:]}. Check the data."
            ) from error
        terms.append(term * model._loss_weights_list[index])
        prefix = f"{model.output_names[index]}_" if len(outputs) > 1 else ""
        results |= {f"{prefix}loss": term} if prefix else {}
        listed = (_metrics_of(metrics, model.output_names, index) for metrics in compiled.metrics)
        for given in chain.from_iterable(listed):
            key, value = _metric(given, target, output, loss, compiled.objects)
            (streaming if isinstance(value, tuple) else results)[prefix + key] = value
    total = tf.add_n(terms) if terms else 0 * tf.reduce_mean(outputs[0])
    results["loss"] = tf.add_n([total, *map(tf.reduce_sum, lacking_penalties(total, outputs))])
    return Returned(results, streaming=streaming)


def _metric(
    given: Any, target: tf.Tensor, output: tf.Tensor, loss: Any, objects: Mapping[str, Any]
) -> tuple[str, Any]:
    """Return the name of a metric as `compile` was `given` it, and its value for one batch.

    For a metric that is no mean over examples, such as AUC, the value is (its result, its update).
    `objects` are those of `Compiled`.
    """
    with keras.utils.custom_object_scope(objects):
        metric = training_utils_v1.get_metric_function(given, output.shape.as_list(), loss)
    if metric is keras.metrics.binary_accuracy:
        metric = objects.get("binary_accuracy", metric)
    name = given if isinstance(given, str) else getattr(given, "name", None) or given.__name__
    if isinstance(metric, MeanMetricWrapper):
        metric = partial(metric._fn, **metric._fn_kwargs)
    if isinstance(metric, keras.metrics.Metric):
        return name, (metric.result(), tf.group(metric.update_state(target, output)))
    return "accuracy" if name == "acc" else name, _mean(metric(target, output), output, True)


def _target(labels: tf.Tensor, output: tf.Tensor, loss: Any) -> tf.Tensor:
    """Return `labels` as `fit` would pass them, and as `to_categorical` would for class indices."""
    name = getattr(getattr(loss, "fn", None), "__name__", "")
    is_index = labels.dtype.is_integer and labels.shape.rank == output.shape.rank - 1
    if name == "categorical_crossentropy" and is_index:
        # A lookup refuses an index that is out of range, which `one_hot` would turn into zeros.
        return tf.gather(tf.eye(int(output.shape[-1]), dtype=output.dtype), labels)
    is_short = labels.shape.rank == output.shape.rank - 1
    return tf.cast(labels[..., None] if is_short else labels, output.dtype)


def _mean(values: tf.Tensor, output: tf.Tensor, over_mask: bool) -> tf.Tensor:
    """Return the mean of `values`, with those that the mask of `output` hides counted as zero.

    If `over_mask`, they are not counted at all.
    """
    values = tf.cast(values, output.dtype)
    if (mask := getattr(output, "_keras_mask", None)) is None:
        return tf.reduce_mean(values)
    mask = tf.cast(mask, values.dtype)
    return tf.reduce_mean(values * mask) / (tf.reduce_mean(mask) if over_mask else 1)


def _metrics_of(metrics: Any, output_names: Sequence[str], index: int) -> list[Any]:
    """Return the metrics of output number `index`, given `compile`'s argument in any form."""
    if isinstance(metrics, Mapping):
        metrics = metrics.get(output_names[index], [])
    elif metrics and all(isinstance(each, list) for each in metrics):
        metrics = metrics[index]
    return tf.nest.flatten(metrics or [])


def _with_update(returned: Returned, compiled: Compiled) -> Returned:
    """Return `returned` with the op that `fit` would run for its loss."""
    loss, model = returned.results["loss"], compiled.model
    used = ancestors(loss)
    weights = [weight for weight in compiled.weights if weight.op in used]
    with tf.name_scope("training"):
        update = tf.group(model.optimizer.get_updates(loss=loss, params=weights), model.updates)
    return replace(returned, ops={"fit": update}, runs_only_ops=True)


def _require_no_adversary(compiled: Compiled, every: Sequence[Compiled], label: str) -> None:
    """Raise InputError if another model trains weights that `compiled` keeps frozen, and judges by.

    A frozen model that comes before all the trained weights is a base, and no adversary.
    """
    trained = {weight.op for weight in compiled.weights}
    frozen = {weight.op for weight in compiled.model.weights} - trained

    def judges(other: Compiled) -> bool:
        own = {weight.op for weight in other.weights}
        calls = calls_of(other.model, other.weights[0].graph) if own & frozen else []
        return any((trained - own).intersection(ancestors(*outputs)) for outputs in calls)

    rivals = [each.model.name for each in every if not each.is_from_file and judges(each)]
    if rivals:
        raise InputError(
            f"{label} compiles {name_some(rivals)} as well as {compiled.model.name}, and only its "
            "training loop knew what each was fed. Compute both losses in the function, and call "
            "optimizer.get_updates(loss, weights) for each: they then take turns. If it is "
            "only a part that is not to train, do not compile it."
        )
