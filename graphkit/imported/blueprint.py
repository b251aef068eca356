"""A model in one mode: its graph, and which tensors are its inputs, switches and results."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.graphdef.allowed_ops import PYTHON_OPS, UnfitOpError
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.folding import scalar_value
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.own_training import OwnTraining, OwnTurn
from graphkit.graphdef.program import Program, cut, rewrite, without_waits
from graphkit.graphdef.tensors import Shape
from graphkit.imported.losses import BINARY, logits_behind
from graphkit.imported.options import LABEL, ModelOptions
from graphkit.tower.regularization import regularised_variables
from graphkit.weights.graphs import read_graph
from graphkit.weights.record import DamagedError

MODEL_FILE_FORMAT = 2  # which adds the keys more_penalties, streaming and has_no_adapter
LOSS, SCORED, PENALTY, METRIC = "loss", "scored", "penalty/", "metric/"
_COLLECTION = "graphkit"


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model's graph in training or inference mode, with the role of each tensor that is used."""

    graph: ModelGraph
    inputs: Mapping[str, Port]
    constants: Mapping[Port, Any]
    #: A tensor, or one of `NAMED_LOSSES`.
    loss: Port | str | None
    metrics: Mapping[str, Port]
    outputs: Mapping[str, Port]
    #: The fixed batch size, or None for any; and whether the model, not graphkit, fixed it.
    batch: int | None = None
    batch_is_built_in: bool = False
    #: The fields that a function is called with, whether or not it uses them.
    parameters: tuple[str, ...] = ()
    #: The name and a checksum of each file that it comes from.
    sources: tuple[str, ...] = ()
    #: Whether the loss is known to be all that was minimised, so that no penalty is added.
    loss_is_whole: bool = False
    #: For a saved graph without a loss, the tensors that might be one.
    likely_losses: tuple[str, ...] = ()
    #: Penalties to add besides REGULARIZATION_LOSSES, such as those of Keras layers.
    more_penalties: Sequence[Port] = ()
    #: The graph's own training, and the turns of it that are to be taken. See `own_training`.
    own: OwnTraining | None = None
    turns: Sequence[OwnTurn] = ()
    #: The dropout levels that were fed, and whose value in training is therefore not known.
    open_levels: Sequence[Port] = ()
    #: Metrics that sum over batches in variables: each one's value, and the op that updates it.
    streaming: Mapping[str, tuple[Port, str]] = field(default_factory=dict)
    #: Whether it is an Estimator's `model_fn` or a whole Keras model, whose input code is not here.
    has_no_adapter: bool = False

    @property
    def lacks_preprocessing(self) -> bool:
        """Whether nobody has written down how pictures were prepared for this model."""
        is_saved = not any(entry.rpartition(" ")[0].endswith(".py") for entry in self.sources)
        return is_saved or self.has_no_adapter

    def shape(self, name: str) -> Shape | None:
        """Return the shape of the input `name` without its batch axis, or None if unknown."""
        whole = self.graph.view.shape(self.inputs[name]) if name in self.inputs else None
        return whole[1:] if whole else None

    def dtype(self, name: str) -> tf.DType | None:
        """Return the dtype of the input `name`, or None if it is unknown or not an input."""
        return self.graph.view.dtype(self.inputs[name]) if name in self.inputs else None

    @cached_property
    def predicting(self) -> Program:
        """The program that computes the outputs."""
        if not self.outputs:
            raise InputError(
                f"{self.graph.label} has no outputs. A function returns them beside its loss; for "
                "a saved graph, name them in model.outputs."
            )
        return self.program(self.outputs, None)

    @cached_property
    def scoring(self) -> Program:
        """The program that computes the loss and the metrics, without running update ops."""
        return self.training(None)

    def training(self, updates: Iterable[str] | None) -> Program:
        """Return the program of the loss and the metrics. See `program` for `updates`."""
        return self.program(self.loss_results | self.metric_results, updates)

    @property
    def loss_results(self) -> dict[str, Port]:
        """The tensors that the loss is made from, under `LOSS` and names that start with `PENALTY`.

        For a named loss, `LOSS` holds the scores. If those are the logits behind an output,
        `SCORED` is that output.
        """
        results = {LOSS: self._loss_tensor()}
        if isinstance(self.loss, str) and self._scored != results[LOSS]:
            results[SCORED] = self._scored
        return results | {f"{PENALTY}{index}": port for index, port in enumerate(self.penalties)}

    @property
    def metric_results(self) -> dict[str, Port]:
        """The metrics, under names that start with `METRIC`."""
        return {METRIC + name: port for name, port in self.metrics.items()}

    @cached_property
    def totals(self) -> Program:
        """The program whose writes add a batch to the totals of the `streaming` metrics."""
        program = self.program({}, [update for _, update in self.streaming.values()], True)
        for writes in program.writes.values():
            if odd := [name for name in writes if "AssignAdd" not in program.nodes[name].op]:
                raise InputError(
                    f"The metric at {self.graph.describe(odd[0])} keeps more than sums over "
                    "batches. Leave it out, or return its mean over one batch."
                )
        return program

    @cached_property
    def streamed(self) -> Program:
        """The program that computes the `streaming` metrics from their totals."""
        return self.program(
            {name: value for name, (value, _) in self.streaming.items()}, None, True
        )

    @property
    def programs(self) -> list[Program]:
        """`scoring` if there is a loss, followed by `predicting` if there are outputs."""
        return [
            *([self.scoring] if self.loss else []),
            *([self.predicting] if self.outputs else []),
        ]

    def fields_of(self, program: Program) -> list[str]:
        """Return the data fields that `program` needs, plus the label for a named loss."""
        return list(
            dict.fromkeys([*program.inputs, *([LABEL] if isinstance(self.loss, str) else [])])
        )

    @cached_property
    def in_loss(self) -> set[str]:
        """The ops on whose values the loss depends."""
        nodes, moved = cut(self.graph, self.inputs, self.constants, defaults=False)
        loss = self._loss_tensor()
        return set(needed_for(nodes, [moved.get(loss, loss).node], controls=False))

    @cached_property
    def penalties(self) -> list[Port]:
        """The regularisation losses that are added to the loss."""
        return [] if self.loss_is_whole else [*self.unused_penalties, *self.more_penalties]

    @cached_property
    def unused_penalties(self) -> list[Port]:
        """The tensors in REGULARIZATION_LOSSES that the model's own loss does not include."""
        listed = self.graph.ports(tf.GraphKeys.REGULARIZATION_LOSSES)
        counted = regularised_variables(self.in_loss)
        return [
            p
            for p in listed
            if p.node not in self.in_loss and not regularised_variables([p.node]) & counted
        ]

    @cached_property
    def unused_decay(self) -> list[Port]:
        """The tensors in the collection `losses` that depend on weights alone, and not in the loss.

        A term that is multiplied by a constant zero, as a disabled decay is, is left out.
        """
        view = self.graph.view
        lacking = [p for p in self.graph.ports(tf.GraphKeys.LOSSES) if p.node not in self.in_loss]
        fed = view.descendants(node.name for node in likely_inputs(view)) if lacking else ()

        def is_zero(node: Node) -> bool:
            return node.op == "Mul" and any(scalar_value(view.nodes, p) == 0 for p in node.inputs)

        return [p for p in lacking if p.node not in fed and not is_zero(view.nodes[p.node])]

    @cached_property
    def loss_kind(self) -> str | None:
        """The named loss, or None if there is none. Cross-entropy on a sigmoid is `BINARY`."""
        if self.loss != "cross_entropy":
            return self.loss if isinstance(self.loss, str) else None
        _, activation = logits_behind(self.graph, self._scored)
        return BINARY if activation == "Sigmoid" else "cross_entropy"

    @cached_property
    def _scored(self) -> Port:
        """The output that a named loss scores: the first of floats, as `classes` often leads."""
        ports = [self.outputs[name] for name in self.predicting.results]
        floats = (p for p in ports if (dtype := self.graph.view.dtype(p)) and dtype.is_floating)
        if (found := next(floats, None)) is None:
            raise InputError(
                f"{self.loss} needs an output of floats, and {self.graph.label} has only "
                f"{name_some(self.outputs)}. Name the scores in model.outputs."
            )
        return found

    def _loss_tensor(self) -> Port:
        """Return the loss tensor, or the scores for a named loss. Raise InputError if neither."""
        if self.loss is None:
            likely = f" It might be {name_some(self.likely_losses)}." if self.likely_losses else ""
            raise InputError(
                f"{self.graph.label} has no loss. A function returns one as 'loss', in either "
                "mode. Otherwise set model.loss to a saved graph's tensor, or to cross_entropy, "
                "squared_error or absolute_error, which compare the first output with the field "
                f"'{LABEL}'.{likely}"
            )
        if isinstance(self.loss, Port):
            return self.loss
        is_entropy = self.loss == "cross_entropy"
        return logits_behind(self.graph, self._scored)[0] if is_entropy else self._scored

    def program(
        self, results: Mapping[str, Port], updates: Iterable[str] | None, with_totals: bool = False
    ) -> Program:
        """Call `rewrite` with this blueprint's inputs and constants, and return the program.

        Raise InputError if it needs an unsupported op, an unfed placeholder or, unless
        `with_totals`, a `tf.metrics` total. `results` are the tensors to compute, by result name.
        `updates` names ops to run as well, as in a training step. None means inference, which also
        drops the control dependencies on writes to variables, while an empty list keeps them.
        """
        graph = self.graph
        fed = "Return a placeholder in 'inputs'" if graph.code else "Name it in model.inputs"
        try:
            program = rewrite(
                graph, results, self.inputs, self.constants, updates=updates, done=self._finished
            )
        except UnfitOpError as error:
            is_source = re.search("Queue|Iterator|Reader", error.op)
            instead = (
                "Take the data as arguments"
                if graph.code
                else "Name a tensor after it in model.inputs"
            )
            remedy = instead if is_source else "Replace it, or choose results that do not need it"
            raise InputError(f"{error} {remedy}.") from None
        if unfed := program.of_type(["Placeholder", "PlaceholderV2"]):
            raise InputError(
                f"Nothing feeds {graph.describe_some(unfed)} of {graph.label}. {fed}, or give it a "
                "constant in model.training and model.inference."
            )
        counters = set() if with_totals else set(graph.collection(tf.GraphKeys.METRIC_VARIABLES))
        if streaming := [name for name in program.variables if name in counters]:
            raise InputError(
                f"{graph.label} needs {graph.describe_some(streaming)}, in which tf.metrics sums "
                "over batches. Return the whole pair that tf.metrics gives, under one key."
            )
        return program

    @property
    def _finished(self) -> Collection[str]:
        """The optimisers' ops, which the code may have made its results wait for."""
        return self.own.finished if self.own else ()

    def serialized(self, settings: Mapping[str, Any]) -> bytes | None:
        """Return a serialised MetaGraph of the needed ops, this blueprint and `settings`.

        `read_blueprint` reads it back. Return None if the graph calls Python, which no file can
        hold. `settings` may have any keys, and its values must be fit for JSON.
        """
        nodes, moved = cut(self.graph, self.inputs, self.constants, defaults=False)
        ends = [*self.metrics.values(), *self.outputs.values()]
        ends += [p for value, update in self.streaming.values() for p in (value, Port(update))]
        ends += [self._loss_tensor(), *self.penalties] if self.loss else []
        nodes = without_waits(nodes, self._finished)
        needed = needed_for(nodes, (moved.get(port, port).node for port in ends))
        if any(node.op in PYTHON_OPS for node in needed.values()):
            return None
        source, kept = self.graph.meta, {*needed, *(port.node for port in moved)}
        meta = tf.MetaGraphDef(collection_def=source.collection_def)
        meta.graph_def.node.extend(node for node in source.graph_def.node if node.name in kept)
        for node in meta.graph_def.node:
            node.input[:] = [n for n in node.input if n[0] != "^" or n[1:] not in self._finished]
        meta.graph_def.versions.CopyFrom(source.graph_def.versions)
        meta.graph_def.library.CopyFrom(source.graph_def.library)
        about = {
            "format": MODEL_FILE_FORMAT,
            "settings": settings,
            "inputs": self.inputs,
            "constants": list(self.constants.items()),
            "loss": self.loss,
            "metrics": self.metrics,
            "outputs": self.outputs,
            "batch": self.batch,
            "loss_is_whole": self.loss_is_whole,
            "more_penalties": self.more_penalties,
            "streaming": self.streaming,
            "sources": self.sources,
            "has_no_adapter": self.has_no_adapter,
        }
        meta.collection_def[_COLLECTION].bytes_list.value.append(json.dumps(about).encode())
        return meta.SerializeToString(deterministic=True)


