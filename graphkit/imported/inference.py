"""A user's model in inference mode: its signatures, and its scores and pictures on a data set."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays, Field, representative, spread
from graphkit.data.strings import STRING
from graphkit.graphdef.copying import Copy
from graphkit.graphdef.program import Program
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.cautions import warn_about_inference
from graphkit.imported.data.class_numbers import (
    require_all_classes,
    require_fitting_order,
    require_one_order,
)
from graphkit.imported.data.examples import Examples
from graphkit.imported.fields import declared_fields, fitted_fields
from graphkit.imported.losses import baseline_scores
from graphkit.imported.options import LABEL, ImportedConfig
from graphkit.imported.pixels import (
    require_pixel_fields,
    require_pixel_ranges,
    require_unflattened_order,
)
from graphkit.imported.running import NOISE_SEED, Batches, load_batch
from graphkit.imported.samples import SHOWN, is_picture, picture_rows
from graphkit.imported.towers import inference_variables, run_program, score
from graphkit.imported.training.carrying import stored_step
from graphkit.notices import Notice, notify
from graphkit.stage.base import Evaluation, Model, Signature
from graphkit.stage.scores import by_batch
from graphkit.tower.call import tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.output import Tensors
from graphkit.weights.reader import open_weights

#: Given the input tensors by field name and a `Context`, returns the result tensors by name.
Build = Callable[[Tensors, Context], Tensors]
_CLASSES_TRIED = 512  # examples on which the order of class folders is tested
_NAMED_LIKE_SCORES = re.compile("logit|prob|score|softmax|pred", re.IGNORECASE)
_FIND_NAN = ("IsNan", "IsFinite", "IsInf")  # a model with these ops expects missing values
_BASELINE_VALUES = 2**22  # the most label values to read for a baseline


@dataclass(frozen=True)
class Inference:
    """An inference `blueprint` under `config`.

    `foreign` is the file of the weights if another program wrote them, and is read for its step.
    """

    blueprint: Blueprint
    config: ImportedConfig
    foreign: Path | None

    def run(self, program: Program, batch: Tensors, context: Context) -> Tensors:
        """Build one of the blueprint's programs on `batch`, by field name; return its results."""
        return self._copy(program, batch, context, {}).results

    def signature(self, program: Program, fields: Mapping[str, Field], build: Build) -> Signature:
        """Return a signature that takes `fields`, and builds `program` by `build`.

        A program with random ops gets the further input `NOISE_SEED`.
        """
        blueprint = self.blueprint
        if not (blueprint.streaming and program is blueprint.totals):  # whose job is to write
            warn_about_inference(program)
        inputs = {name: ((blueprint.batch, *f.shape), f.dtype) for name, f in fields.items()}
        if program.random_ops:
            inputs[NOISE_SEED] = ((), "int64")

        def seeded(batch: Tensors, context: Context) -> Tensors:
            context.position = batch.get(NOISE_SEED, 0)
            return build(batch, context)

        return Signature(f"{[*program.results, *program.writes]} of {inputs}", inputs, seeded)

    def fitted(self, data: Examples, names: Sequence[str]) -> Examples:
        """Return `data` loading the fields `names`, in the shapes and types of the model."""
        options = self.config.model
        require_pixel_fields({*data.stored, *self.config.data.fields}, options.pixels)
        declared = data.as_declared(declared_fields(self.config))
        available = {name: field for name, field in declared.items() if name in data.stored}
        data = data.with_fields(fitted_fields(names, self.blueprint, available, data.image_fields))
        if options.conventions > 1:
            require_pixel_ranges(self.blueprint, data, options.pixels)
        require_unflattened_order(self.blueprint, data)
        if data.remark and data.image_fields & data.fields.keys():
            notify(Notice(data.remark, warning=False))
        return data

    def batches(
        self, model: Model, program: Program, data: Examples, build: Build | None = None
    ) -> Batches:
        """Return a runner of `program` over `data`, as `fitted`. `build` defaults to `run`."""
        signature = self.signature(program, data.fields, build or partial(self.run, program))
        fixed = self.blueprint.batch
        size = fixed or self.config.tower_batch_size
        takes_nan = any(node.op in _FIND_NAN for node in program.graph.view.nodes.values())
        return Batches(model, signature, data, data.fields, size, fixed is not None, takes_nan)

    def evaluate(self, model: Model, data: Examples, indices: list[int], metric: str) -> Evaluation:
        """Score the examples at `indices` in `data`. Each batch's `metric` is kept as well."""
        blueprint, program = self.blueprint, self.blueprint.scoring

        def build(batch: Tensors, context: Context) -> Tensors:
            return tower_scalars(score(blueprint, self.run(program, batch, context), batch))

        numbering = data.numbering if LABEL in blueprint.fields_of(program) else None
        if numbering == "sorted":
            require_one_order(data.options.classes, blueprint.graph.label)
        scored = self.fitted(data, blueprint.fields_of(program))
        if numbering:
            self._require_fitting_classes(model, data)
        batches = self.batches(model, program, scored, build).scalars(indices)
        means, scores = by_batch(metric, scored, batches)
        metrics = {**means, **self._streamed(model, data, indices)}
        baseline, protocol = self._baseline(scored, indices, metrics)
        pictures = self._pictures(model, data, indices)
        return Evaluation(metrics, baseline, protocol, pictures, examples=scores)

    def _copy(self, program: Program, batch: Tensors, context: Context, values: Tensors) -> Copy:
        """Build a program as `run` does, with `values`, by name, for some of its variables."""
        options, step = self.config.model, None
        if not options.sources and self.foreign and program.graph.steps & {*program.variables}:
            step = stored_step(program.graph, open_weights(self.foreign))
        elif not options.sources or options.conventions == 1:
            step = 0
        variables = {**inference_variables(program, step, values), **values}
        return run_program(self.blueprint, program, batch, context, options, variables)

    def _require_fitting_classes(self, model: Model, data: Examples) -> None:
        """Raise InputError if the model's first output shows that it numbers `data` otherwise.

        That needs an output of class scores, [B, classes].
        """
        blueprint, classes = self.blueprint, data.options.classes
        name, port = next(iter(blueprint.outputs.items()), ("", None))
        shape = port and blueprint.graph.view.shape(port)
        if not shape or len(shape) != 2 or not shape[1]:
            return
        # Without a named loss, the output need not be the scores.
        if blueprint.loss_kind or _NAMED_LIKE_SCORES.search(name):
            require_all_classes(classes, shape[1], blueprint.graph.label)
        if shape[1] == len(classes):
            program, chosen = blueprint.predicting, representative(len(data), _CLASSES_TRIED)
            batches = self.batches(model, program, self.fitted(data, program.inputs))
            scores = np.concatenate([outputs[name] for outputs in batches.results(chosen)])
            field = {LABEL: data.stored[LABEL]}
            labels = load_batch(data.with_fields(field), field, chosen)[LABEL]
            require_fitting_order(classes, labels, scores.argmax(1), blueprint.graph.label)

    def _streamed(self, model: Model, data: Examples, indices: Sequence[int]) -> dict[str, float]:
        """Return the scalar metrics that sum over batches, such as an AUC, by name.

        `indices` are the positions in `data` of the examples to score.
        """
        blueprint = self.blueprint
        if not blueprint.streaming:
            return {}
        adding, reading, specs = blueprint.totals, blueprint.streamed, blueprint.graph.variables

        def add(batch: Tensors, context: Context) -> Tensors:
            zeros = {name: tf.zeros(specs[name].shape, specs[name].dtype) for name in adding.writes}
            return self._copy(adding, batch, context, zeros).updates

        sums = self.batches(model, adding, self.fitted(data, adding.inputs), add).sums(indices)
        names = {f"total_{index}": name for index, name in enumerate(sums)}

        def read(totals: Tensors, context: Context) -> Tensors:
            own = {name: tf.cast(totals[key], specs[name].dtype) for key, name in names.items()}
            return self._copy(reading, {}, context, own).results

        inputs = {key: (sums[name].shape, "float64") for key, name in names.items()}
        totals = {key: sums[name] for key, name in names.items()}
        values = model.run(Signature(f"{list(reading.results)} of totals", inputs, read), totals)
        return {name: float(value) for name, value in values.items() if not np.ndim(value)}

    def _pictures(self, model: Model, data: Examples, indices: Sequence[int]) -> list[Arrays]:
        """Return rows of the model's outputs that are pictures, after the examples' own.

        They are for a few of `indices`, positions in `data`. The result is [] if there are none.
        """
        blueprint, view = self.blueprint, self.blueprint.graph.view
        outputs = [name for name, port in blueprint.outputs.items() if is_picture(view.shape(port))]
        if not outputs:
            return []
        program, chosen = blueprint.predicting, [indices[i] for i in spread(len(indices), SHOWN)]
        shown = [name for name, port in blueprint.inputs.items() if is_picture(view.shape(port))]
        data = self.fitted(data, [*program.inputs, *(n for n in shown if n in data.stored)])
        made = next(self.batches(model, program, data).results(chosen))
        given = {f"{n} (data)": array for n, array in load_batch(data, data.fields, chosen).items()}
        return picture_rows(given | {name: made[name][: len(chosen)] for name in outputs})

    def _baseline(
        self, data: Examples, indices: list[int], metrics: Mapping[str, float | None]
    ) -> tuple[dict[str, float], str]:
        """Return a constant predictor's scores on `indices`, and a description of the protocol.

        The scores are empty without labels, or if there is no named loss and `metrics` has no
        accuracy. `indices` are positions in `data`, and `metrics` holds the model's own scores by
        name. The returned scores are "loss", "accuracy" or both.
        """
        protocol = f"Means over {len(indices)} examples."
        kind = self.blueprint.loss_kind
        if LABEL not in data.fields or not (kind or "accuracy" in metrics):
            return {}, protocol
        field = {LABEL: data.fields[LABEL]}
        if field[LABEL].varies or field[LABEL].dtype == STRING:  # padding would count as labels
            return {}, protocol
        chosen = representative(len(indices), max(1, _BASELINE_VALUES // field[LABEL].least_size))
        labels = load_batch(data.with_fields(field), field, [indices[i] for i in chosen])[LABEL]
        scores, answer = baseline_scores(kind, labels)
        return scores, f"{protocol} The baseline predicts {answer}." if scores else protocol
