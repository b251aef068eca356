"""A model given as `FILE.py:FUNCTION`."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.dataset import Arrays, Field
from graphkit.errors import InputError, name_some
from graphkit.graphdef.nodes import Port
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.initial_values import initial_values
from graphkit.imported.options import ImportedConfig
from graphkit.imported.tracing import MODE_NAMES, MissingFields, Spec, Trace, trace
from graphkit.notices import warn
from graphkit.stage.plugins import FUNCTION_MARK

_NAMED_LIKE_LABELS = re.compile(r"label|mask|target|class|^y(_|$)", re.IGNORECASE)
#: Tried in turn for a field that `predict` is not given, and that its outputs should not need.
_ABSENT = [Spec(None, dtype) for dtype in ("int32", "int64", "float32")]
_MOST_ABSENT = 2

# A command makes its stage several times over, and a trace takes seconds.
_recent: deque[tuple[Any, Trace]] = deque(maxlen=4)


class FunctionModel:
    """The model that the function at `config.stage` builds, as a blueprint for each mode."""

    def __init__(self, config: ImportedConfig) -> None:
        file, _, self._name = config.stage.removesuffix(FUNCTION_MARK).rpartition(":")
        self._file, self._config = Path(file), config
        self._root = config.model.root or self._file.parent
        self._traces: list[tuple[Any, Trace]] = []
        self._blueprints: dict[Trace, Blueprint] = {}
        self._needs_a_size = bool(config.model.batch_size)

    def training(self, fields: Mapping[str, Field]) -> Blueprint:
        """Return the blueprint of the function traced in training mode on the data's `fields`."""
        return self._blueprint(self._training_trace(fields), True)

    def inference(self, fields: Mapping[str, Field], size: int, partial: bool = False) -> Blueprint:
        """Return the inference blueprint: for any batch size if the code allows, else for `size`.

        If `partial`, parameters that `fields` lacks get placeholders that nothing will feed.
        """
        if not self._needs_a_size:
            with suppress(InputError):
                open_ended = self._blueprint(self._inference_trace(fields, None, partial), False)
                shapes = map(open_ended.graph.view.shape, open_ended.outputs.values())
                if open_ended.batch or not any(shape and shape[0] for shape in shapes):
                    return open_ended
        self._needs_a_size = True
        size = self._config.model.batch_size or size
        return self._blueprint(self._inference_trace(fields, size, partial), False)

    def starting_values(self, fields: Mapping[str, Field], names: list[str]) -> Arrays:
        """Run the initialisers of the variables `names`, in either mode, and return the values.

        `fields` describes the data, by field name, for tracing. The result is keyed by variable
        name.
        """
        model = self._training_trace(fields).graph
        others = self.inference(fields, self._config.tower_batch_size).graph
        values: dict[str, np.ndarray] = {}
        for graph in (model, others):
            own = [name for name in names if name in graph.variables and name not in values]
            values |= initial_values(graph, own, self._config.seed) if own else {}
        return values

    def _training_trace(self, fields: Mapping[str, Field]) -> Trace:
        size = self._config.model.batch_size or self._config.tower_batch_size
        return self._trace(self._specs(fields, size), True)

    def _inference_trace(
        self, fields: Mapping[str, Field], size: int | None, partial: bool
    ) -> Trace:
        """Trace inference for batches of `size` (None for any).

        `fields` describes the data, by field name. If `partial`, parameters that `fields` lacks get
        placeholders that nothing will feed.
        """
        specs = self._specs(fields, size)
        try:
            return self._trace(specs, False)
        except MissingFields as missing:
            if not partial or len(missing.names) > _MOST_ABSENT:
                raise
            return self._trace_without(missing, specs)

    def _trace_without(self, missing: MissingFields, specs: Mapping[str, Spec]) -> Trace:
        """Trace inference with guessed dtypes for the `missing` fields, or raise `missing`.

        `specs` describes the placeholders of the other fields, by field name.
        """
        for guesses in itertools.product(_ABSENT, repeat=len(missing.names)):
            with suppress(InputError):
                return self._trace(
                    {**specs, **dict(zip(missing.names, guesses, strict=True))}, False
                )
        raise missing

    def _specs(self, fields: Mapping[str, Field], size: int | None) -> dict[str, Spec]:
        """Return a placeholder spec for each field, for batches of `size` (None for any)."""
        chosen = self._config.model.dtypes
        return {
            name: Spec(
                (size, *field.shape),
                chosen.get(name) or _placeholder_dtype(name, field),
                field.dtype,
            )
            for name, field in fields.items()
        }

    def _trace(self, specs: Mapping[str, Spec], training: bool) -> Trace:
        """Return a trace of the function in one mode, reusing an earlier one if it fits `specs`.

        `specs` describes the placeholders, by field name. `training` chooses training mode, or else
        inference.
        """
        call = (self._file, self._name, self._root)
        key = (*call, training, self._config.seed)

        def fits(known: Any, traced: Trace) -> bool:
            return known == key and all(specs.get(n) == spec for n, spec in traced.given.items())

        # This model's own traces stay valid if the files change, as people edit them during a run.
        if own := [traced for known, traced in self._traces if fits(known, traced)]:
            return own[0]
        if not self._file.is_file():
            raise InputError(f"{self._file} does not exist. Give its new place with --stage.")
        if not self._root.is_dir():
            raise InputError(f"model.root is {self._root}, which is no folder. Check the path.")
        traced = next((t for k, t in _recent if fits(k, t) and t.importer.is_current()), None)
        if traced is None:
            with _hinting_at_types(specs):
                traced = trace(*call, specs, training, self._config.seed)
            _recent.append((key, traced))
        self._traces.append((key, traced))
        return traced

    def _blueprint(self, traced: Trace, training: bool) -> Blueprint:
        """Return the cached blueprint of a trace that was made in the mode `training`."""
        if traced not in self._blueprints:
            self._blueprints[traced] = _describe(traced, training, self._config)
        return self._blueprints[traced]


