"""Whether a function builds the same model for inference as for training."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

from graphkit.errors import InputError
from graphkit.graphdef.model_graph import ModelGraph, VariableSpec
from graphkit.graphdef.nodes import Port, element_count
from graphkit.graphdef.program import Program

_NUMBER = re.compile(r"_[0-9]+(?=/|$)")
_LEAST_VALUES = 9  # a smaller array may well be a literal that depends on the mode


def require_same_variables(
    training: ModelGraph, inference: ModelGraph, used: Mapping[str, VariableSpec]
) -> None:
    """Raise InputError if a name in `used` means different variables in the two modes.

    `used` holds the variables that inference reads. Unnamed layers are numbered in the order of
    their creation, so an extra layer in one mode renames all later ones.
    """
    odd = {_NUMBER.sub("", n) for n in training.variables.keys() ^ inference.variables.keys()}
    for name, spec in used.items():
        if (other := training.variables.get(name)) is None:
            continue
        if other.shape != spec.shape or (
            _NUMBER.sub("", name) in odd and _is_renumbered(name, training, inference)
        ):
            raise InputError(
                f"The variable {training.describe(name)} of shape {list(other.shape or ())} in "
                f"training is a different variable in inference: {inference.describe(name)} of "
                f"shape {list(spec.shape or ())}. Give each variable or layer a name of its own."
            )


def require_same_constants(training: Program, inference: Program) -> None:
    """Raise InputError if one source line fills a constant array differently in the two modes.

    Random numbers from NumPy become constants, and each call of the model function gets new ones.
    """
    first, second = _arrays(training), _arrays(inference)
    differing = [
        name
        for origin, arrays in second.items()
        for content, name in arrays.items()
        if origin in first and content not in first[origin]
    ]
    if differing:
        raise InputError(
            f"The constant {inference.graph.describe_some(differing)} has other values in "
            "inference than in training. If NumPy draws it, give it a seed of its own, or keep it "
            "in a variable with trainable=False. If it is meant to differ, add "
            "--set model.mode_constants=true."
        )


def _is_renumbered(name: str, training: ModelGraph, inference: ModelGraph) -> bool:
    """Return whether the lines that make `name` in inference make another variable in training."""
    if not (training.code and inference.code):
        return False
    lines, plain = inference.code.callers(name), _NUMBER.sub("", name)

    def likeness(other: str) -> int:
        assert training.code
        pairs = zip(reversed(training.code.callers(other)), reversed(lines), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    own = likeness(name)
    alike = (other for other in training.variables if _NUMBER.sub("", other) == plain)
    return own < len(lines) and (not own or max(map(likeness, alike)) > own)


def _arrays(program: Program) -> dict[object, dict[bytes, str]]:
    """Map (source line, shape) to {bytes: op name} for a traced program's constant float arrays."""
    graph, found = program.graph, defaultdict[object, dict[bytes, str]](dict)
    for name in program.of_type(["Const"]) if graph.code else ():
        shape, dtype = graph.view.shape(Port(name)), graph.view.dtype(Port(name))
        if (
            graph.code
            and dtype
            and dtype.is_floating
            and (element_count(shape) or 0) >= _LEAST_VALUES
        ):
            content = program.nodes[name].attribute("value").tensor.tensor_content
            found[graph.code.place(name), shape][content] = name
    return found
