"""The stage that `--stage FILE.py:FUNCTION` and a saved graph both become."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import OptimizerOptions, with_settings
from graphkit.config.resolve import describe_unused
from graphkit.data.dataset import Arrays, DataReport, Field, Splits, indices_to_score
from graphkit.errors import InputError, name_some
from graphkit.formats.outputs import Outputs, is_output
from graphkit.imported.blueprint import Blueprint, changed_files, read_blueprint
from graphkit.imported.cautions import warn_about_inference
from graphkit.imported.data.class_numbers import require_one_order
from graphkit.imported.data.examples import Examples
from graphkit.imported.data.overlap import trained_among
from graphkit.imported.data.sources import Sources
from graphkit.imported.fields import declared_fields, fitted_fields
from graphkit.imported.inference import Inference
from graphkit.imported.options import DEFAULT_BATCH, LABEL, ImportedConfig, stored_dtype
from graphkit.imported.pixels import (
    require_pixel_fields,
    require_pixel_ranges,
    require_unflattened_order,
)
from graphkit.imported.running import write_outputs
from graphkit.imported.saved import SavedModel
from graphkit.imported.source.function import FunctionModel
from graphkit.imported.towers import score, training_tower
from graphkit.imported.training.carrying import carried_values
from graphkit.imported.training.global_step import FIRST_STEP
from graphkit.imported.training.open_questions import require_known_optimisers, require_settled
from graphkit.imported.training.step import Step, plan_step
from graphkit.imported.training.turns import Turns, plan_turns
from graphkit.notices import warn
from graphkit.stage.base import Evaluation, Group, Model, Signature, Stage
from graphkit.stage.names import is_saved_graph
from graphkit.stage.turns import Turn
from graphkit.tower.context import Context
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.weights.base import Weights
from graphkit.weights.hdf5 import is_keras_model
from graphkit.weights.reader import open_weights

Fields = Mapping[str, Field]


class ImportedStage(Stage[ImportedConfig, Examples]):
    """The stage that trains and runs a user's own model function or saved graph."""

    config_class = ImportedConfig

    def __init__(self, config: ImportedConfig) -> None:
        super().__init__(config)
        is_graph = is_saved_graph(config.stage) and not is_keras_model(Path(config.stage))
        self._model = (SavedModel if is_graph else FunctionModel)(config)
        self._kept: Blueprint | None = None
        self._steps: dict[Blueprint, Step] = {}
        #: Another program's weights, whose step the model reads in inference.
        self._foreign: Path | None = None

    # Training

    def settings_from_data(self) -> Mapping[str, Any]:
        config, sources = self.config, self._sources
        step = self._plan(sources.fields)
        fields = fitted_fields(step.fields, step.blueprint, sources.fields, sources.image_fields)
        data = sources.whole(fields)  # this refuses implausible sizes before they become settings
        if data.numbering == "sorted" and LABEL in fields and self._keeps_a_foreign_head():
            require_one_order(sources.classes, step.blueprint.graph.label)
        settings: dict[str, Any] = {
            "data.fields": {
                n: {"shape": f.shape, "dtype": stored_dtype(sources.fields[n])}
                for n, f in fields.items()
            },
            "data.classes": sources.classes,
            "model.sources": sorted(
                {*step.blueprint.sources, *self._inference(sources.fields).sources}
            ),
        }
        if self._inference(sources.fields).loss is not None:
            settings |= sources.split_settings(fields)
        settings["model.own_optimizer"] = bool(step.blueprint.turns)
        require_known_optimisers(step, config)
        if not step.blueprint.turns:  # the defaults now count, so the run's config shows them
            idle = config.optimizer.idle_settings() if config.model.own_optimizer is None else {}
            for text in describe_unused(
                {f"optimizer.{k}": idle[k] for k in idle if k in config.optimizer.given}
            ):
                warn(text)
            defaults = OptimizerOptions().model_dump()
            settings |= {
                f"optimizer.{k}": defaults[k]
                for k in defaults.keys() - config.optimizer.model_fields_set
            }
        require_pixel_fields(fields, config.model.pixels)
        require_unflattened_order(step.blueprint, data)
        if config.model.conventions > 1:
            require_pixel_ranges(step.blueprint, data, config.model.pixels)
        if stale := self._stale_statistics(step):
            warn(
                f"Training does not update {name_some(stale, 3)}, so this run keeps the graph's "
                "batch statistics and dropout in inference, as model.as_built=true does. To use "
                "the stored statistics anyway, name them in optimizer.freeze."
            )
            settings["model.as_built"] = True
        if step.blueprint.batch_is_built_in:
            settings["model.batch_size"] = step.blueprint.batch
        size = settings.get("model.batch_size", config.model.batch_size)
        if size and config.train.batch_size is None and config.tower_batch_size == DEFAULT_BATCH:
            settings["train.batch_per_tower"] = size
        return settings

    def fields(self) -> Fields:
        declared = declared_fields(self.config)
        if self._kept:
            return fitted_fields(list(declared), self._kept, declared)
        step = self._plan(declared)
        return fitted_fields(step.fields, step.blueprint, declared)

    def training_data(self) -> Splits[Examples]:
        fields = self.fields()
        if self._inference(fields).loss is not None:
            return self._sources.splits(fields)
        warn("The model returns no loss when is_training is false, so there is no validation.")
        return Splits(self._sources.whole(fields))

    def check_data(self, quick: bool) -> DataReport:
        return self._sources.check(self.fields(), quick)

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        if not context.training:
            blueprint = self._inference(self.fields(), context.batch_size)
            run = Inference(blueprint, self.config, self._foreign).run
            output = score(blueprint, run(blueprint.scoring, batch, context), batch)
            outputs = blueprint.outputs and run(blueprint.predicting, batch, context)
            return replace(output, outputs=outputs)
        step = self._plan(self.fields())
        self._require_batch(step.blueprint)
        for program in self._inference(self.fields()).programs[:1]:
            warn_about_inference(program)
        return training_tower(step, self._turns, batch, context, self.config)

    def turns(self) -> Sequence[Turn]:
        plans = self._turns.plans
        return [plans[name].turn if name in plans else Turn(name) for name in self._turns.names]

    def groups(self) -> Sequence[Group]:
        own = self.config.model.groups.items()
        named = [Group(name, group.patterns, group.rate_multiplier) for name, group in own]
        return [*named, Group("rest" if named else "all")]

    def starting_values(self) -> Arrays:
        fields, turns = self.fields(), self._turns
        step = self._plan(fields)
        fresh = [name for name in turns.slots if name not in self._carried]
        known = step.blueprint.own.averaged if step.blueprint.own else {}
        averaged = {name: known[name] for name in fresh if known.get(name) in step.variables}
        fresh = [name for name in fresh if name not in averaged]
        values = dict(self._model.starting_values(fields, list(step.variables), fresh))
        values |= {name: values[weight] for name, weight in averaged.items()}
        return turns.as_stored(values | turns.adjusted(values, is_fresh=True))

    def initial_weights(self) -> Arrays:
        values = {
            n: v for n, v in self._carried.items() if n != FIRST_STEP or self._turns.reads_step
        }
        return self._turns.as_stored(values | self._turns.adjusted(values, is_fresh=False))

    def convert_weights(self, weights: Arrays) -> Arrays:
        # A run's weights have the right names, and its graph may be gone.
        is_foreign = not (isinstance(weights, Weights) and weights.record)
        if is_foreign and isinstance(weights, Weights):
            self._foreign = weights.path
            if isinstance(self._model, FunctionModel) and weights.path.absolute() == Path(
                self.config.stage
            ):
                return self._model.file_weights()
        if is_foreign and isinstance(self._model, SavedModel):
            return self._model.renamed(weights)
        return weights

    # Running without the model's source

    def model_file(self) -> bytes | None:
        blueprint = self._inference(self.fields())
        return blueprint.serialized(self._graph_settings())

    def use_model_file(self, path: Path) -> None:
        blueprint, settings = read_blueprint(path)
        if isinstance(self._model, SavedModel):  # model files from graphkit 0.1.0 lack the key
            settings = {"as_built": True, **settings}
        now = self._graph_settings()
        has_settings = all(now.get(key) == value for key, value in settings.items())
        has_source = not changed_files(self.config.model.sources, blueprint.sources)
        self._kept = blueprint if has_settings and has_source else None

    def settle_resume(self, stored: ImportedConfig) -> Collection[str]:
        changed = changed_files(stored.model.sources, self.config.model.sources)
        if changed and not self.config.model.accept_changes:
            raise InputError(
                f"The model's source has changed since the checkpoint, in {name_some(changed)}. "
                "Restore it; or go on with the changed model by --set model.accept_changes=true; "
                "or start a new run from these weights with --init-from."
            )
        # A run that crushed its pictures can only go on once it is given their levels.
        levels = [] if stored.data.levels else ["data.levels"]
        return ["model.root", "model.sources", "model.accept_changes", *levels]

    # Using a trained model

    def with_changes(self, settings: Mapping[str, Any]) -> Self:
        other = super().with_changes(settings)
        other._kept = self._kept  # so that it needs the model's source no more than this one does
        return other

    def evaluation_data(self) -> Examples:
        deep = with_settings(self.config, {"data.listing": "deep"})
        return Sources(self.config.data.paths, (), deep).for_evaluation()

    def without_trained(
        self, data: Examples, trained: Examples
    ) -> tuple[Examples | None, Sequence[str]]:
        seen = trained_among(data, trained)
        names = [data.name(index) for index in np.flatnonzero(seen).tolist()]
        return None if seen.all() else data.without(seen) if names else data, names

    def evaluate(self, model: Model, data: Examples, most: int | None) -> Evaluation:
        indices = indices_to_score(len(data), most, self.config.validation)
        trained = self._trained(self._available(data), len(indices))
        return trained.evaluate(model, data, indices, self.best_metric)

    def signature(self) -> Signature | None:
        declared = declared_fields(self.config)
        if not declared and self.config.data.paths:
            declared = self._sources.fields
        trained = self._trained(declared, partial=True)
        if not (blueprint := trained.blueprint).outputs:
            return None
        program = blueprint.predicting
        fields = fitted_fields(program.inputs, blueprint, declared)
        require_pixel_fields({*blueprint.inputs, *declared}, self.config.model.pixels)

        def build(batch: Tensors, context: Context) -> Tensors:
            results = trained.run(program, batch, context)
            return {
                re.sub(r"[^\w./-]", "_", name, flags=re.ASCII): t for name, t in results.items()
            }

        return trained.signature(program, fields, build)

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        if iterations:
            raise InputError("This model has no rounds of refinement. Leave out --iterations.")
        files = Outputs(inputs)
        path = files.plan(output / "outputs.npz")
        # Folders may have any name here, whatever the model's classes are.
        unlabelled = {"data.classes": (), "data.class_order": None, "data.listing": "deep"}
        data = Sources(inputs, (), with_settings(self.config, unlabelled)).for_prediction()
        listed, names = output / "inputs.txt", _example_names(data)
        if names:
            files.plan(listed)
        trained = self._trained(self._available(data), len(data), partial=True)
        program = trained.blueprint.predicting
        data = trained.fitted(data, program.inputs)
        with files.writing(path) as temporary:
            write_outputs(trained.batches(model, program, data).outputs(), temporary)
            if is_output(listed):  # a stale list would pass for the names of these rows
                listed.unlink()
        if names:
            files.write(listed, b"".join(name + b"\n" for name in names))
        return files.written

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self.config.data.paths, self.config.data.val_paths, self.config)

    @cached_property
    def _turns(self) -> Turns:
        """The turns of a training step. Raise InputError if the model leaves anything open."""
        config, fields = self.config, self.fields()
        step = self._plan(fields)
        require_known_optimisers(step, config)
        shares = config.devices.tower_count * config.train.accumulate
        is_divided = shares > 1 and step.blueprint.turns and not config.model.batch_size
        turns = plan_turns(step, config, self._model.whole(fields, shares) if is_divided else None)
        require_settled(step, turns, config)
        for text in describe_unused(turns.unused_keys()):
            warn(text)
        return turns

    @cached_property
    def _carried(self) -> Arrays:
        """The slots and the step with which a new run goes on from a checkpoint, by name."""
        step = self._plan(self.fields())
        if not (self._turns.slots or self._turns.reads_step) or self.config.model.conventions == 1:
            return {}
        own = self._model.weights if isinstance(self._model, SavedModel) else None
        graph = step.blueprint.graph
        return carried_values(graph, self.config, own, step.variables, self._turns.slots)

    def _keeps_a_foreign_head(self) -> bool:
        """Return whether a new run starts from all the weights of another program's model."""
        init = self.config.init
        if init.exclude or init.source == "none":
            return False
        if init.source is None:
            return is_saved_graph(self.config.stage)
        return open_weights(Path(init.source)).record is None

    def _stale_statistics(self, step: Step) -> list[str]:
        """Return the moving statistics that inference would use, but that training leaves behind.

        There are none if the user has decided, by freezing them or by setting `model.as_built`.
        """
        if not isinstance(self._model, SavedModel) or self.config.model.as_built is not None:
            return []
        kept_up = {*step.program.writes, *step.frozen}
        return [name for name in self._model.substituted_statistics() if name not in kept_up]

    def _plan(self, fields: Fields) -> Step:
        """Return the cached plan of a training step on data with these `fields`."""
        training = self._model.training(fields)
        if training not in self._steps:
            self._steps[training] = plan_step(training, self._inference(fields), self.config)
        return self._steps[training]

    def _inference(
        self, fields: Fields, most: int | None = None, partial: bool = False
    ) -> Blueprint:
        """Return the inference blueprint, from the run's stored model file if that fits `fields`.

        `most` is the number of examples, where that may be less than a batch. If `partial`,
        `fields` need only hold what the outputs need.
        """
        kept = self._kept
        if kept and all(
            tf.TensorShape(field.shape).is_subtype_of(tf.TensorShape(kept.shape(name)))
            for name, field in fields.items()
        ):
            return kept
        size = self.config.tower_batch_size
        return self._model.inference(fields, min(size, most or size), partial)

    def _trained(self, fields: Fields, most: int | None = None, partial: bool = False) -> Inference:
        """Return `_inference`'s model, after checking that the weights were trained with it.

        A changed source raises InputError, or only warns if `model.accept_changes` is set. `most`
        is the number of examples, where that may be less than a batch. If `partial`, `fields` need
        only hold what the outputs need.
        """
        blueprint, stored = self._inference(fields, most, partial), self.config.model.sources
        if not stored and isinstance(self._model, SavedModel):  # the weights are the graph's
            self._model.require_updated_statistics(partial, self._foreign)
        elif not stored and isinstance(self._model, FunctionModel) and self._foreign:
            self._model.require_updated_statistics(blueprint, fields, self._foreign)
        if stored and (changed := changed_files(stored, blueprint.sources)):
            text = f"{name_some(changed)} has changed since these weights were trained"
            if not self.config.model.accept_changes:
                raise InputError(
                    f"{text}, and no graph was kept that fits this command. Restore the source; or "
                    "to use the weights in the changed model, name that with --stage."
                )
            warn(f"{text}, so the results may not be those of the trained model.")
        return Inference(blueprint, self.config, self._foreign)

    def _available(self, data: Examples) -> Fields:
        """Return the fields of the run and of `data`, in the run's shapes where the data fits."""
        return data.as_declared(declared_fields(self.config))

    def _graph_settings(self) -> dict[str, Any]:
        """Return those `model.*` settings that affect the model's graph, as JSON values."""
        others = {"groups", "root", "sources", "accept_changes", "pixels", "carry_over", "updates"}
        return self.config.model.model_dump(mode="json", exclude=others)

    def _require_batch(self, blueprint: Blueprint) -> None:
        """Raise InputError if the model has a fixed batch size that is not one tower's."""
        config = self.config
        size, towers = blueprint.batch, config.devices.tower_count
        if size not in (None, config.tower_batch_size):
            raise InputError(
                f"{blueprint.graph.label} takes batches of exactly {size}, and a tower would get "
                f"{config.tower_batch_size}. Give --batch-size {(size or 0) * towers}, and "
                "--accumulate for more examples per update."
            )


def _example_names(data: Examples) -> list[bytes]:
    """Return the name of each example for `inputs.txt`, or [] if they are the rows of one file."""
    if not data.files and len(data.parts) == 1:
        return []
    return [os.fsencode(data.name(index)) for index in range(len(data))]
