"""Calling an Estimator's `model_fn` as the Estimator would have."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.imported.source.placeholders import Placeholders
from graphkit.imported.source.returned import Returned, as_tensor, sort_returned
from graphkit.tf1_shim.estimators import MODES, estimator_api

_PARAMETERS = ("features", "labels", "mode", "params", "config")
_LABELS = "labels_"  # fields named so form a dictionary of labels


def _features(fields: Placeholders, names: Collection[str]) -> dict[str, Any]:
    """Return the features by name. Those that the code asks for are its fields, used or not."""

    # `fields` is no argument, because `tf.nest` rebuilds a dictionary from its items alone.
    class Features(dict[str, Any]):
        def __getitem__(self, name: str) -> Any:
            fields.require([name] if name not in self else [], "The model_fn")
            fields.given[name] = fields.specs.get(name)
            return super().__getitem__(name)

    return Features({name: fields.offer(name) for name in names})


class _Params(dict[str, Any]):
    """An Estimator's `params`, which may also be read as attributes, as `HParams` are."""

    def __missing__(self, name: str) -> Any:
        raise InputError(
            f"The model_fn reads params['{name}']. Give it as in --set model.params.{name}=VALUE, "
            "or name a dictionary or a function in its file as model.params_from."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def is_model_fn(parameters: Collection[str], fields: Placeholders) -> bool:
    """Return whether a function with these `parameters` is an Estimator's `model_fn`."""
    others = [name for name in parameters if name not in _PARAMETERS]
    has_second = "labels" in parameters or ("mode" in parameters and "mode" not in fields.specs)
    is_plain = any(name in fields.specs or name.endswith("training") for name in others)
    return "features" in parameters and has_second and not is_plain


def call_model_fn(
    function: Callable[..., Any],
    parameters: Collection[str],
    fields: Placeholders,
    mode: str,
    params: Mapping[str, Any],
    label: str,
) -> Returned:
    """Call a `model_fn` in `mode`, one of `MODES`, and return the parts of its `EstimatorSpec`.

    `label` names the function in errors.
    """
    fields.sees_all = True
    names = [name for name in fields.specs if name.startswith(_LABELS) and name != "labels_length"]
    single = fields.label(fields.specs)
    labelled = [single] if single else names
    if mode == MODES.EVAL and fields.only_predicts and "mode" in parameters:
        mode, fields.left_out_loss = MODES.PREDICT, True
    others = [name for name in fields.specs if name not in labelled]
    labels: Any = None
    if mode != MODES.PREDICT and labelled:
        labels = fields.get(single) if single else {n[len(_LABELS) :]: fields.get(n) for n in names}
    elif "mode" not in parameters:
        fields.require(["labels"], label)
    if "features" in others or (fields.as_one_tensor and len(others) == 1):
        features = fields.get("features" if "features" in others else others[0])
    else:
        features = _features(fields, others)
        fields.could_be_one_tensor = len(others) == 1
    given = {"features": features, "labels": labels, "mode": mode, "params": _Params(params)}
    if "config" in parameters:
        given["config"] = estimator_api().RunConfig()
    tf.train.get_or_create_global_step()
    spec = function(**{name: value for name, value in given.items() if name in parameters})
    if isinstance(spec, Mapping):
        return sort_returned(spec, label)
    if hasattr(spec, "as_estimator_spec"):
        spec = spec.as_estimator_spec()
    if not hasattr(spec, "eval_metric_ops"):
        raise InputError(f"{label} returns {type(spec).__name__}. Return an EstimatorSpec.")
    return _parts(spec, mode, "mode" in parameters, label)


def _parts(spec: Any, mode: str, has_modes: bool, label: str) -> Returned:
    """Return what an `EstimatorSpec` has for `mode`. Unless `has_modes`, one call serves all."""
    predictions = spec.predictions if mode == MODES.PREDICT or not has_modes else None
    if predictions is not None and not isinstance(predictions, Mapping):
        predictions = {"predictions": predictions}
    results = {name: as_tensor(value) for name, value in (predictions or {}).items()}
    if mode == MODES.PREDICT:
        return Returned(results)
    results["loss"] = tf.reshape(spec.loss, []) if spec.loss.shape.rank != 0 else spec.loss
    if mode == MODES.EVAL:
        streaming = {
            name: pair if isinstance(pair, tuple) else (pair.result(), tf.group(pair.updates))
            for name, pair in spec.eval_metric_ops.items()
        }
        is_raw = not _swaps_names(spec.scaffold)
        return Returned(
            results, streaming=streaming, predicts_apart=has_modes, ignores_averages=is_raw
        )
    _require_plain_hooks([*spec.training_hooks, *spec.training_chief_hooks], label)
    if spec.scaffold and spec.scaffold.init_fn:  # the values that it sets are recorded
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            spec.scaffold.init_fn(session)
    ops = {"train_op": getattr(spec.train_op, "op", spec.train_op)}
    return Returned(results, ops=ops, runs_only_ops=True)


def _swaps_names(scaffold: Any) -> bool:
    """Return whether a scaffold's Saver loads variables from other names, as for their averages."""
    listed = getattr(scaffold and scaffold.saver, "_var_list", None)
    pairs = listed.items() if isinstance(listed, Mapping) else ()
    return any(isinstance(v, tf.Variable) and v.op.name != name for name, v in pairs)


def _require_plain_hooks(hooks: Collection[Any], label: str) -> None:
    """Raise InputError for a hook that may change the training. TensorFlow's own mostly report."""
    own = [
        type(hook).__name__
        for hook in hooks
        if not type(hook).__module__.startswith("tensorflow") or "Feed" in type(hook).__name__
    ]
    if own:
        raise InputError(
            f"{label} trains with the hook {name_some(own)}, which may feed or run anything, and "
            "which graphkit cannot call. If it only reports, wrap the model_fn in one that returns "
            "spec._replace(training_hooks=[], training_chief_hooks=[])."
        )
