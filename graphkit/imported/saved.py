"""A model given as a `.meta` with its checkpoint, a SavedModel or a frozen graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.dataset import Arrays, Field, field_name
from graphkit.errors import InputError, name_some
from graphkit.graphdef.inference_mode import InferenceGraph, for_inference
from graphkit.graphdef.inlining import inlined
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.own_training import OwnTraining, OwnTurn
from graphkit.graphdef.recipe import Recipe, tensor_name
from graphkit.graphdef.stored_statistics import using_statistics
from graphkit.graphdef.stored_values import saver_keys, stored_values
from graphkit.graphdef.tables import with_constant_tables
from graphkit.graphdef.thawing import with_variables
from graphkit.graphdef.training_mode import batch_statistics
from graphkit.imported.blueprint import Blueprint, own_training
from graphkit.imported.fields import may_feed, stray_lengths
from graphkit.imported.initial_values import initial_values
from graphkit.imported.options import LABEL, NAMED_LOSSES, ImportedConfig
from graphkit.imported.switches import switch_values
from graphkit.imported.training.whole_batch import WholeBatch
from graphkit.notices import Notice, notify
from graphkit.patterns import matching
from graphkit.weights.base import Weights
from graphkit.weights.graphs import graph_beside
from graphkit.weights.matching import matching_weights
from graphkit.weights.reader import open_weights


class SavedModel:
    """The model in the saved graph at `config.stage`, as a blueprint for each mode."""

    def __init__(self, config: ImportedConfig) -> None:
        self._config, self._options = config, config.model
        self._blueprints: dict[Any, Blueprint] = {}
        self._modes: dict[bool, InferenceGraph] = {}

    @cached_property
    def weights(self) -> Weights:
        """The stored variables that belong to the graph."""
        return open_weights(Path(self._config.stage))

    @cached_property
    def _recipe(self) -> Recipe:
        weights = self.weights
        if weights.record and weights.kind == "V2 checkpoint":
            raise InputError(
                f"{weights.path} is a graphkit run's. Give it as --init-from, not --stage."
            )
        if (stored := graph_beside(weights)) is None:
            raise InputError(
                f"{weights.path} holds weights, but no graph. Put its .meta file beside it, or "
                "give the model's source as --stage FILE.py:FUNCTION and this as --init-from."
            )
        return Recipe(with_constant_tables(with_variables(stored, weights), stored.folder))

    @cached_property
    def _own(self) -> tuple[OwnTraining | None, Sequence[OwnTurn]]:
        return own_training(self._recipe.graph, self._options)

    def training(self, fields: Mapping[str, Field]) -> Blueprint:
        """Return the training blueprint, with the graph's inputs matched to the data's `fields`."""
        return self._blueprint(fields, True, False)

    def whole(self, fields: Mapping[str, Field], shares: int) -> WholeBatch | None:
        """Return the batch of `shares` towers' examples, or None if the graph has a fixed size."""
        is_fixed = self.training(fields).batch
        return None if is_fixed else WholeBatch(fields, self._config.tower_batch_size, shares)

    def inference(self, fields: Mapping[str, Field], size: int, partial: bool = False) -> Blueprint:
        """Return the inference blueprint, with the graph's inputs matched to the data's `fields`.

        If `partial`, the loss is left out, so `fields` need only hold what the outputs need. `size`
        is ignored, because a saved graph's batch size cannot be changed.
        """
        return self._blueprint(fields, False, partial)

    def substituted_statistics(self) -> list[str]:
        """Return the moving statistics that inference uses in place of a batch's."""
        return self._inference_mode(partial=False).statistics

    def require_updated_statistics(self, partial: bool, checkpoint: Path | None = None) -> None:
        """Raise InputError if inference would use moving statistics that were never updated.

        If `partial`, only the outputs count, and not the loss. `checkpoint` is where the weights
        are from, by default the graph's own.
        """
        weights = open_weights(checkpoint) if checkpoint else self.weights
        self._inference_mode(partial).require_updated_statistics(
            weights, "--set model.as_built=true"
        )

    def starting_values(
        self, fields: Mapping[str, Field], names: list[str], slots: list[str]
    ) -> Arrays:
        """Return the stored values of the variables `names`, and fresh ones of `slots`, by name.

        Variables that `init.exclude` matches get fresh values from the graph's initialisers
        instead. `fields` is ignored.
        """
        graph, weights = self._recipe.graph, self.weights
        # With --init-from, excluded variables keep the graph's stored values instead.
        patterns = (
            () if self._config.init.source not in (None, "none") else self._config.init.exclude
        )
        fresh = matching(names, patterns or (), "init.exclude")
        if fresh and not graph.variable_definitions:
            raise InputError(
                f"init.exclude starts {name_some(fresh, 3)} afresh, but {graph.label} holds no "
                "initialisers. Give the new values as an .npz with --init-from."
            )
        kept = {name: graph.variables[name] for name in names if name not in fresh}
        remedy = "The graph and its checkpoint do not belong together."
        values = matching_weights(kept, self.renamed(weights), str(weights.path), remedy)
        fresh += slots
        return values | (initial_values(graph, fresh, self._config.seed) if fresh else {})

    def renamed(self, weights: Arrays) -> Arrays:
        """Return `weights` under the variables' names, where the graph's Saver uses other keys."""
        graph = self._recipe.graph
        keys = dict(zip(graph.variables, saver_keys(graph, graph.variables, weights), strict=True))
        # A run's own checkpoint has the variables' names, some of which may be others' keys.
        moved = [name for name, key in keys.items() if key != name and key in weights]
        tested = self._tested_averages(weights)
        if not moved or (weights is not self.weights and all(name in weights for name in moved)):
            return {**weights, **tested} if tested else weights
        taken = {keys[name] for name in moved} - {name for name in keys if keys[name] == name}
        stay = {name: weights[name] for name in weights.keys() - taken}
        return stay | stored_values(graph, moved, weights) | tested

    def _tested_averages(self, weights: Arrays) -> dict[str, np.ndarray]:
        """Return the averages that a tower of the graph reads, and that `Weights.model` omits."""
        graph = self._recipe.graph
        omitted = [name for name in graph.averages.followed if name not in weights]
        needed = list(filter(graph.averages.is_applied_to_data, omitted))
        if not (needed and isinstance(weights, Weights)):
            return {}
        return stored_values(graph, needed, open_weights(weights.path))

    def _blueprint(self, fields: Mapping[str, Field], training: bool, partial: bool) -> Blueprint:
        """Return the cached blueprint for one mode. If `partial`, it has no loss.

        `fields` describes the data, by field name. `training` chooses training mode, or else
        inference.
        """
        key = (tuple(fields.items()), training, partial)
        if key not in self._blueprints:
            outputs, (constants, open_levels) = self._outputs(), self._constants(training)
            own, turns = self._own if training else (None, ())
            loss = None if partial else self._loss()
            ends = [*outputs.values(), *([loss] if isinstance(loss, Port) else [])]
            if not ends:
                raise InputError(
                    f"No output was found in the graph of {self.weights.path}. Name one in "
                    "model.outputs: inspect-graph --html writes a page of its ops. Add --stage if "
                    "the model's graph is elsewhere."
                )
            graph = self._recipe.graph
            sources = (f"{self.weights.path.name} {graph.digest()}",)
            if not training:
                mode = self._inference_mode(partial)
                graph = mode.graph
                constants |= {p: v for p, v in mode.constants.items() if constants.get(p) != v}
            if not (self._options.loss and len(turns) == 1):
                ends += [each.loss for turn in turns for each in turn.passes if each.loss]
            inputs = self._inputs(ends, constants, fields, isinstance(loss, str))
            penalties = self._options.penalties
            shapes = map(self._recipe.graph.view.shape, inputs.values())
            batch = self._options.batch_size or next((s[0] for s in shapes if s and s[0]), None)
            made = Blueprint(
                graph,
                inputs,
                constants,
                loss,
                {},
                outputs,
                batch,
                batch_is_built_in=bool(batch),
                sources=sources,
                loss_is_whole=loss in self._recipe.minimised
                if penalties is None
                else not penalties,
                own=own,
                turns=turns,
                open_levels=open_levels,
                likely_losses=() if loss else tuple(map(tensor_name, self._recipe.scalars)),
            )
            if loss and penalties:
                made = replace(made, more_penalties=made.unused_decay)
            if training and loss and own and not turns:
                made = self._with_stored_statistics(made, fields)
            self._report(made, training)
            self._blueprints[key] = made
        return self._blueprints[key]

    def _with_stored_statistics(self, made: Blueprint, fields: Mapping[str, Field]) -> Blueprint:
        """Return a training blueprint whose batch norms use the statistics that nothing updates."""
        graph, before = made.graph, batch_statistics(made.scoring.nodes)
        written = {graph.writes[name] for name in made.own.writes} if made.own else set()
        in_inference = self._blueprint(fields, False, False).scoring.variables if before else ()
        stale = [n for n in in_inference if n not in written and not graph.variables[n].trainable]
        if not stale:
            return made
        changed = replace(made, graph=using_statistics(graph, stale, made.constants))
        if batch_statistics(changed.scoring.nodes) != before:
            used = [name for name in stale if name in changed.scoring.nodes]
            text = (
                f"Nothing updates {name_some(used, 3)}, so training uses the stored statistics, "
                "as inference does."
            )
            notify(Notice(text, warning=False))
        return changed

    def _inference_mode(self, partial: bool) -> InferenceGraph:
        """Return the graph out of training mode, as `export-ckpt` would write it.

        If `partial`, only the outputs count, and not the loss.
        """
        recipe = self._recipe
        if self._options.as_built:
            return InferenceGraph(recipe.graph, {}, [], [])
        if partial not in self._modes:
            loss = None if partial else self._loss()
            ends = [*self._outputs().values(), *([loss] if isinstance(loss, Port) else [])]
            inputs = {f: recipe.port(n, "model.inputs") for f, n in self._options.inputs.items()}
            flat = replace(recipe.graph, meta=inlined(recipe.graph.meta))
            mode = for_inference(flat, ends, inputs, self._given(False))
            replace(mode, constants={}).announce()  # `_report` lists the switches
            is_changed = mode.constants or mode.statistics or mode.dropouts
            self._modes[partial] = mode if is_changed else replace(mode, graph=recipe.graph)
        return self._modes[partial]

    def _outputs(self) -> dict[str, Port]:
        """Return the tensors that `model.outputs` names, or else the inferred ones, by name."""
        named = {
            n.removesuffix(":0"): self._recipe.port(n, "model.outputs")
            for n in self._options.outputs
        }
        return named or self._recipe.outputs

    def _loss(self) -> Port | str | None:
        """Return the loss tensor, one of `NAMED_LOSSES`, or None if no loss is set or found."""
        given, found = self._options.loss, self._recipe.losses
        if given:
            return given if given in NAMED_LOSSES else self._recipe.port(given, "model.loss")
        turns = self._own[1]
        if len(found) > 1 and not (len(turns) > 1 or (turns and self._share_inputs(found))):
            raise InputError(
                f"{self._recipe.graph.label} has several losses: "
                f"{name_some(map(tensor_name, found), 8)}. Choose one as model.loss; of a graph "
                "with towers, the first tower's."
            )
        return found[0] if found else None

    def _share_inputs(self, losses: Sequence[Port]) -> bool:
        """Return whether the towers with these `losses` all take their share of one batch."""
        return len({tuple(self._recipe.inputs_of([loss])) for loss in losses}) == 1

    def _given(self, training: bool) -> dict[Port, Any]:
        """Return the constants that the user set in `model.training` or `model.inference`.

        `training` chooses the former. The result maps each tensor to its value.
        """
        key = "training" if training else "inference"
        given = getattr(self._options, key)
        return {self._recipe.port(name, f"model.{key}"): value for name, value in given.items()}

    def _constants(self, training: bool) -> tuple[dict[Port, Any], list[Port]]:
        """Return the value of each switch in one mode, and the dropout levels that are not known.

        The user's settings take precedence.
        """
        given = self._given(training)
        if self._options.conventions == 1:
            pairs = self._recipe.switches.items()
            return {port: values[not training] for port, values in pairs} | given, []
        found, open_levels = switch_values(self._recipe, training, given)
        return found | given, open_levels

    def _inputs(
        self,
        ends: list[Port],
        constants: Mapping[Port, Any],
        fields: Mapping[str, Field],
        needs_label: bool,
    ) -> dict[str, Port]:
        """Return a map from data field to the input tensor that it feeds, for computing `ends`.

        Pairs come first from `model.inputs`, then from equal names, then from being the only fit in
        shape and dtype. `needs_label` keeps the label out of that last step, for a named loss.
        Raise InputError if an input is left unpaired. `constants` gives the values of tensors that
        are fixed, and so need no field.
        """
        recipe = self._recipe
        inputs = {f: recipe.port(name, "model.inputs") for f, name in self._options.inputs.items()}
        given = [*inputs.values(), *constants]
        left = [port for port in recipe.inputs_of(ends, given) if port not in given]
        if not fields:
            return inputs | {recipe.suggested_field(port): port for port in left}
        for port in list(left):
            names = {recipe.suggested_field(port).lower(), field_name(str(port)).lower()}
            if named := [f for f in fields if f.lower() in names and f not in inputs]:
                inputs[named[0]] = port
                left.remove(port)
        while left:
            free = [f for f in fields if f not in inputs and not (needs_label and f == LABEL)]
            fits = {port: [f for f in free if self._fits(port, fields[f])] for port in left}
            stray = stray_lengths(fields, {*inputs, *(f for own in fits.values() for f in own)})
            fits = {port: [f for f in own if f not in stray] for port, own in fits.items()}
            sure = [
                p for p in left if len(fits[p]) == 1 and list(fits.values()).count(fits[p]) == 1
            ]
            if not sure:
                raise self._unmatched(left, fields)
            inputs[fits[sure[0]][0]] = sure[0]
            left.remove(sure[0])
        return inputs

    def _fits(self, port: Port, field: Field) -> bool:
        """Return whether the shape and dtype of `field` allow it to feed the tensor `port`."""
        view = self._recipe.graph.view
        dtype = view.dtype(port)
        return dtype is not None and may_feed(field, view.shape(port), dtype)

    def _unmatched(self, ports: list[Port], fields: Mapping[str, Field]) -> InputError:
        """Return the error for input tensors that could not be paired with any of `fields`."""
        view = self._recipe.graph.view

        def shown(port: Port) -> str:
            shape, dtype = view.shape(port), view.dtype(port)
            size = list(shape) if shape else "of any shape"
            return f"{tensor_name(port)} ({dtype.name if dtype else '?'} {size})"

        has = name_some((f"{name} ({f.dtype} {list(f.shape)})" for name, f in fields.items()), 8)
        return InputError(
            f"{self._recipe.graph.label} needs {name_some(map(shown, ports), 8)}, and the data has "
            f"{has}. Pair them as in --set 'model.inputs={{FIELD: {tensor_name(ports[0])}}}', or "
            "give a constant in model.training and model.inference. Add --stage if these are a "
            "built-in stage's weights."
        )

    def _report(self, made: Blueprint, training: bool) -> None:
        """Tell the user which of the blueprint's settings were inferred and not given."""
        options, given = self._options, self._given(training)
        found = {
            "inputs": [
                f"{f}: {tensor_name(p)}" for f, p in made.inputs.items() if f not in options.inputs
            ],
            "outputs": [] if options.outputs else list(map(tensor_name, made.outputs.values())),
            "loss": [tensor_name(made.loss)]
            if isinstance(made.loss, Port) and not options.loss
            else [],
            "training" if training else "inference": [
                f"{tensor_name(port)}: {value}"
                for port, value in made.constants.items()
                if port not in given
            ],
        }
        if training and made.loss_is_whole and made.unused_penalties:
            text = "The graph's optimiser leaves its REGULARIZATION_LOSSES out, as graphkit does."
            notify(Notice(text, warning=False))
        for key, parts in found.items():
            if parts:
                notify(Notice(f"Worked out model.{key}: {', '.join(parts)}", warning=False))
