"""A model given as `FILE.py:FUNCTION`, or as a Keras file, which is traced in the same way."""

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
from graphkit.graphdef.stale_statistics import (
    frozen_in_training,
    initial_variances,
    require_none_stale,
    stored_variances,
)
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.initial_values import initial_values
from graphkit.imported.options import ImportedConfig, stored_dtype
from graphkit.imported.source.describing import describe
from graphkit.imported.source.placeholders import (
    MissingFields,
    Spec,
    computes_in_bytes,
    usual_dtype,
)
from graphkit.imported.source.tracing import Call, Trace, trace
from graphkit.imported.training.whole_batch import WholeBatch
from graphkit.notices import Notice, notify
from graphkit.stage.names import is_saved_graph
from graphkit.stage.plugins import FUNCTION_MARK
from graphkit.weights.reader import open_weights

#: Tried in turn for a field that `predict` is not given, and that its outputs should not need.
_ABSENT = [Spec(None, dtype) for dtype in ("int32", "int64", "float32")]
_MOST_ABSENT = 2

# A command makes its stage several times over, and a trace takes seconds.
_recent: deque[tuple[Any, Trace]] = deque(maxlen=4)


class FunctionModel:
    """The model that the function at `config.stage` builds, as a blueprint for each mode."""

    def __init__(self, config: ImportedConfig) -> None:
        file, _, name = config.stage.removesuffix(FUNCTION_MARK).rpartition(":")
        if is_saved_graph(config.stage):
            file, name = config.stage, ""
        options, self._config = config.model, config
        root = options.root or Path(file).parent
        self._call = Call(
            Path(file),
            name,
            root,
            config.seed,
            options.params,
            options.params_from,
            options.conventions,
        )
        #: Whether the function takes pictures as bytes. None until it has been tried.
        self._takes_bytes: bool | None = None if options.conventions > 1 else False
        self._traces: list[tuple[Any, Trace]] = []
        self._blueprints: dict[tuple[Trace, bool], Blueprint] = {}
        self._needs_a_size = bool(config.model.batch_size)

    def training(self, fields: Mapping[str, Field]) -> Blueprint:
        """Return the blueprint of the function traced in training mode on the data's `fields`."""
        return self._blueprint(self._training_trace(fields), True)

    def whole(self, fields: Mapping[str, Field], shares: int) -> WholeBatch | None:
        """Return the batch of `shares` towers' examples, or None if the code needs one tower's."""
        size = self._config.tower_batch_size
        with suppress(InputError):
            made = self._blueprint(self._typed_trace(fields, size * shares, True), True)
            return None if made.batch_is_built_in else WholeBatch(fields, size, shares, made)
        return None

    def inference(self, fields: Mapping[str, Field], size: int, partial: bool = False) -> Blueprint:
        """Return the inference blueprint: for any batch size if the code allows, else for `size`.

        If `partial`, parameters that `fields` lacks get placeholders that nothing will feed.
        """
        is_own = self._config.model.own_optimizer
        if is_own is None and not partial:  # the function may build its optimiser only in training
            is_own = bool(self.training(fields).turns)
        if not self._needs_a_size:
            with suppress(InputError):
                traced = self._mode_trace(fields, None, False, partial)
                open_ended = self._blueprint(traced, False, bool(is_own))
                shapes = map(open_ended.graph.view.shape, open_ended.outputs.values())
                if open_ended.batch or not any(shape and shape[0] for shape in shapes):
                    return open_ended
        self._needs_a_size = True
        size = self._config.model.batch_size or size
        return self._blueprint(self._mode_trace(fields, size, False, partial), False, bool(is_own))

    def starting_values(
        self, fields: Mapping[str, Field], names: list[str], slots: list[str]
    ) -> Arrays:
        """Return the values of the variables `names` and the optimiser's `slots` before a step.

        They are what the code set in a Session, or else what the initialisers give. `fields`
        describes the data, by field name, for tracing. The result is keyed by variable name.
        """
        model = self._training_trace(fields).graph
        others = self.inference(fields, self._config.tower_batch_size).graph
        values: dict[str, np.ndarray] = {}
        for graph in (model, others):
            assert graph.code
            own = [n for n in (*names, *slots) if n in graph.variables and n not in values]
            kept = (n for n in own if n in names or self._config.model.carry_over)
            assigned = {n: graph.code.assigned[n] for n in kept if n in graph.code.assigned}
            if assigned and self._call.name:
                text = f"{name_some(assigned, 3)} start from the values that the code gives them."
                notify(Notice(text, warning=False))
            rest = [name for name in own if name not in assigned]
            values |= assigned | (initial_values(graph, rest, self._config.seed) if rest else {})
        return values

    def file_weights(self) -> Arrays:
        """Return the weights of a Keras file, under the names that its rebuilt model gives them."""
        code = self._mode_trace({}, None, training=False, partial=True).graph.code
        assert code
        return code.assigned

    def require_updated_statistics(
        self, inference: Blueprint, fields: Mapping[str, Field], checkpoint: Path
    ) -> None:
        """Raise InputError if another program never updated the statistics in `checkpoint`.

        Those that the function also uses in training, on data with these `fields`, are accepted.
        """
        graph = inference.graph
        nodes = {name: node for each in inference.programs for name, node in each.nodes.items()}
        if self._config.model.as_built or not (variances := stored_variances(graph, nodes)):
            return
        is_own_file = checkpoint.absolute() == Path(self._config.stage)
        weights = self.file_weights() if is_own_file else open_weights(checkpoint)
        stale = initial_variances(graph, variances, weights)
        if stale:
            size = self._config.model.batch_size or self._config.tower_batch_size
            with suppress(InputError):  # without the training graph, nothing excuses them
                training = self._mode_trace(fields, size, training=True, partial=True).graph
                stale = sorted(set(stale) - frozen_in_training(training, stale))
        require_none_stale(stale, str(checkpoint), "--set model.as_built=true")

    def _training_trace(self, fields: Mapping[str, Field]) -> Trace:
        size = self._config.model.batch_size or self._config.tower_batch_size
        return self._typed_trace(fields, size, True)

    def _mode_trace(
        self, fields: Mapping[str, Field], size: int | None, training: bool, partial: bool
    ) -> Trace:
        """Trace training or inference for batches of `size` (None for any).

        `fields` describes the data, by field name. If `partial`, parameters that `fields` lacks get
        placeholders that nothing will feed.
        """
        try:
            return self._typed_trace(fields, size, training, {} if partial else None)
        except MissingFields as missing:
            if not partial or len(missing.names) > _MOST_ABSENT:
                raise
            for guesses in itertools.product(_ABSENT, repeat=len(missing.names)):
                with suppress(InputError):
                    absent = dict(zip(missing.names, guesses, strict=True))
                    return self._typed_trace(fields, size, training, absent)
            raise

    def _typed_trace(
        self,
        fields: Mapping[str, Field],
        size: int | None,
        training: bool,
        absent: Mapping[str, Spec] | None = None,
    ) -> Trace:
        """Trace one mode for batches of `size`, with pictures as bytes if the code takes them.

        `absent` has the placeholders of further fields, by name. Unless it is None, only the
        outputs are wanted.
        """
        specs = {**self._specs(fields, size), **(absent or {})}
        partial = absent is not None
        chosen = {*self._config.model.dtypes, *self._config.model.pixels}
        as_bytes = {
            name: spec._replace(dtype="uint8")
            for name, spec in specs.items()
            if (spec.stored_as, spec.dtype) == ("uint8", "float32") and name not in chosen
        }
        if as_bytes and self._takes_bytes is not False:
            with suppress(InputError):
                traced = self._trace(specs | as_bytes, training, partial)
                inputs = [port for name, port in traced.inputs.items() if name in as_bytes]
                if self._takes_bytes or not computes_in_bytes(traced.graph, inputs):
                    self._takes_bytes = True
                    return traced
        traced = self._trace(specs, training, partial)
        self._takes_bytes = False if as_bytes else self._takes_bytes
        return traced

    def _specs(self, fields: Mapping[str, Field], size: int | None) -> dict[str, Spec]:
        """Return a placeholder spec for each field, for batches of `size` (None for any)."""
        chosen = self._config.model.dtypes
        return {
            name: Spec(
                (size, *field.shape),
                chosen.get(name) or usual_dtype(name, field),
                "float32" if name in self._config.model.pixels else stored_dtype(field),
            )
            for name, field in fields.items()
        }

    def _trace(self, specs: Mapping[str, Spec], training: bool, partial: bool) -> Trace:
        """Return a trace of the function in one mode, reusing an earlier one if it fits `specs`.

        `specs` describes the placeholders, by field name. `training` chooses training mode, or else
        inference. If `partial`, only the outputs are wanted.
        """
        call = self._call
        key = (call, training)

        def fits(known: Any, traced: Trace) -> bool:
            if traced.is_partial and not partial:
                return False
            if traced.offered is not None and not specs.items() <= traced.offered.items():
                return False
            if traced.offered and not specs:  # without data, the model itself names its inputs
                return False
            return known == key and all(specs.get(n) == spec for n, spec in traced.given.items())

        # This model's own traces stay valid if the files change, as people edit them during a run.
        if own := [traced for known, traced in self._traces if fits(known, traced)]:
            return own[0]
        if not call.file.is_file():
            raise InputError(f"{call.file} does not exist. Give its new place with --stage.")
        if not call.root.is_dir():
            raise InputError(f"model.root is {call.root}, which is no folder. Check the path.")
        traced = next((t for k, t in _recent if fits(k, t) and t.importer.is_current()), None)
        if traced is None:
            with _hinting_at_types(specs):
                traced = trace(call, specs, training, partial)
            _recent.append((key, traced))
        self._traces.append((key, traced))
        return traced

    def _blueprint(self, traced: Trace, training: bool, has_optimizer: bool = False) -> Blueprint:
        """Return the cached blueprint of a trace; the other arguments are those of `describe`."""
        if (key := (traced, has_optimizer)) not in self._blueprints:
            self._blueprints[key] = describe(traced, training, has_optimizer, self._config)
        return self._blueprints[key]


@contextmanager
def _hinting_at_types(specs: Mapping[str, Spec]) -> Iterator[None]:
    """Add the placeholders' dtypes, and how to change them, to a dtype error from the block."""
    try:
        yield
    except InputError as error:
        if error.__cause__ and re.search(
            "SparseTensor|attribute '(indices|dense_shape)'", str(error)
        ):
            raise InputError(
                f"{error}\nA field comes padded. To get it as a SparseTensor, add "
                "--set model.dtypes.FIELD=sparse."
            ) from error
        if not (error.__cause__ and re.search("dtype|DataType|not match type", str(error))):
            raise
        given = name_some((f"{name} as {spec.dtype}" for name, spec in specs.items()), 8)
        raise InputError(f"{error}\nIt gets {given}. Choose others in model.dtypes.") from error
