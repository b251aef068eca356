"""Calling a user's function in the way that its parameters ask for."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphkit.imported.placeholders import Placeholders
from graphkit.imported.returned import Returned, sort_returned

MODE_NAMES = ("is_training", "training")


def call_function(
    function: Callable[..., Any],
    fields: Placeholders,
    training: bool,
    params: Mapping[str, Any],
    label: str,
) -> Returned:
    """Call `function` with the `fields` that its parameters name, and sort what it returns.

    `training` is passed as `is_training` or `training`, and `label` names the function in errors.
    Raise `MissingFields` if a required parameter is no field.
    """
    declared = inspect.signature(function).parameters.values()
    named = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    wanted = [name for name in named if name not in MODE_NAMES]
    fields.require((n for n in wanted if named[n].default is inspect.Parameter.empty), label)
    given = {name: tensor for name in wanted if (tensor := fields.get(name)) is not None}
    returned = function(**given, **{name: training for name in named if name in MODE_NAMES})
    return sort_returned(returned, label)