def own_training(
    graph: ModelGraph, options: ModelOptions
) -> tuple[OwnTraining | None, Sequence[OwnTurn]]:
    """Return a graph's own training, and those of its turns that `options` lets it take.

    The first is None under `model.conventions` 1, and the second is empty without an optimiser.
    """
    if options.conventions == 1:
        return None, ()
    own = OwnTraining(graph)
    return own, () if options.own_optimizer is False else own.turns


def read_blueprint(path: Path) -> tuple[Blueprint, Mapping[str, Any]]:
    """Read a file that holds `Blueprint.serialized` bytes, and return (blueprint, settings).

    The settings are those given to `serialized`, as read back from JSON. Raise InputError if the
    file's format is newer, and DamagedError if its blueprint cannot be read.
    """

    def ports(named: Mapping[str, Any]) -> dict[str, Port]:
        return {name: Port(*port) for name, port in named.items()}

    meta = read_graph(path).meta
    try:
        about = json.loads(meta.collection_def[_COLLECTION].bytes_list.value[0])
        if about["format"] > MODEL_FILE_FORMAT:
            raise InputError(
                f"{path} has format {about['format']}, which is newer. Upgrade graphkit."
            )
        blueprint = Blueprint(
            ModelGraph(meta, str(path)),
            ports(about["inputs"]),
            {Port(*port): value for port, value in about["constants"]},
            Port(*about["loss"]) if isinstance(about["loss"], list) else about["loss"],
            ports(about["metrics"]),
            ports(about["outputs"]),
            about["batch"],
            sources=tuple(map(str, about.get("sources", ()))),
            loss_is_whole=about["loss_is_whole"],
            has_no_adapter=about.get("has_no_adapter", False),
            more_penalties=[Port(*port) for port in about.get("more_penalties", ())],
            streaming={n: (Port(*p), op) for n, (p, op) in about.get("streaming", {}).items()},
        )
        return blueprint, about["settings"]
    except (IndexError, KeyError, TypeError, ValueError, RecursionError):
        raise DamagedError(
            f"{path} is damaged. Remove it, or name the model with --stage."
        ) from None


def changed_files(stored: Collection[str], now: Iterable[str]) -> list[str]:
    """Return the names of the source files in `now` whose code differs from that in `stored`.

    Entries of both are "NAME CHECKSUM". A file that was only renamed does not count as changed.
    """
    names, digests = ({entry.rpartition(" ")[part] for entry in stored} for part in (0, 2))
    new = (entry.rpartition(" ") for entry in now if entry not in stored)
    return [name for name, _, digest in new if name in names or digest not in digests]