@contextmanager
def _hinting_at_types(specs: Mapping[str, Spec]) -> Iterator[None]:
    """Add the placeholders' dtypes, and how to change them, to a dtype error from the block."""
    try:
        yield
    except InputError as error:
        if not (error.__cause__ and re.search("dtype|DataType|not match type", str(error))):
            raise
        given = name_some((f"{name} as {spec.dtype}" for name, spec in specs.items()), 8)
        raise InputError(f"{error}\nIt gets {given}. Choose others in model.dtypes.") from error


def _placeholder_dtype(name: str, field: Field) -> str:
    """Return the dtype of the placeholder that a typical script would feed this field to.

    Integers of 8 or 16 bits become int32 if they look like labels, and otherwise float32.
    """
    if field.dtype not in ("uint8", "int8", "uint16", "int16"):
        return field.dtype
    return "int32" if not field.shape or _NAMED_LIKE_LABELS.search(name) else "float32"


def _describe(traced: Trace, training: bool, config: ImportedConfig) -> Blueprint:
    """Make a blueprint from a trace, sorting its results into loss, scalar metrics and outputs.

    `training` is the mode that it was traced in, and decides the values of the mode switches.
    """
    graph, view = traced.graph, traced.graph.view
    if places := list(dict.fromkeys(filter(None, traced.session_runs))):
        warn(
            f"{places[0]} runs a Session. Values that it loads or assigns there are not carried "
            "over: give weights with --init-from."
        )
    inputs = {name: port for name, port in traced.inputs.items() if name not in MODE_NAMES}
    constants: dict[Port, Any] = {p: training for n, p in traced.inputs.items() if n in MODE_NAMES}
    constants |= {Port(n): training for n in view.nodes if n.endswith("keras_learning_phase")}
    key, given = (
        ("training", config.model.training) if training else ("inference", config.model.inference)
    )
    for name, value in given.items():
        port = inputs.pop(name) if name in inputs else graph.port(name, f"model.{key}")
        constants[port] = value
    results = dict(traced.results)
    loss = results.pop("loss", None)
    if loss and view.shape(loss):
        raise InputError(
            f"The loss of {graph.label}, {graph.describe(loss.node)}, has shape "
            f"{list(view.shape(loss) or ())}. Reduce it to a scalar, as with tf.reduce_mean."
        )
    metrics = {name: port for name, port in results.items() if view.shape(port) == ()}
    outputs = {name: port for name, port in results.items() if name not in metrics}
    sizes = {
        name: shape[0] for name, port in inputs.items() if (shape := view.shape(port)) and shape[0]
    }
    asked = {size for name, size in sizes.items() if name in traced.given}
    own = [size for size in sizes.values() if size not in asked]
    batch = next(iter([*own, *asked]), None)
    parameters = tuple(name for name, spec in traced.given.items() if spec and name in inputs)
    return Blueprint(
        graph,
        inputs,
        constants,
        loss,
        metrics,
        outputs,
        batch,
        bool(own),
        parameters,
        tuple(traced.importer.digests()),
    )
