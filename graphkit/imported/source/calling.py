"""Calling a user's function in the way that its parameters ask for."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphkit.errors import InputError, name_some
from graphkit.imported.source.estimator import call_model_fn, is_model_fn
from graphkit.imported.source.placeholders import Placeholders
from graphkit.imported.source.returned import Returned, sort_returned
from graphkit.tf1_shim.estimators import MODES
from graphkit.tf1_shim.extra import has_extra

MODE_NAMES = ("is_training", "training")


def call_function(
    function: Callable[..., Any],
    fields: Placeholders,
    mode: str,
    params: Mapping[str, Any],
    label: str,
    conventions: int,
) -> Returned:
    """Call `function` with the `fields` and `params` that it names, and sort what it returns.

    `mode` is one of `MODES`, `label` names the function in errors, and `conventions` is
    `model.conventions`. Raise `MissingFields` if a required parameter is no field.
    """
    declared = inspect.signature(function).parameters.values()
    named = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if conventions > 1 and is_model_fn(named, fields):
        return call_model_fn(function, named, fields, mode, params, label)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in declared)
    if unknown := [] if takes_any else [name for name in params if name not in named]:
        raise InputError(f"model.params: {label} has no parameter {name_some(unknown)}.")
    wanted = [name for name in named if name not in MODE_NAMES and name not in params]
    fields.require((n for n in wanted if named[n].default is inspect.Parameter.empty), label)
    given = {name: tensor for name in wanted if (tensor := fields.get(name)) is not None}
    modes = {name: mode == MODES.TRAIN for name in named if name in MODE_NAMES}
    returned = function(**given, **modes, **params)
    if conventions == 1 or not has_extra():
        return sort_returned(returned, label)
    from graphkit.imported.source import keras_training

    if keras_training.is_model(returned):
        return keras_training.of_model(returned, fields, mode == MODES.TRAIN, label)
    own = sort_returned(returned, label)
    with own.graph.as_default():
        return keras_training.with_compiled(own, fields, mode == MODES.TRAIN, label)
