"""Which group a variable falls to."""

import pytest
import tensorflow.compat.v1 as tf

import graphkit
from graphkit.config import OptimizerOptions
from graphkit.graph.groups import classify_variables


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ([["fc/*"], ["*/weights"], []], "fc/weights is in both"),
        ([["fc"], []], "'fc' matches no variable.*'fc/\\*'"),
        ([["fc/*"]], "No group takes conv_fc/weights"),
        ([[], []], "g0, g1 all lack patterns"),
    ],
)
def test_a_variable_is_in_exactly_one_group(session, patterns, message):
    weights = {name: tf.get_variable(name, []) for name in ("fc/weights", "conv_fc/weights")}
    groups = [graphkit.Group(f"g{n}", own) for n, own in enumerate(patterns)]
    with pytest.raises(graphkit.InputError, match=message):
        classify_variables(weights, [], groups, OptimizerOptions())
