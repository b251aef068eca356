"""A user's model in a tower or a signature: its variables, a copy of its ops, and its loss."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.model_graph import VariableSpec
from graphkit.graphdef.program import Program
from graphkit.imported.blueprint import LOSS, METRIC, PENALTY, SCORED, Blueprint
from graphkit.imported.losses import named_loss
from graphkit.imported.options import LABEL
from graphkit.notices import warn
from graphkit.tower.context import Context
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.tower.regularization import TERM
from graphkit.tower.variables import shared_on_purpose, stored_name


def run_program(
    blueprint: Blueprint,
    program: Program,
    batch: Tensors,
    context: Context,
    also: Mapping[str, VariableSpec] | None = None,
) -> Tensors:
    """Build `program` on `batch` in the current graph, and return its results by name.

    Its variables are created or reused, as are the further ones in `also`. In training, its writes
    to variables are registered with `context`. `batch` is keyed by field name, `also` by variable
    name, and the result like `program.results`.
    """
    graph = program.graph
    specs = {**(also or {}), **{name: graph.variables[name] for name in program.variables}}
    with shared_on_purpose():
        variables = {
            name: tf.cast(context.step, spec.dtype)
            if name in graph.steps
            else _variable(name, spec)
            for name, spec in specs.items()
        }
    with tf.name_scope("model"):
        inputs = {name: tf.cast(batch[name], blueprint.dtype(name)) for name in program.inputs}
        copy = copy_program(
            program, inputs, variables, context.seed, context.position, context.compute_dtype
        )
    for name, value in copy.updates.items() if context.training else ():
        context.update(variables[name], value)
    return copy.results


def score(blueprint: Blueprint, results: Tensors, batch: Tensors) -> TowerOutput:
    """Return the losses and metrics, given the `results` of a `Blueprint.training` program.

    A named loss, such as cross-entropy, is computed here against the label in `batch`. The losses
    are scalars: "loss" alone, or "data_loss" and the sum of the penalties if there are any. The
    metrics have the blueprint's names, plus "accuracy" for a named cross-entropy.
    """
    metrics = {n.removeprefix(METRIC): t for n, t in results.items() if n.startswith(METRIC)}
    loss = results[LOSS]
    if blueprint.loss_kind:
        scores = _shaped_like(loss, results[SCORED]) if SCORED in results else loss
        loss, measured = named_loss(blueprint.loss_kind, scores, batch[LABEL])
        metrics |= measured
    elif loss.shape.rank != 0:
        if loss.shape.rank:
            warn("The loss has several values. Their mean is taken, and not TensorFlow's sum.")
        loss = tf.reduce_mean(loss) if loss.shape.rank else tf.reshape(loss, [])
    penalties = [
        tf.reduce_sum(tf.cast(t, tf.float32)) for n, t in results.items() if n.startswith(PENALTY)
    ]
    if not penalties:
        return TowerOutput({"loss": loss}, metrics)
    # An underscore keeps these names apart from the model's own metrics.
    data_loss, penalty = (f"{name}_" if name in metrics else name for name in ("data_loss", TERM))
    return TowerOutput({data_loss: loss, penalty: tf.add_n(penalties)}, metrics)


def _shaped_like(logits: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    """Reshape `logits` to the shape of `output`, the probabilities that were made from them."""
    return tf.ensure_shape(tf.reshape(logits, tf.shape(output)), output.shape)


def _variable(name: str, spec: VariableSpec) -> tf.Variable:
    """Create or reuse the variable `name`, with a zero initialiser.

    Its real value comes from `starting_values` or a checkpoint, and so stays out of the graph.
    """
    if spec.shape is None or None in spec.shape:
        raise InputError(f"The variable {name} has no fixed shape. Give it one.")
    zeros = tf.zeros_initializer()
    variable = tf.get_variable(name, spec.shape, spec.dtype, zeros, trainable=spec.trainable)
    if stored_name(variable) != name:
        raise InputError(
            f"The variable {name} has the name of a field or of one of graphkit's ops. Rename it."
        )
    return variable
