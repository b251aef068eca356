"""A stage with weights, ready to run: what validation, `evaluate` and `predict` share."""

from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.batches import cast_exactly, stack_examples
from graphkit.data.dataset import READ_KEY, WRITE_KEY, Arrays, Dataset
from graphkit.data.state import StateStore
from graphkit.devices.placement import Placement
from graphkit.kernels.sessions import open_session
from graphkit.stage.base import Signature, Stage, example_fields
from graphkit.tf_private import is_deterministic
from graphkit.tower.call import call_tower, tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.failures import explaining_model_errors
from graphkit.tower.output import Tensors
from graphkit.tower.variables import assign, by_name, model_scope
from graphkit.weights.matching import matching_weights
from graphkit.weights.record import Record


class SessionModel:
    """A `Model` with a private graph and session, which builds each signature on first use.

    `weights` are arrays by variable name, and `source` names them in messages. The default
    `placement` is one CPU device. `record` is that of the checkpoint that the weights are from.
    """

    def __init__(
        self,
        stage: Stage[Any, Any],
        weights: Arrays,
        placement: Placement | None = None,
        source: str = "The checkpoint",
        record: Record | None = None,
    ) -> None:
        self.stage, self.record = stage, record
        self._weights = weights
        self._source = source
        self._placement = placement or Placement.on_cpus(1)
        self._graph = tf.Graph()
        self._session = open_session(self._graph, self._placement.session_config())
        self._built: dict[str, tuple[Tensors, Tensors]] = {}
        self._variables: dict[str, tf.Variable] = {}

    def run(self, signature: Signature, inputs: Arrays) -> dict[str, np.ndarray]:
        if signature.name not in self._built:
            self._built[signature.name] = self._build(signature)
        placeholders, outputs = self._built[signature.name]
        feeds = {
            tensor: cast_exactly(inputs[name], tensor.dtype.as_numpy_dtype, f"The input '{name}'")
            for name, tensor in placeholders.items()
        }
        with explaining_model_errors(self._graph):
            return self._session.run(outputs, feeds)

    def run_tower(
        self, data: Dataset, batches: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Arrays, dict[str, float], Arrays]]:
        with StateStore(self.stage.state_fields()) as store:
            for number, indices in enumerate(batches):
                examples = [data.example(i, np.random.default_rng(i)) for i in indices]
                batch = stack_examples(example_fields(self.stage), examples, data, indices)
                inputs = dict(batch)
                if store.fields:
                    inputs["state_found"], *values = store.read(batch[READ_KEY])
                    inputs |= {f"state/{n}": v for n, v in zip(store.fields, values, strict=True)}
                results = self.run(self._tower_signature(inputs, len(indices)), inputs)
                if store.fields:
                    store.write(number, batch[WRITE_KEY], _section(results, "state/"))
                scalars = {n: float(v) for n, v in _section(results, "scalars/").items()}
                yield batch, scalars, _section(results, "outputs/")

    def load(self, weights: Arrays) -> None:
        self._weights = weights
        assign(self._session, self._variables, weights)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _build(self, signature: Signature) -> tuple[Tensors, Tensors]:
        """Build `signature` and load its new variables. Return its placeholders and its outputs."""
        with self._graph.as_default(), tf.device(self._placement.inference_device):
            if is_deterministic():  # random ops then insist on a seed
                tf.set_random_seed(self.stage.config.seed)
            inputs = {
                name: tf.placeholder(dtype, shape, name)
                for name, (shape, dtype) in signature.inputs.items()
            }
            context = Context(on_gpu=self._placement.on_gpu, deterministic=is_deterministic())
            with model_scope(self.stage.config.seed):
                outputs = dict(signature.build(inputs, context))
            made = by_name(tf.global_variables())
        new = {name: v for name, v in made.items() if name not in self._variables}
        assign(self._session, new, matching_weights(new, self._weights, self._source))
        self._variables |= new
        return inputs, outputs

    def _tower_signature(self, inputs: Arrays, size: int) -> Signature:
        """Return a signature that runs the stage's tower on `inputs`, a batch of `size` examples.

        Its outputs' names start with `scalars/`, `state/` or `outputs/`.
        """

        def build(tensors: Tensors, context: Context) -> Tensors:
            context.batch_size = size
            context.state = _section(tensors, "state/")
            context.state_found = tensors.get("state_found")
            batch = {name: tensors[name] for name in self.stage.fields()}
            output, _ = call_tower(self.stage.tower, batch, context)
            parts = {
                "scalars": tower_scalars(output),
                "state": output.state,
                "outputs": output.outputs,
            }
            return {f"{part}/{n}": t for part, named in parts.items() for n, t in named.items()}

        specs = {name: (value.shape, value.dtype.name) for name, value in inputs.items()}
        # Later batches have other sizes along a varying axis.
        specs |= {name: (f.batched(size), f.dtype) for name, f in self.stage.fields().items()}
        return Signature(f"tower of {size}", specs, build)


def _section(named: Any, prefix: str) -> dict[str, Any]:
    """Return the entries of the mapping `named` whose keys start with `prefix`, without it."""
    return {n.removeprefix(prefix): value for n, value in named.items() if n.startswith(prefix)}
