"""A user's model in a tower or a signature: its variables, a copy of its ops, and its loss."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.copying import Copy, copy_program
from graphkit.graphdef.model_graph import VariableSpec
from graphkit.graphdef.program import Program
from graphkit.imported.blueprint import LOSS, METRIC, PENALTY, SCORED, Blueprint
from graphkit.imported.losses import named_loss
from graphkit.imported.options import LABEL, ImportedConfig, ModelOptions
from graphkit.imported.pixels import normalised
from graphkit.imported.training.global_step import FIRST_STEP, STEPS_DONE, training_step
from graphkit.imported.training.rule import PASS
from graphkit.imported.training.step import Step
from graphkit.imported.training.turns import TERM, Turns
from graphkit.tower.context import Context
from graphkit.tower.output import SHOWN_LOSS, Tensors, TowerOutput
from graphkit.tower.regularization import TERM as REGULARIZATION
from graphkit.tower.variables import (
    SLOTS,
    STATISTICS,
    UNUSED_AVERAGES,
    shared_on_purpose,
    stored_name,
)

_COUNTER = VariableSpec((), tf.int64, False)


def run_program(
    blueprint: Blueprint,
    program: Program,
    batch: Tensors,
    context: Context,
    options: ModelOptions,
    variables: Mapping[str, tf.Variable | tf.Tensor],
) -> Copy:
    """Build `program` on `batch` in the current graph, and return its results and writes.

    `batch` is keyed by field name. `variables` has at least those of the program, by name, and for
    the graph's step any integer scalar.
    """
    graph = program.graph
    steps = {
        n: tf.cast(variables[n], graph.variables[n].dtype) for n in graph.steps & variables.keys()
    }
    with tf.name_scope("model"):
        inputs = {
            name: tf.cast(
                normalised(name, batch[name], options.pixels.get(name)), blueprint.dtype(name)
            )
            for name in program.inputs
        }
        return copy_program(
            program,
            inputs,
            {**variables, **steps},
            context.seed,
            context.position,
            context.compute_dtype,
            portable_noise=not context.training and options.conventions > 1,
        )


def inference_variables(
    program: Program, step: int | None, besides: Collection[str]
) -> dict[str, tf.Variable | tf.Tensor]:
    """Create or reuse the variables of an inference `program`, `besides` some; return them by name.

    The graph's step becomes the constant `step`, or if that is None the statistic `STEPS_DONE`.
    """
    graph = program.graph
    with shared_on_purpose():
        return {
            name: _variable(name, graph.variables[name])
            if name not in graph.steps
            else _variable(STEPS_DONE, _COUNTER)
            if step is None
            else tf.constant(step, tf.int64)
            for name in program.variables
            if name not in besides
        }


def training_tower(
    step: Step, turns: Turns, batch: Tensors, context: Context, config: ImportedConfig
) -> TowerOutput:
    """Build the forward pass of the turn `context.turn` on `batch`, which is keyed by field name.

    The first call creates all variables, the rules' slots included.
    """
    blueprint, plan = step.blueprint, turns.plans[context.turn or next(iter(turns.plans))]
    is_current = config.model.conventions > 1
    slots = {**turns.slots, **({FIRST_STEP: _COUNTER} if turns.reads_step and is_current else {})}
    with shared_on_purpose():
        variables = {
            name: _variable(name, spec, STATISTICS if name in turns.also_written else None)
            for name, spec in step.variables.items()
        }
        for name, spec in slots.items():
            variables[name] = _variable(turns.stored_as.get(name, name), spec, SLOTS)
        for name in () if step.uses_averages else slots:
            tf.add_to_collection(UNUSED_AVERAGES, name)
        steps = blueprint.graph.steps
        counts = is_current and not steps.isdisjoint(step.used_in_inference)
        own_step = training_step(context.step, variables, step.stride)
        if counts:
            context.update(_variable(STEPS_DONE, _COUNTER), own_step + step.stride)
    given = {**variables, **dict.fromkeys(steps, own_step)}
    seeded = replace(context, seed=config.seed) if turns.share_noise else context
    copy = run_program(blueprint, plan.program, batch, seeded, config.model, given)
    for name, value in copy.updates.items():
        context.update(variables[name], value)
    results = copy.results
    if not (plan.rule and plan.rule.passes):
        return score(blueprint, results, batch)
    measured = {name: results[name] for name in plan.rule.measured}
    if step.replaces_loss:
        output = score(blueprint, results, batch)
        total = tf.add_n([tf.cast(term, tf.float32) for term in output.losses.values()])
        return replace(output, outputs={f"{PASS}0": total, **measured})

    losses = [_minimised(results, n, plan.term_factors) for n in range(len(plan.rule.passes))]
    mean = tf.add_n([tf.cast(loss, tf.float32) for loss in losses]) / len(losses)
    metrics = _metrics(results)
    if LOSS in results:
        shown = score(blueprint, results, batch).losses.values()
        metrics[SHOWN_LOSS] = tf.add_n([tf.cast(term, tf.float32) for term in shown])
    elif plan.shown_pass is not None and len(turns.plans) > 1:
        metrics[SHOWN_LOSS] = mean
    outputs = {f"{PASS}{number}": loss for number, loss in enumerate(losses)}
    return TowerOutput({"loss": mean}, metrics, outputs=outputs | measured)


def _minimised(results: Tensors, number: int, factors: Mapping[str, float]) -> tf.Tensor:
    """Return the scalar loss of backward pass `number`, for one share of a batch.

    The engine takes the mean over shares, so a term that sums over the batch is scaled up by their
    number. `factors` has that for each term, by its key in `results`.
    """
    loss = tf.reduce_sum(results[f"{PASS}{number}"])
    names = [
        n for n in factors if n.startswith(f"{TERM}{number}/") and results[n].dtype.is_floating
    ]
    terms = [results[name] for name in names]
    slopes = tf.gradients(loss, terms, stop_gradients=terms) if terms else []
    lacking = [
        (factors[name] - 1) * tf.cast(tf.reduce_sum(tf.stop_gradient(slope) * term), loss.dtype)
        for name, term, slope in zip(names, terms, slopes, strict=True)
        if slope is not None and factors[name] != 1
    ]
    return tf.add_n([loss, *lacking]) if lacking else loss


def _metrics(results: Tensors) -> dict[str, tf.Tensor]:
    return {n.removeprefix(METRIC): t for n, t in results.items() if n.startswith(METRIC)}


def score(blueprint: Blueprint, results: Tensors, batch: Tensors) -> TowerOutput:
    """Return the losses and metrics, given the `results` of a `Blueprint.training` program.

    A named loss, such as cross-entropy, is computed here against the label in `batch`. The losses
    are scalars: "loss" alone, or "data_loss" and the sum of the penalties if there are any. The
    metrics have the blueprint's names, plus "accuracy" for a named cross-entropy.
    """
    metrics = _metrics(results)
    loss = results[LOSS]
    if blueprint.loss_kind:
        scores = _shaped_like(loss, results[SCORED]) if SCORED in results else loss
        loss, measured = named_loss(blueprint.loss_kind, scores, batch[LABEL])
        metrics |= measured
    elif loss.shape.rank != 0:
        loss = tf.reduce_mean(loss) if loss.shape.rank else tf.reshape(loss, [])
    penalties = [
        tf.reduce_sum(tf.cast(t, tf.float32)) for n, t in results.items() if n.startswith(PENALTY)
    ]
    if not penalties:
        return TowerOutput({"loss": loss}, metrics)
    # An underscore keeps these names apart from the model's own metrics.
    data_loss, penalty = (
        f"{name}_" if name in metrics else name for name in ("data_loss", REGULARIZATION)
    )
    return TowerOutput({data_loss: loss, penalty: tf.add_n(penalties)}, metrics)


def _shaped_like(logits: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    """Reshape `logits` to the shape of `output`, the probabilities that were made from them."""
    return tf.ensure_shape(tf.reshape(logits, tf.shape(output)), output.shape)


def _variable(name: str, spec: VariableSpec, collection: str | None = None) -> tf.Variable:
    """Create or reuse the variable `name`, with a zero initialiser and in a further `collection`.

    Its real value comes from `starting_values` or a checkpoint, and so stays out of the graph.
    """
    if spec.shape is None or None in spec.shape:
        raise InputError(f"The variable {name} has no fixed shape. Give it one.")
    zeros = tf.zeros_initializer()
    collections = [tf.GraphKeys.GLOBAL_VARIABLES, *filter(None, [collection])]
    trainable = spec.trainable and not collection
    variable = tf.get_variable(
        name, spec.shape, spec.dtype, zeros, trainable=trainable, collections=collections
    )
    if stored_name(variable) != name:
        raise InputError(
            f"The variable {name} has the name of a field or of one of graphkit's ops. Rename it."
        )
    return variable
